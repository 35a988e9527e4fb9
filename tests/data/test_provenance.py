"""Consistency of a dataset with the provenance record in a checkpoint."""

import ase.io
import pytest

from tests.data.readers.helpers import read_case, write_file
from tests.helpers import load_ethanol_frames, write_xyz
from zoo.data.dataset import FrameDataset, Provenance
from zoo.errors import ZooError


@pytest.mark.parametrize("field", ["energy", "forces", "weight"])
def test_resume_rejects_changed_labels(tmp_path, field):
    path = str(write_xyz(tmp_path / "a.xyz", frames := load_ethanol_frames(12)))
    record = FrameDataset(path).create_record()
    FrameDataset(path).require_same_splits(record)
    if field == "weight":
        frames[3].info["config_weight"] = 2
    else:
        frames[3].calc.results[field] = frames[3].calc.results[field] + 1e-5
    write_xyz(path, frames)
    with pytest.raises(ZooError, match=r"labels or their weights differ.*start_from"):
        FrameDataset(path).require_same_splits(record)


def test_format_1_run_retains_unconverged_steps_and_zero_smearing_energies(tmp_path):
    text = read_case("unconverged/OUTCAR") + read_case("smearing/OUTCAR")
    path = write_file(tmp_path / "OUTCAR", text)
    expected = [atoms.get_potential_energy() for atoms in ase.io.read(path, ":")]
    resumed = FrameDataset(str(path), val_size=1, test_size=1)
    assert resumed.frames.columns.energy.tolist() == [-7.38, -7.38, -7.32]
    resumed = FrameDataset(
        str(path), val_size=1, test_size=1, provenance=Provenance({"split_version": 1})
    )
    assert resumed.frames.columns.energy.tolist() == expected
    assert expected[2:] == [-7.35, -7.31]
    record = resumed.create_record()
    for evaluation_path in (path, write_file(tmp_path / "copy/OUTCAR", text)):
        evaluation_dataset = FrameDataset(
            str(evaluation_path), val_size=1, test_size=1, provenance=Provenance(record, True)
        )
        assert evaluation_dataset.frames.columns.energy.tolist() == expected
        assert (
            evaluation_dataset.test_frames.indices.tolist() == resumed.test_frames.indices.tolist()
        )
    evaluation_dataset = FrameDataset(
        str(write_file(tmp_path / "new/OUTCAR", text + text)), provenance=Provenance(record, True)
    )
    assert evaluation_dataset.frames.columns.energy.tolist() == [expected[0], -7.35, -7.31] * 2


def test_inherited_test_path_must_match_recorded_frames(tmp_path):
    frames = load_ethanol_frames(16)
    path = str(write_xyz(tmp_path / "train.xyz", frames[:10]))
    test_path = str(write_xyz(tmp_path / "test.xyz", frames[10:13]))
    record = FrameDataset(path, test_path).create_record()

    def count_test_frames(evaluation_path):
        evaluation_dataset = FrameDataset(
            path, evaluation_path, provenance=Provenance(record, True)
        )
        return len(evaluation_dataset.test_frames)

    assert count_test_frames(test_path) == 3
    assert count_test_frames(str(write_xyz(tmp_path / "other.xyz", frames[14:]))) == 2
    write_xyz(tmp_path / "test.xyz", frames[13:])
    with pytest.raises(ZooError, match=r"test\.xyz: the frames differ from the checkpoint's test"):
        count_test_frames(test_path)
