"""Neighbor lists and the padded neighbor table."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from ase.neighborlist import neighbor_list

from zoo.data.graph import build_graph, find_pairs
from zoo.errors import ZooError

CUTOFF = 3.7


def list_edges(graph):
    """Return the non-padding edges of `graph` as sorted rows of (center, neighbor, x, y, z)."""
    centers = torch.arange(len(graph.numbers))[:, None].expand_as(graph.neighbors)
    rows = torch.cat([centers[..., None], graph.neighbors[..., None], graph.vectors], dim=-1)
    return sort_rows(rows[graph.vectors.norm(dim=-1) < CUTOFF].numpy())


def sort_rows(rows):
    return rows[np.lexsort(rows.round(6).T)]


def build_batch_graph(*structures):
    return build_graph([find_pairs(atoms, CUTOFF) for atoms in structures], torch.float64)


@pytest.mark.parametrize("seed", range(24))
def test_neighbor_list_matches_ase_for_random_cells(seed):
    """Cover small triclinic cells, partial periodicity and unwrapped positions."""
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(2, 6, 3)) + np.tril(rng.uniform(-4, 4, (3, 3)), -1)
    pbc = [bool(seed & bit) for bit in (1, 2, 4)]
    scaled_positions = rng.uniform(0, 1, (5, 3)) + rng.integers(-30, 30, (5, 3)) * pbc
    atoms = Atoms("H5", scaled_positions @ cell, cell=cell, pbc=pbc)
    expected = np.column_stack(neighbor_list("ijD", atoms, CUTOFF))
    np.testing.assert_allclose(list_edges(build_batch_graph(atoms)), sort_rows(expected), atol=1e-9)


def test_neighbor_list_accepts_slab_with_zero_third_cell_vector():
    atoms = Atoms("H2", [[0, 0, 0], [1, 1, 2]], cell=[3, 3, 0], pbc=[True, True, False])
    expected = np.column_stack(neighbor_list("ijD", atoms, CUTOFF))
    np.testing.assert_allclose(
        list_edges(build_batch_graph(atoms)), sort_rows(expected), atol=1e-12
    )


def test_neighbor_list_ignores_cell_without_pbc():
    without_cell = molecule("CH3CH2OH")
    with_cell = Atoms(without_cell.numbers, without_cell.positions, cell=[2, 2, 2], pbc=False)
    np.testing.assert_array_equal(
        list_edges(build_batch_graph(with_cell)), list_edges(build_batch_graph(without_cell))
    )


def test_reverse_index_maps_to_opposite_edge():
    crystal = Atoms("C", cell=[2, 2.5, 3], pbc=True)
    graph = build_batch_graph(molecule("H2O"), crystal, Atoms("O"), molecule("C6H6"))
    reverse, vectors = graph.reverse.flatten(), graph.vectors.flatten(0, 1)
    is_edge = vectors.norm(dim=-1) < CUTOFF
    assert torch.equal(vectors[reverse][is_edge], -vectors[is_edge])
    assert torch.equal(reverse[reverse], torch.arange(len(reverse)))
    assert torch.equal(reverse[~is_edge], torch.arange(len(reverse))[~is_edge])


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (Atoms("H3", [[0, 0, 0], [1, 0, 0], [1, 0, 0]]), "atoms 2 and 3 have the same position"),
        (Atoms("H2", [[0, 0, 0], [np.nan, 0, 0]]), "not all finite"),
        (Atoms("H", pbc=True), "cell is missing"),
        (Atoms("H", cell=[0.01, 0.01, 0.01], pbc=True), "cell"),
        (Atoms("H", cell=[1e-3, 1e-1, 1e5], pbc=True), "cell"),
    ],
)
def test_find_pairs_rejects_invalid_structures(atoms, message):
    with pytest.raises(ZooError, match=message):
        find_pairs(atoms, CUTOFF)
