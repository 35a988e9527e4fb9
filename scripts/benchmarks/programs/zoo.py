"""The adapter for zoo, which trains through the command line."""

import csv
import subprocess
import sys
import time
from typing import Any

from ase.calculators.calculator import Calculator

import zoo
from scripts.benchmarks.programs import Curve, Job

OVERHEAD_SECONDS = 10  # Includes the uncertainty calibration and the report.
MEV_PER_KCAL = 43.364
WARM_UP_STEPS = 40
QUIET_TRAINER_OPTIONS = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
}


def train_model(job: Job) -> Curve:
    # zoo samples its validation set, with the same size as that of the baselines.
    val_size = sum("Properties" in line for line in (job.data_directory / "val.xyz").open())
    config_options = ["--config=md17_ethanol"]
    if job.budget_seconds:
        config = "force_field_accurate" if job.variant == "accurate" else "force_field"
        max_time = job.get_remaining_seconds() - OVERHEAD_SECONDS
        config_options = [f"--config={config}", f"--trainer.max_time={max_time}s"]
    if job.variant.isdigit():
        config_options.append(f"--model.potential.channels={job.variant}")
    options = [
        f"--data.path=[{job.data_directory / 'train.xyz'}, {job.data_directory / 'val.xyz'}]",
        f"--data.val_size={val_size}",
        "--data.test_size=0",
        f"--trainer.accelerator={job.device}",
        f"--trainer.default_root_dir={job.output_directory}",
    ]
    subprocess.run([sys.executable, "-m", "zoo", "fit", *config_options, *options], check=True)

    (config,) = job.output_directory.glob("*/config.yaml")
    first_step_seconds = config.stat().st_mtime - job.start_time
    column, scale = ("meV/Å", 1) if job.budget_seconds else ("kcal/mol/Å", MEV_PER_KCAL)
    with config.with_name("metrics.csv").open(encoding="utf-8") as file:
        return [
            (
                first_step_seconds + float(row["seconds"]),
                scale * float(row[f"val/forces_mae [{column}]"]),
            )
            for row in csv.DictReader(file)
        ]


def create_calculator(job: Job) -> Calculator:
    (checkpoint,) = job.output_directory.glob("*/best.ckpt")
    # On a GPU, eager evaluation of the test set is faster than compilation.
    should_wait = job.device == "cpu" or job.variant != "accurate"
    return zoo.Calculator(checkpoint, device=job.device, compile="wait" if should_wait else False)


def time_training(job: Job, batch_size: int, seconds: float) -> float:
    """Time complete `Trainer` steps, including batch collation."""
    import torch
    from lightning.pytorch import Callback, Trainer

    from zoo.tasks.force_field import ForceField
    from zoo.tasks.force_field_data import ForceFieldData

    class TrainingTimer(Callback):
        def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
            if trainer.global_step == WARM_UP_STEPS:
                torch.cuda.synchronize()
                self.start = time.perf_counter()
            elif trainer.global_step > WARM_UP_STEPS and time.perf_counter() > self.start + seconds:
                torch.cuda.synchronize()
                self.elapsed_seconds, trainer.should_stop = time.perf_counter() - self.start, True

    (checkpoint,) = job.output_directory.glob("*/best.ckpt")
    timer = TrainingTimer()
    trainer = Trainer(
        devices=1, max_steps=10**6, limit_val_batches=0, callbacks=timer, **QUIET_TRAINER_OPTIONS
    )
    data = ForceFieldData(str(job.data_directory / "train.xyz"), batch_size=batch_size)
    trainer.fit(ForceField(start_from=str(checkpoint), compile="wait"), data)
    return batch_size * (trainer.global_step - WARM_UP_STEPS) / timer.elapsed_seconds
