"""The total charge and spin of a structure, and the `atoms.info` keys that store them."""

from typing import NamedTuple

import numpy as np
from ase import Atoms

from zoo.errors import ZooError

CHARGE_KEYS = ("total_charge", "charge", "net_charge", "q", "summed_charges")
MULTIPLICITY_KEYS = ("spin_multiplicity", "multiplicity", "mult")
SPIN_KEYS = (*MULTIPLICITY_KEYS, "total_spin", "spin")
STATE_ALIASES = {"charge": CHARGE_KEYS, "multiplicity": (*SPIN_KEYS, "uhf")}
STATE_KEYS = {*CHARGE_KEYS, *SPIN_KEYS, "uhf"}


class ElectronicState(NamedTuple):
    """The charge and spin of a structure. None marks an unspecified value."""

    charge: float | None  # e
    spin: float | None  # A multiplicity, or an ambiguous value that may also be S or 2S.
    is_multiplicity: bool  # True if the key of `spin` identifies it as a multiplicity.


def _read_number(info: dict[str, object], key: str) -> float:
    try:
        return round(np.asarray(info[key], dtype=float).item(), 2)
    except (TypeError, ValueError):
        raise ZooError(f"`{key}` must be one number, not {info[key]!r}") from None


def read_state(atoms: Atoms) -> ElectronicState:
    """Read the state from `atoms.info`, with case-insensitive keys.

    Without a charge key, the charge is the sum of the initial charges, if any is nonzero.
    """
    info = {
        str(key).lower(): value
        for key, value in atoms.info.items()
        if str(key).lower() in STATE_KEYS and value is not None and np.size(value) == 1
    }
    charge = next((_read_number(info, key) for key in CHARGE_KEYS if key in info), None)
    if charge is None and atoms.arrays.get("initial_charges", np.empty(0)).any():
        charge = float(round(atoms.arrays["initial_charges"].sum()))
    for key in SPIN_KEYS:
        if key in info:
            return ElectronicState(charge, _read_number(info, key), key in MULTIPLICITY_KEYS)
    if "uhf" in info:  # xTB's number of unpaired electrons.
        return ElectronicState(charge, _read_number(info, "uhf") + 1, True)
    return ElectronicState(charge, None, False)


def set_state(atoms: Atoms, charge: float | None = None, multiplicity: int | None = None) -> None:
    """Set `charge` and `multiplicity` in `atoms.info`, and remove their aliases.

    None leaves that quantity unchanged.
    """
    for name, value in (("charge", charge), ("multiplicity", multiplicity)):
        if value is not None:
            aliases = STATE_ALIASES[name]
            atoms.info = {k: v for k, v in atoms.info.items() if str(k).lower() not in aliases}
            atoms.info[name] = value
