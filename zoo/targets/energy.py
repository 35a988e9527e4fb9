"""Reference energies, forces and stress."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor

from zoo.data.batches import Batch, BatchDataset
from zoo.data.entries import EntryFrames
from zoo.data.frames import Frames, Subset
from zoo.errors import FileError
from zoo.potentials.potential import Potential
from zoo.potentials.reference_energy_fit import compute_force_scale
from zoo.targets.base import DatasetSource
from zoo.targets.frames import (
    Comparison,
    FrameTarget,
    ScaledErrors,
    compute_energy_std,
    compute_errors,
)
from zoo.targets.metrics import ErrorMetrics
from zoo.targets.scans import Relaxation
from zoo.utils.config import Config, NonNegativeFloat, Range


@dataclass(frozen=True)
class EnergyConfig(Config):
    """Energies, forces and stress from electronic-structure calculations.

    Args:
        dataset: Files in any supported format. By default, the frames of --data.path.
        weight: The multiplier of this target's loss.
        denominator: The divisor of the errors: std or force_rms of the training labels, or a
            number in `unit`. By default, std for the squared loss and force_rms for the absolute.
        energy_type: With relative, energies are measured from each molecule's lowest conformer.
        loss: Whether the squares or the norms of the errors are averaged. By default, squared
            with a `dataset` and absolute without.
        energy_weight: The multiplier of the energy loss. By default, 1 for the squared loss and
            0.5 for the absolute.
        forces_weight: The multiplier of the force loss.
        stress_weight: The multiplier of the stress loss.
        unit: The energy unit of `denominator` and of the reported errors. By default, kcal/mol
            with a `dataset` and meV without.
        relax: Whether a SMIRNOFF force field relaxes each point of a torsion scan first.
    """

    dataset: DatasetSource = None
    weight: NonNegativeFloat = 1.0
    denominator: Literal["std", "force_rms"] | Annotated[float, Range(1e-12)] | None = None
    energy_type: Literal["absolute", "relative"] = "absolute"
    loss: Literal["squared", "absolute"] | None = None
    energy_weight: NonNegativeFloat | None = None
    forces_weight: NonNegativeFloat = 1.0
    stress_weight: NonNegativeFloat = 1.0
    unit: str | None = None
    relax: bool = False


@lru_cache(maxsize=8)
def find_series_minima(frames: Frames) -> np.ndarray:
    """Return, for each frame, the index of the lowest energy label in its series: [frames]."""
    order = np.lexsort((frames.columns.energy, frames.series_ids))  # NaN sorts last.
    return order[np.searchsorted(frames.series_ids[order], frames.series_ids)]


def _average_by_series(subset: Subset, values: np.ndarray) -> np.ndarray:
    """Return the weighted means [series] of `values` [all frames], or NaN for an empty series."""
    indices = subset.filter_frames(~np.isnan(values)).indices
    series, weights = subset.frames.series_ids, subset.frames.weights[indices, 0]
    sums, totals = (
        np.bincount(series[indices], terms, series.max() + 1)
        for terms in (weights * values[indices], weights)
    )
    return sums / np.where(totals > 0, totals, np.nan)


class EnergyBatchDataset(BatchDataset):
    """A `BatchDataset` that adds the fields `source`, `minima` and `minimum_index`.

    With `has_source`, `source` is the frames that `frame_indices` refers to. With `is_relative`,
    `minima` is a batch of the frames to subtract, and `minimum_index` [frames] indexes it.
    """

    def __init__(
        self, subset: Subset, potential: Potential, has_source: bool, is_relative: bool
    ) -> None:
        super().__init__(subset, potential)
        self.has_source, self.is_relative = has_source, is_relative

    def _create_batch(self, indices: np.ndarray) -> Batch:
        batch = super().__getitem__(indices)
        if self.has_source:
            batch.source = self.subset.frames
        return batch

    def __getitem__(self, indices: np.ndarray) -> Batch:
        batch = self._create_batch(indices)
        if self.is_relative:
            minima = find_series_minima(self.subset.frames)[batch.frame_indices]
            minima, inverse = np.unique(minima, return_inverse=True)
            batch.minima, batch.minimum_index = (
                self._create_batch(minima),
                torch.from_numpy(inverse),
            )
        return batch


class EnergyTarget(FrameTarget):
    """A loss on energies, forces and stress, with the options of `EnergyConfig`.

    `docs/targets.md` has the formulas.
    """

    kind, config_class = "energy", EnergyConfig

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.is_relative = self.config.energy_type == "relative"
        self.relaxation = Relaxation() if self.config.relax else None
        self.trained_sections = ("ProperTorsions",)
        if not self.relaxation:
            self.trained_sections = ("Bonds", "Angles", "ProperTorsions")
        # A subclass may compute its loss in a way that a CUDA graph cannot replay.
        self.supports_padded_batches = type(self) is EnergyTarget and not self.is_relative
        self.denominator = self.force_denominator = self.mean_size = 1.0  # eV, eV/Å and atoms
        self.series_offsets = np.empty(0)  # [series] eV, during an evaluation that fits offsets
        suffixes = {"energy": "", "energy_per_atom": "/atom", "forces": "/Å", "stress": "/Å³"}
        if self.is_relative:
            del suffixes["energy_per_atom"]
        quantities = {name: (name, self.unit + suffix) for name, suffix in suffixes.items()}
        self.metrics = ErrorMetrics(quantities, self.unit_size)

    def resolve_defaults(self, config: EnergyConfig) -> EnergyConfig:
        loss = config.loss or ("absolute" if config.dataset is None else "squared")
        defaults: dict[str, Any] = {
            "loss": loss,
            "unit": "meV" if config.dataset is None else "kcal/mol",
            "denominator": "std" if loss == "squared" else "force_rms",
            "energy_weight": 1.0 if loss == "squared" else 0.5,
        }
        return replace(config, **{k: v for k, v in defaults.items() if getattr(config, k) is None})

    @property
    def fits_offsets(self) -> bool:
        return not (self.capabilities.absolute_energies or self.is_relative)

    def _require_comparable_energies(self, frames: Frames) -> None:
        """Raise FileError if the energies of `frames` are incompatible with `energy_type`."""
        if self.fits_offsets or self.is_relative:
            if not frames.columns.has_forces.any() and frames.series_ids.max() + 1 == len(frames):
                raise FileError(
                    frames.name,
                    f"needs several conformers of a molecule, or forces, but its {len(frames):,} "
                    "frames have 1 conformer per molecule and no forces.",
                )
        elif isinstance(frames, EntryFrames) and self.config.energy_weight:
            minima = frames.columns.energy[np.unique(find_series_minima(frames))]
            if not minima.any() and len(minima) > np.linalg.matrix_rank(frames.compositions):
                raise FileError(
                    frames.name,
                    "each entry's lowest energy is 0, so they are not total energies. "
                    "Set the target's `energy_type: relative`.",
                )

    def filter_frames(self, subset: Subset, stage: str) -> Subset:
        frames = subset.frames
        if isinstance(frames, EntryFrames) and frames.has_dimers:
            raise FileError(
                frames.name, "contains dimers, which require a target with `type: dimer`."
            )
        self._require_comparable_energies(frames)
        if self.relaxation:
            self.relaxation.require_scans(subset, self.capabilities.topology)
        if not (self.is_relative and self.splits.is_split(stage)):
            return subset
        # Training uses the label of the frame that its energies are relative to.
        train = subset if stage == "train" else self.splits["train"]
        combine = np.union1d if stage == "train" else np.setdiff1d
        return Subset(frames, combine(subset.indices, find_series_minima(frames)[train.indices]))

    def create_batches(self, subset: Subset, potential: Potential) -> BatchDataset:
        has_source = not self.capabilities.absolute_energies
        return EnergyBatchDataset(subset, potential, has_source, self.is_relative)

    def calibrate_scales(self, train: Subset) -> None:
        rule, self.mean_size = self.config.denominator, train.mean_atom_count
        scale = compute_force_scale(train) if isinstance(rule, str) else rule * self.unit_size
        self.denominator = self.force_denominator = scale
        frames, energy = train.frames, train.frames.columns.energy
        if rule == "std" and not np.isnan(energy[train.indices]).all():
            if self.is_relative:
                deviations = energy - energy[find_series_minima(frames)]
            else:  # The differences between molecules would dominate those between conformers.
                deviations = energy - _average_by_series(train, energy)[frames.series_ids]
                if not np.nanstd(deviations[train.indices]) > 1e-9:
                    deviations = energy
            self.denominator = compute_energy_std(deviations[train.indices], frames)

    def start_evaluation(self, potential: Potential, stage: str) -> None:
        """Fit each series' offset to its training frames, or to those of `stage` if it has none."""
        if not self.fits_offsets or not len(evaluated := self.splits[stage]):
            return
        series = evaluated.frames.series_ids
        self.series_offsets = offsets = np.zeros(series.max() + 1)
        subsets = [evaluated, self.splits["train"]] if self.splits.is_split(stage) else [evaluated]
        for subset in subsets:
            if len(subset := subset.filter_frames(np.isin(series, series[evaluated.indices]))):
                predicted, labels = self.compare_energies(potential, subset)
                means = _average_by_series(subset, labels - predicted)
                offsets = np.where(np.isnan(means), offsets, means)
        self.series_offsets = offsets

    def _predict_batch(self, potential: Potential, batch: Batch, derivatives: bool) -> Comparison:
        if self.relaxation:
            return {
                "energy": (self.relaxation.compute_relaxed_energies(potential, batch), batch.energy)
            }
        if not (derivatives and (batch.has_forces or "stress" in batch)):
            return {"energy": (potential.compute_energies(batch.inputs), batch.energy)}
        energy, forces, stress = potential(batch.inputs, stress="stress" in batch)
        comparison = {"energy": (energy, batch.energy), "forces": (forces, batch.forces)}
        return comparison if stress is None else comparison | {"stress": (stress, batch.stress)}

    def compare_batch(self, potential: Potential, batch: Batch, is_evaluation: bool) -> Comparison:
        is_weighted = self.config.forces_weight or ("stress" in batch and self.config.stress_weight)
        comparison = self._predict_batch(potential, batch, is_evaluation or bool(is_weighted))
        energy, labels = comparison["energy"]
        if self.is_relative:
            minima = self._predict_batch(potential, batch.minima, False)["energy"]
            energy = energy - minima[0][batch.minimum_index]
            labels = labels - minima[1][batch.minimum_index]
        elif self.fits_offsets:
            energy = energy + self._compute_offsets(energy, batch, is_evaluation)
        return comparison | {"energy": (energy, labels)}

    def _compute_offsets(self, energy: Tensor, batch: Batch, is_evaluation: bool) -> Tensor:
        """Return the energy offsets [frames] in eV. In training, they are fitted to `batch`."""
        series = batch.source.series_ids[batch.frame_indices]
        if is_evaluation:
            return energy.new_tensor(self.series_offsets[series])
        inverse = torch.from_numpy(np.unique(series, return_inverse=True)[1]).to(energy.device)
        weights = (~batch.energy.isnan()).double() * batch.get("weight", 1.0)
        errors = compute_errors(energy, batch.energy, -1.0)[:, 0]
        sums, totals = (
            torch.zeros_like(energy).index_add(0, inverse, x) for x in (weights * errors, weights)
        )
        return (sums / totals.clamp(min=1e-300))[inverse]

    def scale_errors(self, comparison: Comparison, batch: Batch) -> list[ScaledErrors]:
        config = self.config
        size_factor = 1.0 if self.is_squared else batch.sizes.rsqrt()[:, None]
        energy = compute_errors(*comparison["energy"], size_factor / self.denominator)
        errors = [ScaledErrors(energy, config.energy_weight * batch.get("weight", 1.0))]
        if "forces" in comparison:
            weights = batch.forces_weight[batch.inputs.batch] if "forces_weight" in batch else 1.0
            forces = compute_errors(*comparison["forces"], 1 / self.force_denominator)
            errors.append(ScaledErrors(forces, config.forces_weight / self.mean_size * weights))
        if "stress" in comparison:
            volume_per_atom = (batch.volume / batch.sizes)[:, None]
            stress = compute_errors(*comparison["stress"], volume_per_atom / self.denominator)
            weights = batch.get("stress_weight", 1.0)
            errors.append(ScaledErrors(stress, config.stress_weight * weights))
        return errors
