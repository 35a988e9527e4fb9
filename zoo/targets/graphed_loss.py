"""A training step's forward and backward passes as one CUDA graph."""

from typing import Any

import torch
from torch import Tensor

from zoo.backends.cuda_graphs import Outputs, supports_graphs
from zoo.backends.precision import disable_autocast
from zoo.backends.tensors import flatten_tensors, unflatten_tensors
from zoo.data.batches import Batch
from zoo.potentials.graphed import GraphedNetworkFunction
from zoo.potentials.potential import Potential, call_with_parameters
from zoo.targets.base import get_trainable_parameters
from zoo.targets.composite import CompositeLoss


def can_graph_loss(potential: Potential, composite: CompositeLoss, device: torch.device) -> bool:
    return (
        supports_graphs(device)
        and potential.capabilities.static_shapes
        and all(target.supports_padded_batches for target in composite.targets)
    )


class _PrecomputedGradient(torch.autograd.Function):
    """Attaches a precomputed gradient to a loss, for DDP, accumulation and loss scaling."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, flat_gradient: Tensor, *parameters: Tensor) -> Tensor:
        ctx.flat_gradient, ctx.parameters = flat_gradient, parameters
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        flat_gradient = ctx.flat_gradient * upstream
        return None, None, *unflatten_tensors(flat_gradient, ctx.parameters)


class GraphedLoss:
    """A CUDA graph that computes `CompositeLoss` and its gradient for padded batches.

    Args:
        scaler: The Trainer's loss scaler under 16-mixed precision.
    """

    def __init__(
        self,
        potential: Any,
        composite: CompositeLoss,
        scaler: torch.amp.GradScaler | None = None,
    ) -> None:
        self.potential, self.composite, self.scaler = potential, composite, scaler
        self.parameters = get_trainable_parameters(potential)
        self.unit_scale = torch.ones((), device=potential.device)
        self.differentiate = GraphedNetworkFunction(potential, self._differentiate_loss, True)

    def __call__(self, batches: list[Batch]) -> tuple[Tensor, Tensor]:
        scale = self.scaler.scale(self.unit_scale) if self.scaler else self.unit_scale
        fields = [batch.to_dict() for batch in batches]
        loss, target_losses, flat_gradient = self.differentiate(fields, scale)
        loss = _PrecomputedGradient.apply(loss, flat_gradient, *self.parameters.values())
        return loss, target_losses.clone()

    def _differentiate_loss(self, fields: list[dict[str, Any]], scale: Tensor) -> Outputs:
        # The parameters' autograd nodes belong to the default stream, which a capture must not
        # use. These aliases get new nodes.
        aliases = {name: x.detach().requires_grad_() for name, x in self.parameters.items()}
        batches = [Batch(**batch_fields) for batch_fields in fields]
        loss, target_losses = call_with_parameters(
            self.potential, aliases, lambda: self.composite(self.potential, batches)
        )
        with disable_autocast(loss):
            gradients = torch.autograd.grad(
                loss * scale, [*aliases.values()], materialize_grads=True
            )
        return loss.detach(), target_losses, flatten_tensors(gradients) / scale
