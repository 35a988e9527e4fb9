"""Neighbor pairs with distances relative to covalent radii, for the label and unit checks."""

from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii

from zoo.data.frames import Subset
from zoo.data.graph import find_pairs

# A stretch is a distance divided by the sum of the covalent radii.
BOND_STRETCH = 1.2
CLASH_STRETCH = 0.75  # Below it, the repulsion energy is unbounded.


class Edges(NamedTuple):
    """The neighbor pairs of a set of frames, in both directions."""

    numbers: np.ndarray  # [atoms] atomic numbers
    centers: np.ndarray  # [edges] atom indices
    pair_numbers: np.ndarray  # [edges, 2] atomic numbers of the center and the neighbor
    vectors: np.ndarray  # [edges, 3] Å
    lengths: np.ndarray  # [edges] Å
    stretches: np.ndarray  # [edges]

    @property
    def pair_codes(self) -> np.ndarray:
        """An integer [edges] that identifies each ordered pair of elements."""
        return self.pair_numbers @ [256, 1]

    def compute_minima(self, values: np.ndarray, initial: float) -> np.ndarray:
        """Return the minimum [atoms] of `initial` and the `values` [edges] of each center."""
        minima = np.full(len(self.numbers), initial)
        np.minimum.at(minima, self.centers, values)
        return minima


def find_edges(subset: Subset, cutoff: float) -> Edges:
    """Return the pairs within `cutoff`, in Å, with the atoms of `subset` concatenated."""
    parts, start = [], 0
    for index in subset.indices:
        pairs = subset.frames.apply_to_frame(index, lambda atoms: find_pairs(atoms, cutoff))
        indices = np.concatenate([pairs.indices, pairs.indices[:, ::-1]]) + start
        parts.append((pairs.numbers, indices, np.concatenate([pairs.vectors, -pairs.vectors])))
        start += len(pairs.numbers)
    numbers, indices, vectors = map(np.concatenate, zip(*parts, strict=True))
    lengths = np.linalg.norm(vectors, axis=1)
    stretches = lengths / covalent_radii[numbers[indices]].sum(axis=1)
    return Edges(numbers, indices[:, 0], numbers[indices], vectors, lengths, stretches)
