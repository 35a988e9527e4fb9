"""Adaptive gradient clipping and non-finite gradient detection, without host synchronization."""

from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from zoo.backends.cuda_graphs import supports_graphs
from zoo.backends.tensors import compute_norms, multiply_in_place
from zoo.errors import ZooError, format_option
from zoo.optim.soap import SOAP

MAX_CONSECUTIVE_SKIPS = 30
NORM_DECAY = 0.95


class AdaptiveGradientClipping(Callback):
    """Clips the gradient norm to `clip_ratio` times its exponential moving average.

    A step with a non-finite gradient is skipped. The statistics stay on the gradients' device, so
    only reading them synchronizes.
    """

    def __init__(self, clip_ratio: float | None) -> None:
        self.clip_ratio = clip_ratio
        self.average_norm = torch.zeros((), dtype=torch.float64)  # 0 before the first step.
        self.skip_count = torch.zeros((), dtype=torch.int64)
        self.consecutive_skip_count = torch.zeros((), dtype=torch.int64)

    def clip_gradients(self, gradients: list[Tensor]) -> Tensor:
        """Clip `gradients` in place, and return a boolean tensor: True if their norm is finite."""
        norm = torch.linalg.vector_norm(torch.stack(compute_norms(gradients))).double()
        is_finite = norm < torch.inf
        is_skipped = ~is_finite
        self.skip_count = self.skip_count + is_skipped
        self.consecutive_skip_count = (self.consecutive_skip_count + 1) * is_skipped
        if self.clip_ratio is not None:
            average = self.average_norm.to(norm.device)
            initialized = torch.where(average > 0, average, norm)
            clipped = torch.minimum(norm, self.clip_ratio * initialized)
            is_regular = is_finite & (norm > 0)
            factor = torch.where(is_regular, clipped / norm, 1.0)
            multiply_in_place(gradients, factor.to(gradients[0].dtype))
            updated = initialized.lerp(clipped, 1 - NORM_DECAY)
            self.average_norm = torch.where(is_regular, updated, average)
        return is_finite

    def check_divergence(self) -> None:
        if (count := int(self.consecutive_skip_count)) >= MAX_CONSECUTIVE_SKIPS:
            raise ZooError(
                f"The loss or its gradient was not finite for {count} consecutive steps. The best "
                f"checkpoint is unchanged. Try a lower {format_option('model.learning_rate')}."
            )

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.parameters = [x for x in module.potential.parameters() if x.requires_grad]

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        # The gradients are all-reduced, so `is_finite` is identical on every rank.
        is_finite = self.clip_gradients([x.grad for x in self.parameters if x.grad is not None])
        if isinstance(optimizer, SOAP) and supports_graphs(is_finite.device):
            optimizer.is_gradient_finite = is_finite  # Divergence is checked at validations.
        elif not is_finite:
            optimizer.zero_grad()
            self.check_divergence()

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            self.check_divergence()

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, stored: dict) -> None:
        stored.setdefault("zoo", {})["usual_gradient_norm"] = float(self.average_norm)

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, stored: dict) -> None:
        self.average_norm = self.average_norm.new_tensor(
            stored["zoo"].get("usual_gradient_norm") or 0
        )
