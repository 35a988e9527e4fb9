"""The loss of a run: the sum of each target's weight times its loss."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from zoo.errors import ConfigError, ZooError, use_option_formatter
from zoo.potentials.potential import Potential
from zoo.targets.base import BaseTarget, get_trainable_parameters
from zoo.targets.frames import FrameTarget
from zoo.targets.registry import build_target
from zoo.targets.thermo import ThermoTarget


def _format_target_option(field: str) -> str:
    """Format the `--data` option `field` as an option of a target that has a `dataset`."""
    if field.startswith(("model.", "trainer.")):
        return f"--{field}"
    return "`dataset`" if field == "data.path" else f"`{field.removeprefix('data.')}`"


@contextmanager
def attribute_errors(number: int) -> Iterator[None]:
    """Set `target_number` to the 1-based `number` on any ZooError raised in the block."""
    try:
        with use_option_formatter(_format_target_option):
            yield
    except ZooError as error:
        error.target_number = number
        raise


class CompositeLoss(nn.Module):
    def __init__(self, targets: Sequence[dict[str, Any] | BaseTarget]) -> None:
        super().__init__()
        self.targets: list[BaseTarget] = []
        for number, source in enumerate(targets, start=1):
            with attribute_errors(number):
                self.targets.append(build_target(source))
        if not any(target.weight for target in self.targets):
            raise ConfigError(
                "model.targets",
                f"needs a target with a weight above zero, got {[x.weight for x in self.targets]}.",
            )
        self.registered = nn.ModuleList(self.targets)
        self.weights = [float(target.weight) for target in self.targets]
        self.frame_targets = [x for x in self.targets if isinstance(x, FrameTarget)]
        self.thermo_targets = [x for x in self.targets if isinstance(x, ThermoTarget)]

    def name_errors(self, target: BaseTarget) -> AbstractContextManager:
        """Return a context that adds the number of `target` to errors, unless it uses `--data`."""
        if isinstance(target, FrameTarget) and target.data_options is None:
            return nullcontext()
        return attribute_errors(self.targets.index(target) + 1)

    @torch.no_grad()
    def equalize_weights(self, potential: Potential) -> None:
        """Set `weights` so that each target's initial weighted loss equals its `weight`."""
        for index, target in enumerate(self.targets):
            if not 0 < (loss := float(target.estimate_loss(potential))) < math.inf:
                with attribute_errors(index + 1):
                    raise ZooError(
                        f"the initial loss is {loss}, but `weighting: equal` requires a positive, "
                        "finite value."
                    )
            self.weights[index] = target.weight / loss

    def require_scalar(self, target: BaseTarget, loss: Any) -> Tensor:
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            actual = f"shape {list(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
            with self.name_errors(target):
                raise ZooError(f"compute_loss must return a scalar tensor, not {actual:.60}.")
        return loss.sum()

    def forward(self, potential: Potential, batches: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """Return the total for one batch per target, and the unweighted losses [targets]."""
        losses = [
            self.require_scalar(target, target.compute_batch_loss(potential, batch))
            for target, batch in zip(self.targets, batches, strict=True)
        ]
        first, *others = (weight * loss for weight, loss in zip(self.weights, losses, strict=True))
        return sum(others, first), torch.stack([loss.detach().to(first) for loss in losses])

    def compute_residuals(self, potential: Potential) -> list[Tensor]:
        """Return each target's residuals, without the weights."""
        parameters = get_trainable_parameters(potential)
        return [x.residuals(potential, parameters).double().flatten() for x in self.targets]
