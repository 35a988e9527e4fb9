"""Selection of the best checkpoint of a run."""

import json

import pytest
import torch

from tests.helpers import SMALL_NETWORK_OPTIONS, run_fit
from zoo import load
from zoo.checkpoint.io import read_checkpoint

pytestmark = pytest.mark.usefixtures("skip_reports")


def test_initial_parameters_are_exported_if_no_step_lowers_loss(tmp_path, capsys):
    targets = json.dumps([{"type": "dimer", "dataset": "s22x5_sample.json"}])
    model_options = ["--model.force_field=small.offxml", "--model.targets", targets]
    divergent_options = [
        "--model.optimizer=adam",
        "--model.learning_rate=5",
        "--model.warmup_steps=0",
    ]
    run = run_fit(tmp_path, *model_options, *divergent_options, "--trainer.max_steps=1")
    assert "Best step   0 of 1: no step lowered" in capsys.readouterr().out
    torch.testing.assert_close(
        load(run / "fitted.offxml").file_tables, load("small.offxml").file_tables
    )
    last, best = (load(run / name).trained_parameters for name in ("last.ckpt", "best.ckpt"))
    assert last["vdW.sigma"].ne(best["vdW.sigma"]).any()


def test_fine_tuning_saves_step_0_as_best_checkpoint_and_resumes_from_it(
    tmp_path, quick_run, ethanol_file
):
    options = ["--data.path", ethanol_file, "--model.compile=false", "--trainer.max_steps=2"]
    divergent_options = ["--model.learning_rate=0.5", "--model.warmup_steps=0"]
    run = run_fit(
        tmp_path, "--model.start_from", quick_run / "best.ckpt", *options, *divergent_options
    )
    resumed = run_fit(tmp_path, "--ckpt_path", run / "best.ckpt", "--model.compile=false")
    assert read_checkpoint(resumed / "best.ckpt")["global_step"] == 0
    torch.testing.assert_close(
        *(list(load(path / "last.ckpt").parameters()) for path in (run, resumed))
    )


def test_last_step_is_validated_regardless_of_interval(tmp_path, ethanol_file):
    limits = ["--trainer.max_epochs=3", "--trainer.check_val_every_n_epoch=5"]
    run = run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, "--data.path", ethanol_file, *limits)
    assert read_checkpoint(run / "best.ckpt")["global_step"] == 9
