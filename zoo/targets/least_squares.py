"""A composite loss as a nonlinear least-squares problem in a force field's parameters."""

from typing import Any

import torch
from torch import Tensor

from zoo.liquids.controller import ReweightingController
from zoo.optim.levenberg_marquardt import Linearization
from zoo.optim.parameter_space import ParameterSpace
from zoo.targets.base import get_trainable_parameters
from zoo.targets.composite import CompositeLoss

MIN_GRADIENT = 1e-10  # In units of each parameter's scale. Roundoff errors are smaller.


class CompositeProblem:
    """The weighted residuals of all targets, followed by those of the prior."""

    def __init__(
        self,
        potential: Any,
        composite: CompositeLoss,
        space: ParameterSpace,
        controller: ReweightingController,
    ) -> None:
        self.potential, self.composite = potential, composite
        self.space, self.controller = space, controller
        self.target_losses = torch.empty(0)  # [targets] unweighted, at the latest linearization

    def _join_residuals(self, parts: list[Tensor]) -> Tensor:
        weighted = [w**0.5 * part for w, part in zip(self.composite.weights, parts, strict=True)]
        return torch.cat([*weighted, self.space.compute_prior_residuals()])

    def compute_residuals(self) -> Tensor:
        return self._join_residuals(self.composite.compute_residuals(self.potential))

    def linearize_residuals(self) -> Linearization:
        space, composite = self.space, self.composite
        with torch.enable_grad(), self.potential.linearize():
            parts = composite.compute_residuals(self.potential)
            jacobian = space.compute_jacobian(residuals := self._join_residuals(parts))
            spreads = [*map(space.compute_jacobian, self.controller.compute_energy_spreads())]
        self.target_losses = torch.stack([part.detach().square().sum() for part in parts])
        is_thermo = [target in composite.thermo_targets for target in composite.targets]
        sizes = torch.tensor([*map(len, parts), len(space.scale)])
        is_sampled = torch.tensor([*is_thermo, False]).repeat_interleave(sizes).to(jacobian.device)
        spread_jacobian = torch.cat([jacobian[:0], *spreads])
        return Linearization(residuals.detach(), jacobian, is_sampled, spread_jacobian)

    def find_unused_parameters(self) -> Tensor:
        """Return a mask [parameters] of the values on which no target depends."""
        potential, is_used = self.potential, torch.zeros_like(self.space.scale, dtype=torch.bool)
        parameters = get_trainable_parameters(potential)
        for target in (target for target in self.composite.targets if target.weight):
            if target.supports_residuals:  # Their gradient is nonzero even at zero loss.
                residuals = target.residuals(potential, parameters).flatten()
                output = residuals @ torch.arange(len(residuals)).to(residuals).square().cos()
            else:
                loss = target.compute_loss(potential, parameters)
                output = self.composite.require_scalar(target, loss)
            is_used |= ~(self.space.compute_gradient(output).abs() <= MIN_GRADIENT)
        return ~is_used
