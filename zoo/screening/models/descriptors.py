"""Range validation and feature encoding of a table's numeric descriptors."""

import numpy as np
import torch
from torch import Tensor, nn

from zoo.errors import FileError
from zoo.screening.data.guesses import GuessBatch, Guesses

ENERGY_DESCRIPTORS = ("gibbs", "e0_zpe")
# An energy is an outlier if its residual exceeds this offset, in hartree per atom, plus this
# multiple of the median residual.
OUTLIER_OFFSET, OUTLIER_MEDIAN_FACTOR = 0.1, 10.0
RANGE_MARGIN = 3.0  # In widths of the training range. Values beyond the margin are rejected.


class DescriptorEncoder(nn.Module):
    """An encoder that converts extensive total energies to residuals per atom.

    The residual is relative to a linear fit of reference energies (E0) to the element counts.

    Args:
        widths: The number of values of each descriptor.
        elements: The atomic numbers that have reference energies.
    """

    def __init__(self, widths: dict[str, int], elements: list[int]) -> None:
        super().__init__()
        self.widths, self.elements = widths, elements
        self.column_names = [name for name in widths for _ in range(widths[name])]
        # These are not buffers, because `Module.float()` would round them.
        self.is_energy = torch.from_numpy(np.isin(self.column_names, ENERGY_DESCRIPTORS))
        self.reference_energies = torch.zeros(len(elements), len(self.is_energy)).double()
        self.bounds = torch.zeros(2, len(self.is_energy)).double()

    def get_extra_state(self) -> dict[str, Tensor]:
        return {"reference_energies": self.reference_energies, "bounds": self.bounds}

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        shape = self.reference_energies.shape
        self.reference_energies = state["reference_energies"].cpu().reshape(shape)
        self.bounds = state["bounds"].cpu().reshape(self.bounds.shape)

    def _stack_columns(self, guesses: Guesses) -> tuple[Tensor, Tensor]:
        """Return the values [guesses, values] and the element counts [guesses, elements]."""
        arrays = [guesses.descriptors[name] for name in self.widths]
        values = torch.from_numpy(np.hstack([np.empty((len(guesses), 0)), *arrays]))
        return values, torch.from_numpy(guesses.count_elements(self.elements)).double()

    def _convert_to_intensive(self, values: Tensor, counts: Tensor) -> Tensor:
        residuals = (values - counts @ self.reference_energies) / counts.sum(1, keepdim=True)
        return residuals.where(self.is_energy, values)

    def _fit_reference_energies(self, values: Tensor, counts: Tensor) -> Tensor:
        """Fit the reference energies by least squares, and return the intensive `values`."""
        self.reference_energies = torch.linalg.pinv(counts, rtol=1e-9) @ values
        return self._convert_to_intensive(values, counts)

    def fit_statistics(self, guesses: Guesses) -> None:
        """Fit the reference energies and the valid ranges to `guesses`, without using labels."""
        values, counts = self._stack_columns(guesses)
        residuals = self._fit_reference_energies(values, counts).abs().where(self.is_energy, 0)
        limits = OUTLIER_OFFSET + OUTLIER_MEDIAN_FACTOR * residuals.median(0).values
        is_inlier = (residuals <= limits).all(1)
        # Refit without outliers, so that rows at another level of theory do not widen the ranges.
        low, high = self._fit_reference_energies(values[is_inlier], counts[is_inlier]).aminmax(
            dim=0
        )
        margin = RANGE_MARGIN * (high - low).where(high - low > 1e-9, high.abs().clamp(min=1e-3))
        self.bounds = torch.stack([low - margin, high + margin])

    def validate_rows(self, guesses: Guesses, rows: np.ndarray) -> None:
        """Raise FileError if a descriptor is missing, has the wrong length or is out of range."""
        for name, width in self.widths.items():
            if name not in guesses.descriptors:
                raise FileError(guesses.name, f"missing required descriptor {name}.")
            if (actual_width := guesses.descriptors[name].shape[1]) != width:
                raise guesses.sources[0].create_cell_error(
                    name, f"expected {width} values as in the training table, got {actual_width}."
                )
        values, counts = self._stack_columns(guesses)
        intensive = self._convert_to_intensive(values, counts)
        is_outside = (intensive < self.bounds[0]) | (intensive > self.bounds[1])
        is_outside &= torch.from_numpy(np.isin(guesses.all_rows, rows))[:, None]
        if is_outside.any():
            row, column = is_outside.nonzero()[0].tolist()
            expected = self.bounds[:, column].mean()
            if self.is_energy[column]:
                expected = counts[row] @ (expected + self.reference_energies[:, column])
            raise guesses.sources[row].create_cell_error(
                self.column_names[column],
                f"{values[row, column]:g} is far outside the training range; expected about "
                f"{expected:.4g}. Check the level of theory and the unit. "
                f"{is_outside.any(1).sum():,} of {len(guesses):,} guesses are out of range.",
            )

    def forward(self, batch: GuessBatch) -> Tensor:
        """Return the values and their successive differences as features [guesses, features]."""
        columns = {name: batch.descriptors[name] for name in self.widths}
        values = torch.cat([batch.positions[:, 0, :0], *columns.values()], 1)
        counts = (batch.numbers[..., None] == torch.tensor(self.elements)).sum(1).double()
        features = [self._convert_to_intensive(values, counts), *map(torch.diff, columns.values())]
        if self.widths.get("gibbs", -1) == self.widths.get("e0_zpe"):
            thermal = columns["gibbs"] - columns["e0_zpe"]  # Low-frequency modes decrease it.
            features += [thermal, thermal.diff()]
        return torch.cat(features, 1)
