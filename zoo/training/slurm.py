"""Adapting Lightning's Trainer to a Slurm job."""

import os

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector

from zoo.errors import ZooError, format_option


def create_cluster_plugins(devices: object, num_nodes: int) -> list[ClusterEnvironment]:
    """Return the cluster environment of a Slurm job, or no plugin outside Slurm."""
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return []
    task_count = int(os.environ["SLURM_NTASKS"])
    # A batch script is one process whatever --ntasks allocates. Only srun starts a job step.
    is_only_process = task_count == 1 or "SLURM_STEP_ID" not in os.environ
    if is_only_process and num_nodes == 1:
        return [LightningEnvironment()]
    option = format_option("trainer.devices")
    if (str(devices), num_nodes) == ("1", 1):
        raise ZooError(
            f"srun started {task_count} tasks, but {option} is 1. Use `srun --ntasks=1`, "
            f"or match --ntasks-per-node with {option}."
        )
    if task_count > 1 and "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise ZooError(
            f"The Slurm job has --ntasks={task_count}, but distributed training needs "
            f"--ntasks-per-node, equal to {option}."
        )
    return [SLURMEnvironment(auto_requeue=False)]


class _ExplicitCheckpointConnector(_CheckpointConnector):
    @property
    def _hpc_resume_path(self) -> None:
        return None


def disable_implicit_resume(trainer: Trainer) -> None:
    """Disable Slurm's automatic resume from `hpc_ckpt_*.ckpt` in the shared `default_root_dir`.

    Lightning has no public option for this.
    """
    trainer._checkpoint_connector = _ExplicitCheckpointConnector(trainer)
