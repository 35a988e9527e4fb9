"""Resuming a finished run, and the option changes that resuming rejects."""

import pytest
import torch

from tests.helpers import (
    SMALL_NETWORK_OPTIONS,
    load_ethanol_frames,
    read_weights,
    run_cli,
    run_fit,
    write_xyz,
)
from zoo.checkpoint.io import read_checkpoint

pytestmark = pytest.mark.usefixtures("skip_reports")


def test_resume_rejects_different_frames(tmp_path, capsys, quick_run):
    other_path = write_xyz(tmp_path / "other.xyz", load_ethanol_frames(60, start=1))
    options = ["--ckpt_path", quick_run / "last.ckpt", "--trainer.default_root_dir", tmp_path]
    assert run_cli("fit", *options, "--data.path", other_path, "--trainer.max_epochs=3") == 1
    assert "--model.start_from" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--data.batch_size=2", "the checkpoint has 16"),
        ("--model.optimizer=adam", "no state for the optimizer adam"),
        ("--model.potential.channels=4", "channels cannot be 4"),
    ],
)
def test_resume_rejects_incompatible_options(tmp_path, capsys, quick_run, option, message):
    options = ["--ckpt_path", quick_run / "last.ckpt", "--trainer.default_root_dir", tmp_path]
    assert run_cli("fit", *options, "--trainer.max_epochs=3", option) == 1
    assert message in capsys.readouterr().err


def test_finished_run_resumes_in_sibling_directory_with_higher_max_epochs(tmp_path, ethanol_file):
    first = run_fit(
        tmp_path, *SMALL_NETWORK_OPTIONS, "--data.path", ethanol_file, "--trainer.max_epochs=1"
    )
    options = ["--ckpt_path", first / "last.ckpt", "--model.compile=false"]
    assert run_cli("fit", *options, "--trainer.max_epochs=3") == 0
    (second,) = set(tmp_path.iterdir()) - {first}
    history = read_checkpoint(second / "last.ckpt")["callbacks"]["run"]["history"]
    assert [row["step"] for row in history] == [3, 9]


def test_resume_of_finished_run_preserves_weights(tmp_path, quick_run):
    run = run_fit(tmp_path, "--ckpt_path", quick_run / "last.ckpt")
    for name in ("best.ckpt", "last.ckpt"):
        torch.testing.assert_close(read_weights(run / name), read_weights(quick_run / name))
