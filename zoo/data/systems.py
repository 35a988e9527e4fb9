"""A batch of atomic systems as tensors, with torch-geometric's field names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from zoo.data.electronic_state import STATE_KEYS, read_state
from zoo.data.graph import (
    MIN_DISTANCE,
    Graph,
    Pairs,
    find_pairs,
    require_finite_positions,
    validate_cell,
)
from zoo.data.verlet_list import build_neighbor_table, search_pairs, sort_edges
from zoo.errors import ZooError

# The fields with one row for each system, and their values for a padding system.
SYSTEM_FIELDS = {"cell": 0, "pbc": 0, "charge": 0, "multiplicity": 1, "volume": np.inf}


class SystemBatch(NamedTuple):
    """A batch of systems with concatenated atoms. Floats outside `graph` are float64."""

    graph: Graph  # The neighbor table, which has no edges between systems.
    pos: Tensor  # [atoms, 3] Å
    batch: Tensor  # [atoms] each atom's system index
    cell: Tensor  # [systems, 3, 3] Å, with the lattice vectors as rows
    pbc: Tensor  # [systems, 3] bool
    charge: Tensor  # [systems] e, and 0 if unspecified
    multiplicity: Tensor  # [systems] 2S + 1, and NaN if unspecified
    volume: Tensor  # [systems] Å³, or infinity without a periodic cell

    @property
    def z(self) -> Tensor:
        """The atomic numbers [atoms]."""
        return self.graph.numbers

    def to(self, device: torch.device) -> "SystemBatch":
        return SystemBatch._make(field.to(device) for field in self)

    def sum_by_system(self, values: Tensor) -> Tensor:
        """Sum `values` [atoms, ...] to [systems, ...] in float64."""
        totals = self.volume.new_zeros(len(self.volume), *values.shape[1:])
        return totals.index_add(0, self.batch, values.double())

    def displace_atoms(self, shifts: Tensor) -> "SystemBatch":
        """Displace the atoms by `shifts` [atoms, 3] in Å, without a new neighbor search."""
        graph = self.graph
        vectors = graph.vectors + (shifts[graph.neighbors] - shifts[:, None]).to(graph.vectors)
        return self._replace(graph=graph._replace(vectors=vectors), pos=self.pos + shifts)

    def apply_deformation(self, matrices: Tensor) -> "SystemBatch":
        """Multiply each system's vectors by the near-identity `matrices` [systems, 3, 3]."""
        per_atom, vectors = matrices[self.batch], self.graph.vectors
        return self._replace(
            graph=self.graph._replace(vectors=vectors @ per_atom.to(vectors)),
            pos=(self.pos[:, None] @ per_atom)[:, 0],
            cell=self.cell @ matrices,
            volume=self.volume * matrices.det().where(self.volume.isfinite(), 1),
        )


class System(NamedTuple):
    """The fields of one row of a `SystemBatch`, on the host."""

    pos: np.ndarray
    cell: np.ndarray
    pbc: np.ndarray
    charge: float
    multiplicity: float
    volume: float

    @classmethod
    def from_atoms(cls, atoms: Atoms, volume: float) -> "System":
        charge, spin, is_multiplicity = read_state(atoms)
        arrays = atoms.positions.copy(), atoms.cell.array.copy(), atoms.pbc.copy()
        return cls(*arrays, charge or 0.0, spin if spin and is_multiplicity else np.nan, volume)


class PreparedSystem(NamedTuple):
    system: System
    pairs: Pairs


def collate_systems(systems: Sequence[System], graph: Graph) -> SystemBatch:
    positions, *fields = zip(*systems, strict=True)
    system_index = np.arange(len(systems)).repeat(list(map(len, positions)))
    arrays = np.concatenate(positions), system_index, *map(np.array, fields)
    return SystemBatch(graph, *map(torch.from_numpy, arrays))


def split_structures(data: Any) -> list[Atoms]:
    """Convert a torch-geometric `Data` or `Batch` with `z` and `pos` to ASE structures."""
    fields = {
        key: value.numpy(force=True) if isinstance(value, Tensor) else value
        for key, value in getattr(data, "to_dict", dict)().items()
    }
    if (numbers := fields.get("z", fields.get("atomic_numbers"))) is None or "pos" not in fields:
        raise ZooError(f"Expected `Atoms`, or `Data` with `z` and `pos`, got {data!r:.60}.")
    system_index = fields.get("batch", np.zeros(len(data.pos), int))
    if (np.diff(system_index) < 0).any():
        raise ZooError(f"`batch` must be sorted in ascending order, got {system_index!r:.60}.")
    ends = np.bincount(system_index).cumsum()
    cells = np.reshape(fields.get("cell", np.zeros((len(ends), 9))), (len(ends), 3, 3))
    pbc = np.reshape(fields.get("pbc", cells.any(axis=2)), (len(ends), -1))
    info = {key: np.ravel(fields[key]) for key in fields.keys() & {*STATE_KEYS, "smiles"}}
    info = {key: values for key, values in info.items() if len(values) == len(ends)}
    parts = zip(np.split(numbers, ends), np.split(fields["pos"], ends), cells, strict=False)
    return [
        Atoms(z, pos, cell=cell, pbc=pbc[i], info={key: info[key][i] for key in info})
        for i, (z, pos, cell) in enumerate(parts)
    ]


def build_system_batch(
    structures: Sequence[Atoms], cutoff: float, dtype: torch.dtype, device: torch.device
) -> SystemBatch:
    """Return `structures` as a `SystemBatch`, whose neighbor table is built on `device`."""
    systems, pairs, offsets, start = [], [], [], 0
    for atoms in structures:
        require_finite_positions(atoms)
        box, volume = validate_cell(atoms)
        indices, shifts = search_pairs(atoms, box, cutoff, device)
        systems.append(System.from_atoms(atoms, volume))
        pairs.append(indices.to(device) + start)
        offsets.append(shifts.to(device, torch.float64) @ torch.tensor(box, device=device))
        start += len(atoms)
    numbers = torch.tensor(np.concatenate([atoms.numbers for atoms in structures]), device=device)
    capacity = 2 * sum(map(len, pairs)) + 1
    edges = sort_edges(numbers.long(), torch.cat(pairs), torch.cat(offsets), capacity)
    positions = edges.offsets.new_tensor(np.concatenate([system.pos for system in systems]))
    width = max(2, int(edges.row_bounds.diff().max()))
    graph, _, min_distance = build_neighbor_table(edges, positions, cutoff, width, dtype)
    if min_distance < MIN_DISTANCE:
        for atoms in structures:
            find_pairs(atoms, cutoff)  # Raises the error that names the atoms.
    return collate_systems(systems, graph).to(device)
