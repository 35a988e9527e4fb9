"""The base class of frame targets, which reduces errors to losses and residuals."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.data.batches import Batch, BatchDataset
from zoo.data.config import DataConfig
from zoo.data.dataset import FrameDataset, Provenance
from zoo.data.frames import Frames, Subset
from zoo.data.paths import resolve_patterns
from zoo.data.units import ENERGY_UNITS, parse_energy_unit
from zoo.errors import ConfigError, FileError, ZooError
from zoo.potentials.potential import Capabilities, Potential, call_with_parameters
from zoo.targets.base import NamedTarget, Parameters, Score
from zoo.targets.metrics import ErrorMetrics
from zoo.targets.splits import TargetSplits
from zoo.utils.config import convert_to_plain, get_option_defaults

SMOOTHING = 1e-4  # Relative to the denominator. It makes |x| differentiable at 0.
LOSS_ESTIMATE_ATOMS = 20_000

Comparison = dict[str, tuple[Tensor, Tensor]]  # The predictions and the labels, by quantity.


class ScaledErrors(NamedTuple):
    """The errors of one quantity in a batch."""

    values: Tensor  # [rows, components] divided by the denominator, and 0 without a label
    weights: Tensor | float  # [rows]


class FrameTarget(NamedTarget, ABC):
    """A target with labeled frames. `compute_loss` uses all, or during a fit the training split.

    Args:
        args: The leading fields of `config_class`, with `dataset`, `weight`, `loss` and `unit`.
        options: Its other fields and, with a `dataset`, those of `DataConfig`.
    """

    metrics: ErrorMetrics
    splits: TargetSplits

    def __init__(self, *args: Any, **options: Any) -> None:
        names = options.keys() & get_option_defaults(self.config_class)
        config: Any = self.config_class(*args, **{name: options.pop(name) for name in names})
        super().__init__(config.weight)
        self.config = config = self.resolve_defaults(config)
        self.is_squared, self.unit = config.loss == "squared", parse_energy_unit(config.unit)
        self.unit_size = ENERGY_UNITS[self.unit]
        if options and config.dataset is None:
            raise ConfigError(
                next(iter(options)),
                "requires the target's `dataset`. Without one, set it under --data.",
            )
        self.validates_on_training = options.get("val_size") == 0
        self.data_options: dict[str, Any] | None = None  # None selects the run's frames.
        self.spec = {"type": self.kind} | config.to_dict() | convert_to_plain(options)
        if config.dataset is None:
            del self.spec["dataset"]
        else:
            self.data_options = options | {"path": config.dataset}
            if self.validates_on_training:
                self.data_options["val_size"] = 1
            FrameDataset(**self.data_options)  # It validates the options.
            for key in self.spec.keys() & {"dataset", "test_path"}:
                self.spec[key] = resolve_patterns(self.spec[key])
        self.capabilities = Capabilities(absolute_energies=True)  # Of the bound potential.
        self.fitted_frames: Subset | None = None
        self._cached_batches: tuple[Potential, list[Batch]] | None = None

    @classmethod
    def list_option_names(cls) -> list[str]:
        return super().list_option_names() + list(get_option_defaults(DataConfig))[1:]

    def resolve_defaults(self, config: Any) -> Any:
        """Return `config` with the defaults that depend on other options."""
        return config

    @abstractmethod
    def calibrate_scales(self, train: Subset) -> None:
        """Compute the loss's denominators from the training frames."""

    @abstractmethod
    def filter_frames(self, subset: Subset, stage: str) -> Subset:
        """Validate `subset`, the split of `stage`, and return the frames that this target uses."""

    @abstractmethod
    def create_batches(self, subset: Subset, potential: Potential) -> BatchDataset: ...

    @abstractmethod
    def compare_batch(self, potential: Potential, batch: Batch, is_evaluation: bool) -> Comparison:
        """Return the predictions and the labels of each quantity. `energy` is among them."""

    @abstractmethod
    def scale_errors(self, comparison: Comparison, batch: Batch) -> list[ScaledErrors]: ...

    def describe_exclusions(self, potential: Potential, frames: Frames) -> list[tuple[str, str]]:
        """Return summary lines about the frames that the target cannot use."""
        return []

    def bind_splits(self, splits: TargetSplits, potential: Potential) -> None:
        self.splits, self.capabilities = splits, potential.capabilities

    def select_fitted_frames(self, stage: str) -> None:
        """Select the frames of `stage` for `compute_loss`, `residuals` and the denominators."""
        self.fitted_frames, self._cached_batches = self.splits[stage], None
        self.calibrate_scales(self.fitted_frames)

    def iterate_batches(self, subset: Subset, potential: Potential) -> Iterator[Batch]:
        """Yield every frame once. If offsets are fitted, no series is split between batches."""
        batches, device = self.create_batches(subset, potential), potential.device
        size = subset.count_frames_per_batch(potential.inference_batch_atoms)
        order, bounds = subset.indices, np.arange(size, len(subset), size)
        if not self.capabilities.absolute_energies:
            order = order[np.argsort(subset.frames.series_ids[order], kind="stable")]
            series = subset.frames.series_ids[order]
            bounds = np.unique(np.searchsorted(series, series[bounds]))
        for indices in np.split(order, bounds[bounds > 0]):
            yield batches[indices] if device.type == "cpu" else batches[indices].to(device)

    def _get_fitted_batches(self, potential: Potential) -> list[Batch]:
        if self.fitted_frames is None:
            if self.data_options is None:
                raise ZooError(f"The {self.kind} target needs a `dataset`.")
            dataset = create_dataset(self.data_options, potential, Provenance())
            self.bind_splits(TargetSplits(dataset, self), potential)
            self.select_fitted_frames("all")
        assert self.fitted_frames is not None
        if self._cached_batches is None or self._cached_batches[0] is not potential:
            with torch.inference_mode(False):
                batches = list(self.iterate_batches(self.fitted_frames, potential))
            self._cached_batches = potential, batches
        return self._cached_batches[1]

    def _compute_mean_loss(self, potential: Potential, batches: list[Batch]) -> Tensor:
        losses = [self.compute_batch_loss(potential, x) * x.frame_count for x in batches]
        return torch.stack(losses).sum() / sum(batch.frame_count for batch in batches)

    def compute_loss(self, system: Potential, parameters: Parameters | None = None) -> Tensor:
        batches = self._get_fitted_batches(system)
        return call_with_parameters(
            system, parameters, lambda: self._compute_mean_loss(system, batches)
        )

    def estimate_loss(self, potential: Potential) -> Tensor:
        if not self.capabilities.absolute_energies or self.fitted_frames is None:
            return self.compute_loss(potential)
        sample = self.fitted_frames.sample_frames(LOSS_ESTIMATE_ATOMS)
        return self._compute_mean_loss(potential, list(self.iterate_batches(sample, potential)))

    @property
    def supports_residuals(self) -> bool:
        return self.is_squared

    def residuals(self, system: Potential, parameters: Parameters | None = None) -> Tensor:
        batches = self._get_fitted_batches(system)
        frame_count = sum(batch.frame_count for batch in batches)

        def compute_residuals() -> Tensor:
            parts = [
                (values.T * (weights / values.shape[1] / frame_count) ** 0.5).flatten()
                for batch in batches
                for values, weights in self.scale_errors(
                    self.compare_batch(system, batch, False), batch
                )
            ]
            return torch.cat(parts)

        return call_with_parameters(system, parameters, compute_residuals)

    def compute_batch_loss(self, potential: Potential, batch: Batch) -> Tensor:
        return self._reduce_errors(self.compare_batch(potential, batch, False), batch)

    def _reduce_errors(self, comparison: Comparison, batch: Batch) -> Tensor:
        # The divisors are independent of the batch, so the reduction over ranks is exact.
        totals = []
        for values, weights in self.scale_errors(comparison, batch):
            squares = values.square().sum(1)
            if self.is_squared:
                losses = squares / values.shape[1]
            else:
                losses = (squares + SMOOTHING**2).sqrt() - SMOOTHING
            totals.append((losses * weights).sum())
        return sum(totals[1:], totals[0]) / batch.frame_count

    def evaluate_batch(self, potential: Potential, batch: Batch) -> None:
        comparison = self.compare_batch(potential, batch, True)
        per_atom = {"energy_per_atom": tuple(x / batch.sizes for x in comparison["energy"])}
        loss = self._reduce_errors(comparison, batch)
        self.metrics.update(loss, len(batch.indices), comparison | per_atom)

    def finish_evaluation(self) -> tuple[float, list[Score]]:
        return self.metrics.collect_results()

    @torch.no_grad()
    def compare_energies(self, potential: Potential, subset: Subset) -> np.ndarray:
        """Return predicted and labeled energies [2, all frames] in eV, NaN outside `subset`."""
        energies = np.full((2, len(subset.frames)), np.nan)
        for batch in self.iterate_batches(subset, potential):
            pair = self.compare_batch(potential, batch, True)["energy"]
            energies[:, batch.frame_indices] = torch.stack(pair).cpu()
        return energies


def create_dataset(
    options: dict[str, Any], potential: Potential, provenance: Provenance
) -> FrameDataset:
    """Return a dataset. `charge` and `spin` default to any with `capabilities.topology`."""
    if potential.capabilities.topology:
        options = options | {key: "any" for key in ("charge", "spin") if options.get(key) is None}
    return FrameDataset(**options, provenance=provenance)


def compute_errors(predicted: Tensor, labels: Tensor, factor: Tensor | float) -> Tensor:
    """Return the errors [rows, components] times `factor`, with 0 where there is no label."""
    return torch.where(labels.isnan(), 0.0, predicted - labels).reshape(len(labels), -1) * factor


def compute_energy_std(values: np.ndarray, frames: Frames) -> float:
    if not (deviation := float(np.nanstd(values))) > 1e-12:
        cause = (
            'the denominator "std" is zero, since all training energies are equal. '
            "Set `denominator` to a positive number."
        )
        raise FileError(frames.name, cause)
    return deviation
