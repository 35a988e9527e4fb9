import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import molecule
from ase.constraints import FixAtoms
from ase.vibrations import Vibrations

from zoo import Calculator
from zoo.simulation import (
    VibrationConfig,
    compute_vibrations,
    load_structure,
    relax_structure,
    write_modes,
)
from zoo.simulation.vibrations import compute_hessian, compute_normal_modes


@pytest.mark.parametrize(("displacement", "mode_count"), [(0.0, 4), (0.005, 4), (0.3, 3)])
def test_nearly_linear_molecule_has_two_bending_modes(displacement, mode_count):
    atoms = molecule("CO2")
    atoms.positions[0, 0] += displacement
    assert len(compute_normal_modes(atoms, np.eye(9)).energies) == mode_count


@pytest.mark.parametrize("model", ["ethanol", "small.offxml"])
def test_hessian_matches_ase_finite_differences(model):
    atoms = molecule("CH3CH2OH")
    atoms.calc = Calculator(model, "float64", compile=False)
    atoms.set_constraint(FixAtoms([0, 2, 3]))
    (finite_differences := Vibrations(atoms, delta=1e-4)).run()
    expected, actual = (
        finite_differences.get_vibrations(),
        compute_hessian(atoms.calc.potential, atoms),
    )
    np.testing.assert_allclose(actual, expected.get_hessian_2d(), atol=1e-4)
    energies = expected.get_energies()
    np.testing.assert_allclose(
        compute_normal_modes(atoms, actual).energies, energies.real - energies.imag, atol=1e-6
    )


def test_compute_vibrations_uses_calculator_charges():
    charges = [0.3, -0.8, 0.0, 0.0, 0.0, 0.5]
    calculator = Calculator("small.offxml", "float64", smiles="CO", charges=charges)
    atoms = load_structure("CO", calculator)
    result = compute_vibrations(atoms)
    (finite_differences := Vibrations(atoms, delta=1e-4)).run()
    expected = finite_differences.get_frequencies().real[6:]
    np.testing.assert_allclose(result.frequencies, expected, atol=0.5)
    assert result.zero_point_energy == pytest.approx(expected.sum() * 1.23984e-4 / 2, rel=1e-3)


def test_write_modes_saves_result_after_constrained_relaxation():
    atoms = load_structure("CO", Calculator("small.offxml", "float64"))
    relax_structure(atoms)
    assert atoms.constraints
    result = compute_vibrations(atoms, VibrationConfig(relax=False))
    write_modes("modes.xyz", result)
    displacements = [frame.arrays["displacement"] for frame in ase.io.read("modes.xyz", ":")]
    assert len(displacements) == 3 * 6 - 6
    np.testing.assert_allclose(displacements, result.modes.displacements, atol=1e-7)
    np.testing.assert_allclose(pd.read_csv("modes.csv").iloc[:, 1], result.frequencies, atol=0.006)
