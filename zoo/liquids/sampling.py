"""One simulation job, which a worker runs until it has `frame_count` equilibrated frames."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock

from zoo.checkpoint.potentials import restore_potential
from zoo.errors import ZooError
from zoo.liquids.engine import Engine, EngineError, Frame
from zoo.liquids.packing import pack_molecules
from zoo.liquids.time_series import detect_equilibration
from zoo.liquids.trajectory import FRAMES_PER_CHUNK, Outcome, Trajectory
from zoo.utils.files import write_atomically

# Frames that are always discarded, after packing and after continuing from another trajectory.
PACKED_BURN_IN_FRAMES, CONTINUED_BURN_IN_FRAMES = 75, 25
# A liquid has boiled above these multiples of its estimated volume: the first at any time, and
# the second at the end of a run whose volume is still increasing.
MAX_VOLUME_RATIO, MAX_DRIFTING_VOLUME_RATIO = 3.0, 1.3
# A liquid is frozen if its RMS displacement in this time is below this fraction of the distance
# between molecules.
FREEZING_PICOSECONDS, MIN_RELATIVE_DISPLACEMENT = 20.0, 0.28


class Job(NamedTuple):
    trajectory: Trajectory
    frame_count: int  # The requested number of equilibrated frames.
    frame_interval: float  # ps
    start_trajectory: Trajectory | None  # Its final structure is the initial structure.
    seed: int = 1

    @property
    def burn_in_frames(self) -> int:
        return CONTINUED_BURN_IN_FRAMES if self.start_trajectory else PACKED_BURN_IN_FRAMES


def _create_engine(job: Job, potential: Any, gpu_index: int) -> Engine:
    trajectory = job.trajectory
    seed = (job.seed + len(trajectory.chunk_paths)) or 1  # OpenMM replaces 0 by a random seed.
    source = trajectory if trajectory.chunk_paths else job.start_trajectory
    atoms = source.read_final_atoms() if source else pack_molecules(trajectory.state, seed)
    engine: Engine
    if potential.capabilities.openmm:
        from zoo.liquids.openmm_engine import OpenMMEngine

        engine = OpenMMEngine(potential, trajectory.state, atoms, seed, gpu_index)
        if engine.cuda_error:
            with write_atomically(trajectory.cuda_error_path) as temporary:
                temporary.write_text(engine.cuda_error, encoding="utf-8")
    else:
        from zoo.liquids.ase_engine import AseEngine

        engine = AseEngine(potential, trajectory.state, atoms, seed)
    if not source:
        engine.minimize_and_equilibrate()
    return engine


def _is_frozen(trajectory: Trajectory, frame_interval: float, first_frame: int) -> bool:
    """Return True if the heavy atoms of a liquid do not diffuse after `first_frame`.

    At most the last half of the run is used, because atoms still move during crystallization.
    """
    chunk_count, state = len(trajectory.chunk_paths), trajectory.state
    if state.is_gas:
        return False
    lag = min(chunk_count // 2, chunk_count - first_frame // FRAMES_PER_CHUNK)
    min_lag = math.ceil(FREEZING_PICOSECONDS / frame_interval / FRAMES_PER_CHUNK)
    if min_lag < chunk_count:
        lag = max(lag, min_lag)
    start, end = trajectory.read_final_atoms(-1 - lag), trajectory.read_final_atoms()
    displacements = (end.get_scaled_positions() - start.get_scaled_positions())[end.numbers > 1]
    drift = np.angle(np.exp(2j * np.pi * displacements).mean(axis=0)) / (2 * np.pi)
    displacements = (displacements - drift + 0.5) % 1 - 0.5
    rms_displacement = np.sqrt(np.square(displacements).sum(axis=1).mean())
    return bool(rms_displacement < MIN_RELATIVE_DISPLACEMENT / state.molecule_count ** (1 / 3))


def _simulate_frame(engine: Engine, step_count: int, max_volume: float) -> Frame:
    """Run `step_count` steps. Raise ZooError on instability or above `max_volume` in Å³."""
    try:
        frame = engine.run_steps(step_count)
    except ZooError as error:
        raise ZooError(f"became unstable ({str(error).rstrip('.')})") from None
    if not np.isfinite(frame.energy):
        raise ZooError(f"became unstable (the energy is not finite: {frame.energy})")
    if frame.box_length**3 > max_volume:
        raise ZooError("boiled")
    return frame


def _sample_until_equilibrated(job: Job, potential: Any, gpu_index: int) -> tuple[int, bool]:
    """Run `job`, and return the first production frame's index and whether it is equilibrated."""
    trajectory, first_frame = job.trajectory, job.burn_in_frames
    estimated_volume = trajectory.state.estimated_volume
    try:
        engine = _create_engine(job, potential, gpu_index)
    except ZooError as error:
        raise ZooError(f"failed to start ({error})") from None
    step_count = max(1, round(job.frame_interval / engine.time_step))
    while True:
        while (frame_count := trajectory.frame_count) < first_frame + job.frame_count:
            frames = [
                _simulate_frame(engine, step_count, MAX_VOLUME_RATIO * estimated_volume)
                for _ in range(FRAMES_PER_CHUNK)
            ]
            trajectory.append_chunk(frames, engine.atoms)
        lengths, energies = trajectory.read_columns(["side", "energy"], job.burn_in_frames)
        first_frame = job.burn_in_frames + max(map(detect_equilibration, (lengths, energies)))
        # 80% of the requested frames suffice. A drifting run is extended to twice its length.
        if frame_count - first_frame >= 0.8 * job.frame_count:
            return first_frame, True
        if frame_count >= job.burn_in_frames + 2 * job.frame_count:
            max_volume = max(MAX_DRIFTING_VOLUME_RATIO * estimated_volume, lengths.mean() ** 3)
            if lengths[-1] ** 3 > max_volume:
                raise ZooError("boiled")
            return frame_count - job.frame_count, False


def run_job(
    job: Job, spec: dict, weights: dict, device: torch.device, thread_count: int, compile: bool
) -> None:
    """Run `job` with the potential of `spec` and `weights`, and write its outcome.

    The simulation resumes from the chunks that are already on disk.
    """
    torch.set_num_threads(thread_count)
    trajectory = job.trajectory
    with FileLock(trajectory.directory.with_suffix(".lock")):
        if trajectory.outcome:
            return
        # The simulations occupy every core, so background compilation would be starved.
        potential = restore_potential(spec, weights, "wait" if compile else False)
        potential.requires_grad_(False)
        if not potential.capabilities.openmm:
            potential.to(device)
        first_frame, is_equilibrated, failure = 0, False, None
        try:
            first_frame, is_equilibrated = _sample_until_equilibrated(
                job, potential, device.index or 0
            )
        except EngineError as error:
            raise ZooError(f"The simulation of {trajectory.state} failed: {error}.") from None
        except ZooError as error:
            if isinstance(error.__cause__, OSError):  # An I/O error does not depend on the state.
                raise
            failure = str(error)
        picoseconds = trajectory.frame_count * job.frame_interval
        if not failure and _is_frozen(trajectory, job.frame_interval, first_frame):
            is_equilibrated = False
            # In a shorter run, the displacement of a normal liquid can be equally small.
            if picoseconds - FRAMES_PER_CHUNK * job.frame_interval >= FREEZING_PICOSECONDS:
                failure = "froze, or is too viscous for the run length `picoseconds`"
        trajectory.write_outcome(Outcome(picoseconds, first_frame, is_equilibrated, failure))
