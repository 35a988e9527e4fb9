"""The logistic regression baseline against which a screener is evaluated."""

import numpy as np
import torch
from torch import Tensor, nn

from zoo.screening.data.guesses import Guesses
from zoo.screening.models.reaction_center import compute_bridge_features, find_reaction_center


def _compute_features(guesses: Guesses, rows: np.ndarray) -> Tensor:
    """Return features [rows, features] that are symmetric under the exchange of X and Y."""
    features = []
    for center in map(find_reaction_center, guesses.iterate_batches(rows)):
        forward, backward = map(compute_bridge_features, center.directions)
        features.append(torch.cat([forward + backward, (forward - backward).abs()], 1))
    return torch.cat(features)


class Baseline(nn.Module):
    """Logistic regression on the geometry of the reaction center."""

    def __init__(self) -> None:
        super().__init__()
        self.weights, self.bias, self.threshold = torch.empty(0), 0.0, 0.5

    def get_extra_state(self) -> dict:
        return {"weights": self.weights, "bias": self.bias, "threshold": self.threshold}

    def set_extra_state(self, state: dict) -> None:
        self.weights, self.bias = state["weights"].cpu(), float(state["bias"])
        self.threshold = float(state["threshold"])

    def fit_weights(self, guesses: Guesses, rows: np.ndarray) -> None:
        from sklearn.linear_model import LogisticRegression  # Slow to import.

        features, labels = _compute_features(guesses, rows).numpy(), guesses.converged[rows]
        mean, std = features.mean(axis=0), np.maximum(features.std(axis=0), 1e-3)
        regression = LogisticRegression(C=0.1, max_iter=1000).fit((features - mean) / std, labels)
        weights = regression.coef_[0] / std
        self.weights = torch.from_numpy(weights)
        self.bias = float(regression.intercept_[0] - weights @ mean)
        # For calibrated probabilities, the class prior maximizes the balanced accuracy.
        self.threshold = float(labels.mean())

    def predict_probabilities(self, guesses: Guesses, rows: np.ndarray) -> np.ndarray:
        return torch.sigmoid(_compute_features(guesses, rows) @ self.weights + self.bias).numpy()
