"""Neighbor lists, and the padded neighbor table that is the input of a network."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import vesin
from ase import Atoms
from ase.geometry import complete_cell
from torch import Tensor

from zoo.errors import ZooError

MIN_DISTANCE = 1e-3  # Å. Below it, the direction between two atoms is rounding noise.
MIN_VOLUME_PER_ATOM = 0.5  # Å³, a tenth of diamond's. Denser cells have too many neighbors.
MIN_CELL_HEIGHT = 0.05  # Å. Thinner cells have too many images to search.
PADDING_DISTANCE = 50.0  # Å. The length of a padding edge, so also the limit for a cutoff.
SMALL_MOLECULE_SIZES = range(3, 17)  # Atom counts at which a complete graph is faster.


class Pairs(NamedTuple):
    """The half neighbor list of one structure."""

    numbers: np.ndarray  # [atoms] atomic numbers
    indices: np.ndarray  # [pairs, 2]
    vectors: np.ndarray  # [pairs, 3] from the first atom to an image of the second, Å
    volume: float  # Å³, or infinity without a periodic cell


class Graph(NamedTuple):
    """A neighbor table with `max_neighbors` edges per atom, so that sums are matrix products.

    Rows are padded with self-edges of length `PADDING_DISTANCE`, which exceeds any cutoff.
    """

    numbers: Tensor  # [atoms] atomic numbers
    vectors: Tensor  # [atoms, max_neighbors, 3] from the atom to its neighbor, Å
    neighbors: Tensor  # [atoms, max_neighbors] the neighbor's atom index
    reverse: Tensor  # [atoms, max_neighbors] the opposite edge's index in the flattened table

    def slice_atoms(self, start: int, end: int) -> "Graph":
        """Return the subgraph of atoms `start` to `end`, which must have no external edges."""
        numbers, vectors, neighbors, reverse = (tensor[start:end] for tensor in self)
        return Graph(numbers, vectors, neighbors - start, reverse - start * reverse.shape[1])

    def to(self, device: torch.device) -> "Graph":
        return Graph(*(tensor.to(device) for tensor in self))


def validate_cell(atoms: Atoms) -> tuple[np.ndarray, float]:
    """Validate the cell of `atoms`, and return it completed to [3, 3] in Å and its volume in Å³."""
    if not atoms.pbc.any():
        return np.zeros((3, 3)), np.inf
    cell = atoms.cell.array
    lattice = cell[atoms.pbc]
    if not np.isfinite(cell).all() or np.linalg.det(lattice @ lattice.T) < 1e-9:
        raise ZooError(
            "the structure is periodic, but its cell is missing, singular or not finite: "
            f"got {cell.round(3).tolist()} Å"
        )
    volume = abs(np.linalg.det(cell))
    if atoms.pbc.all() and volume < MIN_VOLUME_PER_ATOM * len(atoms):
        raise ZooError(
            f"the cell has {volume / len(atoms):.2g} Å³ per atom, "
            f"below the limit of {MIN_VOLUME_PER_ATOM}"
        )
    box = complete_cell(cell * atoms.pbc[:, None])
    if (inverse_height := np.linalg.norm(np.linalg.inv(box), axis=0).max()) > 1 / MIN_CELL_HEIGHT:
        raise ZooError(
            f"opposite faces of the cell are less than {MIN_CELL_HEIGHT} Å apart: "
            f"got {1 / inverse_height:.2g} Å"
        )
    return box, volume or np.inf


def require_finite_positions(atoms: Atoms) -> None:
    if not np.isfinite(atoms.positions).all():
        index = np.argwhere(~np.isfinite(atoms.positions))[0, 0]
        raise ZooError(
            f"the positions are not all finite: "
            f"atom {index + 1} is at {atoms.positions[index].tolist()}"
        )


def round_up_size(size: int) -> int:
    """Round `size` up to three significant bits, which gives four sizes per power of two."""
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step


def find_pairs(atoms: Atoms, cutoff: float) -> Pairs:
    """Return the half neighbor list of `atoms` within `cutoff` Å, including periodic images."""
    require_finite_positions(atoms)
    box, volume = validate_cell(atoms)
    search = vesin.NeighborList(cutoff=cutoff, full_list=False, n_threads=1)
    indices, vectors, distances = search.compute(atoms.positions, box, atoms.pbc, "PDd")
    if len(distances) and distances.min() < MIN_DISTANCE:
        first, second = sorted(indices[distances.argmin()] + 1)
        raise ZooError(f"atoms {first} and {second} have the same position")
    return Pairs(atoms.numbers.copy(), indices, vectors, volume)


def build_graph(structures: Sequence[Pairs], dtype: torch.dtype) -> Graph:
    """Concatenate the neighbor lists in `structures` into one padded `Graph` of `dtype`."""
    starts = np.cumsum([0, *(len(pairs.numbers) for pairs in structures)])
    indices = np.concatenate(
        [pairs.indices + start for pairs, start in zip(structures, starts, strict=False)]
    )
    atom_count, pair_count = starts[-1], len(indices)

    # Edge k and edge k + pair_count are the two directions of pair k.
    centers = indices.T.ravel()
    counts = np.bincount(centers, minlength=atom_count)
    width = max(int(counts.max(initial=0)), 2)  # Compiled code assumes that no size is 0 or 1.
    occupied = np.flatnonzero(np.arange(width) < counts[:, None])
    entries = np.empty_like(centers)
    # NumPy sorts 16-bit keys in linear time.
    entries[centers.astype(np.min_scalar_type(atom_count)).argsort(kind="stable")] = occupied
    forward, backward = entries[:pair_count], entries[pair_count:]

    reverse = np.arange(atom_count * width)
    reverse[forward], reverse[backward] = backward, forward
    sources = np.full(atom_count * width, 2 * pair_count)
    sources[entries] = np.arange(2 * pair_count)
    half = np.concatenate([pairs.vectors for pairs in structures])
    vectors = np.concatenate([half, -half, [[PADDING_DISTANCE, 0.0, 0.0]]]).take(sources, axis=0)
    return Graph(
        numbers=torch.from_numpy(np.concatenate([p.numbers for p in structures], dtype=np.int64)),
        vectors=torch.from_numpy(vectors.reshape(atom_count, width, 3)).to(dtype),
        neighbors=torch.from_numpy(reverse.reshape(atom_count, width) // width),
        reverse=torch.from_numpy(reverse.reshape(atom_count, width)),
    )


@cache
def _get_complete_indices(atom_count: int) -> tuple[np.ndarray, np.ndarray]:
    centers, columns = np.arange(atom_count)[:, None], np.arange(atom_count - 1)
    neighbors = columns + (columns >= centers)
    return neighbors, neighbors * (atom_count - 1) + centers - (centers > neighbors)


def build_complete_graph(atoms: Atoms, dtype: torch.dtype) -> Graph | None:
    """Return the complete graph of `atoms`, or None if they require `find_pairs`.

    `atoms` must be nonperiodic, with an atom count in `SMALL_MOLECULE_SIZES` and all distances
    between `MIN_DISTANCE` and `PADDING_DISTANCE`.
    """
    positions = atoms.positions
    if len(positions) not in SMALL_MOLECULE_SIZES or atoms.pbc.any():
        return None
    neighbors, reverse = _get_complete_indices(len(positions))
    vectors = positions[neighbors] - positions[:, None]
    squares = np.vecdot(vectors, vectors)
    if not MIN_DISTANCE**2 <= squares.min() <= squares.max() <= PADDING_DISTANCE**2:
        return None
    arrays = atoms.numbers.astype(np.int64), vectors, neighbors, reverse
    numbers, exact_vectors, *indices = map(torch.from_numpy, arrays)
    return Graph(numbers, exact_vectors.to(dtype), *indices)
