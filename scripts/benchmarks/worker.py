"""The subprocess that runs one task in a program's environment, and writes the result as JSON."""

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import median
from types import ModuleType
from typing import Any

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import molecule

from scripts.benchmarks.programs import Job

TUTORIAL_STEPS_PER_EPOCH = 90
SPEED_BATCH_SIZES = {"aspirin": (5, 32), "water": (1, 4)}
SPEED_SECONDS = 1.5  # The duration of each measurement.


def train_model(program: ModuleType, job: Job) -> dict[str, Any]:
    result = {"curve": (curve := program.train_model(job)), "seconds": job.get_elapsed_seconds()}
    if not job.budget_seconds:
        # The curve has one point per epoch. The last ten exclude compilation.
        epoch_seconds = np.diff([seconds for seconds, _ in curve[-11:]])
        result["step_ms"] = 1e3 * median(epoch_seconds) / TUTORIAL_STEPS_PER_EPOCH
    return result


def test_model(program: ModuleType, job: Job) -> dict[str, Any]:
    calculator, energy_errors, force_errors = program.create_calculator(job), [], []
    for atoms in ase.io.iread(job.data_directory / "test.xyz"):
        force_errors.append(calculator.get_forces(atoms) - atoms.get_forces())
        energy_errors.append(calculator.get_potential_energy(atoms) - atoms.get_potential_energy())
    return {
        "energy_mae": 1e3 * float(np.abs(energy_errors).mean()),
        "forces_mae": 1e3 * float(np.abs(np.vstack(force_errors)).mean()),
    }


def _measure_median_call_ms(call: Callable[[Atoms], object], atoms: Atoms) -> float:
    """Time `call` for two seconds, with a small random displacement of `atoms` before each call."""
    rng, initial_positions = np.random.default_rng(0), atoms.positions.copy()
    times: list[float] = []
    while len(times) < 10 or sum(times[5:]) < 2:
        atoms.positions = initial_positions + rng.normal(0, 0.01, initial_positions.shape)
        call_start = time.perf_counter()
        call(atoms)
        times.append(time.perf_counter() - call_start)
    return 1e3 * median(times[5:])


def time_calls(program: ModuleType, job: Job) -> dict[str, Any]:
    calculator = program.create_calculator(job)
    atoms = ase.io.read(job.data_directory / "test.xyz", 0)
    calculator.get_potential_energy(atoms)
    first_energy_seconds = job.get_elapsed_seconds()
    # E3x is timed without ASE's overhead, which favors it.
    call = getattr(calculator, "predict_arrays", calculator.get_forces)
    return {
        "first_energy_seconds": first_energy_seconds,
        "call_ms": _measure_median_call_ms(call, atoms),
    }


def _time_dynamics(calculator: Any, atoms: Atoms, seconds: float) -> float:
    """Return the mean time in ms of a call in NVE dynamics from 300 K, with steps of 0.5 fs."""
    atoms, masses, time_step = atoms.copy(), atoms.get_masses()[:, None], 0.5 * units.fs
    thermal_speeds = np.sqrt(300 * units.kB / masses)
    velocities = np.random.default_rng(0).normal(size=(len(atoms), 3)) * thermal_speeds
    times: list[float] = []
    while len(times) < 10 or sum(times[5:]) < seconds:
        atoms.positions += time_step * velocities
        start = time.perf_counter()
        forces = calculator.get_forces(atoms)
        times.append(time.perf_counter() - start)
        velocities += time_step * forces / masses
    return 1e3 * float(np.mean(times[5:]))


def measure_speed(program: ModuleType, job: Job) -> dict[str, Any]:
    """Measure twice: first to compile and warm up, and then with exclusive use of the device."""
    from filelock import FileLock  # It is not installed in E3x's environment.

    calculator = program.create_calculator(job)
    frame = ase.io.read(job.data_directory / "test.xyz", 0)
    structures = [frame, frame * 2, frame * 4] if frame.pbc.any() else [molecule("CH3CH2OH")]

    def measure_throughput(seconds: float) -> dict[str, Any]:
        return {
            "call_ms": {len(x): _time_dynamics(calculator, x, seconds) for x in structures},
            "frames_per_second": {
                size: program.time_training(job, size, seconds)
                for size in SPEED_BATCH_SIZES[job.data_directory.name]
            },
        }

    measure_throughput(0)
    (job.output_directory / "ready").touch()
    with FileLock(job.data_directory.parent / "timing.lock"):
        return measure_throughput(SPEED_SECONDS)


TASKS = {"train": train_model, "test": test_model, "calls": time_calls, "speed": measure_speed}

if __name__ == "__main__":
    name, task, data_path, output_path, seconds, device, variant, start = sys.argv[1:]
    job = Job(Path(data_path), Path(output_path), float(seconds), device, variant, float(start))
    result = TASKS[task](import_module(f"scripts.benchmarks.programs.{name}"), job)
    (job.output_directory / f"{task}.json").write_text(json.dumps(result))
