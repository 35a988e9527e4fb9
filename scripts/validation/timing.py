"""Wall-time and peak-memory measurement for the validation scripts."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile

# A child process inherits its parent's peak RSS, so a minimal launcher is the parent.
LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[2:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open(sys.argv[1], 'w'))"
)


def measure_process(directory: Path, *arguments: object, show_output: bool = False) -> str:
    """Run Python with `arguments` in `directory`, and return its wall time and peak memory."""
    with NamedTemporaryFile() as peak_memory_file:
        command = [
            sys.executable,
            "-c",
            LAUNCHER,
            peak_memory_file.name,
            sys.executable,
            *map(str, arguments),
        ]
        start = time.perf_counter()
        subprocess.run(
            command, cwd=directory, stdout=None if show_output else subprocess.DEVNULL, check=True
        )
        return f"{time.perf_counter() - start:.1f} s, {int(peak_memory_file.read()) / 1e6:.2f} GB"


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the median wall time in seconds of `repeats` calls of `function`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
