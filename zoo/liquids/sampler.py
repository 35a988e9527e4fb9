"""A cache of each state's latest sample, which is resampled below `MIN_ESS_FRACTION`."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import torch

import zoo
from zoo.liquids.reweighting import Sample, compute_fingerprint, load_sample
from zoo.liquids.sampling import Job
from zoo.liquids.state import State
from zoo.liquids.trajectory import FRAMES_PER_CHUNK, Trajectory
from zoo.liquids.workers import is_rank_zero, run_jobs
from zoo.potentials.potential import Potential
from zoo.utils.files import get_cache_directory, hash_sources

MAX_FRAME_INTERVAL = 0.4  # ps
MIN_FRAME_COUNT = 200  # Of a full run. The frame interval is reduced to reach it.
SHORT_RUN_FRACTION = 0.25  # The relative length of a run in the first phase of a fit.
GAS_FRAME_FACTOR = 8  # A gas needs more frames than a liquid, since it has only one molecule.
MIN_ESS_FRACTION = 0.3  # The minimum effective sample size, as a fraction of the frames.


@cache
def _get_code_versions() -> list[str]:
    """Return the source hash of zoo and the versions of the libraries that affect a trajectory."""
    libraries = ("ase", "openmm", "rdkit", "torch")
    return [hash_sources(Path(zoo.__file__).parent), *map(version, libraries)]


def _hash_values(*values: object) -> str:
    """Return the SHA-256 of `values` as JSON, which contains no class or field names."""
    return sha256(json.dumps(values).encode()).hexdigest()


class Sampler:
    """A cache of one sample per state.

    Args:
        run_lengths: The length of each state's full run, in ps.
        salt: Part of each seed. Samplers with different salts are statistically independent.
    """

    def __init__(self, run_lengths: Mapping[State, float], salt: str) -> None:
        self.run_lengths, self.salt = run_lengths, salt
        self.uses_short_runs = False
        self.samples: dict[State, Sample] = {}
        self.failures: dict[State, str] = {}
        self.stale_states: set[State] = set()  # Resampled regardless of their weights.
        self.start_trajectories: dict[State, Trajectory] = {}  # The next runs continue these.
        self.simulated_picoseconds = 0.0  # Of liquids only.
        self.on_wait: Callable[[], None] = lambda: None

    def switch_to_full_runs(self) -> None:
        """Mark the samples of short runs as stale, and allow failed states to be retried."""
        if self.uses_short_runs:
            self.uses_short_runs, self.stale_states, self.failures = False, set(self.samples), {}

    @torch.no_grad()
    def needs_resampling(self, state: State, potential: Potential) -> bool:
        """Return True if `state` has a sample that is below `MIN_ESS_FRACTION` for `potential`."""
        if state not in self.samples:
            return False
        ensemble = self.samples[state].create_ensemble(potential)
        return not ensemble.effective_sample_fraction >= MIN_ESS_FRACTION  # True for NaN.

    def _create_job(self, state: State, fingerprint: str) -> Job:
        interval = min(MAX_FRAME_INTERVAL, self.run_lengths[state] / MIN_FRAME_COUNT)
        frame_count = self.run_lengths[state] / interval
        if self.uses_short_runs:
            frame_count *= SHORT_RUN_FRACTION
        if state.is_gas:
            frame_count *= GAS_FRAME_FACTOR
        frame_count = FRAMES_PER_CHUNK * math.ceil(round(frame_count) / FRAMES_PER_CHUNK)
        # The seed depends on the inputs only. The cache key also depends on the code.
        inputs_hash = _hash_values(fingerprint, state, frame_count, interval, self.salt)
        cache_key = _hash_values(inputs_hash, _get_code_versions())[:24]
        trajectory = Trajectory(get_cache_directory("trajectories") / cache_key, state)
        start = self.start_trajectories.get(state)
        start = start if start and start.chunk_paths else None
        return Job(trajectory, frame_count, interval, start, seed=int(inputs_hash[:7], 16))

    def _add_sample(self, trajectory: Trajectory, potential: Potential) -> None:
        self.samples[trajectory.state] = load_sample(trajectory, potential)
        self.start_trajectories[trajectory.state] = trajectory

    def update_samples(
        self, potential: Potential, states: Iterable[State], strict: bool = False
    ) -> bool:
        """Simulate the `states` without a valid sample. A failed state is excluded afterwards.

        Args:
            strict: If a state fails that was resampled because the parameters changed, keep all
                previous samples and return False.
        """
        states = [state for state in states if state not in self.failures]
        degenerate_states = {state for state in states if self.needs_resampling(state, potential)}
        usable_states = self.samples.keys() - degenerate_states - self.stale_states
        if not (states := [state for state in states if state not in usable_states]):
            return True
        fingerprint = compute_fingerprint(potential)
        jobs = {state: self._create_job(state, fingerprint) for state in states}
        run_jobs(list(jobs.values()), potential, self.on_wait)
        failures = {}
        for state, job in jobs.items():
            outcome = job.trajectory.outcome
            assert outcome
            if not state.is_gas:
                self.simulated_picoseconds += outcome.picoseconds
            if outcome.failure:
                failures[state] = outcome.failure
        is_rejected = strict and degenerate_states & failures.keys()
        if is_rank_zero():
            action = "The step is rejected" if is_rejected else "Its properties are excluded"
            for state, failure in failures.items():
                print(f"The simulation of {state} {failure}. {action}.", flush=True)
        if is_rejected:
            return False
        self.failures |= failures
        self.stale_states -= set(states)
        for state, job in jobs.items():
            if state in failures:
                self.samples.pop(state, None)
            else:
                self._add_sample(job.trajectory, potential)
        return True

    def format_checkpoint_key(self, state: State) -> str:
        """Return `state`, its run length and the salt as JSON, without class or field names."""
        return json.dumps([state, float(self.run_lengths[state]), self.salt])

    def serialize_state(self) -> dict:
        """Return the input of `restore_state` as plain values, with the checkpoint's key names."""
        return {
            "runs": {
                self.format_checkpoint_key(state): sample.trajectory.directory.name
                for state, sample in self.samples.items()
                if state not in self.stale_states
            },
            "is_short": self.uses_short_runs,
            "simulated": self.simulated_picoseconds,
        }

    def restore_state(self, stored: dict, potential: Potential) -> None:
        """Load the samples of `stored`. Those missing from the cache are simulated again later."""
        self.uses_short_runs, self.simulated_picoseconds = stored["is_short"], stored["simulated"]
        for state in self.run_lengths:
            if str(name := stored["runs"].get(self.format_checkpoint_key(state), "")).isalnum():
                trajectory = Trajectory(get_cache_directory("trajectories") / name, state)
                if trajectory.outcome:
                    self._add_sample(trajectory, potential)
