import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule

from tests.helpers import attach_labels, generate_copper_frames, load_ethanol_frames, write_xyz
from zoo.data.read_options import ReadOptions
from zoo.data.reading import read_frames
from zoo.errors import ZooError

KCAL = units.kcal / units.mol


def convert_frames(frames, energy=1.0, length=1.0, force=None, shift=0.0):
    """Convert `frames` to units with the factors `energy`, `length` and `force` to eV and Å."""
    result = []
    for atoms in frames:
        scaled = Atoms(
            atoms.numbers, atoms.positions / length, cell=atoms.cell / length, pbc=atoms.pbc
        )
        forces = atoms.get_forces() / (force or energy / length)
        value = (atoms.get_potential_energy() + shift) / energy
        result.append(attach_labels(scaled, energy=value, forces=forces))
    return result


@pytest.mark.parametrize("shift", [0.0, 4170.0], ids=["total", "relative"])
@pytest.mark.parametrize(
    ("factors", "option", "value"),
    [
        ({"energy": KCAL}, "energy_unit", "kcal/mol"),
        ({"energy": units.Hartree}, "energy_unit", "hartree"),
        ({"energy": units.kJ / units.mol}, "energy_unit", "kJ/mol"),
        ({"length": units.Bohr}, "length_unit", "bohr"),
        ({"length": 10.0}, "length_unit", "nm"),
        ({"force": -1.0}, "forces_are_gradients", "true"),
    ],
)
def test_unit_error_suggests_correct_option(tmp_path, factors, option, value, shift):
    frames = load_ethanol_frames(20)
    path = write_xyz(tmp_path / "a.xyz", convert_frames(frames, shift=shift, **factors))
    with pytest.raises(ZooError, match=rf"a\.xyz.*--data\.{option} {value} if so"):
        read_frames(path)
    columns = read_frames(path, ReadOptions(**{option: value == "true" or value})).columns
    np.testing.assert_allclose(columns.forces[:9], frames[0].get_forces(), atol=1e-5)


def test_energy_check_detects_ev_in_kcal_format(tmp_path):
    frames = load_ethanol_frames(20)
    energies = [atoms.get_potential_energy() for atoms in frames]
    np.savez(tmp_path / "a.npz", z=frames[0].numbers, R=[a.positions for a in frames], E=energies)
    with pytest.raises(ZooError, match=r"all-electron.*--data\.energy_unit eV if so"):
        read_frames(tmp_path / "a.npz")


def test_energy_check_detects_separate_force_unit(tmp_path):
    frames, atomic_unit = load_ethanol_frames(20), units.Hartree / units.Bohr
    path = write_xyz(tmp_path / "a.xyz", convert_frames(frames, force=atomic_unit))
    with pytest.raises(ZooError, match=r"--data\.force_unit"):
        read_frames(path)
    columns = read_frames(path, ReadOptions(force_unit="hartree/bohr")).columns
    np.testing.assert_allclose(columns.forces[:9], frames[0].get_forces(), atol=1e-5)

    write_xyz(path, convert_frames(frames, energy=units.Hartree, force=atomic_unit))
    with pytest.raises(ZooError, match=r"energy_unit hartree.*--data\.force_unit hartree/bohr"):
        read_frames(path)


def test_unit_checks_detect_errors_without_hydrogen(tmp_path):
    path = tmp_path / "a.xyz"
    read_frames(write_xyz(path, generate_copper_frames(20)))
    for factors, option in [
        ({"length": units.Bohr}, "length_unit bohr"),
        ({"length": 10.0}, "length_unit nm"),
        ({"force": -1.0}, "forces_are_gradients true"),
        ({"energy": KCAL}, "energy_unit"),
    ]:
        with pytest.raises(ZooError, match=option):
            read_frames(write_xyz(path, convert_frames(generate_copper_frames(20), **factors)))


def test_explicit_options_disable_unit_checks(tmp_path):
    path = write_xyz(tmp_path / "a.xyz", convert_frames(load_ethanol_frames(20), energy=-KCAL))
    options = ReadOptions(energy_unit="eV", forces_are_gradients=False)
    assert read_frames(path, options).columns.energy[0] > 90_000


def test_unit_error_identifies_invalid_file_in_pool(tmp_path):
    write_xyz(tmp_path / "a.xyz", load_ethanol_frames(40))
    write_xyz(tmp_path / "b.xyz", convert_frames(load_ethanol_frames(4), energy=KCAL))
    with pytest.raises(ZooError, match=r"b\.xyz"):
        read_frames(tmp_path / "*.xyz")


def build_inconclusive_datasets():
    rng = np.random.default_rng(0)

    def attach_random_labels(structures, force_std):
        return [
            attach_labels(
                atoms, energy=rng.normal(), forces=rng.normal(0, force_std, (len(atoms), 3))
            )
            for atoms in structures
        ]

    relaxed = [molecule(name) for name in ("CH4", "C6H6", "CH3OH", "NH3", "H2O", "C2H2", "C2H6")]
    return {
        "relaxed molecules": attach_random_labels(relaxed, 1e-3),
        "rigid water with large forces": attach_random_labels([molecule("H2O")] * 30, 30.0),
        "argon": attach_random_labels([bulk("Ar", "fcc", 5.3, cubic=True)] * 10, 0.01),
        "stretched dimers": attach_random_labels([Atoms("H2", [[0, 0, 0], [0, 0, 1.2]])] * 10, 1.0),
        "valence energy of ethanol": [
            attach_labels(atoms, energy=-310.0) for atoms in load_ethanol_frames(5)
        ],
        "valence energy of an oxide": [attach_labels(bulk("CuO", "rocksalt", 4.2), energy=-1744.0)]
        * 5,
        "shifted energies": convert_frames(load_ethanol_frames(20), shift=-1e6),
        "offset that resembles kcal/mol": convert_frames(load_ethanol_frames(20), shift=-93_000),
    }


@pytest.mark.parametrize("name", build_inconclusive_datasets())
def test_unit_checks_accept_inconclusive_data(tmp_path, name):
    frames = build_inconclusive_datasets()[name]
    assert len(read_frames(write_xyz(tmp_path / "a.xyz", frames))) == len(frames)
