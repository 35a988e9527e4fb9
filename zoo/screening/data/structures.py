"""Conversion of xyz and SDF files to rows of a guess table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from zoo.data.readers.molecule_files import read_sdf_records
from zoo.data.readers.xyz import read_xyz
from zoo.data.table import Row
from zoo.errors import FileError, ZooError
from zoo.screening.data.table_format import GEOMETRY_COLUMN, format_geometry


def _read_sdf_atoms(path: Path) -> Iterator[Atoms]:
    return (atoms for atoms, _ in read_sdf_records(path))


STRUCTURE_READERS = {
    ".xyz": read_xyz,
    ".extxyz": read_xyz,
    ".sdf": _read_sdf_atoms,
    ".mol": _read_sdf_atoms,
}


def _format_cell(value: Any) -> str:
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def read_structure_rows(path: Path, columns: set[str]) -> Iterator[Row]:
    """Yield one row per structure, with its name, ID and the keys or properties in `columns`."""
    file_name = bytes(path).decode(errors="backslashreplace")  # The name may be invalid UTF-8.
    keys = columns | {"name", "id"}
    try:
        for number, atoms in enumerate(STRUCTURE_READERS[path.suffix.lower()](path), start=1):
            cells = {"file": file_name, "structure": str(number)}
            cells |= {key: _format_cell(x) for key, x in atoms.info.items() if key.lower() in keys}
            yield f"structure {number}", cells | {GEOMETRY_COLUMN: format_geometry(atoms)}
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text.") from None
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}.") from None
    except ZooError as error:
        raise FileError(path, f"{error}.") from None
