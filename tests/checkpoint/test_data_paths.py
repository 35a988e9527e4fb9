"""Redaction and restoration of the data paths in a checkpoint."""

import shutil

import pytest

from tests.helpers import (
    SMALL_NETWORK_OPTIONS,
    load_ethanol_frames,
    parse_table_row,
    run_cli,
    run_fit,
    write_xyz,
)
from zoo.checkpoint.data_paths import redact_data_paths, restore_data_paths

pytestmark = pytest.mark.usefixtures("skip_reports")


def test_checkpoint_omits_data_directory_and_resolves_data_path(
    tmp_path, monkeypatch, capsys, quick_run, ethanol_file
):
    def compute_test_errors(path):
        assert run_cli("test", "--ckpt_path", path, "--model.compile=false") == 0
        return parse_table_row(capsys.readouterr().out, "Forces")

    for name in ("best.ckpt", "last.ckpt"):
        assert bytes(ethanol_file.parents[1]) not in (quick_run / name).read_bytes()
    copy_path = shutil.copy(quick_run / "best.ckpt", tmp_path / "shared.ckpt")
    expected = compute_test_errors(copy_path)  # The data path is restored from the cache.
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "empty_cache"))
    assert compute_test_errors(quick_run / "best.ckpt") == expected
    monkeypatch.chdir(tmp_path)
    assert run_cli("test", "--ckpt_path", copy_path) == 1
    assert "ethanol.xyz: no such file" in capsys.readouterr().err
    shutil.copy(ethanol_file, tmp_path)
    assert compute_test_errors(copy_path) == expected


def test_target_paths_and_globs_are_redacted_and_restored(tmp_path):
    (tmp_path / "job_1").mkdir()
    (tmp_path / "job_1" / "OUTCAR").touch()
    target = {"dataset": [str(tmp_path / "job_*" / "OUTCAR"), "ethanol_pbe"], "test_path": None}
    entry = {"recipe": {"targets": [target]}}
    redact_data_paths(entry, tmp_path)
    assert tmp_path.name not in str(entry)
    restore_data_paths(entry, tmp_path)
    assert entry == {"recipe": {"targets": [target]}}


def test_modified_test_file_requires_explicit_test_path(tmp_path, ethanol_file):
    path = write_xyz(tmp_path / "test.xyz", load_ethanol_frames(3, start=100))
    options = ["--data.path", ethanol_file, "--data.test_path", path, "--trainer.max_steps=1"]
    checkpoint = run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, *options) / "best.ckpt"
    write_xyz(path, load_ethanol_frames(4, start=200))
    assert run_cli("test", "--ckpt_path", checkpoint) == 1
    assert run_cli("test", "--ckpt_path", checkpoint, "--data.test_path", path) == 0
