"""Equivalence of training with padded batches and CUDA graphs to eager training on the CPU."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from ase.build import molecule
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import MPSAccelerator
from torch.utils._python_dispatch import TorchDispatchMode

from tests.graph_emulation import emulate_graphs, is_synchronizing
from tests.helpers import (
    SMALL_NETWORK,
    SMALL_NETWORK_OPTIONS,
    attach_labels,
    create_random_potential,
    generate_copper_frames,
    load_ethanol_frames,
    read_weights,
    run_cli,
    run_fit,
    write_xyz,
)
from zoo.checkpoint.io import read_checkpoint
from zoo.data import padding
from zoo.data.batches import BatchDataset
from zoo.data.dataset import FrameDataset
from zoo.tasks.force_field import ForceField
from zoo.tasks.force_field_data import ForceFieldData

pytestmark = [
    pytest.mark.usefixtures("no_fallback", "skip_reports"),
    pytest.mark.filterwarnings("ignore"),
]


@pytest.fixture(scope="module")
def mixed_file(tmp_path_factory):
    """An extxyz file with mixed atom counts, partial force and stress labels, and frame weights."""
    energy_only_frames = [
        attach_labels(atoms, energy=atoms.get_potential_energy())
        for atoms in load_ethanol_frames(4)
    ]
    frames = [*generate_copper_frames(6), *energy_only_frames, *load_ethanol_frames(14, start=4)]
    frames.append(attach_labels(molecule("H2O"), energy=-2078.0, forces=np.zeros((3, 3))))
    for atoms in frames[::5]:
        atoms.info["config_weight"] = 3.0
    return write_xyz(tmp_path_factory.mktemp("mixed") / "mixed.xyz", frames)


@pytest.fixture(scope="module")
def options(mixed_file):
    return [
        *SMALL_NETWORK_OPTIONS,
        f"--data.path={mixed_file}",
        "--data.batch_size=4",
        "--trainer.precision=64",
        "--trainer.max_steps=24",
        "--trainer.val_check_interval=8",
        "--model.warmup_steps=2",
    ]


@pytest.fixture(scope="module")
def expected_weights(tmp_path_factory, options):
    run = run_fit(tmp_path_factory.mktemp("eager"), *options, "--trainer.accelerator=cpu")
    return read_weights(run / "last.ckpt")


def assert_same_weights(run, expected):
    torch.testing.assert_close(read_weights(run / "last.ckpt"), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("loader", ["resident", "streamed", "workers"])
def test_training_matches_eager(tmp_path, device, options, expected_weights, loader, monkeypatch):
    monkeypatch.setattr(padding, "CHUNK_ATOMS", 40)
    loader_options = []
    if loader != "resident":
        monkeypatch.setattr(padding, "MAX_RESIDENT_ATOMS", 0)
        loader_options = [f"--data.num_workers={2 if loader == 'workers' else 0}"]
    run = run_fit(tmp_path, *options, f"--trainer.accelerator={device}", *loader_options)
    assert_same_weights(run, expected_weights)


def test_resumed_run_matches_eager(tmp_path, device, options, expected_weights):
    accelerator, original_step = f"--trainer.accelerator={device}", ForceField.training_step

    def raise_at_step_18(self, *arguments):
        if self.global_step == 18:
            raise MemoryError
        return original_step(self, *arguments)

    with patch.object(ForceField, "training_step", raise_at_step_18), pytest.raises(MemoryError):
        run_fit(tmp_path, *options, accelerator)
    (last_checkpoint,) = tmp_path.glob("*/last.ckpt")
    run = run_fit(tmp_path, "--ckpt_path", last_checkpoint, "--model.compile=false", accelerator)
    assert_same_weights(run, expected_weights)


@pytest.mark.parametrize(
    "option", ["--trainer.accumulate_grad_batches=2", "--model.optimizer=adam"]
)
def test_trainer_options_match_eager(tmp_path, device, options, option):
    arguments = [*options, option, "--trainer.max_steps=6"]
    run = run_fit(tmp_path, *arguments, f"--trainer.accelerator={device}")
    with patch("zoo.backends.cuda_graphs.GRAPH_DEVICE_TYPES", set()):
        expected = run_fit(tmp_path, *arguments, "--trainer.accelerator=cpu")
    assert_same_weights(run, read_weights(expected / "last.ckpt"))


DDP_LAUNCHER = """
import sys
from unittest.mock import patch

from lightning.pytorch.accelerators import CUDAAccelerator

from tests.graph_emulation import emulate_graphs
from zoo.cli.main import main

share_first_gpu = patch.object(CUDAAccelerator, "parse_devices", staticmethod(lambda n: [0] * n))
with emulate_graphs() if "--trainer.accelerator=cpu" in sys.argv else share_first_gpu:
    sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("accelerator", "backend", "rank_count"),
    [
        ("cpu", "gloo", 2),
        pytest.param("cuda", "gloo", 2, marks=pytest.mark.gpu),
        pytest.param("cuda", "nccl", 1, marks=pytest.mark.gpu),  # NCCL requires a GPU per rank.
    ],
)
def test_ddp_matches_eager(tmp_path, options, expected_weights, accelerator, backend, rank_count):
    (tmp_path / "launch.py").write_text(DDP_LAUNCHER)
    arguments = [
        f"--trainer.accelerator={accelerator}",
        f"--trainer.devices={rank_count}",
        f"--data.batch_size={4 // rank_count}",
        "--trainer.strategy=lightning.pytorch.strategies.DDPStrategy",
        f"--trainer.strategy.process_group_backend={backend}",
        f"--trainer.default_root_dir={tmp_path / 'runs'}",
    ]
    search_path = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    result = subprocess.run(
        [sys.executable, tmp_path / "launch.py", "fit", *options, *arguments],
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    assert "CUDA graphs" not in result.stderr
    (run,) = (tmp_path / "runs").iterdir()
    assert_same_weights(run, expected_weights)


def test_non_finite_gradients_preserve_weights_and_abort_run(tmp_path, device, options, capsys):
    original_step = ForceField.training_step

    def inject_nan_from_step_8(self, *arguments):
        return original_step(self, *arguments) * (torch.nan if self.global_step >= 8 else 1)

    arguments = [*options, f"--trainer.accelerator={device}", "--trainer.max_steps=100"]
    with patch.object(ForceField, "training_step", inject_nan_from_step_8):
        assert run_cli("fit", "--trainer.default_root_dir", tmp_path, *arguments) == 1
    assert "not finite for 32 consecutive steps" in capsys.readouterr().err
    (run,) = tmp_path.iterdir()
    assert read_checkpoint(run / "last.ckpt")["global_step"] == 32
    torch.testing.assert_close(read_weights(run / "last.ckpt"), read_weights(run / "best.ckpt"))


def test_padding_bounds_batch_shape_count(mixed_file, ethanol_file):
    def count_shapes(path):
        subset, rng = FrameDataset(str(path)).splits.train, np.random.default_rng(0)
        batches = padding.ResidentBatchDataset(
            BatchDataset(subset, create_random_potential(SMALL_NETWORK)), torch.device("cpu")
        )
        samples = (batches[rng.choice(subset.indices, 8)] for _ in range(200))
        return len({batch.inputs.graph.reverse.shape for batch in samples})

    assert count_shapes(ethanol_file) == 1
    assert count_shapes(mixed_file) <= 12


class HostReadGuard(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert not is_synchronizing(operation, arguments), operation
        return operation(*arguments, **options or {})


@contextmanager
def forbid_synchronization(device):
    if device == "cpu":
        with HostReadGuard():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_training_steps_do_not_synchronize(device, ethanol_file):
    """Check steps 12 to 23: the last capture is at step 11, and SOAP's basis update at 20."""

    class SynchronizationGuardCallback(Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 12:
                stack.enter_context(forbid_synchronization(device))
            if trainer.global_step == 24:
                stack.close()

    options = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer = Trainer(
        accelerator=device,
        devices=1,
        max_steps=25,
        callbacks=SynchronizationGuardCallback(),
        **options,
    )
    with ExitStack() as stack:
        trainer.fit(
            ForceField(SMALL_NETWORK, compile=False),
            ForceFieldData(str(ethanol_file), batch_size=1),
        )
    assert trainer.global_step == 25


def test_uniform_frames_capture_one_loss_graph(tmp_path, ethanol_file):
    with emulate_graphs() as tapes:
        run_fit(
            tmp_path, *SMALL_NETWORK_OPTIONS, "--data.path", ethanol_file, "--trainer.max_steps=35"
        )
    assert len(tapes) == 3  # The loss, and SOAP before and after its first eigenbases.


def test_mps_trainer_falls_back_to_cpu(ethanol_file, capsys):
    with (
        patch.object(MPSAccelerator, "is_available", return_value=True),
        patch("lightning.fabric.accelerators.MPSAccelerator.is_available", return_value=True),
    ):
        trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
        assert trainer.strategy.root_device.type == "mps"
        model, data = ForceField(SMALL_NETWORK, compile=False), ForceFieldData(str(ethanol_file))
        trainer.fit(model, data)
        assert trainer.test(model, data)[0]["test/forces_mae [meV/Å]"] > 0
    assert capsys.readouterr().out.count("Apple's MPS") == 1
