"""Tests of the extended XYZ dialects of MACE, GAP and GPUMD, and of `zoo convert`."""

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms

from tests.helpers import (
    SMALL_NETWORK,
    attach_labels,
    create_random_potential,
    find_case,
    generate_copper_frames,
    load_ethanol_frames,
    run_cli,
    write_xyz,
)
from zoo.data.batches import BatchDataset
from zoo.data.dataset import FrameDataset
from zoo.data.padding import StreamedBatchDataset
from zoo.data.reading import read_frames
from zoo.data.selection import select_all_frames
from zoo.errors import ZooError
from zoo.potentials.reference_energy_fit import ReferenceEnergyFitter
from zoo.targets.energy import EnergyTarget

LATTICE = 'Lattice="3 0 0 0 3 0 0 0 3"'


def read_frames_with_comments(tmp_path, *comments):
    path = tmp_path / "a.xyz"
    path.write_text("".join(f"2\n{text}\nCu 0 0 0\nCu 1.5 1.5 1.5\n" for text in comments))
    return read_frames(path)


def test_zero_weight_placeholders_are_masked():
    frames = read_frames(find_case("label_weights.xyz"))
    assert frames.columns.has_labels.tolist() == [[True, True, True], [False, True, False]]
    np.testing.assert_array_equal(frames.columns.energy, [-7.38, np.nan])
    assert frames.columns.forces[2:, 0].tolist() == [0.8, -0.8]


def test_gpumd_weight_applies_to_labels():
    assert read_frames(find_case("nep_weight.xyz")).weights.tolist() == [[0.1, 0.1, 1]]


def test_label_weights_scale_loss_in_unpadded_and_padded_batches(tmp_path):
    potential = create_random_potential(SMALL_NETWORK)

    def compute_losses(info, **options):
        frames = generate_copper_frames(2)
        for atoms in frames:
            atoms.info |= info
        subset = select_all_frames(read_frames(write_xyz(tmp_path / "a.xyz", frames)))
        (target := EnergyTarget(**options)).calibrate_scales(subset)
        batches = BatchDataset(subset, potential)
        sources = batches, StreamedBatchDataset(batches)
        return [
            target.compute_batch_loss(potential, source[np.arange(2)]).item() for source in sources
        ]

    info = {"config_weight": 2, "config_energy_weight": 3, "config_forces_weight": 5}
    expected, _ = compute_losses({}, energy_weight=0.5 * 6, forces_weight=10, stress_weight=14)
    assert compute_losses(info | {"config_stress_weight": 7}) == pytest.approx([expected] * 2)


def test_zero_weight_frames_affect_neither_splits_nor_reference_energies(tmp_path):
    zero_weight_frames = [
        attach_labels(atoms, energy=atoms.get_potential_energy() + 10)
        for atoms in load_ethanol_frames(2, start=30)
    ]
    zero_weight_frames.append(attach_labels(Atoms("H"), energy=5.0))
    for atoms in zero_weight_frames:
        atoms.info["config_weight"] = 0
    results = []
    for frames in (load_ethanol_frames(30), zero_weight_frames + load_ethanol_frames(30)):
        data = FrameDataset(str(write_xyz(tmp_path / "a.xyz", frames)))
        ReferenceEnergyFitter(
            potential := create_random_potential(SMALL_NETWORK), data.splits.train
        ).initialize_potential()
        energies = [data.frames.columns.energy[part.indices].tolist() for part in data.splits]
        results.append((energies, potential.offsets))
    assert results[0][0] == results[1][0]
    assert torch.equal(results[0][1], results[1][1])
    with pytest.raises(ZooError, match=r"every frame has a weight.*of 0"):
        _ = FrameDataset(str(write_xyz(tmp_path / "a.xyz", zero_weight_frames))).usable


def test_hyphenated_unit_keys_declare_units():
    columns = read_frames(find_case("hyphen_units.xyz")).columns
    assert columns.energy[0] == pytest.approx(-6.80285, abs=1e-5)
    assert columns.stress[0, 0, 0] == pytest.approx(0.012483, abs=1e-6)


@pytest.mark.parametrize("key", ["Energy-Units", "energyUnit", "unit_energy"])
def test_unit_key_accepts_spelling_variants(tmp_path, key):
    assert read_frames_with_comments(
        tmp_path, f"energy=2000 {key}=meV"
    ).columns.energy.tolist() == [2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"FFF"', "FFF"),
        ('".FALSE. .FALSE. .FALSE."', "FFF"),
        ('"true True .f."', "TTF"),
        ('"1 0 1"', "TFT"),
        ("[T, F, F]", "TFF"),
        ("T T F", "TTF"),
        ("false", "FFF"),
    ],
)
def test_pbc_accepts_spelling_variants(tmp_path, text, expected):
    columns = read_frames_with_comments(tmp_path, f"{LATTICE} pbc={text} energy=1").columns
    assert columns.pbc[0].tolist() == [flag == "T" for flag in expected]


@pytest.mark.parametrize("text", ["none", '"T T"', '"2 0 0"', '""'])
def test_invalid_pbc_raises_error(tmp_path, text):
    with pytest.raises(ZooError, match=r"line 1.*pbc is"):
        read_frames_with_comments(tmp_path, f"{LATTICE} energy=1 pbc={text}")


def test_read_frames_accepts_alternating_stress_and_virial(tmp_path):
    frames = read_frames_with_comments(
        tmp_path,
        f'{LATTICE} energy=-7 energy_sigma=0.1 stress="0.1 0 0 0 0.1 0 0 0 0.1"',
        f'{LATTICE} energy_sigma=0.1 virial="-2.7 0 0 0 -2.7 0 0 0 -2.7" config_virials_weight=4',
    )
    np.testing.assert_allclose(frames.columns.stress, [0.1 * np.eye(3)] * 2)
    assert frames.weights[:, 2].tolist() == [1, 4]


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("", {"charge": 0}),
        ("total_charge=-1 uhf=1", {"charge": -1, "multiplicity": 2}),
        ("spin=3", {"charge": 0, "multiplicity": 3}),
        ("spin=2", {"charge": 0, "spin": 2}),
    ],
)
def test_atoms_info_contains_electronic_state(tmp_path, comment, expected):
    assert read_frames_with_comments(tmp_path, f"energy=1 {comment}").get_atoms(0).info == expected


def test_convert_command_writes_filtered_frames_in_ev(tmp_path, capsys):
    frames = generate_copper_frames(4)
    frames[0].info["config_weight"] = 0
    frames[1].info |= {"config_energy_weight": 0, "config_forces_weight": 2}
    frames[2].info["config_weight"] = 3
    for atoms in frames:
        atoms.info |= {"total_charge": 1, "mult": 2}
    path, output = write_xyz(tmp_path / "a.xyz", [*frames, frames[3]]), tmp_path / "b.xyz"
    assert (
        run_cli("convert", "--data.path", path, "--data.energy_unit", "meV", "--output", output)
        == 0
    )
    stdout = capsys.readouterr().out
    assert f"1 frame: weight 0 ({path}, frame 1)" in stdout
    assert f"1 frame: duplicate ({path}, frame 5)" in stdout

    output_frames = ase.io.read(output, ":")
    assert [atoms.info["charge"] for atoms in output_frames] == [1] * 3
    assert [atoms.info["multiplicity"] for atoms in output_frames] == [2] * 3
    assert "energy" not in output_frames[0].calc.results
    assert output_frames[1].get_potential_energy() == pytest.approx(
        frames[2].get_potential_energy() / 1e3
    )
    for actual, expected in zip(output_frames, frames[1:], strict=True):
        np.testing.assert_allclose(actual.get_forces(), expected.get_forces() / 1e3, atol=1e-8)
        np.testing.assert_allclose(actual.get_stress(), expected.get_stress() / 1e3)
    assert read_frames(output).weights.tolist() == [[1, 2, 1], [3, 3, 3], [1, 1, 1]]

    assert run_cli("convert", "--data.path", path, "--output", output) == 1
    assert "--overwrite" in capsys.readouterr().err
