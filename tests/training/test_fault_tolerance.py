"""Recovery from exceptions, signals, a full disk and non-finite gradients."""

import errno
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch

from tests.helpers import SMALL_NETWORK_OPTIONS, build_command, read_weights, run_cli, run_fit
from zoo.checkpoint.io import read_checkpoint
from zoo.targets import EnergyTarget
from zoo.tasks.force_field import ForceField

pytestmark = pytest.mark.usefixtures("skip_reports")


def inject_at_step(monkeypatch, step, action):
    """Patch `ForceField.training_step` to call `action` during the 1-based step `step`."""
    original = ForceField.training_step

    def run_training_step(self, batch, batch_idx):
        if self.global_step + 1 == step:
            action()
        return original(self, batch, batch_idx)

    monkeypatch.setattr(ForceField, "training_step", run_training_step)


def raise_memory_error():
    raise MemoryError


@pytest.fixture(scope="module")
def options(ethanol_file):
    """CLI options for 4 epochs of 6 steps, with a validation interval of 4 steps."""
    limits = ["--trainer.max_epochs=4", "--trainer.val_check_interval=4", "--model.warmup_steps=2"]
    return [*SMALL_NETWORK_OPTIONS, "--data.path", ethanol_file, "--data.batch_size=8", *limits]


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory, options):
    return run_fit(tmp_path_factory.mktemp("uninterrupted"), *options)


def assert_resumes_exactly(root, uninterrupted_run):
    (last_checkpoint,) = root.glob("*/last.ckpt")
    resumed = run_fit(root, "--ckpt_path", last_checkpoint, "--model.compile=false")
    actual, expected = (read_checkpoint(run / "last.ckpt") for run in (resumed, uninterrupted_run))
    assert actual["global_step"] == expected["global_step"] == 24
    for name in ("last.ckpt", "best.ckpt"):
        torch.testing.assert_close(
            read_weights(resumed / name), read_weights(uninterrupted_run / name), atol=1e-9, rtol=0
        )
    optimizer, expected_optimizer = actual["optimizer_states"][0], expected["optimizer_states"][0]
    torch.testing.assert_close(optimizer["state"], expected_optimizer["state"], atol=1e-9, rtol=0)
    assert optimizer["param_groups"] == expected_optimizer["param_groups"]


@pytest.mark.parametrize(
    "step", [6, 13, 14], ids=["mid-epoch", "epoch boundary", "after epoch boundary"]
)
def test_resume_after_exception_matches_uninterrupted_run(
    tmp_path, monkeypatch, options, uninterrupted_run, step
):
    with monkeypatch.context() as patch, pytest.raises(MemoryError):  # noqa: PT012
        inject_at_step(patch, step, raise_memory_error)
        run_fit(tmp_path, *options)
    assert_resumes_exactly(tmp_path, uninterrupted_run)


@pytest.mark.parametrize(
    ("signal_number", "step"),
    [
        (signal.SIGINT, 3),
        (signal.SIGTERM, 6),
        (signal.SIGTERM, 8),
        (signal.SIGINT, 12),
        (signal.SIGINT, 24),
    ],
)
def test_signal_saves_checkpoint_of_current_step(
    tmp_path, monkeypatch, capsys, options, uninterrupted_run, signal_number, step
):
    with monkeypatch.context() as patch:
        inject_at_step(patch, step, lambda: signal.raise_signal(signal_number))
        exit_status = run_cli("fit", "--trainer.default_root_dir", tmp_path, *options)
    (last_checkpoint,) = tmp_path.glob("*/last.ckpt")
    assert read_checkpoint(last_checkpoint)["global_step"] == step
    if step < 24:
        assert exit_status == 128 + signal_number
        assert f"--ckpt_path {last_checkpoint}" in capsys.readouterr().err
        assert_resumes_exactly(tmp_path, uninterrupted_run)
    else:
        assert exit_status == 0


def test_checkpoint_is_resumable_after_sigkill(tmp_path, options):
    long_run_options = ["--trainer.max_epochs=9999", "--trainer.val_check_interval=1"]
    with subprocess.Popen(
        build_command("fit", "--trainer.default_root_dir", tmp_path, *options, *long_run_options)
    ) as process:
        while not list(tmp_path.glob("*/last.ckpt")):
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(0.3)
        process.kill()
    (last_checkpoint,) = tmp_path.glob("*/last.ckpt")
    max_steps = read_checkpoint(last_checkpoint)["global_step"] + 3
    resumed = run_fit(
        tmp_path,
        "--ckpt_path",
        last_checkpoint,
        "--trainer.max_steps",
        max_steps,
        "--model.compile=false",
    )
    assert read_checkpoint(resumed / "last.ckpt")["global_step"] == max_steps


def test_full_disk_preserves_previous_checkpoint(tmp_path, monkeypatch, capsys, options):
    def write_truncated_file(path, contents):
        with path.open("wb") as file:
            file.write(contents[: len(contents) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    inject_at_step(
        monkeypatch, 6, lambda: monkeypatch.setattr(Path, "write_bytes", write_truncated_file)
    )
    assert run_cli("fit", "--trainer.default_root_dir", tmp_path, *options) == 1
    assert ".ckpt: cannot be written: No space left on device" in capsys.readouterr().err
    (run,) = tmp_path.iterdir()
    assert {path.name for path in run.iterdir()} == {
        "best.ckpt",
        "last.ckpt",
        "config.yaml",
        "data_paths.json",
        "metrics.csv",
    }
    assert [read_checkpoint(path)["global_step"] for path in run.glob("*.ckpt")] == [4, 4]


def test_nan_loss_preserves_weights_and_best_checkpoint(tmp_path, monkeypatch, capsys, options):
    original = EnergyTarget._reduce_errors

    def compute_nan_loss(*arguments):
        return original(*arguments) * torch.nan

    inject_at_step(
        monkeypatch,
        9,
        lambda: monkeypatch.setattr(EnergyTarget, "_reduce_errors", compute_nan_loss),
    )
    run = run_fit(tmp_path, *options)
    assert "16 steps were skipped" in capsys.readouterr().out
    assert read_checkpoint(run / "best.ckpt")["global_step"] == 8
    torch.testing.assert_close(read_weights(run / "last.ckpt"), read_weights(run / "best.ckpt"))
