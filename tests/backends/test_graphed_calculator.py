"""Equivalence of the calculator's CUDA graph path and eager evaluation without a Verlet list."""

import copy
from unittest.mock import patch

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, fcc111, molecule

import zoo
from tests.helpers import (
    SMALL_NETWORK,
    create_random_potential,
    generate_copper_frames,
    load_ethanol_frames,
)
from zoo.data.verlet_list import VerletList

pytestmark = pytest.mark.usefixtures("no_fallback")

STRUCTURES = {
    "molecule": molecule("CH3CH2OH"),
    "single atom": Atoms("H"),
    "distant atoms": Atoms("HO", [[0, 0, 0], [5.5, 0, 0]]),
    "cell smaller than cutoff": bulk("Cu"),
    "slab": fcc111("Cu", (2, 2, 3), vacuum=8),
    "unwrapped": Atoms(
        "CuO", [[40, -70, 9], [1, 1, 1]], cell=generate_copper_frames(1)[0].cell, pbc=True
    ),
}


def create_calculator(device, spec=SMALL_NETWORK, dtype=torch.float64, compile=False):
    """Return a calculator on `device`, and an eager CPU potential with the same weights."""
    calculator = zoo.Calculator(create_random_potential(spec, dtype, compile), device=device)
    return calculator, create_random_potential(spec, dtype)


def assert_matches_reference(calculator, reference, atoms, tolerance=1e-9):
    calculator.get_forces(atoms)
    with torch.no_grad():
        energy, forces, stress = reference.predict(atoms, stress=True)
    expected = {"energy": energy.item(), "forces": forces.numpy()}
    if atoms.pbc.all():
        expected["stress"] = stress[0].numpy()[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]
    for name, values in expected.items():
        error = np.linalg.norm(calculator.results[name] - values)
        assert error <= tolerance * (np.linalg.norm(values) + 1), name


@pytest.mark.parametrize("name", STRUCTURES)
def test_random_walk_matches_full_neighbor_search(device, name):
    calculator, reference = create_calculator(device)
    atoms, rng = STRUCTURES[name].copy(), np.random.default_rng(0)
    with patch.object(
        VerletList, "_search_neighbors", autospec=True, side_effect=VerletList._search_neighbors
    ) as spy:
        for _ in range(30):
            atoms.rattle(0.06, rng=rng)
            strain = np.eye(3) * 0.995 + rng.normal(0, 0.005, (3, 3))
            atoms.set_cell(atoms.cell @ strain, scale_atoms=atoms.pbc.any())
            assert_matches_reference(calculator, reference, atoms)
    assert spy.call_count <= 10
    assert calculator.evaluator.evaluate_graphed.graphed.graphs


def test_pair_entering_cutoff_from_outside_skin_matches_reference(device):
    calculator, reference = create_calculator(device)
    for distance in np.arange(6.3, 3.5, -0.1):
        atoms = Atoms("HO", [[-distance / 2, 0, 0], [distance / 2, 0, 0]])
        assert_matches_reference(calculator, reference, atoms)


def test_calculator_matches_reference_after_structure_and_weight_changes(device):
    calculator, reference = create_calculator(device)
    crystal = bulk("Cu", a=6) * 10  # Large enough for a neighbor search on the device.
    crystal.rattle(0.1)
    cluster, slab = (Atoms(crystal, pbc=pbc) for pbc in (False, [True, True, False]))
    for atoms in [
        *load_ethanol_frames(4),
        *STRUCTURES.values(),
        crystal,
        cluster,
        slab,
        *load_ethanol_frames(4),
    ]:
        assert_matches_reference(calculator, reference, atoms)
    reseeded = create_random_potential(SMALL_NETWORK, seed=1)
    reseeded.offsets[8] = -2000.0
    calculator.potential.load_state_dict(reseeded.state_dict())
    with torch.inference_mode():
        for atoms in load_ethanol_frames(4, start=4):
            assert_matches_reference(calculator, reseeded, atoms)
    calculator.potential.to(device)
    for atoms in load_ethanol_frames(4):
        assert_matches_reference(calculator, reseeded, atoms)
    assert_matches_reference(copy.deepcopy(calculator), reseeded, load_ethanol_frames(1)[0])


def test_uncertainty_matches_cpu_reference(device):
    calculator, reference = zoo.Calculator("qm7x", device=device, compile=False), zoo.load("qm7x")
    for atoms in [*load_ethanol_frames(4), molecule("NH3")]:
        with torch.no_grad():
            expected = reference.predict_with_uncertainty(atoms, False)[1]
        np.testing.assert_allclose(calculator.get_property("uncertainty", atoms), expected, 0.01)


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (Atoms("HHe", [[0, 0, 0], [1, 0, 0]]), "not trained on He"),
        (Atoms("H2O", [[0, 0, 0], [1, 0, 0], [1, 0, 0]]), "atoms 2 and 3"),
        (Atoms("H2O", [[0, 0, 0], [1, 0, 0], [np.nan, 0, 0]]), "not all finite"),
        (Atoms("H2O", [[0, 0, 0], [1, 0, 0], [2, 0, 0]], pbc=True), "cell is missing"),
    ],
)
def test_invalid_structure_raises_and_calculator_recovers(device, atoms, message):
    calculator, reference = create_calculator(device)
    for _ in range(2):
        with pytest.raises(zoo.ZooError, match=message):
            calculator.get_forces(atoms)
        assert_matches_reference(calculator, reference, molecule("H2O"))


@pytest.mark.gpu
def test_compiled_programs_replay_on_small_and_large_structures():
    calculator, reference = create_calculator("cuda", dtype=torch.float32, compile="wait")
    for atoms in [molecule("CH3CH2OH"), bulk("Cu") * (2, 1, 1), generate_copper_frames(1)[0] * 9]:
        for seed in range(4):
            atoms.rattle(0.01, seed)
            assert_matches_reference(calculator, reference, atoms, tolerance=3e-4)
        assert calculator.potential.backend.was_compiled
