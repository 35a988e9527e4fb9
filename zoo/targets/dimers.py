"""Interaction energies of dimers."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from ase import Atoms
from scipy.spatial.distance import cdist

from zoo.data.batches import Batch, BatchDataset
from zoo.data.entries import EntryFrames
from zoo.data.frames import Frames, Subset
from zoo.errors import ConfigError, FileError, ZooError
from zoo.potentials.potential import Potential
from zoo.targets.base import DatasetSource
from zoo.targets.frames import (
    Comparison,
    FrameTarget,
    ScaledErrors,
    compute_energy_std,
    compute_errors,
)
from zoo.targets.metrics import ErrorMetrics
from zoo.utils.config import Config, NonNegativeFloat, Range


@dataclass(frozen=True)
class DimerConfig(Config):
    """Interaction energies E(AB) - E(A) - E(B).

    Args:
        dataset: JSON files of dimers. By default, the frames of --data.path.
        weight: The multiplier of this target's loss.
        distance_range: The inclusive minimum and maximum, in Å, of the `distances` to use.
        denominator: The divisor of the errors: std of the training labels, or a number in `unit`.
        loss: Whether the squares or the absolute values of the errors are averaged.
        unit: The energy unit of `denominator` and of the reported errors.
    """

    dataset: DatasetSource = None
    weight: NonNegativeFloat = 1.0
    distance_range: list[NonNegativeFloat] | None = None
    denominator: Literal["std"] | Annotated[float, Range(1e-12)] = "std"
    loss: Literal["squared", "absolute"] = "squared"
    unit: str = "kcal/mol"

    def __post_init__(self) -> None:
        super().__post_init__()
        limits = self.distance_range
        if limits is not None and (len(limits) != 2 or limits[0] > limits[1]):
            raise ConfigError("distance_range", f"must be two ascending numbers, not {limits!r}.")


def _split_monomers(dimer: Atoms) -> tuple[Atoms, Atoms]:
    from zoo.data.molecules import parse_smiles  # RDKit is slow to import.

    size = parse_smiles(dimer.info["smiles"][0]).GetNumAtoms()
    first, second = dimer[:size], dimer[size:]
    for monomer, smiles in zip((first, second), dimer.info["smiles"], strict=True):
        monomer.info = dimer.info | {"smiles": (smiles,)}
    return first, second


class DimerBatchDataset(BatchDataset):
    """A `BatchDataset` that expands each frame into three structures: AB, A and B."""

    def prepare_frame(self, atoms: Atoms) -> tuple:
        atoms.info["rigid"] = True  # Intramolecular terms cancel, so rigid water is valid.
        return tuple(map(self.potential.prepare_structure, (atoms, *_split_monomers(atoms))))


class DimerTarget(FrameTarget):
    """A loss on dimer interaction energies, with the options of `DimerConfig`."""

    kind, config_class = "dimer", DimerConfig

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.denominator = 1.0  # eV
        self.metrics = ErrorMetrics({"energy": ("interaction_energy", self.unit)}, self.unit_size)

    def _mask_distance_range(self, frames: Frames) -> np.ndarray:
        if not (isinstance(frames, EntryFrames) and frames.has_dimers):
            raise FileError(
                frames.name, 'a dimer target needs JSON with "smiles_a" and "smiles_b".'
            )
        if self.config.distance_range is None:
            return np.ones(len(frames), dtype=bool)
        distances, (start, end) = np.empty(len(frames)), self.config.distance_range
        for index, entry in enumerate(frames.entries):
            if entry.coordinate is None:
                raise ZooError(f'{entry.location}: has no "distances" for the distance_range.')
            distances[frames.entry_ids == index] = entry.coordinate
        if not (is_inside := (start <= distances) & (distances <= end)).any():
            raise FileError(
                frames.name,
                f"the distance_range {[start, end]} leaves the target empty. "
                f"The distances range from {distances.min():g} to {distances.max():g} Å.",
            )
        return is_inside

    def filter_frames(self, subset: Subset, stage: str) -> Subset:
        return subset.filter_frames(self._mask_distance_range(subset.frames))

    def describe_exclusions(self, potential: Potential, frames: Frames) -> list[tuple[str, str]]:
        lines, is_inside = [], self._mask_distance_range(frames)
        if limits := self.spec["distance_range"]:
            dropped = f"{(~is_inside).sum():,} of {len(frames):,} points"
            lines.append(("Dropped", f"{dropped}, outside {limits} Å"))
        if not potential.capabilities.long_range:
            pairs = (
                _split_monomers(frames.get_atoms(i)) for i in np.flatnonzero(is_inside).tolist()
            )
            contacts = np.array([cdist(a.positions, b.positions).min() for a, b in pairs])
            if (is_far := contacts >= potential.cutoff).any():
                largest = np.abs(frames.columns.energy[is_inside][is_far]).max() / self.unit_size
                text = (
                    f"{is_far.sum():,} points are beyond the network's cutoff, so it predicts 0. "
                    f"Their labels reach {largest:.2g} {self.unit}"
                )
                lines.append(("Too far", text))
        return lines

    def create_batches(self, subset: Subset, potential: Potential) -> BatchDataset:
        return DimerBatchDataset(subset, potential)

    def calibrate_scales(self, train: Subset) -> None:
        if self.config.denominator == "std":
            energies = train.frames.columns.energy[train.indices]
            self.denominator = compute_energy_std(energies, train.frames)
        else:
            self.denominator = self.config.denominator * self.unit_size

    def compare_batch(self, potential: Potential, batch: Batch, is_evaluation: bool) -> Comparison:
        dimer, first, second = potential.compute_energies(batch.inputs).view(-1, 3).unbind(1)
        return {"energy": (dimer - first - second, batch.energy)}

    def scale_errors(self, comparison: Comparison, batch: Batch) -> list[ScaledErrors]:
        errors = compute_errors(*comparison["energy"], 1 / self.denominator)
        return [ScaledErrors(errors, batch.get("weight", 1.0))]
