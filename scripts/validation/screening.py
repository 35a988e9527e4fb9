"""Benchmark of the screeners on synthetic tables: bundled rows with random 50-atom structures."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import zoo
from scripts.validation.timing import measure_process, measure_seconds
from zoo.data.paths import BUNDLED_DIRECTORY
from zoo.screening.data.reading import read_guesses

ATOM_COUNT = 50
FULL_ROW_COUNT, NOTEBOOK_ROW_COUNT = 20_501, 6_548


def write_synthetic_table(directory: Path, row_count: int) -> Path:
    rng = np.random.default_rng(0)
    sites = np.indices((5, 5, 2)).reshape(3, -1).T * 1.4
    structures = []
    for _ in range(500):
        positions = (sites + rng.normal(0, 0.1, sites.shape)).round(6).tolist()
        atoms = zip(rng.choice([1, 6, 8], ATOM_COUNT).tolist(), positions, strict=True)
        structures.append(str([[n, z, 0, *xyz] for n, (z, xyz) in enumerate(atoms, start=1)]))
    table = pd.read_csv(BUNDLED_DIRECTORY / "ts_xtb.csv").sample(
        row_count, replace=True, random_state=0
    )
    table["std_xyz"] = np.resize(np.array(structures, dtype=object), row_count)
    table["converged"] = np.arange(row_count) % 2 == 0
    table.to_csv(directory / f"{row_count}.csv", index=False)
    return directory / f"{row_count}.csv"


def main() -> None:
    with TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        full_path, large_path = (
            write_synthetic_table(directory, count)
            for count in (FULL_ROW_COUNT, 10 * FULL_ROW_COUNT)
        )
        read_table = partial(read_guesses, standard_descriptors=True, labels=True)
        for path in (full_path, large_path):
            print(f"Reading {path.stem} rows: {measure_seconds(partial(read_table, path)):.1f} s")
        guesses = read_table(full_path)
        small_path = write_synthetic_table(directory, NOTEBOOK_ROW_COUNT)
        for config in ("ts_lstm", "ts_screener"):
            command = ["-m", "zoo", "fit", "--config", config, "--data.path", small_path]
            usage = measure_process(directory, *command, "--trainer.default_root_dir", config)
            print(f"{config} on {small_path.stem} rows: {usage}")
            (checkpoint,) = directory.glob(f"{config}/*/best.ckpt")
            predict_rows = partial(
                zoo.load(checkpoint).predict_probabilities, guesses, guesses.all_rows
            )
            throughput = len(guesses) / measure_seconds(predict_rows, 3)
            print(f"{config} scores {throughput:,.0f} parsed guesses per second")
        for path in (full_path, large_path):
            command = ["-m", "zoo", "predict", "--ckpt_path", checkpoint, "--data.path", path]
            usage = measure_process(directory, *command, "--output", "screened.csv", "--overwrite")
            print(f"zoo predict on {path.stem} rows: {usage}")


if __name__ == "__main__":
    main()
