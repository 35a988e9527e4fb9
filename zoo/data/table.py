"""Reading and writing of CSV files, in the dialects of programs and spreadsheets."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import TextIO

import pandas as pd

from zoo.errors import FileError, summarize_error
from zoo.utils.files import write_atomically

DELIMITERS = ",;\t|"
MAX_PREAMBLE_LINES = 100
DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*")
SPREADSHEET_FORMULA = re.compile(r"(?![-+]?[\d.]+([eE][-+]?\d+)?$)\s*[-+=@]")

Row = tuple[str, dict[str, str]]  # The location, and the cells by column name.


def _read_header(file: TextIO, path: Path, key: str) -> tuple[int, list[str], str]:
    """Advance `file` past the header, and return its line number, column names and delimiter."""
    for line_number, line in enumerate(islice(iter(file.readline, ""), MAX_PREAMBLE_LINES), 1):
        if key in line.casefold():
            delimiter = max(DELIMITERS, key=re.sub('"[^"]*"', "", line).count)
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [cell.strip() for cell in cells]
            if key in map(str.casefold, names):
                return line_number, names, delimiter
    raise FileError(path, f"has no header with a column {key}.")


def _parse_rows(
    file: TextIO, path: Path, key: str, is_numeric: Callable[[str], bool]
) -> Iterator[Row]:
    header_line, names, delimiter = _read_header(file, path, key)
    folded_names = [name.casefold() for name in names]
    if duplicates := [name for name in folded_names if name and folded_names.count(name) > 1]:
        raise FileError(path, f"has two columns named {duplicates[0]}.", f"line {header_line}")
    # pandas writes an unnamed index column, and spreadsheets append unnamed columns.
    names[0] = names[0] or "index"
    # The pandas reader reports no line numbers, and silently drops some extra cells.
    reader, last_line = csv.reader(file, delimiter=delimiter, skipinitialspace=True), header_line
    for cells in reader:
        location, last_line = f"line {last_line + 1}", header_line + reader.line_num
        if any(map(str.strip, cells[len(names) :])):
            cause = (
                f"has more cells than the {len(names)} of the header: got {len(cells)}. "
                "Quote list values."
            )
            raise FileError(path, cause, location)
        if any(map(str.strip, cells)):
            row = {name: cell for name, cell in zip_longest(names, cells, fillvalue="") if name}
            if delimiter == ";":
                for name, cell in row.items():
                    if is_numeric(name.casefold()) and DECIMAL_COMMA.fullmatch(cell):
                        row[name] = cell.replace(",", ".")
            yield f"{path}, {location}", row


def read_rows(path: Path, key: str, is_numeric: Callable[[str], bool]) -> Iterator[Row]:
    """Yield the non-empty rows of the CSV file `path`.

    Args:
        key: A lowercase column name that identifies the header line.
        is_numeric: Returns True for a lowercase column name whose cells may use a decimal comma.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from _parse_rows(file, path, key, is_numeric)
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}.") from None
    except csv.Error as error:
        raise FileError(path, f"{summarize_error(error)}.") from None


def _escape_formulas(cells: pd.Series) -> pd.Series:
    text = cells.astype(str).fillna("")
    return text.mask(text.map(SPREADSHEET_FORMULA.match).astype(bool), "'" + text)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write `table` as CSV, and escape cells that a spreadsheet would evaluate as formulas."""
    with write_atomically(path) as temporary_path:
        header = _escape_formulas(table.columns.to_series()).tolist()
        table.apply(_escape_formulas).to_csv(
            temporary_path, index=False, header=header, errors="backslashreplace"
        )
