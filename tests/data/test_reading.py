"""Tests of reading generated files. `test_real_files.py` covers public datasets."""

import gzip

import ase.db
import ase.io
import h5py
import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixAtoms

from tests.helpers import attach_labels, generate_copper_frames, load_ethanol_frames, write_xyz
from zoo.data import store
from zoo.data.conversion import FileConverter
from zoo.data.read_options import ReadOptions
from zoo.data.readers import hdf5
from zoo.data.readers.block import Block, ExcludedFrame
from zoo.data.reading import iterate_original_structures, read_frames
from zoo.errors import ConfigError, FileError, ZooError
from zoo.reports.summary import describe_frames

KCAL = units.kcal / units.mol
FRAMES = load_ethanol_frames(8)
NUMBERS = FRAMES[0].numbers
POSITIONS = np.array([atoms.positions for atoms in FRAMES])
ENERGIES = np.array([atoms.get_potential_energy() for atoms in FRAMES])
FORCES = np.array([atoms.get_forces() for atoms in FRAMES])


def read_columns(path, **options):
    return read_frames(path, ReadOptions(**options)).columns


def assert_matches_ethanol(columns):
    np.testing.assert_array_equal(columns.numbers, np.tile(NUMBERS, len(FRAMES)))
    np.testing.assert_allclose(columns.positions, POSITIONS.reshape(-1, 3), atol=1e-7)
    np.testing.assert_allclose(columns.energy, ENERGIES, rtol=1e-13)
    np.testing.assert_allclose(columns.forces, FORCES.reshape(-1, 3), atol=1e-6)


def build_frames_with_keys(**scale_factors):
    """Return the frames with a label under each key of `scale_factors`, scaled by its value."""
    frames = [atoms.copy() for atoms in FRAMES]
    for atoms, energy, forces in zip(frames, ENERGIES, FORCES, strict=True):
        for key, factor in scale_factors.items():
            if "energy" in key.lower():
                atoms.info[key] = energy * factor
            else:
                atoms.arrays[key] = forces * factor
    return frames


@pytest.mark.parametrize(
    "name", ["a.xyz", "a.extxyz", "a.traj", "a.db", "a.json", "a.xyz.gz", "a.xyz.xz"]
)
def test_read_frames_supports_ase_formats(tmp_path, name):
    ase.io.write(tmp_path / name, FRAMES)
    assert_matches_ethanol(read_columns(tmp_path / name))


@pytest.mark.parametrize(
    "keys",
    [
        {"energy": 1, "forces": 1},
        {"Energy": 1, "force": 1},
        {"REF_energy": 1, "REF_forces": 1},
        {"energy_xtb": 1, "forces_xtb": 1},
        {"dft_energy": 1, "gradients": -1},
        {"energy": 1, "forces": 1, "MACE_energy": 2, "MACE_forces": 2, "REF_energy": 1},
    ],
)
def test_read_frames_detects_common_label_keys(tmp_path, keys):
    assert_matches_ethanol(
        read_columns(write_xyz(tmp_path / "a.xyz", build_frames_with_keys(**keys)))
    )


def test_energy_key_option_resolves_ambiguous_energy_and_forces(tmp_path):
    frames = build_frames_with_keys(dft_energy=1, dft_forces=1, xtb_energy=2, xtb_forces=2)
    path = write_xyz(tmp_path / "a.xyz", frames)
    with pytest.raises(ZooError, match=r"dft_energy or xtb_energy.*--data\.energy_key"):
        read_columns(path)
    assert_matches_ethanol(read_columns(path, energy_key="dft_energy"))


def test_nonstandard_forces_key_requires_option(tmp_path):
    path = write_xyz(tmp_path / "a.xyz", build_frames_with_keys(energy=1, MACE_forces=1))
    with pytest.raises(ZooError, match=r"MACE_forces.*--data\.forces_key"):
        read_columns(path)
    assert_matches_ethanol(read_columns(path, forces_key="MACE_forces"))
    assert np.isnan(read_columns(path, forces_key="none").forces).all()


def test_predicted_forces_do_not_replace_missing_labels(tmp_path):
    path = write_xyz(
        tmp_path / "a.xyz", build_frames_with_keys(energy=1, MACE_energy=1, MACE_forces=1)
    )
    assert np.isnan(read_columns(path).forces).all()


def test_key_change_within_file_raises_error(tmp_path):
    path = write_xyz(
        tmp_path / "a.xyz", build_frames_with_keys(energy=1) + build_frames_with_keys(REF_energy=1)
    )
    with pytest.raises(ZooError, match=r"frame 9.*energy or REF_energy"):
        read_columns(path)


def test_missing_key_error_lists_available_keys(tmp_path):
    with pytest.raises(ZooError, match=r"a\.xyz.*'DFT_energy'.*Available keys: energy, forces"):
        read_columns(write_xyz(tmp_path / "a.xyz", FRAMES), energy_key="DFT_energy")


def test_read_frames_rejects_unlabeled_file_and_masks_missing_labels(tmp_path):
    with pytest.raises(ZooError, match="has no energies, forces or stress"):
        read_columns(write_xyz(tmp_path / "unlabeled.xyz", build_frames_with_keys()))
    frames = [FRAMES[0], attach_labels(FRAMES[1], energy=ENERGIES[1]), FRAMES[2].copy()]
    columns = read_columns(write_xyz(tmp_path / "partial.xyz", frames))
    assert columns.has_labels.tolist() == [[True, True, False], [True, False, False], [False] * 3]
    assert np.isnan(columns.forces[9:]).all()


@pytest.mark.parametrize("name", ["a.xyz", "a.traj"])
def test_read_frames_preserves_forces_of_fixed_atoms(tmp_path, name):
    frames = load_ethanol_frames(8)
    for atoms in frames:
        atoms.set_constraint(FixAtoms([0, 1]))
    ase.io.write(tmp_path / name, frames)
    assert_matches_ethanol(read_columns(tmp_path / name))


def test_unit_options_convert_values(tmp_path):
    frames = build_frames_with_keys(energy=1 / KCAL, forces=units.Bohr / KCAL)
    for atoms in frames:
        atoms.positions /= units.Bohr
    path = write_xyz(tmp_path / "a.xyz", frames)
    assert_matches_ethanol(read_columns(path, energy_unit="KCAL/mol", length_unit="Bohr"))
    with pytest.raises(ConfigError, match="'joule' is not a unit of energy"):
        read_columns(path, energy_unit="joule")


def test_virial_and_voigt_stress_convert_to_stress_tensor(tmp_path):
    frames = generate_copper_frames(3)
    expected = [atoms.get_stress(voigt=False) for atoms in frames]
    with_virial = [atoms.copy() for atoms in frames]
    with_voigt = [atoms.copy() for atoms in frames]
    for atoms, virial_frame, voigt_frame in zip(frames, with_virial, with_voigt, strict=True):
        virial_frame.info["virial"] = -atoms.get_stress(voigt=False) * atoms.get_volume()
        voigt_frame.info["REF_stress"] = atoms.get_stress()
    for variant in (frames, with_virial, with_voigt):
        np.testing.assert_allclose(
            read_columns(write_xyz(tmp_path / "a.xyz", variant)).stress, expected
        )


@pytest.mark.parametrize(
    "arrays",
    [
        dict(z=NUMBERS, R=POSITIONS, E=ENERGIES[:, None] / KCAL, F=FORCES / KCAL),
        dict(z=NUMBERS, R=np.asfortranarray(POSITIONS), E=ENERGIES, F=FORCES, e_unit="eV"),
        dict(
            nuclear_charges=NUMBERS,
            coords=POSITIONS,
            energies=ENERGIES / KCAL,
            forces=FORCES / KCAL,
            old_energies=ENERGIES,
            old_forces=FORCES,
            note=np.array([{"needs": "pickle"}]),
        ),
        dict(
            z=np.pad(np.tile(NUMBERS, (8, 1)), [(0, 0), (0, 2)]),
            R=np.pad(POSITIONS, [(0, 0), (0, 2), (0, 0)]),
            E=ENERGIES / KCAL,
            F=np.pad(FORCES / KCAL, [(0, 0), (0, 2), (0, 0)]),
        ),
    ],
    ids=["md17", "declared units", "rmd17", "padded"],
)
def test_read_npz_supports_layout(tmp_path, monkeypatch, arrays):
    monkeypatch.setattr("zoo.data.readers.block.MAX_BLOCK_ATOMS", 30)
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    assert_matches_ethanol(read_columns(tmp_path / "a.npz"))


def test_read_hdf5_supports_spice_and_ani_layouts(tmp_path, monkeypatch):
    monkeypatch.setattr("zoo.data.readers.block.MAX_BLOCK_ATOMS", 30)
    with h5py.File(tmp_path / "spice.hdf5", "w") as file:
        file["m/atomic_numbers"], file["m/smiles"] = NUMBERS, [b"CCO"]
        file["m/conformations"] = POSITIONS / units.Bohr
        file["m/dft_total_energy"], file["m/formation_energy"] = ENERGIES / units.Hartree, ENERGIES
        file["m/dft_total_gradient"] = -FORCES * units.Bohr / units.Hartree
    with h5py.File(tmp_path / "ani.h5", "w") as file:
        file["a/b/species"] = [symbol.encode() for symbol in FRAMES[0].symbols]
        file["a/b/coordinates"] = POSITIONS
        file["a/b/energies"], file["a/b/forces"] = ENERGIES / units.Hartree, FORCES / units.Hartree
    assert_matches_ethanol(read_columns(tmp_path / "spice.hdf5"))
    assert_matches_ethanol(read_columns(tmp_path / "ani.h5"))


@pytest.mark.parametrize(
    ("smiles", "charge"),
    [
        ("C-C", 0),
        ("[N+:9]([H:2])", 1),
        ("[O-].[Mg+2]", 1),
        ("[Ca++].[Cl-]", 1),
        ("[CH3]-[O-2]", -2),
    ],
)
def test_compute_smiles_charge_sums_formal_charges(smiles, charge):
    assert hdf5.compute_smiles_charge(smiles) == charge


def test_database_reader_applies_schnetpack_units(tmp_path):
    database = ase.db.connect(tmp_path / "a.db")
    for atoms, energy, forces in zip(FRAMES, ENERGIES, FORCES, strict=True):
        database.write(atoms.copy(), data={"energy": [energy / KCAL], "forces": forces / KCAL})
    database.metadata = {"_property_unit_dict": {"energy": "kcal/mol", "forces": "kcal/mol/Ang"}}
    assert_matches_ethanol(read_columns(tmp_path / "a.db"))


def test_glob_and_list_concatenate_files_in_natural_order(tmp_path):
    write_xyz(tmp_path / "run_2.xyz", FRAMES[:3])
    write_xyz(tmp_path / "run_10.xyz", FRAMES[3:])
    assert_matches_ethanol(read_columns(tmp_path / "run_*.xyz"))
    frames = read_frames([str(tmp_path / "run_2.xyz"), str(tmp_path / "*.xyz")])
    assert_matches_ethanol(frames.columns)
    assert frames.format_location(4).endswith("run_10.xyz, frame 2")


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n9\n", "\n\n \n9\n") + "\n\n",
        lambda text: "# My ethanol frames\n" + text,
        lambda text: text.upper(),
        lambda text: text.lower(),
        lambda text: text.replace("   ", "\t").rstrip(),
    ],
    ids=["windows", "empty lines", "title", "upper case", "lower case", "tabs"],
)
def test_read_xyz_tolerates_whitespace_and_case_variants(tmp_path, transform):
    path = write_xyz(tmp_path / "a.xyz", FRAMES)
    path.write_bytes(transform(path.read_text()).encode())
    assert_matches_ethanol(read_columns(path))


def test_read_xyz_parses_lowercase_lattice_as_cell(tmp_path):
    path = write_xyz(tmp_path / "a.xyz", generate_copper_frames(2))
    expected = read_columns(path)
    path.write_text(path.read_text().replace("Lattice", "lattice").replace(' pbc="T T T"', ""))
    np.testing.assert_array_equal(read_columns(path).cell, expected.cell)
    assert read_columns(path).pbc.all()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda lines: lines[:8], "line 1: the frame is truncated: it has 6 of its 9 atoms"),
        (lambda lines: [*lines[:66], "99", *lines[67:]], "line 67: .* has 20 of its 99 atoms"),
        (lambda lines: [*lines[:-1], lines[-1][:30], ""], "line 78: the frame is malformed"),
        (
            lambda lines: [*lines[:11], "Frame two", *lines[11:]],
            "line 12: expected a frame's atom count",
        ),
        (lambda lines: [*lines[:13], "Qq" + lines[13][2:], *lines[14:]], "line 12.*element 'Qq'"),
        (lambda lines: [*lines[:13], "C nan 0 0 0 0 0", *lines[14:]], "frame 2: a coordinate"),
        (
            lambda lines: [*lines[:13], "C 0 0 0 inf 0 0", *lines[14:]],
            "frame 2: forces is infinite",
        ),
        (
            lambda lines: [line.replace("energy=", "energy=x") for line in lines],
            "cannot be read as energy",
        ),
        (lambda lines: [], "empty"),
    ],
)
def test_invalid_xyz_error_reports_path_and_location(tmp_path, transform, message):
    path = write_xyz(tmp_path / "a.xyz", FRAMES)
    path.write_text("\n".join(transform(path.read_text().splitlines())))
    with pytest.raises(ZooError, match=rf"a\.xyz.*{message}"):
        read_columns(path)


@pytest.mark.parametrize(
    ("second_frame", "location", "frame"),
    [("H 0 0 0\n", "line 4", None), ("1\nenergy=1\nH nan 0 0\n", None, 2)],
)
def test_file_error_has_path_location_and_frame(tmp_path, second_frame, location, frame):
    (path := tmp_path / "a.xyz").write_text(f"1\nenergy=1\nH 0 0 0\n{second_frame}")
    with pytest.raises(FileError) as error:
        read_columns(path)
    assert error.value.path == str(path)
    assert (error.value.location, error.value.frame) == (location, frame)


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.traj", "a.db", "a.xyz.gz", "a.docx"])
def test_corrupt_file_error_reports_path(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(bytes(range(256)) * 9)[:-30])
    with pytest.raises(ZooError, match=name):
        read_columns(tmp_path / name)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (dict(x=POSITIONS), "expected positions.*Available keys: x"),
        (dict(z=NUMBERS[:5], R=POSITIONS, E=ENERGIES), r"shape \(9, 3\): expected \(5, 3\)"),
        (dict(z=NUMBERS, R=POSITIONS, E=ENERGIES[:5], F=FORCES), "E has 5 rows"),
        (dict(z=NUMBERS, R=POSITIONS, E=ENERGIES, F=FORCES[:, :4]), "F cannot be read as forces"),
        (dict(z=NUMBERS * 30, R=POSITIONS, E=ENERGIES), "frame 1: an atomic number"),
    ],
)
def test_read_npz_rejects_invalid_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ZooError, match=message):
        read_columns(tmp_path / "a.npz")


def test_read_frames_rejects_labels_from_different_calculations(tmp_path):
    path = write_xyz(
        tmp_path / "a.xyz", build_frames_with_keys(energy=2, REF_energy=1, REF_forces=1)
    )
    with pytest.raises(ZooError, match="REF_forces matches REF_energy"):
        read_columns(path, energy_key="energy")
    assert_matches_ethanol(read_columns(path, energy_key="REF_energy"))


def test_nonstandard_key_in_later_frames_raises_error(tmp_path):
    path = write_xyz(
        tmp_path / "a.xyz", build_frames_with_keys(energy=1) + build_frames_with_keys(pbe_energy=1)
    )
    with pytest.raises(ZooError, match="energy or pbe_energy"):
        read_columns(path)


def test_stress_options_select_unit_and_key(tmp_path):
    frames = [
        attach_labels(atoms, energy=0.0, stress=atoms.get_stress() / (1e3 * units.bar))
        for atoms in generate_copper_frames(3)
    ]
    path = write_xyz(tmp_path / "a.xyz", frames)
    with pytest.raises(ZooError, match=r"--data\.stress_unit"):
        read_columns(path)
    np.testing.assert_allclose(
        read_columns(path, stress_unit="kbar").stress[0],
        generate_copper_frames(1)[0].get_stress(False),
    )
    assert np.isnan(read_columns(path, stress_key="none").stress).all()
    with pytest.raises(ZooError, match="no frame has the key 'typo'"):
        read_columns(path, stress_key="typo")


ATOM_ROWS = "O 0 0 0{0}\nH 0.96 0 0{0}\nH 0 0.96 0{0}\nH 0 0 0.96{0}\n"


@pytest.mark.parametrize(
    ("comment", "energy", "charge", "spin"),
    [
        ("name=2'-deoxy energy=-14.2 charge=1 uhf=1", -14.2, 1, 2),
        ("i =  0, time = 0.500, E = -17.16", -17.16 * units.Hartree, 0, np.nan),
        ("energy=-17 units=hartree multiplicity=3", -17 * units.Hartree, 0, 3),
    ],
)
def test_read_xyz_parses_energy_and_state_from_comment(tmp_path, comment, energy, charge, spin):
    path = tmp_path / "OUTCAR_frames.xyz"
    path.write_text(f"4\n{comment}\n{ATOM_ROWS.format('').replace('O', '8').replace('H', '1')}")
    columns = read_columns(path)
    np.testing.assert_allclose(
        [*columns.energy, *columns.charge, *columns.spin], [energy, charge, spin]
    )
    assert columns.numbers.tolist() == [8, 1, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"4\nenergy=1\n{ATOM_ROWS.format(' 1 2 3')}", "columns_5_to_7"),
        (
            f'4\nenergy=1 cell="9. 0 0 0 9 0 0 0 9"\n{ATOM_ROWS.format("")}',
            "cell is not read as a cell",
        ),
        (
            "1\nenergy=1 energy_unit=hartree\nH 0 0 0\n1\nenergy=1\nH 0 0 0",
            "frame 2: the units differ",
        ),
        ("1\nenergy=1\nX 0 0 0", "dummy atom"),
    ],
)
def test_read_frames_rejects_unsupported_xyz_content(tmp_path, text, message):
    (tmp_path / "a.xyz").write_text(text)
    with pytest.raises(ZooError, match=message):
        read_columns(tmp_path / "a.xyz")


def test_lammps_dump_omits_energy_and_requires_elements(tmp_path):
    header = (
        "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n1\nITEM: BOX BOUNDS pp pp pp\n" + "0 3\n" * 3
    )
    path = tmp_path / "a.lammpstrj"
    path.write_text(f"{header}ITEM: ATOMS id type element x y z fx fy fz\n1 1 Cu 0 0 0 1 2 3\n")
    assert read_columns(path).has_labels.tolist() == [[False, True, False]]
    path.write_text(f"{header}ITEM: ATOMS id type x y z fx fy fz\n1 1 0 0 0 1 2 3\n")
    with pytest.raises(ZooError, match="no elements"):
        read_columns(path)


def test_cache_is_memory_mapped_and_invalidated_on_change(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    path = write_xyz(tmp_path / "a.xyz", FRAMES)
    assert_matches_ethanol(read_columns(path))
    with monkeypatch.context() as patch:
        patch.setattr(FileConverter, "__iter__", None)
        columns = read_columns(path)
    assert_matches_ethanol(columns)
    assert isinstance(columns.positions.base.base, np.memmap)

    write_xyz(path, [attach_labels(Atoms("H"), energy=-13.6)])
    assert read_columns(path).energy.tolist() == [-13.6]
    assert read_columns(path, energy_unit="meV").energy.tolist() == [-0.0136]
    assert len(list((tmp_path / "cache").rglob("positions"))) == 1


def test_labeled_and_unlabeled_reads_use_separate_caches(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    path = write_xyz(tmp_path / "a.xyz", FRAMES)
    read_columns(path)
    read_columns(path, labels=False)
    monkeypatch.setattr(FileConverter, "__iter__", None)
    assert_matches_ethanol(read_columns(path))
    assert not read_columns(path, labels=False).has_labels.any()


@pytest.mark.parametrize("name", ["positions", "energy", "index.json"])
@pytest.mark.parametrize(
    "corrupt_file",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:24]),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
    ],
    ids=["missing", "truncated", "zeroed"],
)
def test_corrupt_cache_is_rebuilt(tmp_path, monkeypatch, name, corrupt_file):
    monkeypatch.setattr(store, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    read_columns(path := write_xyz(tmp_path / "a.xyz", FRAMES))
    corrupt_file(next((tmp_path / "cache").rglob(name)))
    assert_matches_ethanol(read_columns(path))


def test_conflicting_reference_and_standard_keys_raise_error(tmp_path):
    frames = build_frames_with_keys(energy=1.001, forces=0.9, REF_energy=1, REF_forces=1)
    path = write_xyz(tmp_path / "a.xyz", frames)
    with pytest.raises(ZooError, match=r"energy or REF_energy.*--data\.energy_key"):
        read_columns(path)
    assert_matches_ethanol(read_columns(path, energy_key="REF_energy"))
    np.testing.assert_allclose(
        read_columns(path, energy_key="energy").forces[:9], 0.9 * FORCES[0], 0, 1e-7
    )
    with pytest.raises(ZooError, match="forces or REF_forces"):
        read_columns(write_xyz(path, build_frames_with_keys(energy=1, forces=0.9, REF_forces=1)))


def test_free_energy_key_option_preserves_forces(tmp_path):
    path = write_xyz(
        tmp_path / "a.xyz", build_frames_with_keys(energy=1.0001, free_energy=1, forces=1)
    )
    assert_matches_ethanol(read_columns(path, energy_key="free_energy"))


@pytest.mark.parametrize("byte_count", [1, 4, 12, 40, 300, 950, 990])
def test_truncated_xyz_yields_complete_frames(tmp_path, byte_count):
    path = write_xyz(tmp_path / "a.xyz", load_ethanol_frames(9))
    path.write_text(path.read_text().rstrip()[:-byte_count])
    frames = read_frames(path)
    assert_matches_ethanol(frames.columns)
    assert frames.sources[0].excluded == {"truncated by the end of the file": [9]}
    assert len(list(iterate_original_structures(frames))) == 8


def test_truncated_gzip_yields_complete_frames(tmp_path):
    text = write_xyz(tmp_path / "a.xyz", load_ethanol_frames(60)).read_bytes()
    (path := tmp_path / "a.xyz.gz").write_bytes(gzip.compress(text)[:-200])
    frames = read_frames(path)
    assert 50 <= len(frames) < 60
    assert frames.sources[0].excluded == {"truncated by the end of the file": [len(frames) + 1]}


def mock_reader(monkeypatch, tmp_path, *blocks):
    monkeypatch.setattr("zoo.data.store.read_blocks", lambda *_: iter(blocks))
    (path := tmp_path / "job.out").write_text("mocked")
    return path


def test_excluded_frames_preserve_frame_numbering(tmp_path, monkeypatch):
    excluded = ExcludedFrame("SCF not converged")
    block = Block(NUMBERS, POSITIONS[:2], {"energy": ENERGIES[:2]})
    frames = read_frames(mock_reader(monkeypatch, tmp_path, excluded, block, excluded, block))
    assert [frames.format_location(index)[-1] for index in range(4)] == ["2", "3", "5", "6"]
    assert dict(describe_frames(frames, {}))["Left out"] == (
        f"2 frames: SCF not converged ({tmp_path / 'job.out'}, frame 1, 4)"
    )
    infinite = Block(NUMBERS, POSITIONS[:1], {"energy": np.array([np.inf])})
    with pytest.raises(ZooError, match="frame 4: energy is infinite"):
        read_columns(mock_reader(monkeypatch, tmp_path, block, excluded, infinite))
    with pytest.raises(ZooError, match="every frame is excluded: SCF not converged"):
        read_columns(mock_reader(monkeypatch, tmp_path, excluded))


def test_fixed_units_skip_unit_checks_and_conversion(tmp_path, monkeypatch):
    fields = {"energy": ENERGIES / KCAL, "forces": -FORCES}
    path = mock_reader(
        monkeypatch, tmp_path, Block(NUMBERS, POSITIONS, fields, has_fixed_units=True)
    )
    for options in ({}, {"energy_unit": "hartree", "length_unit": "bohr"}):
        columns = read_columns(path, **options)
        np.testing.assert_array_equal(columns.energy, fields["energy"])
        np.testing.assert_array_equal(columns.positions[:9], POSITIONS[0])


def test_zeroed_components_of_fixed_atoms_are_masked(tmp_path, monkeypatch):
    is_fixed = np.zeros(FORCES.shape, dtype=bool)
    is_fixed[:, 0] = is_fixed[:, 1, 2] = True
    forces = np.where(is_fixed, 0, FORCES)
    forces[1] = FORCES[1]
    fields = {"energy": ENERGIES, "forces": forces, "is_fixed": is_fixed}
    columns = read_columns(mock_reader(monkeypatch, tmp_path, Block(NUMBERS, POSITIONS, fields)))
    is_fixed[1] = False
    np.testing.assert_array_equal(columns.forces, np.where(is_fixed, np.nan, FORCES).reshape(-1, 3))


def test_zeroed_forces_are_masked_without_explicit_constraint(tmp_path):
    forces = FORCES[0] * (np.arange(9) > 1)[:, None]
    symmetric = Atoms("OCO", [[-1.2, 0, 0], [0, 0, 0], [1.2, 0, 0]])
    frames = [
        attach_labels(FRAMES[0], forces=forces),
        attach_labels(symmetric, forces=[[2, 0, 0], [0, 0, 0], [-2, 0, 0]]),
    ]
    columns = read_columns(write_xyz(tmp_path / "a.xyz", frames))
    assert np.flatnonzero(np.isnan(columns.forces).any(axis=1)).tolist() == [0, 1]
