"""Distributed data-parallel training on two CPU ranks."""

import signal
import subprocess
import time

import pytest
import torch

from tests.helpers import (
    SMALL_NETWORK_OPTIONS,
    attach_labels,
    build_command,
    generate_copper_frames,
    load_ethanol_frames,
    parse_table_row,
    read_weights,
    run_cli_process,
    run_fit,
    write_xyz,
)
from zoo.checkpoint.io import read_checkpoint

TWO_RANK_OPTIONS = ["--trainer.accelerator=cpu", "--trainer.devices=2", "--data.batch_size=2"]


@pytest.mark.parametrize("compile", ["false", "wait"])
def test_two_ranks_match_one_process(tmp_path, capsys, monkeypatch, unoptimized_compiler, compile):
    """Cover a single stress label, missing forces, and a test set of odd size (7 frames)."""
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    energy_only_frames = [
        attach_labels(atoms, energy=atoms.get_potential_energy())
        for atoms in load_ethanol_frames(6)
    ]
    train_path = write_xyz(
        tmp_path / "train.xyz",
        [*generate_copper_frames(1), *energy_only_frames, *load_ethanol_frames(20, start=6)],
    )
    test_path = write_xyz(
        tmp_path / "test.xyz", [*load_ethanol_frames(6, start=50), generate_copper_frames(2)[1]]
    )
    options = [
        *SMALL_NETWORK_OPTIONS,
        "--data.path",
        train_path,
        "--data.test_path",
        test_path,
        "--data.val_size=1",
    ]
    options += [
        "--trainer.max_epochs=3",
        "--trainer.val_check_interval=5",
        "--trainer.precision=64",
        f"--model.potential.layers={1 if compile == 'wait' else 2}",  # One layer compiles faster.
    ]

    single_process_run = run_fit(tmp_path / "one", *options, "--data.batch_size=4")
    expected = capsys.readouterr().out
    root_options = ["--trainer.default_root_dir", tmp_path / "two"]
    result = run_cli_process(
        "fit", *options, *TWO_RANK_OPTIONS, *root_options, "--model.compile", compile
    )
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr

    (two_rank_run,) = (tmp_path / "two").iterdir()
    torch.testing.assert_close(
        read_weights(two_rank_run / "last.ckpt"), read_weights(single_process_run / "last.ckpt")
    )
    for row in ("Energy", "Forces", "Stress"):
        assert parse_table_row(result.stdout, row) == pytest.approx(
            parse_table_row(expected, row), abs=2e-3
        )
    if compile == "wait" and "C++ compiler" not in result.stderr:
        assert len(list(tmp_path.glob("cache/compiled/*/backward.so"))) == 1


def test_sigterm_stops_both_ranks_and_checkpoint_resumes_in_one_process(tmp_path, ethanol_file):
    options = [
        *SMALL_NETWORK_OPTIONS,
        "--data.path",
        ethanol_file,
        "--trainer.default_root_dir",
        tmp_path,
    ]
    with subprocess.Popen(
        build_command("fit", *options, *TWO_RANK_OPTIONS, "--trainer.max_time=2min")
    ) as process:
        while not list(tmp_path.glob("*/config.yaml")):
            assert process.poll() is None
            time.sleep(0.1)
        time.sleep(0.5)
        process.terminate()
        assert process.wait(timeout=60) == 128 + signal.SIGTERM
    (last_checkpoint,) = tmp_path.glob("*/last.ckpt")
    max_steps = read_checkpoint(last_checkpoint)["global_step"] + 2
    resumed = run_fit(
        tmp_path,
        "--ckpt_path",
        last_checkpoint,
        "--trainer.max_steps",
        max_steps,
        "--model.compile=false",
    )
    assert read_checkpoint(resumed / "best.ckpt")["global_step"] == max_steps
