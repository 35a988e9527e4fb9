"""Parsing and validation of YAML config files."""

import os

import pytest
import yaml

from tests.helpers import (
    SMALL_NETWORK_OPTIONS,
    find_case,
    load_ethanol_frames,
    run_cli,
    run_fit,
    write_xyz,
)
from zoo import ZooError
from zoo.checkpoint.io import read_checkpoint
from zoo.cli.config_loader import load_config


def test_duplicate_section_error_reports_both_line_numbers(capsys):
    assert run_cli("fit", "--config", find_case("configs") / "duplicate_key.yaml") == 1
    error = capsys.readouterr().err
    assert "Duplicate key 'data' in lines 1 and 7" in error
    assert "duplicate_key.yaml" in error


@pytest.mark.parametrize(
    "text",
    [
        "model:\n  targets:\n  - weight: 1\n    weight: 2",
        "model: {potential: {layers: 1, layers: 2}}",
        "data:\n  seed: 1\ndata.seed: 2",
    ],
)
def test_duplicate_key_is_rejected_at_any_depth(text):
    with pytest.raises(ZooError, match="Duplicate key"):
        load_config(text)


def test_numbers_are_decimal_and_merge_keys_can_be_overridden():
    text = "a: &base {x: 010, y: 1e-3, z: 10_000}\nb: {<<: *base, y: 1:30}"
    assert load_config(text) == {
        "a": {"x": 10, "y": 0.001, "z": 10_000},
        "b": {"x": 10, "y": "1:30", "z": 10_000},
    }


@pytest.mark.usefixtures("skip_reports")
def test_fit_accepts_empty_section_and_sexagesimal_time(tmp_path, ethanol_file):
    configs = [
        f"--config={find_case('configs') / name}.yaml"
        for name in ("empty_section", "sexagesimal_time")
    ]
    run = run_fit(tmp_path, *configs, *SMALL_NETWORK_OPTIONS, "--data.path", ethanol_file)
    limits = read_checkpoint(run / "last.ckpt")["zoo"]["trainer"]
    assert (limits["max_steps"], limits["max_time"]) == (2, "00:01:30:00")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# \xc5\ndata: {seed: 1}", "not UTF-8"),
        (b"modle:", "modle"),
        (b"data: {sead: {}}", "sead"),
        (b"trainer: {max_time: {minuts: 2}}", "minuts"),
        (b"model: {targets: [{wieght: 2}]}", "wieght"),
    ],
)
def test_invalid_config_error_reports_cause(tmp_path, capsys, content, message):
    (tmp_path / "a.yaml").write_bytes(content)
    options = [
        "--trainer.max_steps=1",
        "--trainer.default_root_dir",
        tmp_path,
        *SMALL_NETWORK_OPTIONS,
    ]
    assert run_cli("fit", "--config", tmp_path / "a.yaml", *options) == 1
    assert message in capsys.readouterr().err


def test_commands_accept_latin1_file_name(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.xyz")
    try:
        write_xyz(path, load_ethanol_frames(10))
    except OSError:
        pytest.skip("the file system requires UTF-8 names")
    run = run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, "--data.path", path, "--trainer.max_steps=1")
    assert yaml.safe_load((run / "config.yaml").read_text())["data"]["path"] == str(path)
    assert run_cli("validate", "--ckpt_path", run / "best.ckpt", "--model.compile=false") == 0
    output = tmp_path / "screened.csv"
    assert (
        run_cli("predict", "--ckpt_path=ts_screener", "--data.path", path, "--output", output) == 0
    )
    assert r"caf\xe9.xyz" in output.read_text()


def test_empty_path_is_rejected_and_null_is_accepted():
    with pytest.raises(ZooError, match="'path' in line 2 has no value"):
        load_config("data:\n  path:\n")
    assert load_config("data:\n  path: null\n") == {"data": {"path": None}}
