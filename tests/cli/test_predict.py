"""Output of `zoo predict`, and preservation of the input labels and metadata."""

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import molecule
from ase.constraints import FixAtoms

from tests.data.readers.helpers import read_case, read_columns, write_file
from tests.helpers import (
    SMALL_NETWORK_OPTIONS,
    attach_labels,
    find_case,
    load_ethanol_frames,
    run_cli,
    run_fit,
    write_xyz,
)
from zoo import Calculator
from zoo.data.structure import read_starting_structures

KCAL = units.kcal / units.mol


def run_predict(path, output, *options):
    arguments = ["--data.path", path, "--output", output, "--model.compile=false", *options]
    assert run_cli("predict", "--ckpt_path", "ethanol", *arguments) == 0
    return ase.io.read(output, ":")


def test_predict_preserves_labels_and_metadata_when_applied_twice(tmp_path):
    (atoms,) = load_ethanol_frames(1)
    energy, forces = atoms.get_potential_energy(), atoms.get_forces()
    forces[[0, 3]] = 0
    charges, stress = np.linspace(-0.4, 0.4, 9), np.arange(6) / 100
    atoms.set_cell([20, 20, 20])
    atoms.pbc = True
    atoms.set_tags(range(9))
    atoms.set_initial_magnetic_moments(charges)
    atoms.set_constraint(FixAtoms([0, 3]))
    atoms.info |= {"name": "gauche ethanol", "energy_unit": "kcal/mol"}
    labels = {"energy": energy / KCAL, "forces": forces / KCAL, "stress": stress / KCAL}
    atoms = attach_labels(
        atoms, **labels, charges=charges, magmoms=-charges, dipole=[0.1, 0.2, 0.3]
    )

    (first,) = run_predict(write_xyz(tmp_path / "in.xyz", atoms), tmp_path / "first.xyz")
    (second,) = run_predict(tmp_path / "first.xyz", tmp_path / "second.xyz")
    predicted = Calculator("ethanol", compile=False).get_potential_energy(atoms)
    for result in (first, second):
        assert result.get_potential_energy() == pytest.approx(predicted, abs=1e-4)
        assert result.info["REF_energy"] == pytest.approx(energy, abs=1e-8)
        np.testing.assert_allclose(result.arrays["REF_forces"], forces, atol=1e-7)
        np.testing.assert_allclose(result.info["REF_stress"], stress, atol=1e-9)
        np.testing.assert_allclose(result.get_charges(), charges, atol=1e-7)
        np.testing.assert_allclose(result.get_magnetic_moments(), -charges, atol=1e-7)
        np.testing.assert_allclose(result.get_initial_magnetic_moments(), charges, atol=1e-7)
        assert result.get_dipole_moment().tolist() == [0.1, 0.2, 0.3]
        assert result.constraints[0].index.tolist() == [0, 3]
        assert (result.info["name"], result.get_tags()[8]) == ("gauche ethanol", 8)
        assert "energy_unit" not in result.info
    assert second.info["input_energy"] == first.get_potential_energy()


def test_predict_omits_reference_labels_of_unconverged_steps(tmp_path):
    text = read_case("unconverged/OUTCAR") + read_case("smearing/OUTCAR")
    write_file(tmp_path / "a.out", text.replace("Cu", "O"))
    write_file(tmp_path / "b.out", read_case("gaussian_scf_failed.log"))
    output_path = tmp_path / "predicted.xyz"
    results = run_predict(tmp_path / "*.out", output_path, "--data.energy_key=free_energy")
    assert [atoms.info.get("REF_energy") for atoms in results] == [-7.38, None, -7.38, -7.32, None]
    assert [atoms.info["input_energy"] for atoms in results[2:4]] == [-7.35, -7.31]
    assert "free_energy" not in results[2].calc.results
    (water,) = read_starting_structures(str(find_case("gaussian_scf_failed.log")))
    assert water == results[4]
    keys = {"energy_key": "REF_energy", "forces_key": "REF_forces", "stress_key": "none"}
    energies = read_columns(output_path, **keys).energy
    np.testing.assert_array_equal(energies, [-7.38, np.nan, -7.38, -7.32, np.nan])


def test_predict_preserves_npz_labels_when_mixed_with_unlabeled_file(tmp_path):
    frames = load_ethanol_frames(2)
    np.savez(
        tmp_path / "a.npz",
        z=frames[0].numbers,
        R=[atoms.positions for atoms in frames],
        E=[atoms.get_potential_energy() for atoms in frames],
        e_unit="eV",
    )
    write_xyz(tmp_path / "b.xyz", frames[0].copy())
    results = run_predict(tmp_path / "[ab].*", tmp_path / "out.xyz")
    expected = [*(atoms.get_potential_energy() for atoms in frames), None]
    assert [atoms.info.get("REF_energy") for atoms in results] == expected


def test_predict_matches_calculator_and_protects_existing_output(tmp_path, capsys, quick_run):
    frames = [
        molecule("H2O"),
        molecule("CH4", vacuum=2.0, pbc=True),
        molecule("O"),
        *load_ethanol_frames(40),
    ]
    frames[0].info["name"] = "water"
    frames[0].set_tags([1, 2, 3])
    checkpoint_path, output = quick_run / "best.ckpt", tmp_path / "out.xyz"
    arguments = [
        "--ckpt_path",
        checkpoint_path,
        "--data.path",
        write_xyz(tmp_path / "a.xyz", frames),
        "--output",
        output,
    ]
    assert run_cli("predict", *arguments) == 0
    calculator, output_frames = Calculator(checkpoint_path, compile=False), ase.io.read(output, ":")
    for input_atoms, atoms in zip(frames, output_frames, strict=True):
        assert atoms.get_potential_energy() == pytest.approx(
            calculator.get_potential_energy(input_atoms), abs=1e-4
        )
        np.testing.assert_allclose(
            atoms.get_forces(), calculator.get_forces(input_atoms), atol=1e-4
        )
    np.testing.assert_allclose(
        output_frames[1].get_stress(), calculator.get_stress(frames[1]), atol=1e-6
    )

    assert (output_frames[0].info["name"], output_frames[0].get_tags().tolist()) == (
        "water",
        [1, 2, 3],
    )

    original_text = output.read_text()
    assert run_cli("predict", *arguments) == 1
    assert "--overwrite" in capsys.readouterr().err
    write_xyz(tmp_path / "a.xyz", [molecule("H2O"), molecule("NH3")])
    assert run_cli("predict", *arguments, "--overwrite") == 1
    assert "a.xyz, frame 2: the model was not trained on N" in capsys.readouterr().err
    assert output.read_text() == original_text


def test_predict_preserves_charge(tmp_path):
    frames, output = load_ethanol_frames(20), tmp_path / "out.xyz"
    for atoms in frames:
        atoms.info["charge"] = 1
    data_options = ["--data.path", write_xyz(tmp_path / "cations.xyz", frames)]
    checkpoint_path = (
        run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, *data_options, "--trainer.max_steps=1")
        / "best.ckpt"
    )
    assert (
        run_cli("predict", "--ckpt_path", checkpoint_path, *data_options, "--output", output) == 0
    )
    assert ase.io.read(output).info["charge"] == 1
