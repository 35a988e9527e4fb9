"""Checkpoints of every format version, each written by the code that defined that version."""

from pathlib import Path

import numpy as np
import pytest
from lightning.pytorch import Trainer

from scripts.release.store_format import MODELS, RESUMABLE_RUNS, compute_outputs
from tests.helpers import run_fit
from zoo.checkpoint.io import read_checkpoint
from zoo.checkpoint.migrations import FORMAT_VERSION
from zoo.tasks.force_field import ForceField
from zoo.tasks.force_field_data import ForceFieldData

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
parametrize_versions = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def assert_stored_outputs(name, path, directory):
    outputs = compute_outputs(name, path)
    with np.load(directory / "answers.npz") as stored:
        assert set(outputs) == {key for key in stored if key.startswith(name)}
        for key, value in outputs.items():
            np.testing.assert_allclose(value, stored[key], rtol=0, atol=1e-4, err_msg=key)


@parametrize_versions
@pytest.mark.parametrize("name", MODELS)
def test_model_reproduces_stored_outputs(version, name):
    directory = STORED_DIRECTORY / str(version)
    assert_stored_outputs(name, directory / f"{name}.ckpt", directory)


@parametrize_versions
@pytest.mark.parametrize("name", ["network", "least_squares", "screener"])
@pytest.mark.usefixtures("skip_reports")
def test_resumed_run_matches_uninterrupted_run(version, name, tmp_path):
    directory = STORED_DIRECTORY / str(version) / "resumable"
    run = run_fit(tmp_path, "--ckpt_path", directory / f"{name}.ckpt")
    assert read_checkpoint(run / "last.ckpt")["global_step"] == RESUMABLE_RUNS[name][2]
    assert_stored_outputs(name, run / "last.ckpt", directory)


@pytest.mark.filterwarnings("ignore")
def test_lightning_trainer_migrates_format_1():
    path = STORED_DIRECTORY / "1" / "heron.ckpt"
    model = ForceField(read_checkpoint(path)["zoo"]["potential"], compile=False)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    trainer.validate(model, ForceFieldData(val_size=5), ckpt_path=path, verbose=False)
    assert model.potential.domain.charges == [0]
