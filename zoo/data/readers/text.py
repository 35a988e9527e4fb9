"""I/O and parsing utilities for text formats."""

import logging
import re
from functools import cache
from io import TextIOWrapper
from pathlib import Path

import numpy as np
from ase.io.formats import open_with_compression

logger = logging.getLogger(__name__)

NUMBER = r"[-+]?\d*\.\d+(?:[DdEe][-+]?\d+)?"


def open_text(path: Path) -> TextIOWrapper:
    """Open `path` as UTF-8, and decompress it if its suffix is .gz, .bz2 or .xz."""
    stream = open_with_compression(str(path), "rb")
    return TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


@cache
def log_warning_once(path: Path, message: str) -> None:
    """Log `message` about `path` once per process, because `zoo predict` reads its input twice."""
    logger.warning("%s: %s", path, message)


def parse_number(text: str) -> float:
    """Parse a Fortran number, whose exponent may start with D."""
    return float(text.upper().replace("D", "E"))


def parse_vectors(rows: str) -> np.ndarray:
    """Return the last three numbers of each nonempty line of `rows`, as [lines, 3]."""
    vectors = [re.findall(NUMBER, row)[-3:] for row in rows.splitlines() if row.strip()]
    return np.array(vectors, dtype=float).reshape(len(vectors), 3)


def find_last_match(pattern: str, text: str) -> re.Match[str] | None:
    matches = list(re.finditer(pattern, text, re.MULTILINE))
    return matches[-1] if matches else None
