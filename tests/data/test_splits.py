"""Training, validation and test splits of `FrameDataset`."""

import ase.io
import numpy as np
import pytest
from ase.build import molecule

from tests.helpers import (
    SMALL_NETWORK,
    attach_labels,
    create_random_potential,
    load_ethanol_frames,
    write_xyz,
)
from zoo.data.dataset import FrameDataset, Provenance
from zoo.data.read_options import READ_OPTIONS
from zoo.errors import ZooError
from zoo.reports.summary import describe_targets
from zoo.targets.composite import CompositeLoss
from zoo.targets.energy import EnergyTarget
from zoo.targets.splits import TargetSplits
from zoo.tasks.force_field_data import ForceFieldData

MOLECULE_NAMES = ["CH4", "H2O", "NH3", "C2H6", "CH3OH", "C2H4", "CO2", "HCN", "H2CO", "C3H8"]


@pytest.fixture(scope="module")
def molecules_path(tmp_path_factory):
    """An extxyz file with ten frames per molecule, and a single frame that contains Cl."""
    frames = [molecule(name) for name in [*MOLECULE_NAMES * 10, "CH3Cl"]]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.01, seed=seed)
    frames = [attach_labels(atoms, energy=0.0) for atoms in frames]
    return str(write_xyz(tmp_path_factory.mktemp("mixed") / "a.xyz", frames))


@pytest.mark.parametrize("split_by", ["frame", "formula"])
@pytest.mark.parametrize("seed", range(10))
def test_splits_are_disjoint_complete_and_deterministic(molecules_path, seed, split_by):
    def create_splits(seed):
        return FrameDataset(
            molecules_path, val_size=0.2, test_size=30, split_by=split_by, seed=seed
        ).splits

    splits = create_splits(seed)
    assert sorted(np.concatenate([subset.indices for subset in splits])) == list(range(101))
    assert [len(subset) for subset in splits] == [51, 20, 30]
    assert splits.train.elements == [1, 6, 7, 8, 17]
    assert np.array_equal(splits.test.indices, create_splits(seed).test.indices)
    assert not np.array_equal(splits.train.indices, create_splits(seed + 10).train.indices)
    if split_by == "formula":
        formulas = [
            {str(subset.frames.get_atoms(i).symbols) for i in subset.indices} for subset in splits
        ]
        assert sum(map(len, formulas)) == len(MOLECULE_NAMES) + 1


def test_split_fractions_summing_to_one_use_all_frames(tmp_path):
    path = str(write_xyz(tmp_path / "a.xyz", load_ethanol_frames(15)))
    splits = FrameDataset(path, train_size=0.8, val_size=0.1, test_size=0.1).splits
    assert [len(subset) for subset in splits] == [11, 2, 2]
    assert len(FrameDataset(path, train_size=1.0).splits.train) == 12


def test_separate_test_file_disables_test_split(molecules_path):
    splits = FrameDataset(molecules_path, test_path=molecules_path, split_by="frame").splits
    assert [len(subset) for subset in splits] == [96, 5, 0]


def describe_split(dataset):
    composite, potential = CompositeLoss([{}]), create_random_potential(SMALL_NETWORK)
    composite.targets[0].bind_splits(TargetSplits(dataset, composite.targets[0]), potential)
    return describe_targets(composite, potential, ("train", "val", "test"))


@pytest.mark.parametrize("seed", range(5))
def test_default_split_groups_frames_by_molecule(molecules_path, seed):
    dataset = FrameDataset(molecules_path, seed=seed)
    train, val, test = (
        set(dataset.frames.formula_ids[subset.indices]) for subset in dataset.splits
    )
    assert val
    assert test
    assert len(train) + len(val) + len(test) == len(MOLECULE_NAMES) + 1
    assert np.linalg.matrix_rank(dataset.frames.compositions[list(train)]) == 5
    assert "no molecule is in two splits" in dict(describe_split(dataset))["Split"]


def test_summary_reports_split_by_frame(ethanol_file):
    assert "by frame" in dict(describe_split(FrameDataset(str(ethanol_file))))["Split"]


def test_default_split_separates_isomers(real_data):
    dataset = FrameDataset(str(real_data("dipeptides_train.xyz")))
    train, _, test = (set(dataset.frames.molecule_ids[subset.indices]) for subset in dataset.splits)
    assert test
    assert not train & test


def test_duplicates_are_reported_and_do_not_leak_into_test_split(tmp_path):
    copies = [
        attach_labels(atoms[::-1], energy=atoms.get_potential_energy())
        for atoms in load_ethanol_frames(20)
    ]
    dataset = FrameDataset(
        str(write_xyz(tmp_path / "a.xyz", load_ethanol_frames(20) * 2 + copies)), test_size=20
    )
    assert dataset.selection.excluded["duplicate"].tolist() == list(range(20, 40))
    # Energy-only copies are not duplicates, but must be in the same split as their originals.
    train, _, test = ({index % 20 for index in subset.indices} for subset in dataset.splits)
    assert test
    assert not train & test
    assert any(text.startswith("20 frames: duplicate") for _, text in describe_split(dataset))


@pytest.mark.parametrize("new_count", [0, 3])
def test_training_frames_are_excluded_from_test_file(tmp_path, ethanol_file, new_count):
    test_path = str(tmp_path / "copy.traj")
    ase.io.write(test_path, load_ethanol_frames(60 + new_count))
    dataset = FrameDataset(str(ethanol_file), test_path)
    evaluation_dataset = FrameDataset(
        "deleted.xyz", test_path, provenance=Provenance(dataset.create_record(), True)
    )
    for candidate in (dataset, evaluation_dataset):
        assert candidate.test_frames.indices.tolist() == list(range(60, 60 + new_count))
    assert any(
        text.startswith("60 frames: also in the train") for _, text in describe_split(dataset)
    )


def test_format_1_record_reproduces_splits(tmp_path, molecules_path):
    frames = ase.io.read(molecules_path, ":")
    frames[0].info["config_weight"], frames[1].info["multiplicity"] = 0, 3
    path = str(write_xyz(tmp_path / "a.xyz", frames + frames[5:9]))
    # The expected hashes and indices were computed by release f1179ca for this file.
    record = {
        "frames": "76fb16c6a71c1b7e",
        "split": "cc58e3040717c73d",
        "states": {"charge": 0, "spin": 3},
    }
    record["settings"] = dict.fromkeys([*READ_OPTIONS, "test_path"]) | {"path": [path]}
    record["split_version"] = 1
    evaluation_dataset = FrameDataset(path, provenance=Provenance(record, True))
    datamodule, composite = (
        ForceFieldData(path, spin="any"),
        CompositeLoss([target := EnergyTarget()]),
    )
    datamodule.bind_model(create_random_potential(SMALL_NETWORK), composite, is_full_batch=False)
    datamodule.select_fitted_frames()
    datamodule.resume_splits(record | {"targets": [record]})
    datamodule.select_fitted_frames()
    resumed = datamodule.dataset
    for dataset in (evaluation_dataset, resumed):
        assert dataset.test_frames.indices.tolist() == [9, 21, 36, 44, 47, 64, 67, 83, 87, 101]
    assert target.fitted_frames.indices.tolist() == evaluation_dataset.splits.train.indices.tolist()
    assert resumed.create_record()["split_version"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_size": 100, "val_size": 10}, "has 60 usable frames, but 100 are required"),
        ({"val_size": 0}, "val_size must be"),
        ({"train_size": -3}, "train_size must be"),
        ({"test_size": 1.5}, "test_size must be"),
        ({"split_by": "formula"}, "too few formulas"),
    ],
)
def test_invalid_split_options_are_rejected(ethanol_file, options, message):
    with pytest.raises(ZooError, match=message):
        _ = FrameDataset(str(ethanol_file), **options).splits
