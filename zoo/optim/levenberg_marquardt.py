"""Bounded Levenberg-Marquardt, for residuals of which some come from reweighted simulations."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from zoo.errors import ZooError
from zoo.optim.parameter_space import ParameterSpace

INITIAL_DAMPING, MIN_DAMPING = 1e-2, 1e-14
INITIAL_FISHER_DAMPING, MAX_FISHER_DAMPING = 1e-2, 1e12
MIN_FISHER_EIGENVALUE = 0.05  # Directions with zero energy variance are nonlinear too.
MAX_ATTEMPTS = 12
MIN_RELATIVE_GAIN = 1e-4  # A smaller relative loss reduction counts as convergence.
# A step triggers resampling if it reduces the loss by this multiple of the sampling noise, or by
# this fraction of the remaining loss.
MIN_GAIN_OVER_NOISE, MIN_REMAINING_FRACTION = 3.0, 0.2
MIN_RESIDUAL_GAIN = 0.25  # The square of half an uncertainty.
NEGLIGIBLE_NOISE_FRACTION = 0.1


class Linearization(NamedTuple):
    """The residuals and their Jacobians, in units of each parameter's `scale`."""

    residuals: Tensor  # [residuals]
    jacobian: Tensor  # [residuals, parameters]
    is_sampled: Tensor  # [residuals] whether each is estimated from simulations
    spread_jacobian: Tensor  # [frames, parameters] of the simulated frames' centered log weights


class LeastSquaresProblem(Protocol):
    space: ParameterSpace

    @property
    def controller(self) -> Any:
        """The `ReweightingController` of the sampled residuals."""

    def compute_residuals(self) -> Tensor: ...

    def linearize_residuals(self) -> Linearization: ...


class StepSolver:
    """Solves the damped normal equations for the parameters without an active bound."""

    def __init__(self, space: ParameterSpace, linearization: Linearization) -> None:
        self.space, self.start = space, space.values.detach()
        self.residuals, self.jacobian, self.is_sampled, spread_jacobian = linearization
        gradient = self.residuals @ self.jacobian
        if not gradient.isfinite().all():
            raise ZooError(
                f"The loss ({float(self.residuals.square().sum()):g}) or its gradient is "
                "not finite. Check the data for coincident atoms."
            )
        at_lower, at_upper = self.start <= space.lower, self.start >= space.upper
        self.is_free = ~(at_lower & (gradient > 0) | at_upper & (gradient < 0))
        self.gradient = gradient[self.is_free]
        self.curvature, self.fisher = (
            x[:, self.is_free].T @ x[:, self.is_free] for x in (self.jacobian, spread_jacobian)
        )
        self.identity = torch.eye(len(self.gradient)).to(gradient)

    def apply_step(self, damping: float, fisher_damping: float) -> Tensor:
        """Set the parameters, and return the residuals that the linearization predicts.

        `damping` shortens the step in every direction, and `fisher_damping` in those that change
        the ensembles, which need new simulations and have the noisiest gradients.
        """
        space, change = self.space, torch.zeros_like(self.start)
        min_damping = MIN_DAMPING * float(self.curvature.trace())
        damping += fisher_damping * MIN_FISHER_EIGENVALUE + min_damping
        matrix = self.curvature + damping * self.identity + fisher_damping * self.fisher
        change[self.is_free] = -torch.linalg.solve(matrix, self.gradient)
        space.set_values(self.start + change * space.scale)
        return self.residuals + self.jacobian @ ((space.values - self.start) / space.scale)

    def damp_until(
        self, is_acceptable: Callable[[], bool], damping: float, fisher_damping: float
    ) -> tuple[float, Tensor]:
        """Increase `fisher_damping` until `is_acceptable()` or `MAX_FISHER_DAMPING` is exceeded.

        Return the final `fisher_damping` and the predicted residuals.
        """
        while True:
            predicted = self.apply_step(damping, fisher_damping)
            if is_acceptable() or fisher_damping > MAX_FISHER_DAMPING:
                return fisher_damping, predicted
            fisher_damping = 1.3 * fisher_damping or INITIAL_FISHER_DAMPING

    def is_worth_resampling(self, short: Tensor, long: Tensor, noise: Tensor) -> bool:
        """Return True if the loss reduction from `short` to `long` residuals exceeds a limit.

        The limit is `MIN_GAIN_OVER_NOISE` times `noise` for sampled residuals, and
        `MIN_REMAINING_FRACTION` of the loss for the others.
        """
        gains, is_exact = short.square() - long.square(), ~self.is_sampled
        negligible = NEGLIGIBLE_NOISE_FRACTION * noise.sum() + 1e-3
        return bool(
            gains[self.is_sampled].sum() > MIN_GAIN_OVER_NOISE * noise.sum()
            # Per residual, so that a noisy measurement does not mask a precise one.
            or (gains[self.is_sampled] > MIN_GAIN_OVER_NOISE * noise + MIN_RESIDUAL_GAIN).any()
            or gains[is_exact].sum()
            > MIN_REMAINING_FRACTION * short[is_exact].square().sum() + negligible
        )


class LevenbergMarquardt(torch.optim.Optimizer):
    """A full-batch optimizer that minimizes the sum of the squared residuals of `problem`."""

    def __init__(self, problem: LeastSquaresProblem) -> None:
        super().__init__(problem.space.parameters, {"lr": 0.0, "damping": INITIAL_DAMPING})
        self.problem, self.has_converged = problem, False

    def step(self, closure: Any = None) -> Any:
        if closure:
            closure()
        linearization = self.problem.linearize_residuals()
        with torch.no_grad():
            self.has_converged = not self._search_step(
                StepSolver(self.problem.space, linearization)
            )
            if self.has_converged and self.problem.controller.switch_to_full_runs():
                self.has_converged, self.param_groups[0]["damping"] = False, INITIAL_DAMPING

    def _compute_loss(self) -> float:
        return float(self.problem.compute_residuals().square().sum())

    def _search_step(self, solver: StepSolver) -> bool:
        """Search up to `MAX_ATTEMPTS` times for a step that lowers the loss.

        Return True after resampling, or if the reduction is at least `MIN_RELATIVE_GAIN` of the
        loss and, with Fisher damping, `NEGLIGIBLE_NOISE_FRACTION` of the sampling noise.
        """
        group, controller = self.param_groups[0], self.problem.controller
        loss, noise = float(solver.residuals.square().sum()), controller.compute_noise()
        total_noise = float(noise.sum())
        is_trusted = partial(controller.is_within_trust_region, controller.compute_log_weights())
        for _ in range(MAX_ATTEMPTS):
            damping = group["damping"]
            min_fisher_damping, long = solver.damp_until(is_trusted, damping, 0.0)
            fisher_damping, short = solver.damp_until(
                controller.can_reweight, damping, min_fisher_damping
            )
            if fisher_damping > min_fisher_damping and solver.is_worth_resampling(
                short, long, noise
            ):
                solver.apply_step(damping, min_fisher_damping)
                # The previous loss is overfitted to its samples, so allow a noise margin.
                if controller.try_resampling(
                    lambda: self._compute_loss() < loss + 10 * total_noise
                ):
                    return True
            elif (gain := loss - self._compute_loss()) > 0:
                group["damping"] = max(damping / 5, MIN_DAMPING)
                noise_gain = NEGLIGIBLE_NOISE_FRACTION * total_noise if fisher_damping else 0.0
                return gain >= max(MIN_RELATIVE_GAIN * loss, noise_gain)
            else:
                group["damping"] = 6 * damping
        solver.space.set_values(solver.start)
        return False
