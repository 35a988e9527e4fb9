import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.md.velocitydistribution import Stationary, ZeroRotation, thermalize_momenta
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS

import zoo
from tests.helpers import load_ethanol_frames


@pytest.fixture(scope="module")
def checkpoint(trained_run):
    return trained_run / "best.ckpt"


@pytest.fixture
def calculator(checkpoint):
    return zoo.Calculator(checkpoint, compile=False)


def test_calculator_matches_dft_energies_and_forces(calculator):
    for atoms in load_ethanol_frames(5):
        assert calculator.get_potential_energy(atoms) == pytest.approx(
            atoms.get_potential_energy(), abs=0.05
        )
        assert np.abs(calculator.get_forces(atoms) - atoms.get_forces()).mean() < 0.06


def test_verlet_conserves_energy_after_relaxation(checkpoint):
    calculator = zoo.Calculator(checkpoint)  # It reuses the compilation cache of the fit.
    (initial,) = load_ethanol_frames(1)
    initial.calc = calculator
    assert BFGS(initial, logfile=None).run(fmax=0.05, steps=200)
    thermalize_momenta(initial, 300, rng=np.random.default_rng(0))
    Stationary(initial)
    ZeroRotation(initial)

    def compute_total_energies(time_step, step_count):
        atoms = initial.copy()
        atoms.calc = calculator
        return np.array(
            [
                atoms.get_total_energy()
                for _ in VelocityVerlet(atoms, time_step * units.fs).irun(step_count)
            ]
        )

    coarse, fine = compute_total_energies(0.5, 2000), compute_total_energies(0.25, 800)
    assert abs(coarse[:200].mean() - coarse[-200:].mean()) < 0.3e-3
    assert coarse[:400].std() > 3 * fine.std()


@pytest.mark.parametrize("pair", ["HH", "CH", "OH", "CC", "CO", "OO"])
def test_dimer_force_is_repulsive_down_to_0_3_angstrom(calculator, pair):
    max_distance = {"HH": 0.6, "CH": 0.85, "OH": 0.75}.get(pair, 0.9)
    for distance in np.linspace(max_distance, 0.3, 30):
        assert calculator.get_forces(Atoms(pair, [[0, 0, 0], [distance, 0, 0]]))[1, 0] > 0


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 2), (2, 3), (1, 4), (4, 5), (3, 6)])
def test_energy_has_no_spurious_minimum_at_short_distances(calculator, first, second):
    atoms = molecule("CH3CH2OH")
    atoms.calc = calculator
    initial_energy, energies = atoms.get_potential_energy(), []
    for distance in np.linspace(0.8, 0.3, 26):
        atoms.set_distance(first, second, distance, fix=0)
        energies.append(atoms.get_potential_energy() - initial_energy)
    assert min(energies) > 0.3
    assert energies[-1] == max(energies) > 10


def test_non_finite_result_raises_and_is_not_cached(calculator):
    first, second = load_ethanol_frames(2)
    calculator.get_forces(first)
    calculator.potential.network.force_scale.fill_(torch.nan)
    for _ in range(2):
        with pytest.raises(zoo.ZooError, match="not finite"):
            calculator.get_forces(second)


def test_structure_changes_invalidate_cached_results(calculator, checkpoint):
    atoms = molecule("CH3CH2OH", vacuum=1.5)
    atoms.calc = calculator
    mutations = [
        lambda: atoms.rattle(0.01),
        lambda: atoms.set_pbc(True),
        lambda: atoms.set_cell(atoms.cell * 0.95),
        lambda: atoms.set_atomic_numbers(atoms.numbers[::-1]),
        atoms.pop,
    ]
    for mutate in mutations:
        previous_energy = atoms.get_potential_energy()
        mutate()
        assert (
            previous_energy
            != atoms.get_potential_energy()
            == zoo.Calculator(checkpoint, compile=False).get_potential_energy(atoms)
        )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_calculator_computes_forces_with_autograd_disabled(checkpoint, calculator, mode):
    (atoms,) = load_ethanol_frames(1)
    with mode():
        forces = zoo.Calculator(checkpoint, dtype="float32", compile=False).get_forces(atoms)
    np.testing.assert_array_equal(forces, calculator.get_forces(atoms))


def test_float64_calculator_matches_float32_and_preserves_default_dtype(checkpoint, calculator):
    float64_calculator = zoo.Calculator(checkpoint, dtype="float64", compile=False)
    for atoms in load_ethanol_frames(3):
        assert (
            0
            < np.abs(float64_calculator.get_forces(atoms) - calculator.get_forces(atoms)).max()
            < 1e-4
        )
    assert torch.get_default_dtype() == torch.float32


def test_calculator_rejects_untrained_charge_at_cached_geometry(calculator):
    calculator.get_potential_energy(atoms := molecule("CH3CH2OH"))
    atoms.info["charge"] = 1
    with pytest.raises(zoo.ZooError, match="has the charge 1"):
        calculator.get_potential_energy(atoms)


def test_calculator_rejects_unknown_element_and_nonperiodic_stress(calculator):
    with pytest.raises(zoo.ZooError, match=r"not trained on N\. Its elements are: H, C, O"):
        calculator.get_forces(molecule("NH3"))
    with pytest.raises(PropertyNotImplementedError, match="periodic cell"):
        calculator.get_stress(molecule("CH4"))


def test_get_properties_returns_energy_and_forces():
    atoms = molecule("CH3CH2OH", calculator=zoo.Calculator("ethanol", compile=False))
    properties = atoms.get_properties(["energy", "forces"])
    assert properties["energy"] == atoms.get_potential_energy()
    np.testing.assert_array_equal(properties["forces"], atoms.get_forces())


@pytest.mark.parametrize(
    ("device", "message"), [("gpu:99", "CUDA devices"), ("mps", "must be cpu, cuda or")]
)
def test_calculator_rejects_unavailable_device(device, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.Calculator("ethanol", device=device)
