"""Platt scaling and selection of the decision threshold, on the validation split."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def fit_platt_scaling(logits: np.ndarray, labels: np.ndarray, prior: float) -> tuple[float, float]:
    """Return the slope and intercept that calibrate `logits` to a positive class rate of `prior`.

    The slope has a log-normal prior with median 1, so it is positive and preserves the ranking at
    any sample size.
    """
    weights = np.where(labels, prior / labels.mean(), (1 - prior) / (1 - labels.mean()))

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_slope, intercept = parameters
        scaled = np.exp(log_slope) * logits
        calibrated = scaled + intercept
        errors = weights * (expit(calibrated) - labels)
        loss = weights @ (np.logaddexp(0, calibrated) - labels * calibrated)
        return loss + log_slope**2 / 2, np.array([errors @ scaled + log_slope, errors.sum()])

    log_slope, intercept = minimize(
        compute_loss_and_gradient, np.zeros(2), jac=True, bounds=[(-10, 10), (-50, 50)]
    ).x
    return float(np.exp(log_slope)), float(intercept)


def select_threshold(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the midpoint of two adjacent `probabilities` that maximizes balanced accuracy."""
    values, ranks = np.unique(probabilities, return_inverse=True)
    gains = np.bincount(ranks, np.where(labels, -1 / labels.sum(), 1 / (~labels).sum())).cumsum()
    best_index = int(gains[:-1].argmax()) if len(values) > 1 else 0
    return float(values[best_index : best_index + 2].mean())
