"""The trust region of reweighting, which limits parameter updates between simulations."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from zoo.potentials.potential import Potential

if TYPE_CHECKING:
    from zoo.targets.composite import CompositeLoss

# kT. The maximum standard deviation of the energy change of a run's frames in one gradient step.
MAX_GRADIENT_STEP = 0.5
REWEIGHTING_MOMENTUM = 0.5  # The default overshoots, and each oscillation requires simulations.
SHORT_RUN_PROGRESS = 0.6  # The fraction of a gradient-based fit that uses short runs.


class RunWeights(NamedTuple):
    log_weights: Tensor  # [frames]
    trust_radius: float  # The maximum standard deviation of their change between simulations.


class ReweightingController:
    """A controller of step limits and resampling for thermo targets. Without any, a no-op."""

    def __init__(self, potential: Potential, composite: "CompositeLoss") -> None:
        self.potential, self.composite = potential, composite
        self.targets = composite.thermo_targets
        self.step_scale = 1.0  # Scales the step limits. Each rejected step halves it.

    @property
    def uses_short_runs(self) -> bool:
        return any(target.sampler.uses_short_runs for target in self.targets)

    def switch_to_full_runs(self) -> bool:
        """Use full run lengths for later simulations. Return True if any target used short runs."""
        used_short_runs = self.uses_short_runs
        for target in self.targets:
            target.sampler.switch_to_full_runs()
        self.update_samples()
        return used_short_runs

    def update_samples(self, strict: bool = False) -> bool:
        """Call `Sampler.update_samples` for each target's training states, until one fails."""
        return all(
            target.sampler.update_samples(self.potential, target.list_states(), strict)
            for target in self.targets
        )

    def can_reweight(self) -> bool:
        """Return True if no run's effective sample fraction is below `MIN_ESS_FRACTION`."""
        return not any(
            target.sampler.needs_resampling(state, self.potential)
            for target in self.targets
            for state in target.list_states()
        )

    def compute_noise(self) -> Tensor:
        """Return the part of the weighted loss that is due to statistical errors [residuals]."""
        weights = dict(zip(self.composite.targets, self.composite.weights, strict=True))
        noise = [weights[target] * target.compute_noise(self.potential) for target in self.targets]
        return torch.cat([torch.empty(0), *noise]).to(self.potential.device)

    def _reweight_runs(self) -> Iterator[RunWeights]:
        for target in self.targets:
            for state in target.list_states():
                if sample := target.sampler.samples.get(state):
                    yield RunWeights(
                        sample.create_ensemble(self.potential).log_weights,
                        target.config.max_step * state.molecule_count**0.5,
                    )

    @torch.no_grad()
    def compute_log_weights(self) -> list[RunWeights]:
        """Return the log weights of each training run at the current parameters."""
        return list(self._reweight_runs())

    def compute_energy_spreads(self) -> Iterator[Tensor]:
        """Yield each run's centered log weights [frames], with norm 1 at the trust radius."""
        for log_weights, trust_radius in self._reweight_runs():
            spread = (log_weights - log_weights.mean()) / trust_radius / len(log_weights) ** 0.5
            yield spread.to(self.potential.device)

    def _compute_step_sizes(self, start_weights: list[RunWeights]) -> Iterator[Tensor]:
        """Yield the standard deviation of each run's energy change since `start_weights`, in kT."""
        for current, start in zip(self.compute_log_weights(), start_weights, strict=True):
            yield (current.log_weights - start.log_weights).std()

    def is_within_trust_region(self, start_weights: list[RunWeights]) -> bool:
        """Return True if the step since `start_weights` exceeds no run's scaled trust radius."""
        steps = zip(self._compute_step_sizes(start_weights), start_weights, strict=True)
        return all(size <= start.trust_radius * self.step_scale for size, start in steps)

    def try_resampling(self, is_acceptable: Callable[[], bool]) -> bool:
        """Return True if `update_samples(strict=True)` succeeds and `is_acceptable()` is True.

        Otherwise restore the previous runs and halve `step_scale`.
        """
        samplers = [target.sampler for target in self.targets]
        backups = [(s, dict(s.samples), dict(s.start_trajectories)) for s in samplers]
        if self.update_samples(strict=True) and is_acceptable():
            return True
        self.step_scale /= 2
        for sampler, samples, start_trajectories in backups:
            sampler.samples, sampler.start_trajectories = samples, start_trajectories
        return False

    def save_step_start(self) -> None:
        """Save the parameters and log weights before a gradient step, for `limit_step`."""
        self.start_parameters = [p.detach().clone() for p in self.potential.parameters()]
        self.start_weights = self.compute_log_weights()

    @torch.no_grad()
    def _scale_step(self, factor: float) -> None:
        """Multiply the latest step by `factor`. A factor of 0 also reverts a non-finite step."""
        for parameter, start in zip(
            self.potential.parameters(), self.start_parameters, strict=True
        ):
            parameter.copy_(start.lerp(parameter, factor) if factor else start)

    def limit_step(self, progress: float) -> None:
        """Clip the latest gradient step to `MAX_GRADIENT_STEP`, and resample where required.

        Args:
            progress: The completed fraction of the fit.
        """
        step_size = float(max(self._compute_step_sizes(self.start_weights), default=0.0))
        if not step_size <= (limit := MAX_GRADIENT_STEP * self.step_scale):
            self._scale_step(limit / step_size if step_size > 0 else 0.0)
        if not self.try_resampling(lambda: True):
            self._scale_step(0.0)
        if progress > SHORT_RUN_PROGRESS and self.uses_short_runs:
            self.switch_to_full_runs()
