"""The output type of the readers: raw frames, before label selection and unit conversion."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from ase import Atoms

from zoo.errors import ZooError

LEVEL_KEY = "level_of_theory"  # The field in which a reader stores "METHOD/BASIS".
MAX_BLOCK_ATOMS = 200_000  # Bounds the memory of a reader, for any file size.


@dataclass(frozen=True)
class Block:
    """Frames with equal atom counts, including padding."""

    numbers: np.ndarray  # [frames, atoms] or [atoms]; 0 or -1 is padding
    positions: np.ndarray  # [frames, atoms, 3]
    fields: Mapping[str, Any]  # All other data by key: array-likes with a leading [frames]
    default_energy_unit: str = "eV"
    default_length_unit: str = "Å"
    # The units that the file declares, keyed by "length", a label or a field.
    declared_units: Mapping[str, str] = field(default_factory=dict)
    cell: np.ndarray | None = None  # [frames, 3, 3] or [3, 3]
    pbc: np.ndarray | None = None  # [frames, 3] or [3]
    has_fixed_units: bool = False  # Whether the format defines the units and signs.
    # The format's keys of each label, which apply if no standard or reference key is present.
    fallback_keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def lowercase_fields(self) -> dict[str, Any]:
        return {key.lower(): values for key, values in self.fields.items()}


@dataclass(frozen=True)
class ExcludedFrame:
    """A placeholder that a reader yields for a frame that is not a valid sample."""

    reason: str  # Such as "SCF not converged". Frames are counted by reason.
    # The structure without labels, if the file has it. With `labels=False` it is a frame.
    geometry: Atoms | None = field(default=None, compare=False)

    def attach_geometry(self, atoms: Atoms | None) -> "ExcludedFrame":
        """Return a copy whose `geometry` is `atoms` without its calculator."""
        return replace(self, geometry=None if atoms is None else atoms.copy())


class ParseError(ZooError):
    """Invalid file content at `location`, such as "line 7". A reader's caller adds the path."""

    def __init__(self, cause: str, location: str | None = None) -> None:
        super().__init__(f"{location}: {cause}" if location else cause)
        self.cause, self.location = cause, location


class TruncatedFileError(ParseError):
    """The file ends inside a frame. The frames before that one are complete."""


UNIT_KEYS = {
    "energy": ("e_unit", "energy_unit", "energy_units", "units"),
    "forces": ("f_unit", "force_unit", "force_units", "forces_unit"),
    "stress": ("stress_unit", "stress_units"),
    "virial": ("virial_unit",),
    "length": ("r_unit", "length_unit", "length_units", "_distance_unit"),
}
QUANTITY_PATTERNS = {
    "energy": "|e|energy|energies",
    "forces": "f|forces?|gradients?",
    "stress": "stress(es)?",
    "virial": "virials?",
    "length": "r|lengths?|distances?|pos|positions?|coords?|coordinates?",
}


@lru_cache(maxsize=4096)
def find_unit_quantity(key: str) -> str | None:
    """Return the quantity whose unit `key` declares, in any spelling such as `Energy-Units`."""
    name, match_count = re.subn("^units?|units?$", "", re.sub(r"[-_. ]", "", key.lower()))
    matches = (q for q, pattern in QUANTITY_PATTERNS.items() if re.fullmatch(pattern, name))
    return next(matches, None) if match_count and key.lower() != "unit" else None


def find_declared_units(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Return the unit of each quantity that `metadata` declares."""
    return {
        quantity: decode_text(value)
        for key, value in metadata.items()
        if (quantity := find_unit_quantity(str(key)))
    }


def decode_text(value: Any) -> str:
    """Return the first element of `value`, a NumPy or HDF5 string or byte string, as `str`."""
    item = np.ravel(value)[0]
    return item.decode() if isinstance(item, bytes) else str(item)


def convert_to_array(value: Any) -> np.ndarray:
    """Return `value` as an array, or a nonnumeric placeholder for a ragged or sparse value."""
    try:
        return np.asarray(value)
    except (ValueError, TypeError):
        return np.array(None)


def count_block_frames(atom_count: int) -> int:
    """Return the maximum number of frames per block, for frames of `atom_count` atoms."""
    return max(1, MAX_BLOCK_ATOMS // max(atom_count, 1))
