"""Parameters that have initial values, scales, bounds and a Gaussian prior."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

JACOBIAN_CHUNK_COLUMNS = 128


class ParameterSpace:
    """One-dimensional parameters as a single vector [parameters].

    Args:
        priors: The initial values, the scales, and the lower and upper bounds, each [parameters].
        prior_weight: The loss penalty for changing one parameter by its `scale`.
    """

    def __init__(
        self, parameters: Sequence[Tensor], priors: Sequence[Tensor], prior_weight: float
    ) -> None:
        self.parameters, self.prior_weight = parameters, prior_weight
        self.initial, self.scale, self.lower, self.upper = (x.to(parameters[0]) for x in priors)

    @property
    def values(self) -> Tensor:
        return parameters_to_vector(self.parameters)

    @torch.no_grad()
    def set_values(self, values: Tensor) -> None:
        parts = values.clamp(self.lower, self.upper).split(list(map(len, self.parameters)))
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.copy_(part)

    def compute_prior_residuals(self) -> Tensor:
        return self.prior_weight**0.5 * (self.values - self.initial) / self.scale

    def compute_gradient(self, output: Tensor, **options: Any) -> Tensor:
        """Return the gradient [parameters] of `output`, in units of each parameter's `scale`."""
        if not output.requires_grad:
            return torch.zeros_like(self.scale)
        gradients = torch.autograd.grad(output, self.parameters, materialize_grads=True, **options)
        return torch.cat(gradients) * self.scale

    def compute_jacobian(self, residuals: Tensor) -> Tensor:
        """Return the Jacobian [residuals, parameters], in units of each parameter's `scale`."""
        # The gradient is linear in the probe, so its derivatives are the Jacobian's columns.
        probe = torch.zeros_like(residuals, requires_grad=True)
        gradient = self.compute_gradient(residuals @ probe, create_graph=True)
        columns = [
            torch.autograd.grad(gradient, probe, units, retain_graph=True, is_grads_batched=True)[0]
            for units in torch.eye(len(gradient)).to(gradient).split(JACOBIAN_CHUNK_COLUMNS)
        ]
        return torch.cat(columns).T


class ScaledAdam(torch.optim.Adam):
    """Adam within bounds, with a learning rate in units of each parameter's scale."""

    def __init__(self, space: ParameterSpace, lr: float) -> None:
        super().__init__(space.parameters, lr)
        self.space = space

    def step(self, closure: Any = None) -> Any:
        previous = self.space.values.detach()
        loss = super().step(closure)
        self.space.set_values(previous + (self.space.values - previous) * self.space.scale)
        return loss
