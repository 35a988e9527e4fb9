"""A Verlet neighbor list, from which each step's neighbor table is built on the device."""

import logging
from typing import NamedTuple

import numpy as np
import torch
import vesin
from ase import Atoms
from torch import Tensor
from torch.nn.functional import pad

from zoo.data.graph import (
    PADDING_DISTANCE,
    Graph,
    require_finite_positions,
    round_up_size,
    validate_cell,
)
from zoo.errors import summarize_error

log = logging.getLogger(__name__)
SKIN = 1.0  # Å
MIN_DEVICE_SEARCH_ATOMS = 1000  # Below it, the host's search is faster than vesin's CUDA start-up.


class CandidateEdges(NamedTuple):
    """Directed edges within the cutoff plus `SKIN`, sorted by their center atom.

    They are followed by padding edges, which are longer than any cutoff.
    """

    numbers: Tensor  # [atoms] atomic numbers
    centers: Tensor  # [edges] atom index
    neighbors: Tensor  # [edges] atom index
    reverse: Tensor  # [edges] the index of the opposite edge
    row_bounds: Tensor  # [atoms + 1] the index of each atom's first edge, and the unpadded count
    offsets: Tensor  # [edges, 3] Å, the lattice vector to the neighbor's periodic image


_failed_search_devices: set[torch.device] = set()


def search_pairs(
    atoms: Atoms, box: np.ndarray, cutoff: float, device: torch.device
) -> list[Tensor]:
    """Return a half list's indices [pairs, 2] and lattice shifts [pairs, 3], on any device."""
    if len(atoms) < MIN_DEVICE_SEARCH_ATOMS or device in _failed_search_devices:
        device = torch.device("cpu")
    points, lattice = (torch.tensor(array, device=device) for array in (atoms.positions, box))
    search = vesin.NeighborList(cutoff=cutoff, full_list=False, n_threads=1)
    try:
        return search.compute(points, lattice, atoms.pbc, "PS")
    except RuntimeError as error:  # vesin compiles its kernels with NVRTC, which may be absent.
        if points.is_cpu:
            raise
        log.warning("Searching neighbors on the CPU, which is slower: %s", summarize_error(error))
        _failed_search_devices.add(device)
        return search_pairs(atoms, box, cutoff, device)


def sort_edges(numbers: Tensor, pairs: Tensor, offsets: Tensor, capacity: int) -> CandidateEdges:
    """Expand a half list [pairs, 2] with its `offsets` [pairs, 3], and pad it to `capacity`."""
    # Before sorting, edge k and edge k + len(pairs) are the two directions of pair k.
    centers, order = pairs.T.flatten().sort(stable=True)
    reverse = order.argsort().roll(len(pairs))[order]
    padding = 0, capacity - len(order)
    padding_offsets = offsets.new_tensor([PADDING_DISTANCE, 0, 0]).expand(padding[1], 3)
    return CandidateEdges(
        numbers=numbers,
        centers=pad(centers, padding),
        neighbors=pad(centers[reverse], padding),
        reverse=pad(reverse, padding),
        row_bounds=torch.searchsorted(centers, torch.arange(len(numbers) + 1).to(centers)),
        offsets=torch.cat([torch.cat([offsets, -offsets])[order], padding_offsets]),
    )


def build_neighbor_table(
    edges: CandidateEdges, positions: Tensor, cutoff: float, width: int, dtype: torch.dtype
) -> tuple[Graph, Tensor, Tensor]:
    """Compact the edges within `cutoff` Å into a table of `width` columns, with static shapes.

    Args:
        positions: [atoms, 3] Å, float64.

    Returns:
        The table, the required width, and the shortest distance in Å. The table is invalid if
        the required width exceeds `width`.
    """
    # The opposite edge has exactly the negated vector, so both are inside or both are outside.
    vectors = positions.index_select(0, edges.neighbors) - positions.index_select(0, edges.centers)
    vectors += edges.offsets
    distances = torch.linalg.vector_norm(vectors, dim=1)
    is_inside = distances < cutoff
    preceding_counts = pad(is_inside.cumsum(0), (1, 0))
    row_counts = preceding_counts[edges.row_bounds]
    columns = preceding_counts[:-1] - row_counts[edges.centers]

    # Excluded edges are written to one extra entry, which is then dropped.
    size = len(positions) * width
    entries = torch.where(is_inside & (columns < width), edges.centers * width + columns, size)
    reverse = torch.arange(size + 1, device=positions.device)
    reverse = reverse.scatter_(0, entries, entries[edges.reverse])[:-1].clamp_(max=size - 1)
    sources = torch.full((size + 1,), len(entries) - 1, device=positions.device)
    sources.scatter_(0, entries, torch.arange(len(entries), device=positions.device))
    table_vectors = vectors.to(dtype).index_select(0, sources[:-1]).view(-1, width, 3)
    reverse = reverse.view(-1, width)
    graph = Graph(edges.numbers, table_vectors, reverse // width, reverse)
    return graph, row_counts.diff().max(), distances.min()


class VerletList:
    """A cache of `CandidateEdges`, valid until the atom and cell displacements exhaust `SKIN`."""

    edges: CandidateEdges
    shifts: Tensor  # [edges, 3] `edges.offsets` in lattice vectors, without the padding edges

    def __init__(self, cutoff: float, device: torch.device) -> None:
        self.cutoff, self.device = cutoff, device
        self.reference: Atoms | None = None  # The structure of the latest search.
        self.reference_box = self.box = np.zeros((3, 3))
        self.volume = np.inf  # Å³
        self.capacity = 0  # The padded number of edges.

    def update_edges(self, atoms: Atoms) -> CandidateEdges:
        """Return edges that include every pair of `atoms` within the cutoff."""
        require_finite_positions(atoms)
        box, self.volume = validate_cell(atoms)
        if not self._is_valid(atoms, box):
            self._search_neighbors(atoms, box)
        elif not np.array_equal(box, self.box):
            self._update_offsets(box)
        return self.edges

    def has_same_atoms(self, atoms: Atoms) -> bool:
        return self.reference is not None and np.array_equal(atoms.numbers, self.reference.numbers)

    def _is_valid(self, atoms: Atoms, box: np.ndarray) -> bool:
        reference = self.reference
        if reference is None or not self.has_same_atoms(atoms) or any(atoms.pbc != reference.pbc):
            return False
        positions, min_stretch = reference.positions, 1.0
        if not np.array_equal(box, self.reference_box):
            deformation = np.linalg.solve(self.reference_box, box)
            positions = positions @ deformation
            min_stretch = float(np.linalg.svdvals(deformation).min())
        displacements = atoms.positions - positions
        max_displacement = np.sqrt(np.einsum("ij,ij->i", displacements, displacements).max())
        # A lower bound on the distance of any pair that the search excluded.
        return min_stretch * (self.cutoff + SKIN) - 2 * max_displacement > self.cutoff

    def _search_neighbors(self, atoms: Atoms, box: np.ndarray) -> None:
        pairs, shifts = search_pairs(atoms, box, self.cutoff + SKIN, self.device)
        edge_count = 2 * len(pairs)
        if not edge_count < self.capacity <= 2 * edge_count:  # Otherwise reuse shape and graph.
            self.capacity = round_up_size(edge_count + edge_count // 20 + 1)
        numbers = torch.tensor(atoms.numbers, dtype=torch.int64, device=self.device)
        shifts = shifts.to(self.device, torch.float64)
        self.edges = sort_edges(numbers, pairs.to(self.device), shifts, self.capacity)
        self.shifts = self.edges.offsets[:edge_count].clone()
        self.reference = Atoms(atoms.numbers, atoms.positions, pbc=atoms.pbc)
        self.reference_box = box
        self._update_offsets(box)

    def _update_offsets(self, box: np.ndarray) -> None:
        # Not a matrix product, whose rounding may differ between an edge and its opposite.
        terms = self.shifts[:, :, None] * self.shifts.new_tensor(box)
        self.edges.offsets[: len(terms)] = terms[:, 0] + terms[:, 1] + terms[:, 2]
        self.box = box
