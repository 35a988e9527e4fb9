"""Parallel execution of simulation jobs, across ranks and across the cores of each rank."""

import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from datetime import timedelta
from functools import cache
from threading import Thread

import torch
from torch import distributed

from zoo.errors import FileError, ZooError
from zoo.liquids.sampling import Job, run_job
from zoo.potentials.potential import Potential
from zoo.utils.threads import get_thread_limit

PROGRESS_INTERVAL = 15.0  # s
WORKER_IDLE_TIMEOUT = 120  # s
WORKERS_PER_GPU = 4
GAS_FRAME_COST = 0.01  # Relative to a frame of a liquid.


def _get_rank_and_world_size() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def is_rank_zero() -> bool:
    rank, _ = _get_rank_and_world_size()
    return rank == 0


def _estimate_cost(job: Job, completed_frames: int | None = None) -> float:
    """Return the cost of `job`, or of its `completed_frames`, in frames of a liquid."""
    frame_count = job.burn_in_frames + job.frame_count
    if completed_frames is not None and not job.trajectory.outcome:
        frame_count = min(completed_frames, frame_count - 1)
    return frame_count * (GAS_FRAME_COST if job.trajectory.state.is_gas else 1)


def _compute_progress(jobs: Sequence[Job]) -> float:
    """Return the completed fraction of the total cost of `jobs`."""
    completed_cost = sum(_estimate_cost(job, job.trajectory.frame_count) for job in jobs)
    return completed_cost / sum(map(_estimate_cost, jobs))


def _format_progress(progress: float, state_count: int, remaining_seconds: float) -> str:
    if progress > 0.98:
        return "Extending the simulations until every state is equilibrated"
    remaining_time = timedelta(seconds=round(remaining_seconds))
    return f"Simulating {progress:4.0%} of {state_count} states, {remaining_time} remaining"


def _initialize_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent process handles, and exit if the parent is killed."""

    def monitor_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=monitor_parent, daemon=True).start()


@cache
def _warn_cpu_fallback(cuda_error: str) -> None:
    """Print each distinct `cuda_error` once per process."""
    message = f"OpenMM's CUDA platform failed, so liquids are simulated on the CPU: {cuda_error}"
    print(message, file=sys.stderr, flush=True)


def _run_local_jobs(jobs: list[Job], potential: Potential, on_wait: Callable[[], None]) -> None:
    from loky import BrokenProcessPool, get_reusable_executor

    core_count, device = get_thread_limit(), potential.device
    worker_count = min(core_count, WORKERS_PER_GPU) if device.type == "cuda" else core_count
    liquid_count = sum(not job.trajectory.state.is_gas for job in jobs)
    thread_count = max(1, core_count // max(1, liquid_count))
    weights = {
        name: value.cpu() if isinstance(value, torch.Tensor) else value
        for name, value in potential.state_dict().items()
    }
    pool = get_reusable_executor(
        worker_count,
        timeout=WORKER_IDLE_TIMEOUT,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
    )
    arguments = potential.spec, weights, device, thread_count, bool(potential.compile_mode)
    start_time = report_time = time.monotonic()
    initial_progress = _compute_progress(jobs)
    cuda_error_paths = [job.trajectory.cuda_error_path for job in jobs]
    for path in cuda_error_paths:  # An interrupted run may have written the file.
        path.unlink(missing_ok=True)
    try:
        pending = {pool.submit(run_job, job, *arguments) for job in jobs}
        while pending:
            completed, pending = wait(pending, 0.5, FIRST_EXCEPTION)
            for future in completed:
                future.result()
            for path in cuda_error_paths:
                if path.exists():
                    _warn_cpu_fallback(path.read_text(encoding="utf-8"))
            on_wait()
            if (now := time.monotonic()) - report_time > PROGRESS_INTERVAL and pending:
                report_time, progress = now, _compute_progress(jobs)
                if progress > initial_progress and is_rank_zero():
                    seconds = (now - start_time) * (1 - progress) / (progress - initial_progress)
                    print(_format_progress(progress, len(jobs), seconds), flush=True)
    except BaseException as error:
        pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenProcessPool):
            raise ZooError("A simulation worker was killed, possibly out of memory.") from None
        raise


def run_jobs(jobs: list[Job], potential: Potential, on_wait: Callable[[], None]) -> None:
    """Run `jobs` until each has an outcome on disk. Every rank must pass the same `jobs`.

    Args:
        on_wait: Called about twice per second while this rank's jobs are running.
    """
    rank, world_size = _get_rank_and_world_size()
    local_jobs = sorted(jobs, key=_estimate_cost, reverse=True)[rank::world_size]
    if unfinished_jobs := [job for job in local_jobs if not job.trajectory.outcome]:
        _run_local_jobs(unfinished_jobs, potential, on_wait)
    if world_size > 1:
        distributed.barrier()
    for job in jobs:
        if not job.trajectory.outcome:
            raise FileError(job.trajectory.directory, "is missing. All nodes must share ZOO_CACHE.")
