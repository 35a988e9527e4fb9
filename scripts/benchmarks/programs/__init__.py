"""One adapter module per program, imported only in that program's environment.

Each module defines `train_model(job)`, which returns (wall time in s, validation force MAE in
meV/Å) pairs, and `create_calculator(job)`, which returns an ASE calculator for the trained model.
For the GPU benchmark, `time_training(job, batch_size, seconds)` returns training frames per second.
"""

import time
from dataclasses import dataclass
from pathlib import Path

Curve = list[tuple[float, float]]
CUTOFF = 5.0  # Å


@dataclass
class Job:
    data_directory: Path  # Contains train.xyz, val.xyz and test.xyz, in eV and Å.
    output_directory: Path
    budget_seconds: float  # The total wall time of training. 0 selects the tutorial's 100 epochs.
    device: str
    variant: str  # A channel count, "accurate" for zoo's preset, or empty for the default.
    start_time: float  # The value of `time.time()` when the process was launched.

    def get_elapsed_seconds(self) -> float:
        return time.time() - self.start_time

    def get_remaining_seconds(self) -> float:
        return self.budget_seconds - self.get_elapsed_seconds()


def choose_batch_size(job: Job) -> int:
    """Return the baselines' default of 5, or less for structures whose step would take seconds."""
    text = (job.data_directory / "train.xyz").read_text()
    atoms_per_frame = text.count("\n") / text.count("Properties") - 2
    return max(1, min(5, round(120 / atoms_per_frame)))
