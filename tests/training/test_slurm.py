"""Training in a Slurm job."""

import shutil

import pytest
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from tests.helpers import SMALL_NETWORK_OPTIONS, run_fit
from zoo import ZooError
from zoo.checkpoint.io import read_checkpoint
from zoo.training.slurm import create_cluster_plugins

pytestmark = pytest.mark.usefixtures("skip_reports")


def test_new_slurm_job_ignores_stale_hpc_checkpoint(tmp_path, monkeypatch, quick_run, ethanol_file):
    shutil.copy(quick_run / "last.ckpt", tmp_path / "hpc_ckpt_1.ckpt")
    for name, value in {"NTASKS": "16", "JOB_ID": "7", "JOB_NAME": "fit", "PROCID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    run = run_fit(
        tmp_path, *SMALL_NETWORK_OPTIONS, "--data.path", ethanol_file, "--trainer.max_steps=1"
    )
    assert read_checkpoint(run / "last.ckpt")["global_step"] == 1


def test_slurm_task_count_must_match_device_count(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert isinstance(create_cluster_plugins(4, 1)[0], LightningEnvironment)
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    with pytest.raises(ZooError, match="srun started 4 tasks"):
        create_cluster_plugins(1, 1)
    with pytest.raises(ZooError, match="needs --ntasks-per-node"):
        create_cluster_plugins(4, 1)
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "4")
    (environment,) = create_cluster_plugins(4, 1)
    assert isinstance(environment, SLURMEnvironment)
    assert not environment.auto_requeue
