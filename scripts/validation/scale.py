"""Time start-up and measure memory on large files, made by tiling the bundled ethanol data."""

import os
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms

from scripts.validation.timing import cost
from zoo.data.paths import BUNDLED_DIRECTORY
from zoo.data.reading import read_frames

DATA = dict(np.load(BUNDLED_DIRECTORY / "ethanol_pbe.npz"))
SOME = [
    "--data.train_size=900",
    "--data.val_size=100",
    "--data.test_size=10",
    "--trainer.max_steps=1",
]


def tiled_npz(folder: Path, frames: int) -> Path:
    rows = np.arange(frames) % len(DATA["E"])
    np.savez(folder / f"{frames}.npz", **DATA | {key: DATA[key][rows] for key in "REF"})
    return folder / f"{frames}.npz"


def fit(path: Path, *options: str) -> str:
    command = ["-m", "zoo", "fit", f"--data.path={path}", "--model.compile=false"]
    return cost(path.parent, *command, *options)


def reading_time(path: Path) -> str:
    start = time.perf_counter()
    frames = read_frames(path)
    return f"Reading {len(frames):,} frames of {path.suffix}: {time.perf_counter() - start:.2f} s"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["ZOO_CACHE"] = scratch
        for frames in (9_633, 555_092):
            print(f"One step on 1,000 of {frames:,} frames:", fit(tiled_npz(folder, frames), *SOME))
        for frames in (100_000, 1_000_000):
            print(reading_time(tiled_npz(folder, frames)))
        # A tiny network, so that a whole epoch is quick. The memory is the data's.
        tiny = [
            f"--model.potential.{option}" for option in ("channels=2", "layers=1", "max_degree=1")
        ]
        epoch = ["--trainer.max_epochs=1", "--data.batch_size=500"]
        print("An epoch of a million frames:", fit(folder / "1000000.npz", *tiny, *epoch))

        small, large = folder / "small.xyz", folder / "large.xyz"
        frames = [Atoms(DATA["z"], positions, info={"energy": 0.0}) for positions in DATA["R"]]
        ase.io.write(small, frames * 4)
        large.write_text(small.read_text() * 10)
        print(reading_time(small), reading_time(large), sep="\n")


if __name__ == "__main__":
    main()
