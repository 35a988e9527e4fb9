"""Comparison of the particle-mesh sum with a converged Ewald sum."""

import itertools

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.geometry import cellpar_to_cell
from scipy.spatial.transform import Rotation

import zoo
from tests.potentials.smirnoff.helpers import (
    KCAL,
    generate_rattled_conformers,
    load_small_force_field,
)
from zoo.data.molecules import generate_conformer
from zoo.potentials.smirnoff import mesh


def create_water_box(cell):
    """Return 216 randomly oriented waters at 1 g/cm³, in a cell with the shape of `cell`."""
    cell = cell * (216 * 29.9 / np.linalg.det(cell)) ** (1 / 3)
    centers = np.array(list(itertools.product(range(6), repeat=3))) / 6 @ cell
    water, rotations = generate_conformer("O"), Rotation.random(216, rng=0).as_matrix()
    positions = centers[:, None] + water.positions @ rotations
    atoms = Atoms(np.tile(water.numbers, 216), positions.reshape(-1, 3), cell=cell, pbc=True)
    atoms.info = {"smiles": "O", "rigid": True}
    return atoms


def compute_ewald_energy(positions, cell, charges, smearing):
    """Sum over wave vectors directly. The signature is that of `mesh.compute_mesh_energy`."""
    limits = (6.5 / smearing * cell.norm(dim=1) / (2 * torch.pi)).ceil().int().tolist()
    indices = torch.cartesian_prod(*(torch.arange(-n, n + 1) for n in limits))
    vectors = 2 * torch.pi * indices[len(indices) // 2 + 1 :].double() @ cell.inverse().T
    vectors = vectors[vectors.norm(dim=1) < 6.5 / smearing]
    phases, squared_norms = vectors @ positions, vectors.square().sum(1)
    structure_factors = (phases.cos() @ charges) ** 2 + (phases.sin() @ charges) ** 2
    weights = (
        4
        * torch.pi
        / cell.det().abs()
        * torch.exp(-(smearing**2) * squared_norms / 2)
        / squared_norms
    )
    return weights @ structure_factors - charges @ charges / smearing / (2 * torch.pi) ** 0.5


@pytest.mark.parametrize(
    "cell",
    [
        cellpar_to_cell([1, 1, 1, 90, 90, 120]),
        cellpar_to_cell([1, 1, 1, 60, 60, 90]),
        Rotation.random(rng=1).as_matrix() * [[1], [1], [1.3]],
    ],
    ids=["hexagonal", "dodecahedral", "rotated"],
)
def test_mesh_energy_matches_ewald_sum_in_triclinic_cells(cell, monkeypatch):
    potential, atoms = load_small_force_field([]), create_water_box(cell)
    actual = potential.predict(atoms, stress=True)
    monkeypatch.setattr(mesh, "compute_mesh_energy", compute_ewald_energy)
    expected = potential.predict(atoms, stress=True)
    torch.testing.assert_close(actual.energy, expected.energy, atol=1e-3 * KCAL, rtol=0)
    torch.testing.assert_close(actual.forces, expected.forces, atol=1e-4, rtol=0)
    torch.testing.assert_close(actual.stress, expected.stress, atol=1e-7, rtol=0)


@pytest.mark.parametrize("cell_length", [100, 1000])
def test_mesh_size_is_bounded_at_low_density(cell_length, monkeypatch):
    def get_bounded_mesh_shape(cell, spacing):
        shape = mesh.get_ns_mesh(cell, spacing)
        assert shape.prod() <= 64**3
        return shape

    monkeypatch.setattr("torchpme.calculators.pme.get_ns_mesh", get_bounded_mesh_shape)
    potential, (atoms,) = load_small_force_field([]), generate_rattled_conformers("CCO")
    isolated = potential.predict(atoms)
    atoms.cell, atoms.pbc = [cell_length] * 3, True
    periodic = potential.predict(atoms)
    torch.testing.assert_close(periodic.energy, isolated.energy, atol=1e-3 * KCAL, rtol=0)
    torch.testing.assert_close(periodic.forces, isolated.forces, atol=1e-4, rtol=0)


def test_extended_cutoff_raises_above_pair_limit(monkeypatch):
    monkeypatch.setattr(mesh, "MAX_EXTENDED_PAIRS", 100_000)
    atoms = create_water_box(np.eye(3))
    atoms.cell = [1000] * 3
    with pytest.raises(zoo.ZooError, match="above the limit of 100,000"):
        load_small_force_field([]).predict(atoms)
