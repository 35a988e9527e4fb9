"""A classifier with input validation, probability calibration and a decision threshold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from ase.data import chemical_symbols
from torch import Tensor, nn

from zoo.checkpoint.io import Checkpoint, get_weights
from zoo.errors import FileError
from zoo.screening.data.guesses import Guesses
from zoo.screening.data.reading import read_guesses
from zoo.screening.data.table_format import MAX_ATOMS
from zoo.screening.models.baseline import Baseline
from zoo.screening.models.center_network import CenterNetwork
from zoo.screening.models.classifier import Classifier, Layout
from zoo.screening.models.descriptors import DescriptorEncoder
from zoo.screening.models.notebook_lstm import NotebookLSTM
from zoo.screening.models.reaction_classes import DEFAULT_CLASSES, classify_reactions
from zoo.utils.config import build_from_spec, complete_spec

CLASSIFIERS: dict[str, type[Classifier]] = {"centre": CenterNetwork, "lstm": NotebookLSTM}
OUTPUT_COLUMNS = ("probability", "verdict", "unfamiliar", "unfamiliar_reason")
OUTLIER_REASON = "the geometry of the bridge is outside the training distribution"


class Screener(nn.Module):
    """The classifier that `spec` describes, with its calibration and its baseline."""

    def __init__(self, spec: Mapping[str, Any], layout: Layout) -> None:
        super().__init__()
        self.spec, self.layout = complete_spec("classifier", spec, CLASSIFIERS), layout
        self.classifier: Classifier = build_from_spec(self.spec, CLASSIFIERS)
        self.classifier.build_layers(layout)
        self.descriptors = DescriptorEncoder(layout.descriptors, layout.elements)
        self.baseline = Baseline()
        self.slope, self.intercept = 1.0, 0.0  # Platt scaling of the logits.
        self.threshold = 0.5  # The minimum probability for the verdict "run".

    def get_extra_state(self) -> list[float]:
        return [self.slope, self.intercept, self.threshold]

    def set_extra_state(self, state: list[float]) -> None:
        self.slope, self.intercept, self.threshold = map(float, state)

    def encode_rows(self, guesses: Guesses, rows: np.ndarray) -> Tensor:
        batches = guesses.iterate_batches(rows)
        return torch.cat([self.classifier.encode_batch(x, self.descriptors) for x in batches])

    def calibrate_logits(self, logits: Tensor) -> Tensor:
        """Convert the ensemble's mean `logits` to float64 probabilities."""
        return torch.sigmoid(self.slope * logits.double() + self.intercept)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the convergence probabilities [guesses] of the encoded `inputs`."""
        return self.calibrate_logits(self.classifier(inputs).mean(1))

    def find_unsupported_rows(self, guesses: Guesses) -> dict[int, str]:
        """Return the reason for each row that the model cannot evaluate, by row index."""
        max_atoms = self.classifier.max_atoms or MAX_ATOMS
        reasons = {
            row: f"has {guesses.atom_counts[row]} atoms, and the model's limit is {max_atoms}"
            for row in np.flatnonzero(guesses.atom_counts > max_atoms).tolist()
        }
        for number in sorted(set(guesses.elements) - set(self.layout.elements)):
            rows = np.flatnonzero(guesses.count_elements([number])).tolist()
            reasons |= dict.fromkeys(
                rows, f"the model was not trained on {chemical_symbols[number]}"
            )
        return reasons

    def validate_rows(self, guesses: Guesses, rows: np.ndarray) -> None:
        """Raise FileError if one of `rows` is unsupported or has an invalid descriptor."""
        reasons = self.find_unsupported_rows(guesses)
        if invalid_rows := reasons.keys() & rows.tolist():
            row = min(invalid_rows)
            path, location = guesses.sources[row]
            raise FileError(path, f"{reasons[row]}.", location)
        self.descriptors.validate_rows(guesses, rows)

    @torch.no_grad()
    def _predict_rows(self, guesses: Guesses, rows: np.ndarray) -> list[np.ndarray]:
        """Return the probabilities [rows] and the outlier mask [rows]."""
        self.validate_rows(guesses, rows)
        parameter, outputs = next(self.parameters()), []
        for batch in guesses.iterate_batches(rows):
            inputs = self.classifier.encode_batch(batch, self.descriptors).to(parameter)
            outputs.append((self(inputs), self.classifier.detect_outliers(inputs)))
        return [torch.cat(column).cpu().numpy() for column in zip(*outputs, strict=True)]

    def predict_probabilities(self, guesses: Guesses, rows: np.ndarray) -> np.ndarray:
        probabilities, _ = self._predict_rows(guesses, rows)
        return probabilities

    def screen(self, path: str | Path | list[str]) -> pd.DataFrame:
        """Score the tables, xyz files, SDF files or directories in `path`.

        The result has the ID columns of the input, followed by `OUTPUT_COLUMNS`. A guess outside
        the applicability domain has `unfamiliar` set to True and an empty `verdict`.
        """
        guesses = read_guesses(path, self.layout.descriptors)
        reasons, probabilities = self.find_unsupported_rows(guesses), np.full(len(guesses), np.nan)
        if len(rows := np.setdiff1d(guesses.all_rows, np.fromiter(reasons, int))):
            probabilities[rows], is_outlier = self._predict_rows(guesses, rows)
            reasons |= dict.fromkeys(rows[is_outlier].tolist(), OUTLIER_REASON)
            trained_classes = self.layout.reaction_classes or DEFAULT_CLASSES
            for row, name in zip(rows.tolist(), classify_reactions(guesses, rows), strict=True):
                if name not in trained_classes:
                    reasons[row] = f"outside the model's reaction classes: {name}"
        is_out_of_domain = np.isin(guesses.all_rows, list(reasons))
        verdicts = np.where(probabilities >= self.threshold, "run", "skip")
        ids = guesses.ids.rename(columns={name: f"input_{name}" for name in OUTPUT_COLUMNS})
        return ids.assign(
            probability=probabilities.round(6),
            verdict=np.where(is_out_of_domain, "", verdicts),
            unfamiliar=is_out_of_domain,
            unfamiliar_reason=[reasons.get(row, "") for row in range(len(guesses))],
        )


def build_screener(checkpoint: Checkpoint) -> Screener:
    screener = Screener(checkpoint["zoo"]["classifier"], Layout(**checkpoint["zoo"]["layout"]))
    screener.load_state_dict(get_weights(checkpoint, "screener."))
    return screener
