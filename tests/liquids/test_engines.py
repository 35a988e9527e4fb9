"""Agreement of OpenMM and of frames frames with the torch energies."""

import numpy as np
import openmm
import pytest
import torch

from tests.helpers import SMALL_NETWORK, create_random_potential
from tests.potentials.smirnoff.helpers import KCAL, load_small_force_field
from zoo.liquids import reweighting
from zoo.liquids.ase_engine import AseEngine
from zoo.liquids.measurements import Molecule
from zoo.liquids.openmm_engine import OpenMMEngine
from zoo.liquids.openmm_system import KJ, create_openmm_system
from zoo.liquids.packing import pack_molecules
from zoo.liquids.state import State
from zoo.liquids.trajectory import Outcome, Trajectory

MIXTURE = State(tuple(map(Molecule, ["CCO", "O", "c1ccccc1"])), (40, 40, 15), 300.0, 1.0)


def simulate_trajectory(engine, directory, state, frame_count, step_count):
    """Return a trajectory of `frame_count` frames, and the structure of each frame."""
    engine.minimize_and_equilibrate()
    trajectory, frames, structures = Trajectory(directory, state), [], []
    for _ in range(frame_count):
        frames.append(engine.run_steps(step_count))
        structures.append(engine.atoms.copy())
    trajectory.append_chunk(frames, engine.atoms)
    trajectory.write_outcome(Outcome(0.0))
    return trajectory, structures


@pytest.fixture(scope="module", params=[MIXTURE, MIXTURE.gas_states[0]], ids=["liquid", "gas"])
def simulation(request, tmp_path_factory):
    state = request.param
    engine = OpenMMEngine(load_small_force_field(), state, pack_molecules(state, 1), 1, 0)
    return simulate_trajectory(engine, tmp_path_factory.mktemp("trajectory"), state, 2, 30)


@pytest.mark.parametrize("rigid", [True, False])
def test_openmm_system_matches_torch_energy_and_forces(simulation, rigid):
    _, structures = simulation
    potential, atoms = load_small_force_field(), structures[-1].copy()
    atoms.info["rigid"] = rigid
    if not rigid and atoms.pbc.any():  # Water can only be rigid.
        del atoms[40 * 9 : 40 * 12]
        atoms.info["smiles"] = tuple(smiles for smiles in atoms.info["smiles"] if smiles != "O")
    system = create_openmm_system(potential, potential.prepare_structure(atoms))
    system.getForce(system.getNumForces() - 1).setEwaldErrorTolerance(1e-6)
    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(atoms.positions / 10)
    snapshot = context.getState(getEnergy=True, getForces=True)
    with torch.no_grad():
        energy, forces, _ = potential.predict(atoms)
    assert snapshot.getPotentialEnergy()._value * KJ == pytest.approx(
        energy.item(), abs=0.02 * KCAL
    )
    np.testing.assert_allclose(snapshot.getForces(True)._value * KJ / 10, forces, atol=0.01 * KCAL)


def test_stored_moments_reproduce_energy_change_and_gradient(simulation):
    potential, (trajectory, structures) = load_small_force_field(), simulation
    sample = reweighting.load_sample(trajectory, potential)
    batch = potential.create_batch(structures)
    initial_energies = potential.compute_energies(batch).detach()
    torch.testing.assert_close(
        sample.create_ensemble(potential).energy, initial_energies, atol=0.02, rtol=0
    )
    torch.manual_seed(0)
    for parameter in potential.parameters():
        parameter.data *= 1 + 0.03 * torch.randn_like(parameter)
    ensemble, energy_change = (
        sample.create_ensemble(potential),
        potential.compute_energies(batch) - initial_energies,
    )
    torch.testing.assert_close(
        -ensemble.kt * ensemble.log_weights, energy_change, atol=1e-8, rtol=0
    )
    actual, expected = (
        torch.autograd.grad(energies.sum(), list(potential.parameters()))
        for energies in (ensemble.energy, energy_change)
    )
    torch.testing.assert_close(actual, expected)


def test_dipole_uses_unwrapped_molecules(simulation):
    trajectory, structures = simulation
    potential, atoms = load_small_force_field(), structures[-1].copy()
    dipole = potential.prepare_structure(atoms).charges @ atoms.positions
    atoms.wrap()
    actual = OpenMMEngine(potential, trajectory.state, atoms, 1, 0).run_steps(0).dipole
    np.testing.assert_allclose(actual, dipole, atol=1e-2)


def test_batched_network_gradient_matches_unbatched_gradient(tmp_path, monkeypatch):
    monkeypatch.setattr(reweighting, "ATOMS_PER_BATCH", 30)
    monkeypatch.setattr("zoo.liquids.ase_engine.EQUILIBRATION_STEPS", 1)
    potential = create_random_potential(SMALL_NETWORK)
    state = State((Molecule("[Cu]"),), (12,), 300.0, 1.0)
    trajectory, structures = simulate_trajectory(
        AseEngine(potential, state, pack_molecules(state, 1), 1), tmp_path, state, 5, 2
    )
    ensemble = reweighting.load_sample(trajectory, potential).create_ensemble(potential)
    assert ensemble.effective_sample_fraction == pytest.approx(1)
    unbatched_energies, frame_weights = (
        potential.predict(structures).energy,
        torch.arange(5.0).double(),
    )
    actual, expected = (
        torch.autograd.grad(energies @ frame_weights, list(potential.parameters()))
        for energies in (ensemble.energy, unbatched_energies)
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.gpu
def test_openmm_engine_selects_cuda_platform_when_installed():
    platform_names = [
        openmm.Platform.getPlatform(i).getName() for i in range(openmm.Platform.getNumPlatforms())
    ]
    if "CUDA" not in platform_names:
        pytest.skip("Requires the `cuda` extra.")
    engine = OpenMMEngine(
        potential := load_small_force_field(), MIXTURE, pack_molecules(MIXTURE, 1), 1, 0
    )
    engine.minimize_and_equilibrate()
    assert engine.context.getPlatform().getName() == "CUDA"
    energy = engine.run_steps(10).energy
    assert energy == pytest.approx(potential.predict(engine.atoms).energy.item(), abs=0.02)
