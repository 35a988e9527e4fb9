"""Parsers and formatters for the cells of a guess table. No cell is ever evaluated as code."""

import re

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from scipy.spatial.distance import pdist

from zoo.errors import ZooError

LABEL_COLUMN, GEOMETRY_COLUMN = "converged", "std_xyz"
STANDARD_DESCRIPTORS = ("gibbs", "steps", "e0_zpe")
MAX_ATOMS = 1000
MAX_COORDINATE = 1e4  # Å
MIN_DISTANCE, MAX_XH_BOND_LENGTH = 0.01, 1.7  # Å
LABEL_VALUES = {
    **dict.fromkeys(["true", "1", "1.0", "yes", "t", "y"], True),
    **dict.fromkeys(["false", "0", "0.0", "no", "f", "n"], False),
}
NUMPY_TOKENS = re.compile(r"dtype=[\w.']+|(?:np\.|numpy\.)?(?:array|float\d\d|u?int\d\d?)(?=\()")
DELIMITERS_TO_SPACES = str.maketrans("[](),", "     ")


def parse_label(cell: str) -> bool:
    try:
        return LABEL_VALUES[cell.strip().casefold()]
    except KeyError:
        raise ZooError(f"expected True, False, 1 or 0, got {cell[:40]!r}.") from None


def parse_numbers(cell: str) -> np.ndarray:
    """Parse a number, or a list in Python or NumPy notation, into a flat array."""
    if not cell.strip():
        raise ZooError("expected a number or a list of numbers, got an empty cell.")
    if "..." in cell or cell.count("[") != cell.count("]"):
        raise ZooError(
            "the list is truncated. Expected all values, balanced brackets and enclosing quotes, "
            f"got a cell that ends in {cell[-40:]!r}."
        )
    if "(" in cell:
        cell = NUMPY_TOKENS.sub("", cell)
    elif "," in cell and "[" not in cell:
        raise ZooError(f"expected a list in brackets or a decimal point, got {cell[:40]!r}.")
    try:
        values = np.array(cell.translate(DELIMITERS_TO_SPACES).split(), dtype=float)
    except ValueError as error:
        raise ZooError(f"expected a number, got {str(error).partition(': ')[2][:40]}.") from None
    if not len(values) or not np.isfinite(values).all():
        raise ZooError(f"expected one or more finite numbers, got {cell[:40]!r}.")
    return values


def parse_geometry(cell: str) -> tuple[np.ndarray, np.ndarray]:
    """Parse a geometry cell into atomic numbers [atoms] and positions [atoms, 3] in Å."""
    values = parse_numbers(cell)
    inner_list_count = cell.count("[") - 1
    if len(values) % 6 or (inner_list_count > 0 and inner_list_count * 6 != len(values)):
        raise ZooError(
            "expected 6 values per atom (center number, atomic number, type, x, y, z), "
            f"got {len(values)} in total."
        )
    atoms = values.reshape(-1, 6)
    if (fractional := atoms[:, :3][atoms[:, :3] % 1 != 0]).size:
        raise ZooError(
            "the center number, atomic number and type of each atom must be integers, "
            f"got {fractional[0]:g}."
        )
    numbers, positions = atoms[:, 1], atoms[:, 3:].copy()
    _validate_geometry(numbers, positions)
    return numbers.astype(np.uint8), positions


def _validate_geometry(numbers: np.ndarray, positions: np.ndarray) -> None:
    if not 3 <= len(numbers) <= MAX_ATOMS:
        raise ZooError(f"expected 3 to {MAX_ATOMS:,} atoms, got {len(numbers):,}.")
    if (invalid := numbers[(numbers < 1) | (numbers >= len(chemical_symbols))]).size:
        raise ZooError(f"expected atomic numbers from 1 to 118, got {invalid[0]:g}.")
    if not (largest := np.abs(positions).max()) < MAX_COORDINATE:
        raise ZooError(f"expected coordinates below {MAX_COORDINATE:g} Å, got {largest:g}.")
    if (min_distance := pdist(positions).min()) < MIN_DISTANCE:
        raise ZooError(
            f"two atoms coincide: their distance is {min_distance:.2g} Å, "
            f"below the limit of {MIN_DISTANCE} Å."
        )
    if min_distance > MAX_XH_BOND_LENGTH and (numbers == 1).sum() > 1:
        raise ZooError(
            f"the minimum interatomic distance is {min_distance:.2f} Å, "
            "so the coordinates may be in bohr. Expected Å."
        )


def format_geometry(atoms: Atoms) -> str:
    """Format `atoms` as a geometry cell, with positions in Å to 6 decimals."""
    rows = zip(atoms.numbers.tolist(), atoms.positions.round(6).tolist(), strict=True)
    return str([[index, number, 0, *xyz] for index, (number, xyz) in enumerate(rows, start=1)])
