"""Transfer of a frame's metadata from its input file to an extxyz output."""

import re
from typing import Any

import numpy as np
from ase import Atoms

from zoo.data.label_keys import LABEL_PATTERNS, STANDARD_KEYS
from zoo.data.readers.block import UNIT_KEYS

# Lowercase keys that a reader would parse as the output's labels or their units.
RESERVED_KEYS = {"free_energy", "stresses"}.union(*STANDARD_KEYS.values(), *UNIT_KEYS.values())
LABEL_NAME = re.compile("|".join(LABEL_PATTERNS.values()), re.IGNORECASE)


def flatten_text(info: dict[str, Any]) -> dict[str, Any]:
    """Return `info` without line breaks and empty strings, which extxyz cannot store."""
    return {
        key: " ".join(value.splitlines()) if isinstance(value, str) else value
        for key, value in info.items()
        if not isinstance(value, str) or value.strip()
    }


def get_scalar_metadata(atoms: Atoms) -> dict[str, Any]:
    """Return the scalar metadata in `atoms.info`, for a structure with a modified geometry.

    A key that could be read as a label of the new geometry, or as a unit, gets the prefix `input_`.
    """
    metadata = {}
    for key, value in flatten_text(atoms.info).items():
        is_label = LABEL_NAME.search(key) and not isinstance(value, str)
        if key.lower() in RESERVED_KEYS or (is_label and not key.startswith("input_")):
            key = f"input_{key}"
        if np.isscalar(value):
            metadata[key] = value
    return metadata
