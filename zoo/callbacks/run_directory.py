"""A run's directory: its checkpoints, config and metrics."""

import csv
import math
import shutil
import time
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from zoo.checkpoint.data_paths import redact_data_paths, restore_data_paths
from zoo.checkpoint.io import read_checkpoint, write_checkpoint
from zoo.errors import ZooError
from zoo.utils.files import generate_run_path, write_atomically

SHORT_RUNS_METRIC = "short_runs"  # It is 1 while the loss comes from short simulations.
FAILURE_COUNT_METRIC = "failed_measurements"  # The number of measurements excluded from the loss.


class SafeCheckpointIO(TorchCheckpointIO):
    """A CheckpointIO that writes atomically, and loads only tensors and plain values."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)


def get_run_directory(trainer: Trainer) -> Path | None:
    """Return the directory of the Trainer's `CheckpointCallback`, once it has been created."""
    callbacks = (x for x in trainer.checkpoint_callbacks if isinstance(x, CheckpointCallback))
    return getattr(next(callbacks, None), "directory", None)


class CheckpointCallback(Checkpoint):
    """Saves `last.ckpt` at each validation, and `best.ckpt` at each new minimum of `val/loss`.

    Args:
        trainer_options: The Trainer's options that a resumed run inherits, as plain values.
        has_initial_model: Whether the run starts from an existing model, which is then validated
            as step 0 and is a candidate for `best.ckpt`.
    """

    def __init__(self, trainer_options: dict[str, Any], has_initial_model: bool = False) -> None:
        self.trainer_options, self.has_initial_model = trainer_options, has_initial_model
        self.config: dict[str, Any] = {}  # The contents of `config.yaml`.
        self.initial_metrics: dict[str, float] | None = None
        self.best_loss = math.inf
        self.history: list[dict[str, float]] = []  # One row for each validation.

    @property
    def state_key(self) -> str:
        return "run"

    def state_dict(self) -> dict[str, Any]:
        return {"best_loss": self.best_loss, "history": self.history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best_loss, self.history = state["best_loss"], state["history"]

    def on_save_checkpoint(self, trainer: Trainer, _: LightningModule, stored: dict) -> None:
        stored.setdefault("zoo", {})["trainer"] = self.trainer_options

    def on_fit_start(self, trainer: Trainer, _: LightningModule) -> None:
        self.has_initial_model &= trainer.ckpt_path is None
        if self.has_initial_model:  # The sanity check is Lightning's validation before step 1.
            trainer.num_sanity_val_steps = math.inf

    def on_train_start(self, trainer: Trainer, _: LightningModule) -> None:
        self._create_directory(trainer)  # Deferred, so that invalid input creates no directory.
        if self.initial_metrics:
            self._record_validation(trainer, self.initial_metrics)

    def on_fit_end(self, trainer: Trainer, _: LightningModule) -> None:
        if not hasattr(self, "directory"):  # A resumed run had no step left.
            self._create_directory(trainer)

    def _create_directory(self, trainer: Trainer) -> None:
        self.directory = trainer.strategy.broadcast(generate_run_path(trainer.default_root_dir))
        self.best_path, self.last_path = self.directory / "best.ckpt", self.directory / "last.ckpt"
        self.start_time = time.monotonic() - (self.history[-1]["seconds"] if self.history else 0)
        if trainer.is_global_zero:
            with write_atomically(self.directory / "config.yaml") as temporary:
                temporary.write_text(yaml.safe_dump(self.config, sort_keys=False), encoding="utf-8")
            if trainer.ckpt_path:
                self._copy_resumed_run(Path(trainer.ckpt_path))
        self.best_loss = trainer.strategy.broadcast(self.best_loss)

    def _copy_resumed_run(self, resumed_path: Path) -> None:
        """Copy the resumed run's checkpoints, so that this directory is self-contained."""
        last = read_checkpoint(resumed_path)
        best_path = resumed_path.expanduser().with_name(self.best_path.name)
        best = read_checkpoint(best_path) if best_path.exists() else {}
        if best.get("callbacks", {}).get(self.state_key, {}).get("best_loss") != self.best_loss:
            # It is missing or from another run, so the resumed weights are the best available.
            losses = {row["step"]: row["val/loss"] for row in self.history}
            best, self.best_loss = last, min(math.inf, losses.get(last["global_step"], math.inf))
            last.setdefault("callbacks", {})[self.state_key] = self.state_dict()
        for checkpoint, path in ((last, self.last_path), (best, self.best_path)):
            restore_data_paths(checkpoint["zoo"], best_path.parent)
            redact_data_paths(checkpoint["zoo"], self.directory)
            write_checkpoint(checkpoint, path)
        if self.history:
            self._write_metrics()

    def on_validation_end(self, trainer: Trainer, _: LightningModule) -> None:
        if trainer.state.fn != "fit":
            return
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if not trainer.sanity_checking:
            self._record_validation(trainer, metrics)
        elif self.has_initial_model:
            self.initial_metrics = metrics

    def _record_validation(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        row = {
            "step": trainer.global_step,
            "epoch": trainer.current_epoch,
            "seconds": round(time.monotonic() - self.start_time, 2),
            "learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
            **metrics,
        }
        # A failed simulation or the noise of short runs must not produce a new best loss.
        # While step 0 has `best_loss`, it is also compared with rows from full runs.
        comparable_rows = (
            previous
            for previous in self.history
            if previous.get(SHORT_RUNS_METRIC) == row.get(SHORT_RUNS_METRIC)
            or (previous["step"] == 0 and previous["val/loss"] == self.best_loss)
        )
        min_failures = min(
            (x.get(FAILURE_COUNT_METRIC, 0) for x in comparable_rows), default=math.inf
        )
        if (failure_count := row.get(FAILURE_COUNT_METRIC, 0)) < min_failures:
            self.best_loss = math.inf
        self.history = [x for x in self.history if x["step"] < row["step"]] + [row]
        if failure_count <= min_failures and row["val/loss"] < self.best_loss:  # Never for NaN.
            self.best_loss = row["val/loss"]
            trainer.save_checkpoint(self.best_path, weights_only=False)
            if trainer.is_global_zero:
                with write_atomically(self.last_path) as temporary:
                    shutil.copyfile(self.best_path, temporary)
        else:
            self.save_last(trainer)
        if trainer.is_global_zero:
            self._write_metrics()

    def on_train_end(self, trainer: Trainer, _: LightningModule) -> None:
        if not self.history or self.history[-1]["step"] < trainer.global_step:
            self.save_last(trainer)

    def save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.last_path, weights_only=False)

    def require_best(self, trainer: Trainer) -> None:
        if not trainer.strategy.broadcast(self.best_path.exists()):
            raise ZooError(
                f"`val/loss` was not finite at any validation. The weights are in {self.last_path}."
            )

    def _write_metrics(self) -> None:
        names = list({name: None for row in self.history for name in row})
        with (
            write_atomically(self.directory / "metrics.csv") as temporary,
            temporary.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, names)
            writer.writeheader()
            writer.writerows(self.history)
