"""Writers of extxyz frames and of MD trajectories."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from zoo.errors import FileError
from zoo.utils.files import write_atomically

TABLE_SUFFIX = ".csv"
Observables = dict[str, float]  # One row of an MD run's table, by column name.


def get_sibling_path(output: str | Path, suffix: str) -> Path:
    """Return `output` with its extension replaced by `suffix`, whose leading dot is optional."""
    path = Path(output)
    return path.with_name(path.stem + suffix)


def copy_frame(atoms: Atoms, labels: bool = True, **info: Any) -> Atoms:
    """Return a copy for extxyz with `info`, the uncertainty and, if `labels`, the predictions."""
    energy, results, frame = atoms.get_potential_energy(), atoms.calc.results, atoms.copy()
    frame.info |= info
    if not isinstance(smiles := frame.info.get("smiles", ""), str):
        frame.info["smiles"] = " ".join(smiles)
    if "uncertainty" in results:
        frame.arrays["uncertainty"] = results["uncertainty"]
    if labels:
        frame.calc = SinglePointCalculator(
            frame, energy=energy, forces=results.get("forces"), stress=results.get("stress")
        )
    return frame


def write_frames(output: str | Path | None, frames: list[Atoms]) -> None:
    """Write `frames` atomically as extxyz, unless `output` is None."""
    if output:
        with write_atomically(Path(output)) as temporary_path:
            ase.io.write(temporary_path, frames, format="extxyz", parallel=False)


@contextmanager
def open_trajectory(output: str | Path) -> Iterator[Callable[[Atoms, Observables], None]]:
    """Yield a function that appends a frame to `output`, and a row to the sibling CSV file."""

    def append_frame(frame: Atoms, row: Observables) -> None:
        ase.io.write(text := StringIO(), frame, format="extxyz", parallel=False)
        trajectory.write(text.getvalue())  # One call, so that SIGINT cannot truncate a frame.
        trajectory.flush()
        if not table.tell():
            csv.writer(table).writerow(row)
        csv.writer(table).writerow(row.values())

    path, table_path = Path(output), get_sibling_path(output, TABLE_SUFFIX)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            path.open("w", encoding="utf-8") as trajectory,
            table_path.open("w", encoding="utf-8", newline="", buffering=1) as table,
        ):
            yield append_frame
    except OSError as error:
        raise FileError(error.filename or path, f"cannot be written: {error.strerror}.") from None
