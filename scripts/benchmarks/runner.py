"""Execution of a program's benchmark tasks, each in a new process."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from filelock import FileLock

from scripts.benchmarks.environments import ensure_interpreter

ROOT = Path(__file__).parents[2]
ROUND_COUNT = 3


@dataclass
class BenchmarkRun:
    """One row of the results table: a program, a dataset and a time budget."""

    program: str
    data_directory: Path
    budget_seconds: float
    device: str
    variant: str = ""  # See `Job`.
    shared_cache: Path | None = None  # A ZOO_CACHE whose compiler may outlive the task.

    @property
    def output_directory(self) -> Path:
        return self.data_directory / f"{self.program}{self.variant}_{self.budget_seconds:g}s"

    def execute_task(self, task: str) -> dict[str, Any]:
        python = ensure_interpreter(self.program, self.device)
        arguments = [self.program, task, self.data_directory, self.output_directory]
        arguments += [self.budget_seconds, self.device, self.variant]
        search_path = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            (self.output_directory / "log.txt").open("a") as log,
        ):
            # Every cache starts empty. Only ZOO_CACHE persists between tasks.
            environment["ZOO_CACHE"] = str(self.shared_cache or self.output_directory / "cache")
            if not self.shared_cache:
                environment["TMPDIR"] = temporary_directory
            result = subprocess.run(
                [python, "-m", "scripts.benchmarks.worker", *map(str, arguments), str(time.time())],
                env=environment,
                stdout=log,
                stderr=log,
            )
            self._wait_for_compiler()
        if result.returncode:
            raise SystemExit(
                f"Task {task!r} of {self.program} exited with status {result.returncode}. "
                f"See {log.name}."
            )
        return json.loads((self.output_directory / f"{task}.json").read_text())

    def _wait_for_compiler(self) -> None:
        """Wait for zoo's background compiler, which would otherwise slow down the next task."""
        with FileLock(self.output_directory / "cache" / "compiled" / "lock"):
            pass

    def read_metrics(self) -> dict[str, Any]:
        path = self.output_directory / "result.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def update_metrics(self, **metrics: Any) -> None:
        (self.output_directory / "result.json").write_text(
            json.dumps(self.read_metrics() | metrics)
        )

    def train_model(self) -> None:
        shutil.rmtree(self.output_directory, ignore_errors=True)
        self.output_directory.mkdir()
        self.update_metrics(
            program=self.program, budget=self.budget_seconds, **self.execute_task("train")
        )

    def test_model(self) -> None:
        self.update_metrics(**self.execute_task("test"))


def time_calls(runs: list[BenchmarkRun]) -> None:
    """Record each run's median timings. Rounds are interleaved, since a machine's speed drifts."""
    if untrained := [run.output_directory for run in runs if not run.read_metrics()]:
        raise SystemExit(f"{untrained[0]} has no trained model. Run `--stages training` first.")
    rounds = [[run.execute_task("calls") for run in runs] for _ in range(ROUND_COUNT)]
    for run, samples in zip(runs, zip(*rounds, strict=True), strict=True):
        run.update_metrics(**{key: median(sample[key] for sample in samples) for key in samples[0]})
