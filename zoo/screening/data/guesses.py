"""A table of transition-state guesses, and its padded batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from zoo.errors import ConfigError, FileError

MAX_BATCH_PAIRS = 1_000_000  # Atom pairs. This bounds the peak memory for any table size.


class RowSource(NamedTuple):
    """The origin of a row, for error messages."""

    path: Path
    location: str  # Such as "line 7" or "structure 2".

    def create_cell_error(self, column: str, cause: str) -> FileError:
        return FileError(self.path, cause, f"{self.location}, column {column}")


class GuessBatch(NamedTuple):
    numbers: Tensor  # [guesses, atoms] atomic numbers, 0 for padding
    positions: Tensor  # [guesses, atoms, 3] Å, float64
    descriptors: dict[str, Tensor]  # [guesses, values] unscaled, float64

    @property
    def mask(self) -> Tensor:
        """Boolean mask [guesses, atoms] that is False for padding."""
        return self.numbers > 0


@dataclass(frozen=True)
class Guesses:
    """A table of structures, with the per-atom arrays of all rows concatenated."""

    name: str
    sources: list[RowSource]  # [guesses]
    atom_counts: np.ndarray  # [guesses]
    numbers: np.ndarray  # [atoms]
    positions: np.ndarray  # [atoms, 3] Å
    descriptors: dict[str, np.ndarray]  # [guesses, values]
    converged: np.ndarray  # [guesses], or empty if the labels were not read
    ids: pd.DataFrame  # The remaining input columns, as strings

    def __len__(self) -> int:
        return len(self.atom_counts)

    @cached_property
    def atom_offsets(self) -> np.ndarray:
        return self.atom_counts.cumsum() - self.atom_counts

    @property
    def all_rows(self) -> np.ndarray:
        return np.arange(len(self))

    def iterate_batches(self, rows: np.ndarray) -> Iterator[GuessBatch]:
        """Yield `rows` in order, in batches that are padded to their largest structure."""
        batch_size = max(1, MAX_BATCH_PAIRS // int(self.atom_counts[rows].max()) ** 2)
        for batch_rows in np.split(rows, range(batch_size, len(rows), batch_size)):
            local_indices = np.arange(self.atom_counts[batch_rows].max())
            mask = local_indices < self.atom_counts[batch_rows, None]
            atom_indices = (self.atom_offsets[batch_rows, None] + local_indices) * mask
            yield GuessBatch(
                torch.from_numpy(self.numbers[atom_indices].astype(np.int64) * mask),
                torch.from_numpy(self.positions[atom_indices] * mask[..., None]),
                {name: torch.from_numpy(x[batch_rows]) for name, x in self.descriptors.items()},
            )

    @cached_property
    def elements(self) -> list[int]:
        return np.flatnonzero(np.bincount(self.numbers)).tolist()

    def count_elements(self, elements: list[int]) -> np.ndarray:
        """Return the atom counts [guesses, elements] of the atomic numbers in `elements`."""
        counts = [
            np.add.reduceat(self.numbers == number, self.atom_offsets, dtype=int)
            for number in elements
        ]
        return np.stack(counts, axis=1)

    def compute_groups(self, group_by: str) -> np.ndarray:
        """Return the group indices [guesses]. `group_by` is "formula", "none" or an ID column."""
        if group_by == "none":
            return self.all_rows
        if column := self.find_column(group_by):
            names = self.ids[column].str.strip()
            if (empty_rows := np.flatnonzero(names == "")).size:
                source = self.sources[empty_rows[0]]
                raise source.create_cell_error(column, "expected a group name, got an empty cell.")
            return pd.factorize(names)[0]
        if group_by != "formula":
            raise ConfigError(
                "data.group_by",
                f"must be formula, none or a column of {self.name} ({', '.join(self.ids)}), "
                f"not {group_by!r}.",
            )
        return np.unique(self.count_elements(self.elements), axis=0, return_inverse=True)[1]

    def find_column(self, name: str) -> str | None:
        """Return the ID column that matches `name` case-insensitively, or None."""
        return next((column for column in self.ids if column.casefold() == name.casefold()), None)

    @cached_property
    def geometry_hashes(self) -> np.ndarray:
        """Hashes [guesses] of the positions, which identify a guess across tables."""
        geometries = np.split(self.positions, self.atom_offsets[1:])
        return np.array([int.from_bytes(sha256(xyz.data).digest()[:7]) for xyz in geometries])

    @cached_property
    def fingerprint(self) -> str:
        digest = sha256()
        for array in (self.atom_counts, self.positions, self.converged, *self.descriptors.values()):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]
