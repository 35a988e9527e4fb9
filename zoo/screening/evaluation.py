"""Metrics of a screener on held-out guesses, with bootstrap confidence intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.errors import ZooError, format_option
from zoo.screening.datamodule import ScreeningData
from zoo.screening.models.screener import Screener

METRIC_NAMES = ("AUROC", "Average precision", "Balanced accuracy", "Calibration error")
CALIBRATION_BIN_COUNT = 10
RESAMPLE_COUNT = 500


class Predictions(NamedTuple):
    probabilities: np.ndarray  # [rows] that the search converges
    is_accepted: np.ndarray  # [rows] True for the verdict "run"


class HeldOutPredictions(NamedTuple):
    """Labels and predictions for rows outside the training split, or for one fold."""

    converged: np.ndarray  # [rows]
    groups: np.ndarray  # [rows]
    model: Predictions
    baseline: Predictions


class Estimate(NamedTuple):
    """A point estimate and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


class Evaluation(NamedTuple):
    """Estimates by metric name."""

    model: dict[str, Estimate]
    baseline: dict[str, Estimate]
    difference: dict[str, Estimate]  # Model minus baseline.


def predict_held_out(screener: Screener, data: ScreeningData, stage: str) -> HeldOutPredictions:
    """Run `screener` and its baseline on the rows of `stage`, which is "val" or "test"."""
    guesses, rows = data.select_evaluation_rows(stage)
    if not len(rows):
        raise ZooError(f"The test split is empty. Set {format_option('data.test_path')}.")
    group_key = data.get_group_key(guesses)
    if group_key != "none" and not guesses.find_column(group_key):
        group_key = "formula"  # A separate test table may lack the group column.
    groups, predictions = guesses.compute_groups(group_key)[rows], []
    for model in (screener, screener.baseline):
        probabilities = model.predict_probabilities(guesses, rows)
        predictions.append(Predictions(probabilities, probabilities >= model.threshold))
    return HeldOutPredictions(guesses.converged[rows], groups, *predictions)


def concatenate_folds(folds: Sequence[HeldOutPredictions]) -> HeldOutPredictions:
    converged, groups, *models = zip(*folds, strict=True)
    predictions = (Predictions(*map(np.concatenate, zip(*x, strict=True))) for x in models)
    return HeldOutPredictions(np.concatenate(converged), np.concatenate(groups), *predictions)


def assign_calibration_bins(probabilities: np.ndarray) -> np.ndarray:
    return np.minimum(probabilities * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)


def _compute_ranking_metrics(
    ranks: np.ndarray, converged: np.ndarray, weights: np.ndarray
) -> list[float]:
    """Return the weighted AUROC, and the average precision of detecting failed searches."""
    successes = np.bincount(ranks, weights * converged)
    failures = np.bincount(ranks, weights * ~converged)
    if not successes.any() or not failures.any():
        return [np.nan, np.nan]
    detected = failures.cumsum()
    precision = detected / np.maximum(detected + successes.cumsum(), 1e-12)
    auroc = successes @ (detected - failures / 2) / successes.sum() / failures.sum()
    return [auroc, failures @ precision / failures.sum()]


def _bootstrap_metrics(folds: Sequence[HeldOutPredictions], field: str) -> np.ndarray:
    """Return the metrics [1 + resamples, metrics] of `field`, which is "model" or "baseline".

    Row 0 is computed without resampling.
    """
    pooled = concatenate_folds(folds)
    (probabilities, is_accepted), converged = getattr(pooled, field), pooled.converged
    groups = np.unique(pooled.groups, return_inverse=True)[1]
    group_count, rng = groups.max() + 1, np.random.RandomState(0)
    boundaries = np.cumsum([len(fold.converged) for fold in folds[:-1]], dtype=int)
    # Each fold has a different model, so guesses are ranked only within their fold.
    ranks = [np.unique(x, return_inverse=True)[1] for x in np.split(probabilities, boundaries)]
    bins = assign_calibration_bins(probabilities)

    metrics = []
    for index in range(1 + RESAMPLE_COUNT):
        sample = rng.randint(group_count, size=group_count) if index else np.arange(group_count)
        weights = np.bincount(sample, minlength=group_count)[groups]
        fold_labels, fold_weights = np.split(converged, boundaries), np.split(weights, boundaries)
        fold_metrics = list(map(_compute_ranking_metrics, ranks, fold_labels, fold_weights))
        ranking = np.ma.masked_invalid(fold_metrics).mean(axis=0).filled(np.nan)
        correct = np.bincount(converged, weights * (is_accepted == converged), minlength=2)
        with np.errstate(invalid="ignore"):
            accuracy = np.mean(correct / np.bincount(converged, weights, minlength=2))
        bin_errors = np.bincount(bins, weights * (probabilities - converged))
        metrics.append([*ranking, accuracy, np.abs(bin_errors).sum() / weights.sum()])
    return np.array(metrics)


def _estimate_intervals(metrics: np.ndarray) -> dict[str, Estimate]:
    """Reduce `metrics` [1 + resamples, metrics] to point estimates and percentile intervals."""
    estimates = {}
    for name, (value, *resamples) in zip(METRIC_NAMES, metrics.T.tolist(), strict=True):
        defined = [x for x in resamples if not np.isnan(x)] or [np.nan]
        estimates[name] = Estimate(value, *np.percentile(defined, [2.5, 97.5]).tolist())
    return estimates


def evaluate_folds(folds: Sequence[HeldOutPredictions]) -> Evaluation:
    """Compute the metrics of `folds`. The bootstrap resamples groups, whose rows are correlated."""
    model, baseline = _bootstrap_metrics(folds, "model"), _bootstrap_metrics(folds, "baseline")
    return Evaluation(*map(_estimate_intervals, (model, baseline, model - baseline)))


def compute_rejection_rates(
    probabilities: np.ndarray, converged: np.ndarray, thresholds: np.ndarray | float
) -> list[np.ndarray]:
    """Return the fractions [thresholds] of failed and of converged guesses below `thresholds`."""
    return [
        np.searchsorted(np.sort(probabilities[mask]), thresholds) / max(mask.sum(), 1)
        for mask in (~converged, converged)
    ]
