"""A learning rate schedule that ends at whichever of a Trainer's limits is reached first."""

import math
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Timer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

# A run that exceeds both lengths by a factor k has its learning rate multiplied by k^-0.75.
REFERENCE_STEPS, REFERENCE_EPOCHS = 4000, 100
LENGTH_EXPONENT = -0.75
MIN_LENGTH_FACTOR = 0.1


def compute_length_factor(step_count: float, steps_per_epoch: float) -> float:
    """Return the factor of the learning rate for a run of `step_count` steps in total.

    In many epochs at a high learning rate, the error on out-of-distribution frames grows while the
    validation error still falls.
    """
    excess = step_count / max(REFERENCE_STEPS, REFERENCE_EPOCHS * steps_per_epoch)
    return max(max(excess, 1.0) ** LENGTH_EXPONENT, MIN_LENGTH_FACTOR)


class TrainingProgress:
    """The completed fraction of a Trainer's step and time limits.

    Construct it at the start of training, when `estimated_stepping_batches` is available.
    """

    def __init__(self, trainer: Trainer) -> None:
        timers = (x for x in trainer.callbacks if isinstance(x, Timer))  # type: ignore[attr-defined]
        self.timer = next((timer for timer in timers if timer.time_remaining() is not None), None)
        self.trainer, step_count = trainer, trainer.estimated_stepping_batches
        self.total_steps = step_count if step_count > 0 else math.inf

    @property
    def step_fraction(self) -> float:
        return self.trainer.global_step / self.total_steps

    @property
    def time_fraction(self) -> float:
        """The elapsed fraction of `max_time` on this rank, or 0 without a time limit."""
        if self.timer is None:
            return 0.0
        elapsed = self.timer.time_elapsed()
        return elapsed / max(elapsed + (self.timer.time_remaining() or 0.0), 1e-9)

    def synchronize_fraction(self) -> float:
        """Return the completed fraction (0 to 1), equal on all ranks. It is a collective call."""
        time_fraction = self.trainer.strategy.broadcast(self.time_fraction) if self.timer else 0.0
        return min(1.0, max(self.step_fraction, time_fraction))


class WarmupLinearScheduler(LRScheduler):
    """Linear warmup, times an optional linear decay to zero. It stores no state.

    Args:
        scales_with_length: Whether a decaying schedule includes `compute_length_factor`. Under a
            time limit, the total step count is extrapolated from the steps so far.
    """

    progress: TrainingProgress | None = None

    def __init__(
        self,
        optimizer: Optimizer,
        peak_rate: float,
        warmup_steps: int,
        should_decay: bool,
        scales_with_length: bool,
    ) -> None:
        self.peak_rate, self.warmup_steps, self.should_decay = peak_rate, warmup_steps, should_decay
        self.scales_with_length = scales_with_length
        super().__init__(optimizer)

    def start_schedule(self, progress: TrainingProgress) -> None:
        """Set the first step's learning rate, overriding the one in a loaded optimizer state."""
        self.progress = progress
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def get_lr(self) -> list[Any]:
        factor = 1.0
        if self.progress:
            trainer = self.progress.trainer
            fraction = self.progress.synchronize_fraction() if self.should_decay else 0.0
            factor = min(1.0, (trainer.global_step + 1) / max(1, self.warmup_steps))
            factor *= 1 - fraction
            if self.scales_with_length and fraction:
                steps_per_epoch = trainer.num_training_batches / trainer.accumulate_grad_batches
                factor *= compute_length_factor(trainer.global_step / fraction, steps_per_epoch)
        return [factor * self.peak_rate] * len(self.optimizer.param_groups)

    def state_dict(self) -> dict[str, Any]:
        return {}
