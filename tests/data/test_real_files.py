"""Tests on public datasets, against reference readers that do not use `zoo`."""

import ase.db
import ase.io
import h5py
import numpy as np
import pytest
from ase import units

from zoo.data.dataset import FrameDataset
from zoo.data.read_options import ReadOptions
from zoo.data.reading import read_frames
from zoo.errors import ZooError

KCAL = units.kcal / units.mol


def read_ase_reference(path, scale=1.0, suffix=""):
    frames = ase.io.read(path, ":")
    fields = [{**a.info, **a.arrays, **(a.calc.results if a.calc else {})} for a in frames]
    forces = [f.get(f"forces{suffix}", f.get("force", f["positions"] * np.nan)) for f in fields]
    energies = np.array([f[f"energy{suffix}"] for f in fields])
    return np.vstack([a.positions for a in frames]), energies * scale, np.vstack(forces) * scale


def read_npz_reference(path, scale=KCAL, keys=("z", "R", "E", "F")):
    numbers, positions, energies, forces = (np.load(path)[key] for key in keys)
    is_atom = np.broadcast_to(numbers, positions.shape[:2]) > 0
    return positions[is_atom], energies.ravel() * scale, forces[is_atom] * scale


def read_hdf5_reference(path, keys, length_scale, sign):
    with h5py.File(path) as file:
        positions, energies, forces = (
            np.concatenate([np.ravel(group[key]) for group in file.values()]).astype(float)
            for key in keys
        )
    forces = sign * forces.reshape(-1, 3) * units.Hartree / length_scale
    return positions.reshape(-1, 3) * length_scale, energies * units.Hartree, forces


def read_database_reference(path):
    rows = list(ase.db.connect(path).select())
    energies = np.concatenate([row.data["energy"] for row in rows])
    forces = np.vstack([row.data["forces"] for row in rows])
    return np.vstack([row.positions for row in rows]), energies * KCAL, forces * KCAL


RMD17_KEYS = ("nuclear_charges", "coords", "energies", "forces")
SPICE_KEYS = ("conformations", "dft_total_energy", "dft_total_gradient")
REFERENCE_READERS = {
    **dict.fromkeys(
        [
            "train_300K.xyz",
            "test_MD_300K.xyz",
            "test_MD_600K.xyz",
            "test_dihedral.xyz",
            "isolated_atoms.xyz",
            "water_rpbe_d3.xyz",
            "carbon_reduced_100.xyz",
            "small_materials_test.extxyz",
            "labels_beside_predictions.xyz",
            "SPICE_small_with_charges.xyz",
        ],
        read_ase_reference,
    ),
    "solvent_xtb_train_200.xyz": lambda path: read_ase_reference(path, suffix="_xtb"),
    "solvent_xtb_test.xyz": lambda path: read_ase_reference(path, suffix="_xtb"),
    "nequip_aspirin_kcal.xyz": lambda path: read_ase_reference(path, KCAL),
    "schnetpack_test_ethanol.db": read_database_reference,
    "md17_ethanol_sample.npz": read_npz_reference,
    "gdml_water_trimer_mp2.npz": read_npz_reference,
    "qm7x_250_small.npz": lambda path: read_npz_reference(path, 1.0),
    "rmd17_aspirin_train_01.npz": lambda path: read_npz_reference(path, keys=RMD17_KEYS),
    "SPICE-1.1.4_n2.hdf5": lambda path: read_hdf5_reference(path, SPICE_KEYS, units.Bohr, -1),
    "ani2x_minimal.hdf5": lambda path: read_hdf5_reference(
        path, ("coordinates", "energies", "forces"), 1, 1
    ),
}
UNDECLARED_UNITS = {
    "qm7x_250_small.npz": "eV",
    "nequip_aspirin_kcal.xyz": "kcal/mol",
    "schnetpack_test_ethanol.db": "kcal/mol",
}


@pytest.mark.parametrize("name", REFERENCE_READERS)
def test_labels_match_reference_reader(real_data, name):
    path = real_data(name)
    columns = read_frames(path, ReadOptions(energy_unit=UNDECLARED_UNITS.get(name))).columns
    actual_arrays = columns.positions, columns.energy, columns.forces
    for actual, expected in zip(actual_arrays, REFERENCE_READERS[name](path), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize(("name", "unit"), UNDECLARED_UNITS.items())
def test_undeclared_unit_raises_error(real_data, name, unit):
    with pytest.raises(ZooError, match=rf"--data\.energy_unit {unit} if so"):
        read_frames(real_data(name))


@pytest.mark.parametrize("name", sorted(REFERENCE_READERS.keys() - {"isolated_atoms.xyz"}))
def test_default_options_produce_training_split(real_data, name):
    data = FrameDataset(str(real_data(name)), energy_unit=UNDECLARED_UNITS.get(name))
    assert len(data.splits.train) > len(data.frames) / 2


def test_dataset_detects_charge_and_spin(real_data):
    assert FrameDataset(str(real_data("SPICE_small_with_charges.xyz"))).training_states == {
        "charge": 0,
        "spin": 1,
    }
    assert FrameDataset(str(real_data("SPICE-1.1.4_n2.hdf5"))).training_states == {
        "charge": 1,
        "spin": None,
    }


def test_unlabeled_file_raises_error(real_data):
    with pytest.raises(ZooError, match="has no energies"):
        read_frames(real_data("multi_sized_solids.traj"))


def test_stress_and_virial_match_ase(real_data):
    crystals, carbon = real_data("small_materials_test.extxyz"), real_data("carbon_reduced_100.xyz")
    expected = [atoms.get_stress(voigt=False) for atoms in ase.io.read(crystals, ":")]
    np.testing.assert_allclose(read_frames(crystals).columns.stress, expected)
    expected = [-atoms.info["virial"] / atoms.get_volume() for atoms in ase.io.read(carbon, ":")]
    np.testing.assert_allclose(read_frames(carbon).columns.stress, expected, atol=1e-12)


def test_old_energies_key_selects_old_forces(real_data):
    path = real_data("rmd17_ethanol_train_01.npz")
    columns = read_frames(path, ReadOptions(energy_key="old_energies")).columns
    np.testing.assert_allclose(columns.forces, np.load(path)["old_forces"].reshape(-1, 3) * KCAL)


@pytest.mark.parametrize(
    ("name", "state"),
    [("autotst_ethane_HO2_forward_0.log", (0, 2)), ("aqme_orca_TS_success.out", (0, 3))],
)
def test_program_outputs_preserve_charge_and_multiplicity(real_data, name, state):
    columns = read_frames(real_data(name)).columns
    assert set(zip(columns.charge, columns.spin, strict=True)) == {state}
