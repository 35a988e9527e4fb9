"""Collation of frames and their labels into batches."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from ase import Atoms
from torch.utils.data import Dataset
from torch_geometric.data import Data

from zoo.data.frames import Subset

MAX_CACHE_BYTES = 512 * 2**20  # Neighbor lists beyond this limit are recomputed at each use.
CACHE_ENTRY_BYTES = 1300  # The Python object overhead of one neighbor list.
WEIGHT_NAMES = ("weight", "forces_weight", "stress_weight")


class Collator(Protocol):
    """The protocol of a potential's methods that convert structures to batched inputs."""

    def prepare_structure(self, atoms: Atoms) -> Any: ...

    def collate_structures(self, prepared: Sequence[Any]) -> Any: ...


class Batch(Data):
    """A batch of frames with float64 labels, in which NaN marks a missing value.

    Attributes:
        inputs: The potential's input.
        indices: [frames] dataset indices. Empty for a placeholder batch, which has no labels.
        frame_indices: [frames] `indices` in NumPy, or the frame that a placeholder batch repeats.
        frame_count: The length of `frame_indices`. A padded batch has one more frame than this.
        sizes: [frames] atom counts.
        energy: [frames] eV.
        forces: [atoms, 3] eV/Å.
        has_forces: Whether any frame has force labels.
        weight: [frames] energy loss weights, absent if all are 1.
        forces_weight: [frames] force loss weights, absent if all are 1.
        stress_weight: [frames] stress loss weights, absent if all are 1.
        stress: [frames, 3, 3] eV/Å³, absent if no frame has a stress label.
        volume: [frames] Å³, absent without stress.
    """


def _count_bytes(value: Any) -> int:
    return (
        sum(map(_count_bytes, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)
    )


class BatchDataset(Dataset):
    """A dataset that maps an array of frame indices to a `Batch`."""

    def __init__(self, subset: Subset, potential: Collator) -> None:
        self.subset, self.potential = subset, potential
        self.cache: dict[int, tuple] = {}
        self.cached_bytes = 0

    def prepare_frame(self, atoms: Atoms) -> tuple:
        """Return a tuple of the results of `prepare_structure` for the frame `atoms`."""
        return (self.potential.prepare_structure(atoms),)

    def collate_inputs(self, indices: np.ndarray) -> Any:
        prepared = [item for index in indices.tolist() for item in self._get_prepared(index)]
        return self.potential.collate_structures(prepared)

    def _get_prepared(self, index: int) -> tuple:
        if index in self.cache:
            return self.cache[index]
        prepared = self.subset.frames.apply_to_frame(index, self.prepare_frame)
        if self.cached_bytes < MAX_CACHE_BYTES:
            self.cache[index] = prepared
            self.cached_bytes += CACHE_ENTRY_BYTES + _count_bytes(prepared)
        return prepared

    def __getitem__(self, indices: np.ndarray) -> Batch:
        frames, columns = self.subset.frames, self.subset.frames.columns
        # All ranks must have equal step counts, so a rank without frames gets a placeholder.
        rows = indices if len(indices) else self.subset.indices[:1]
        labels = {"energy": columns.energy[rows], "forces": frames.get_forces(rows)}
        if columns.has_stress[rows].any():
            labels["stress"] = columns.stress[rows]
        if not len(indices):
            labels = {name: values * np.nan for name, values in labels.items()}
        if "stress" in labels:
            labels["volume"] = np.abs(np.linalg.det(columns.cell[rows]))
        for name, weights in zip(WEIGHT_NAMES, frames.weights[rows].T, strict=True):
            if (weights != 1).any():
                labels[name] = weights.copy()
        return Batch(
            inputs=self.collate_inputs(rows),
            has_forces=bool(columns.has_forces[rows].any()),
            frame_indices=rows,
            frame_count=len(rows),
            indices=torch.from_numpy(indices),
            sizes=torch.from_numpy(columns.sizes[rows]),
            **{name: torch.from_numpy(values) for name, values in labels.items()},
        )
