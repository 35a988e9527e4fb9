"""A simulation on disk: atomically written chunks of frames, followed by an outcome file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms

from zoo.liquids.engine import Frame
from zoo.liquids.state import State
from zoo.utils.files import write_atomically

FRAMES_PER_CHUNK = 25
# The stored names of the fields of `Frame` and `Outcome`. A resumed fit reads the trajectories
# that an earlier release wrote, so these must not change.
FRAME_KEYS = "side", "energy", "fitted_energy", "dipole", "record"
OUTCOME_KEYS = "picoseconds", "first", "is_equilibrated", "failure"


class Outcome(NamedTuple):
    picoseconds: float  # The total simulated time.
    first_frame: int = 0  # Earlier frames are discarded as equilibration.
    is_equilibrated: bool = False
    failure: str | None = None  # Continues the sentence "The simulation of STATE ...".


class Trajectory(NamedTuple):
    directory: Path
    state: State

    @property
    def chunk_paths(self) -> list[Path]:
        return sorted(self.directory.glob("*.npz"))

    @property
    def frame_count(self) -> int:
        return len(self.chunk_paths) * FRAMES_PER_CHUNK

    @property
    def cuda_error_path(self) -> Path:
        """The file in which a worker reports the cause of a CPU fallback to the main process."""
        return self.directory / "cuda_error.txt"

    @property
    def outcome(self) -> Outcome | None:
        """The outcome of the simulation, or None if it is unfinished."""
        if not (path := self.directory / "outcome.json").exists():
            return None
        return Outcome._make(map(json.loads(path.read_text()).get, OUTCOME_KEYS))

    def write_outcome(self, outcome: Outcome) -> None:
        with write_atomically(self.directory / "outcome.json") as temporary:
            temporary.write_text(json.dumps(dict(zip(OUTCOME_KEYS, outcome, strict=True))))

    def append_chunk(self, frames: Sequence[Frame], final_atoms: Atoms) -> None:
        columns: dict = dict(zip(FRAME_KEYS, zip(*frames, strict=True), strict=True))
        path = self.directory / f"{len(self.chunk_paths):06}.npz"
        with write_atomically(path) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, last=final_atoms.positions, **columns)

    def read_final_atoms(self, chunk_index: int = -1) -> Atoms:
        """Return the structure at the end of the chunk `chunk_index`."""
        with np.load(self.chunk_paths[chunk_index]) as chunk:
            return self.state.create_atoms(chunk["last"], chunk["side"][-1])

    def read_chunks(self, keys: Sequence[str], first_frame: int) -> Iterator[list[np.ndarray]]:
        """Yield each chunk's arrays [frames, ...] for `keys`, starting at `first_frame`."""
        chunk_index, offset = divmod(first_frame, FRAMES_PER_CHUNK)
        for path in self.chunk_paths[chunk_index:]:
            with np.load(path) as chunk:
                yield [chunk[key][offset:] for key in keys]
            offset = 0

    def read_columns(self, keys: Sequence[str], first_frame: int) -> list[np.ndarray]:
        """Return one array [frames, ...] for each of `keys`, starting at `first_frame`."""
        return list(map(np.concatenate, zip(*self.read_chunks(keys, first_frame), strict=True)))
