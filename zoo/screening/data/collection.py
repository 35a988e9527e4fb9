"""Construction of a guess table from directories of logs."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from zoo.data.paths import get_natural_sort_key
from zoo.data.table import write_table
from zoo.errors import FileError, ZooError
from zoo.screening.data.logs import Outcome, read_log
from zoo.screening.data.table_format import (
    GEOMETRY_COLUMN,
    LABEL_COLUMN,
    STANDARD_DESCRIPTORS,
    format_geometry,
)

LOG_SUFFIXES = (".log", ".out")


class Collection(NamedTuple):
    table: pd.DataFrame
    exclusions: list[FileError]  # One per log that produced no row.

    def write_csv(self, path: Path) -> None:
        if self.table.empty:
            raise ZooError(f"No guesses to write: all {len(self.exclusions)} logs were excluded.")
        write_table(self.table, path)

    def find_incomplete_rows(self) -> list[str]:
        """Return the names of the rows with a descriptor that is missing or shorter than others."""
        descriptors = self.table.filter(STANDARD_DESCRIPTORS)
        lengths = descriptors.map(lambda cell: cell.count(","), "ignore")
        return self.table.name[lengths.ne(lengths.max()).any(axis=1)].tolist()


def _find_logs(directory: Path | None) -> dict[str, Path]:
    """Return the logs under `directory`, keyed by their relative path without the suffix."""
    if directory is None:
        return {}
    if not directory.is_dir():
        raise FileError(directory, "is not a directory.")
    paths: dict[str, Path] = {}
    for path in sorted(directory.rglob("*"), key=lambda path: get_natural_sort_key(str(path))):
        if path.suffix.lower() in LOG_SUFFIXES and path.is_file():
            name = path.relative_to(directory).with_suffix("").as_posix()
            if paths.setdefault(name, path) != path:
                raise FileError(path, f"has the same stem as {paths[name]}. Remove one of them.")
    if not paths:
        raise FileError(directory, "contains no .log or .out files.")
    return paths


def _build_row(cheap_path: Path | None, dft_path: Path | None) -> dict[str, Any]:
    row: dict[str, Any] = {}
    guess = None
    if dft_path:
        log = read_log(dft_path)
        if log.outcome not in (Outcome.CONVERGED, Outcome.FAILED):
            raise FileError(dft_path, f"{log.outcome}.")
        row[LABEL_COLUMN], guess = log.outcome == Outcome.CONVERGED, log.initial_atoms
    if cheap_path:
        log = read_log(cheap_path)
        if log.outcome in (Outcome.UNFINISHED, Outcome.CRASHED):
            raise FileError(cheap_path, f"{log.outcome}.")
        if guess and log.final_atoms and sorted(guess.numbers) != sorted(log.final_atoms.numbers):
            actual, expected = (atoms.get_chemical_formula() for atoms in (log.final_atoms, guess))
            raise FileError(
                cheap_path,
                f"has a different chemical formula than {dft_path}: {actual}, expected {expected}.",
            )
        guess = log.final_atoms
        row |= {name: str(values) for name, values in log.descriptors.items() if values}
    if not guess:
        raise FileError(str(cheap_path or dft_path), "does not contain the guess geometry.")
    return row | {GEOMETRY_COLUMN: format_geometry(guess)}


def collect_guesses(cheap_directory: Path | None, dft_directory: Path | None) -> Collection:
    """Pair the logs of two directories by name. A DFT log contributes only its label and input."""
    cheap_paths, dft_paths = _find_logs(cheap_directory), _find_logs(dft_directory)
    if cheap_directory and dft_directory:
        resolved_paths = set(map(Path.resolve, cheap_paths.values()))
        if shared_paths := resolved_paths.intersection(map(Path.resolve, dft_paths.values())):
            raise FileError(
                min(shared_paths), "is both a cheap and a DFT log, which would leak its label."
            )
        if cheap_paths.keys().isdisjoint(dft_paths):
            raise FileError(cheap_directory, f"has no log name in common with {dft_directory}.")
    rows, exclusions = [], []
    for name in dft_paths | cheap_paths:
        try:
            if dft_directory and name not in dft_paths:
                raise FileError(cheap_paths[name], f"has no matching DFT log in {dft_directory}.")
            rows.append({"name": name} | _build_row(cheap_paths.get(name), dft_paths.get(name)))
        except FileError as error:
            exclusions.append(error.with_traceback(None))  # The traceback references the log text.
    columns = ["name", LABEL_COLUMN, *STANDARD_DESCRIPTORS, GEOMETRY_COLUMN]
    return Collection(pd.DataFrame(rows).filter(columns), exclusions)
