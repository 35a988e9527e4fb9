"""Saving `last.ckpt` every `SAVE_INTERVAL_SECONDS`, and on SIGINT, SIGTERM or SIGUSR1."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from zoo.callbacks.run_directory import CheckpointCallback

SAVE_INTERVAL_SECONDS = 60.0  # The maximum training time that SIGKILL discards.
SAVE_ACTION = 1  # Other actions are signal numbers, and signal 1 is not handled.


class TrainingInterrupted(Exception):  # noqa: N818
    def __init__(self, signal_number: int, checkpoint: Path) -> None:
        command = f"zoo fit --ckpt_path {checkpoint}" if checkpoint.exists() else "the same command"
        super().__init__(f"Interrupted. To resume: {command}")
        self.exit_status = 128 + signal_number


class SignalHandler(Checkpoint):
    """A callback that, on a signal, ends the step, saves and raises `TrainingInterrupted`.

    Lightning's handlers would abort the step, or communicate with other ranks inside a signal
    handler. As a `Checkpoint`, this runs after the callbacks that complete a step.
    """

    def __init__(self, checkpoints: CheckpointCallback) -> None:
        self.checkpoints = checkpoints
        self.received_signal = 0  # On this rank.
        self.agreed_signal = 0  # On all ranks.

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.save_time, self.step = time.monotonic(), trainer.global_step
        module.set_wait_callback(self._abort_wait)
        if threading.current_thread() is threading.main_thread():
            # The Trainer restores the previous handlers when it ends.
            signal.signal(signal.SIGINT, self._record_signal)
            signal.signal(signal.SIGTERM, self._record_signal)
            if hasattr(signal, "SIGUSR1"):  # Commonly sent before a Slurm job's time limit.
                signal.signal(signal.SIGUSR1, self._record_signal)

    def _record_signal(self, number: int, _: object) -> None:
        self.received_signal = number
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second SIGINT aborts.

    def _abort_wait(self) -> None:
        """Raise `TrainingInterrupted` after a signal. The simulations' frames are persisted."""
        if self.received_signal:
            raise TrainingInterrupted(self.received_signal, self.checkpoints.last_path)

    def on_validation_end(self, *_: Any) -> None:
        self.save_time = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if trainer.global_step == self.step:  # Gradients are still being accumulated.
            return
        self.step, action = trainer.global_step, self.received_signal
        if not action and time.monotonic() - self.save_time > SAVE_INTERVAL_SECONDS:
            action = SAVE_ACTION
        if trainer.world_size > 1:
            local_action = torch.tensor(action, device=module.device)
            action = int(trainer.strategy.reduce(local_action, reduce_op="max"))
        if action:
            self.checkpoints.save_last(trainer)
            self.save_time = time.monotonic()
        self.agreed_signal = action if action > SAVE_ACTION else 0

    def on_train_batch_start(self, *_: Any) -> None:
        # Raising earlier would make a resumed run skip a scheduled validation.
        if self.agreed_signal:
            raise TrainingInterrupted(self.agreed_signal, self.checkpoints.last_path)
