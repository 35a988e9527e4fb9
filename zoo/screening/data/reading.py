"""Reading and validation of guesses from tables, structure files and directories."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.data.paths import find_files, normalize_patterns
from zoo.data.table import read_rows
from zoo.errors import ConfigError, FileError, ZooError
from zoo.screening.data.guesses import Guesses, RowSource
from zoo.screening.data.structures import STRUCTURE_READERS, read_structure_rows
from zoo.screening.data.table_format import (
    GEOMETRY_COLUMN,
    LABEL_COLUMN,
    STANDARD_DESCRIPTORS,
    parse_geometry,
    parse_label,
    parse_numbers,
)

SUFFIXES = (".csv", ".tsv", *STRUCTURE_READERS)
NON_ID_COLUMNS = (GEOMETRY_COLUMN, *STANDARD_DESCRIPTORS)


def _read_file_rows(path: Path, columns: set[str]) -> Iterator[tuple[RowSource, dict[str, str]]]:
    """Yield the source and the cells of each row. `columns` names the numeric columns."""
    if path.suffix.lower() in STRUCTURE_READERS:
        rows = read_structure_rows(path, columns)
    else:
        rows = read_rows(path, GEOMETRY_COLUMN, columns.__contains__)
    if (first_row := next(rows, None)) is None:
        raise FileError(path, "contains no guesses.")
    for location, cells in chain([first_row], rows):
        yield RowSource(path, location.removeprefix(f"{path}, ")), cells


def _parse_cell[Value](
    source: RowSource, row: dict[str, str], column: str, parse_text: Callable[[str], Value]
) -> Value:
    if column not in row:
        role = "label" if column == LABEL_COLUMN else "descriptor"
        cause = f"missing required {role} {column}. Available columns: {', '.join(row)}."
        raise FileError(source.path, cause, source.location)
    try:
        return parse_text(row[column])
    except ZooError as error:
        raise source.create_cell_error(column, str(error)) from None


def read_guesses(
    patterns: str | Path | list[str],
    descriptors: Iterable[str] = (),
    standard_descriptors: bool = False,
    labels: bool = False,
) -> Guesses:
    """Read the guesses in `patterns`: files, globs, directories or names of tables.

    Args:
        descriptors: Numeric columns that every row must have.
        standard_descriptors: If True, also read those of gibbs, steps and e0_zpe that the first
            row has.
        labels: If True, every row must have the column `converged`.
    """
    paths = find_files(normalize_patterns(patterns), SUFFIXES)
    names = [name.strip().casefold() for name in descriptors]
    if {LABEL_COLUMN, GEOMETRY_COLUMN} & set(names):
        raise ConfigError(
            "data.descriptors", f"must not include {LABEL_COLUMN} or {GEOMETRY_COLUMN}."
        )
    numeric_columns = {LABEL_COLUMN, *STANDARD_DESCRIPTORS, *names}
    rows = chain.from_iterable(_read_file_rows(path, numeric_columns) for path in paths)
    _, first_cells = first_row = next(rows)
    if standard_descriptors:
        header = set(map(str.casefold, first_cells))
        names = [name for name in STANDARD_DESCRIPTORS if name in header] + names

    sources, geometries, converged, ids = [], [], [], []
    columns: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for source, cells in chain([first_row], rows):
        row = {name.casefold(): cell for name, cell in cells.items()}
        sources.append(source)
        geometries.append(_parse_cell(source, row, GEOMETRY_COLUMN, parse_geometry))
        if labels:
            converged.append(_parse_cell(source, row, LABEL_COLUMN, parse_label))
        for name, column in columns.items():
            column.append(values := _parse_cell(source, row, name, parse_numbers))
            if len(values) != len(column[0]):
                raise source.create_cell_error(
                    name, f"expected {len(column[0])} values as in earlier rows, got {len(values)}."
                )
        ids.append({key: x for key, x in cells.items() if key.casefold() not in NON_ID_COLUMNS})

    numbers, positions = zip(*geometries, strict=True)
    return Guesses(
        name=f"{paths[0]} and {len(paths) - 1} more" if len(paths) > 1 else str(paths[0]),
        sources=sources,
        atom_counts=np.array(list(map(len, numbers))),
        numbers=np.concatenate(numbers),
        positions=np.concatenate(positions),
        descriptors={name: np.stack(column) for name, column in columns.items()},
        converged=np.array(converged, dtype=bool),
        ids=pd.DataFrame(ids, index=range(len(ids)), dtype=str).fillna(""),
    )
