"""A batch of parameterized systems, stored as flat lists of terms."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.potentials.smirnoff.force_field import NonbondedSettings, SmirnoffForceField
from zoo.potentials.smirnoff.system import ParameterizedSystem
from zoo.potentials.smirnoff.topology import concatenate_topologies

NO_ELECTROSTATICS = NonbondedSettings((0.0, 0.0, 0.0), 1.0, 0.0)


class TermBatch(NamedTuple):
    atoms: Tensor  # [2 to 4, terms]
    rows: Tensor  # [terms]
    factors: Tensor  # [terms]
    system_index: Tensor  # [terms]


class PairBatch(NamedTuple):
    atoms: Tensor  # [2, pairs]
    vdw_scale: Tensor  # [pairs]
    charge_product: Tensor  # [pairs] e², including the scale factor
    system_index: Tensor  # [pairs]


class PeriodicBox(NamedTuple):
    """A periodic system. The batch's `pairs` has its exception pairs, without periodic images."""

    system_index: int
    atom_slice: slice
    excluded_pairs: Tensor  # [2, pairs] its exception pairs, as atom indices within the system


class SmirnoffBatch(NamedTuple):
    positions: Tensor  # [atoms, 3] Å
    cells: Tensor  # [systems, 3, 3] Å
    batch: Tensor  # [atoms] system index
    vdw_rows: Tensor  # [atoms]
    charges: Tensor  # [atoms] e
    terms: dict[str, TermBatch]
    pairs: PairBatch
    boxes: list[PeriodicBox]

    def to(self, device: Any) -> "SmirnoffBatch":
        return _map_arrays(lambda tensor: tensor.to(device), self)

    def clone_inference_tensors(self) -> "SmirnoffBatch":
        """Clone tensors created in `inference_mode`, which autograd cannot save for backward."""
        return _map_arrays(torch.clone, self) if self.batch.is_inference() else self


def _map_arrays(function: Callable[[Any], Tensor], tree: Any) -> Any:
    """Apply `function` to each tensor or array in nested named tuples, dicts and lists."""
    if isinstance(tree, Tensor | np.ndarray):
        return function(tree)
    if isinstance(tree, dict):
        return {key: _map_arrays(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        values = [_map_arrays(function, value) for value in tree]
        return values if isinstance(tree, list) else type(tree)(*values)
    return tree


def _list_pairs(system: ParameterizedSystem, scales: np.ndarray) -> np.ndarray:
    """Return the pairs [3, pairs]: two atom indices, and the bond separation (0 above 3).

    Args:
        scales: [2, 4] the vdW and electrostatic scale factors by separation.
    """
    first, second, separations = system.topology.exception_pairs.T
    if not system.cell.any():
        matrix = np.zeros((len(system.charges),) * 2, dtype=np.int8)
        matrix[first, second] = separations
        first, second = np.triu_indices(len(matrix), 1)
        separations = matrix[first, second]
    return np.stack([first, second, separations])[:, scales[:, separations].any(axis=0)]


def collate_systems(
    force_field: SmirnoffForceField, systems: Sequence[ParameterizedSystem]
) -> SmirnoffBatch:
    topologies, system_charges, positions, cells, is_rigid = zip(*systems, strict=True)
    topology, charges = concatenate_topologies(topologies), np.concatenate(system_charges)
    sizes = list(map(len, positions))
    system_index = np.arange(len(sizes)).repeat(sizes)

    terms = {}
    for section, (atoms, rows, factors, is_constrained) in topology.terms.items():
        term_systems = system_index[atoms[:, 0]]
        mask = ~(is_constrained & np.array(is_rigid)[term_systems])
        terms[section] = TermBatch(
            atoms[mask].T.copy(), rows[mask], factors[mask], term_systems[mask]
        )

    nonbonded = force_field.nonbonded
    electrostatics = nonbonded.get("Electrostatics", NO_ELECTROSTATICS)
    scales = np.array([[1, *nonbonded["vdW"].scales], [1, *electrostatics.scales]])
    pair_cache: dict[tuple[int, bool], np.ndarray] = {}  # Conformers share their pair list.
    pair_lists, boxes, start = [], [], 0
    for index, (system, size) in enumerate(zip(systems, sizes, strict=True)):
        is_periodic = bool(system.cell.any())
        if (key := (id(system.topology), is_periodic)) not in pair_cache:
            pair_cache[key] = _list_pairs(system, scales)
        pair_lists.append(pair_cache[key] + [[start], [start], [0]])
        if is_periodic:
            excluded_pairs = torch.from_numpy(system.topology.exception_pairs[:, :2].T.copy())
            boxes.append(PeriodicBox(index, slice(start, start + size), excluded_pairs))
        start += size
    first, second, separations = np.concatenate(pair_lists, axis=1)
    vdw_scale, charge_scale = scales.take(separations, axis=1)
    charge_product = charge_scale * charges[first] * charges[second]
    pairs = PairBatch._make(
        [np.stack([first, second]), vdw_scale, charge_product, system_index[first]]
    )

    arrays = np.concatenate(positions), np.stack(cells), system_index, topology.vdw_rows, charges
    return SmirnoffBatch._make([*_map_arrays(torch.from_numpy, [*arrays, terms, pairs]), boxes])
