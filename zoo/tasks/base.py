"""The base class of the LightningModules of force fields and screeners."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from zoo.backends.mps import fall_back_from_mps
from zoo.errors import ZooError
from zoo.optim.scheduler import TrainingProgress, WarmupLinearScheduler


class Task[Data](LightningModule):
    data_class: type[Data]
    recipe: dict[str, Any]  # The resolved options that a checkpoint stores, as plain values.
    progress_text: str | None = None  # The latest validation result, for the progress bar.
    scheduler: WarmupLinearScheduler | None = None

    def __init__(self) -> None:
        super().__init__()
        self.recent_losses: list[Tensor] = []  # One for each step since the latest validation.

    @property
    def data(self) -> Data:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, self.data_class):
            raise ZooError(
                f"The Trainer's `datamodule` must be a {self.data_class.__name__}, "
                f"not {type(data).__name__}."
            )
        return data

    def setup(self, stage: str) -> None:
        if fall_back_from_mps(self.trainer.strategy):
            self.print("zoo runs on the CPU, since Apple's MPS does not support float64.")

    def set_wait_callback(self, callback: Callable[[], None]) -> None:
        """Register `callback`, which is polled while a step waits for other processes."""

    def attach_scheduler(self, optimizer: Optimizer) -> Any:
        """Return the result of `configure_optimizers`, with the schedule of `recipe`."""
        recipe = self.recipe
        self.scheduler = WarmupLinearScheduler(
            optimizer,
            recipe["learning_rate"],
            recipe.get("warmup_steps", 0),
            should_decay=recipe["schedule"] == "linear",
            scales_with_length=recipe.get("scale_learning_rate", False),
        )
        return [optimizer], [{"scheduler": self.scheduler, "interval": "step"}]

    def on_train_start(self) -> None:
        self.progress = TrainingProgress(self.trainer)
        if self.scheduler:
            self.scheduler.start_schedule(self.progress)

    def on_train_batch_end(self, *_: Any) -> None:
        """Force validation after the last step, which usually has the lowest loss."""
        trainer = self.trainer
        trainer.should_stop |= self.progress.step_fraction >= 1
        if trainer.should_stop and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1
