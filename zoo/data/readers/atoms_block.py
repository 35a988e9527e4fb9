"""Conversion of `ase.Atoms` to a `Block` of one frame."""

from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian, FixScaled

from zoo.data.readers.block import Block, ParseError, convert_to_array, find_declared_units

FIELD_TYPES = (int, float, np.number, np.ndarray, list, tuple, str)


def _get_fixed_mask(atoms: Atoms) -> np.ndarray:
    """Return a mask [atoms, 3] of the Cartesian components that `atoms.constraints` fix."""
    is_fixed = np.zeros((len(atoms), 3), dtype=bool)
    for constraint in atoms.constraints:
        if isinstance(constraint, FixAtoms):
            is_fixed[constraint.index] = True
        elif isinstance(constraint, FixCartesian):
            is_fixed[constraint.index] |= constraint.mask
        elif isinstance(constraint, FixScaled):
            # A component is fixed if no free cell vector contributes to it.
            free_vectors = atoms.cell.array[~constraint.mask]
            is_fixed[constraint.index] |= np.isclose(free_vectors, 0).all(axis=0)
    return is_fixed


def build_block(atoms: Atoms, **options: Any) -> Block:
    """Return `atoms` with its `info`, `arrays` and results as fields. `options` go to `Block`."""
    if not atoms.numbers.all():
        raise ParseError("has a dummy atom, X: expected element symbols")
    # The stored results, since `get_forces` would zero those of fixed atoms.
    results = atoms.calc.results if atoms.calc else {}
    fields = {**atoms.info, **atoms.arrays, **results}
    del fields["numbers"], fields["positions"]
    if "initial_charges" in fields:
        fields["summed_charges"] = fields["initial_charges"].sum().round()
    if atoms.constraints:
        fields["is_fixed"] = _get_fixed_mask(atoms)
    return Block(
        numbers=atoms.numbers,
        positions=atoms.positions[None],
        fields={
            str(key): convert_to_array(value)[None]
            for key, value in fields.items()
            if isinstance(value, FIELD_TYPES)
        },
        declared_units=find_declared_units(atoms.info),
        cell=atoms.cell.array,
        pbc=atoms.pbc,
        **options,
    )
