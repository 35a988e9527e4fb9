"""The default classifier: an MLP ensemble on the reaction center, its neighbors and descriptors."""

from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, silu

from zoo.errors import ConfigError
from zoo.screening.data.guesses import GuessBatch
from zoo.screening.models.classifier import Classifier, Layout
from zoo.screening.models.descriptors import DescriptorEncoder
from zoo.screening.models.reaction_center import (
    NEIGHBOR_COUNT,
    compute_atom_features,
    compute_bridge_features,
    find_reaction_center,
)
from zoo.utils.config import Range

ATOM_CHANNELS = 16
OUTLIER_Z_SCORE = 5.0
MAX_NORMALIZATION_ROWS = 20_000  # A sufficient sample for the mean and standard deviation.


class EnsembleLinear(nn.Module):
    """Batched linear layers: [members, rows, in_features] -> [members, rows, out_features]."""

    def __init__(self, members: int, in_features: int, out_features: int) -> None:
        super().__init__()
        weight = torch.randn(members, in_features, out_features) * 0.5 * in_features**-0.5
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(members, 1, out_features))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


class CenterNetwork(Classifier):
    """An ensemble that averages both directions of X-H-Y, so the donor need not be identified.

    Args:
        members: Number of ensemble members.
        hidden: Width of the hidden layers.
        dropout: Dropout probability.
        geometry: If False, use only the descriptors.
    """

    input_mean: Tensor  # [features]: the global features, then the per-atom features
    input_std: Tensor  # [features]

    def __init__(
        self,
        members: Annotated[int, Range(1, 64)] = 8,
        hidden: Annotated[int, Range(1, 1024)] = 64,
        dropout: Annotated[float, Range(0, 0.9)] = 0.1,
        geometry: bool = True,
    ) -> None:
        super().__init__()
        self.members, self.hidden, self.dropout, self.geometry = members, hidden, dropout, geometry

    def build_layers(self, layout: Layout) -> None:
        if not (self.geometry or layout.descriptors):
            raise ConfigError(
                "model.classifier.geometry", "must be true if the data has no descriptors."
            )
        values = {name: torch.zeros(1, width) for name, width in layout.descriptors.items()}
        example = GuessBatch(torch.ones(1, 3).long(), torch.eye(3)[None].double(), values)
        center = find_reaction_center(example)
        descriptor_width = DescriptorEncoder(layout.descriptors, layout.elements)(example).shape[1]
        self.global_width = descriptor_width + compute_bridge_features(center).shape[1]
        atom_width = compute_atom_features(center).shape[2] - 1
        # The two bond lengths, the X-Y distance and the angle of the bridge.
        self.bridge_columns = slice(descriptor_width, descriptor_width + 4)
        self.register_buffer("input_mean", torch.zeros(self.global_width + atom_width))
        self.register_buffer("input_std", torch.ones_like(self.input_mean))
        self.atom_linear = EnsembleLinear(self.members, atom_width, ATOM_CHANNELS)
        self.pooled_linear = EnsembleLinear(self.members, ATOM_CHANNELS, self.hidden)
        self.global_linear = EnsembleLinear(self.members, self.global_width, self.hidden)
        self.hidden_linear = EnsembleLinear(self.members, self.hidden, self.hidden)
        self.output = EnsembleLinear(self.members, self.hidden, 1)

    def encode_batch(self, batch: GuessBatch, descriptors: DescriptorEncoder) -> Tensor:
        """Return the descriptor, bridge and per-atom features [guesses, 2 directions, inputs]."""
        values, directions = descriptors(batch), []
        for center in find_reaction_center(batch).directions:
            atom_features = compute_atom_features(center).flatten(1)
            geometry = torch.cat([compute_bridge_features(center), atom_features], 1)
            if not self.geometry:
                geometry.zero_()
            directions.append(torch.cat([values, geometry], 1).float())
        return torch.stack(directions, 1)

    def _split_inputs(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the global features, atom weights and atom features, one row per direction."""
        rows = inputs.flatten(0, 1)
        atoms = rows[:, self.global_width :].unflatten(1, (NEIGHBOR_COUNT, -1))
        return rows[:, : self.global_width], atoms[..., :1], atoms[..., 1:]

    def fit_normalization(self, inputs: Tensor) -> None:
        stride = 1 + len(inputs) // MAX_NORMALIZATION_ROWS
        global_features, weights, atom_features = self._split_inputs(inputs[::stride])
        statistics = (
            torch.std_mean(global_features, 0),
            torch.std_mean(atom_features[weights[..., 0] >= weights.mean()], 0),
        )
        self.input_std, self.input_mean = map(torch.cat, zip(*statistics, strict=True))
        self.input_std[self.input_std < 1e-7] = torch.inf  # Constant features normalize to 0.

    def detect_outliers(self, inputs: Tensor) -> Tensor:
        columns = self.bridge_columns
        deviations = (inputs[:, 0, columns] - self.input_mean[columns]).abs()
        return (deviations > OUTLIER_Z_SCORE * self.input_std[columns]).any(1)

    def _normalize_features(self, features: Tensor, columns: slice) -> Tensor:
        """Standardize `features`, compress outliers with asinh, and broadcast over the members."""
        z_scores = (features - self.input_mean[columns]) / self.input_std[columns]
        return z_scores.asinh().expand(self.members, -1, -1)

    def forward(self, inputs: Tensor) -> Tensor:
        global_features, weights, atoms = self._split_inputs(inputs)
        global_features = self._normalize_features(global_features, slice(self.global_width))
        atoms = self._normalize_features(atoms.flatten(0, 1), slice(self.global_width, None))
        atoms = silu(self.atom_linear(atoms)).unflatten(1, (-1, NEIGHBOR_COUNT)) * weights
        pooled = atoms.sum(2) / NEIGHBOR_COUNT**0.5
        hidden = silu(self.global_linear(global_features) + self.pooled_linear(pooled))
        hidden = hidden.unflatten(1, inputs.shape[:2]).mean(2)
        hidden = silu(self.hidden_linear(dropout(hidden, self.dropout, self.training)))
        return self.output(hidden)[..., 0].T
