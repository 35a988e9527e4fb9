"""Run the GPU tests, and compare zoo with MACE and cuEquivariance on one CUDA device.

Run it on an otherwise idle machine. The data files are searched for under ZOO_DATA.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from filelock import FileLock

from scripts.benchmarks.datasets import DATASETS, write_splits
from scripts.benchmarks.runner import ROOT, BenchmarkRun

STAGES = ("training", "speed", "tests", "accuracy")
SHORT_RUN_SECONDS = 30
DATASET_NAMES = ("aspirin", "water")
MACE_CHANNELS = ("32", "128")
ZOO_CHANNELS = ("32", "64")


def train_models(mace_runs: list[BenchmarkRun], zoo_runs: list[BenchmarkRun]) -> None:
    """Train `zoo_runs` sequentially, and `mace_runs` concurrently since they are CPU-bound."""
    for run in zoo_runs:
        run.train_model()

    def complete_run(run: BenchmarkRun) -> None:
        if run in mace_runs:
            run.train_model()
        run.test_model()

    with ThreadPoolExecutor(len(runs := mace_runs + zoo_runs)) as pool:
        list(pool.map(complete_run, runs))


def measure_speed(runs: list[BenchmarkRun], lock_path: Path) -> None:
    """Warm up all `runs` concurrently, and serialize their timed sections with `lock_path`."""
    markers = [run.output_directory / "ready" for run in runs]
    for marker in markers:
        marker.unlink(missing_ok=True)
    with ThreadPoolExecutor(len(runs)) as pool:
        with FileLock(lock_path):
            futures = [pool.submit(run.execute_task, "speed") for run in runs]
            pairs = list(zip(markers, futures, strict=True))
            while not all(marker.exists() or future.done() for marker, future in pairs):
                time.sleep(0.2)
        for run, future in zip(runs, futures, strict=True):
            run.update_metrics(**future.result())


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.benchmarks.gpu", description=__doc__)
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES[:3])
    parser.add_argument("--seconds", type=float, default=300, help="MACE's training time.")
    parser.add_argument("--output", type=Path, default=Path("runs/gpu_benchmark"))
    options = parser.parse_args()
    output, seconds = options.output.absolute(), options.seconds

    def create_run(program: str, name: str, seconds: float, variant: str) -> BenchmarkRun:
        cache = output / "caches" / variant if program == "zoo" else None
        return BenchmarkRun(program, output / name, seconds, "cuda", variant, cache)

    mace_runs = [
        create_run("mace", name, seconds, channels)
        for channels, name in product(MACE_CHANNELS, DATASET_NAMES)
    ]
    zoo_runs = [
        create_run("zoo", name, SHORT_RUN_SECONDS, channels)
        for channels, name in product(ZOO_CHANNELS, DATASET_NAMES)
    ]
    accuracy_run = create_run("zoo", "aspirin", seconds, "accurate")
    for name in DATASET_NAMES:
        write_splits(DATASETS[name], output / name)
    if "training" in options.stages:
        shutil.rmtree(output / "caches", ignore_errors=True)
        train_models(mace_runs, zoo_runs)
    if "speed" in options.stages:
        measure_speed(mace_runs + zoo_runs, output / "timing.lock")
    if "accuracy" in options.stages:
        shutil.rmtree(output / "caches" / accuracy_run.variant, ignore_errors=True)
        accuracy_run.train_model()
        accuracy_run.test_model()
    for run in [*mace_runs, *zoo_runs, accuracy_run]:
        metrics = {name: value for name, value in run.read_metrics().items() if name != "curve"}
        if metrics:
            print(run.output_directory.relative_to(output), json.dumps(metrics), flush=True)
    if "tests" in options.stages:
        command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--numprocesses=8"]
        sys.exit(subprocess.run(command, cwd=ROOT).returncode)


if __name__ == "__main__":
    main()
