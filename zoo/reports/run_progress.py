"""The progress bar of Lightning's commands."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from zoo.optim.scheduler import TrainingProgress
from zoo.reports import terminal


class RunProgress(ProgressBar):
    """A Lightning progress bar that spans the whole run instead of one epoch."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.bar: terminal.ProgressBar | None = None
        self.latest_error = ""

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def _open_bar(self, title: str) -> None:
        self.bar = terminal.ProgressBar(title) if self.enabled else None

    def _update_bar(self, fraction: float, text: str) -> None:
        if self.bar:
            self.bar.update(fraction, text)

    def _close_bar(self, *_: Any) -> None:
        if self.bar:
            self.bar.close()
        self.bar = None

    on_train_end = on_test_end = on_predict_end = on_exception = _close_bar  # type: ignore[assignment]

    def on_train_start(self, trainer: Trainer, _: LightningModule) -> None:
        self.progress = TrainingProgress(trainer)
        self._open_bar("Training")

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        fraction = min(1.0, max(self.progress.step_fraction, self.progress.time_fraction))
        self._update_bar(fraction, f"step {trainer.global_step:,}{self.latest_error}")

    def on_validation_end(self, _: Trainer, module: Any) -> None:
        self.latest_error = f", {module.progress_text}" if module.progress_text else ""

    def on_test_start(self, *_: Any) -> None:
        self._open_bar("Testing")

    def on_test_batch_end(self, trainer: Trainer, *arguments: Any) -> None:
        self._show_batch_progress(arguments[3], trainer.num_test_batches[0])

    def on_predict_start(self, *_: Any) -> None:
        self._open_bar("Predicting")

    def on_predict_batch_end(self, trainer: Trainer, *arguments: Any) -> None:
        self._show_batch_progress(arguments[3], trainer.num_predict_batches[0])

    def _show_batch_progress(self, index: int, batch_count: float) -> None:
        self._update_bar((index + 1) / batch_count, "")
