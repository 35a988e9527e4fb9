"""A structure with assigned parameters, and its validation against the SMILES."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.constraints import FixBondLengths
from ase.data import chemical_symbols, covalent_radii
from rdkit.Chem import GetFormalCharge

from zoo.data.electronic_state import read_state
from zoo.data.graph import MIN_DISTANCE, require_finite_positions, validate_cell
from zoo.data.molecules import BROKEN_BOND_STRETCH, create_bond_mismatch_error, parse_smiles
from zoo.errors import ZooError
from zoo.potentials.smirnoff.topology import Topology

MAX_NONPERIODIC_ATOMS = 4000  # Without a cell, all pairs interact.


class ParameterizedSystem(NamedTuple):
    topology: Topology
    charges: np.ndarray  # [atoms] e
    positions: np.ndarray  # [atoms, 3] Å, with every molecule unwrapped
    cell: np.ndarray  # [3, 3] Å, zero for a nonperiodic system
    is_rigid: bool  # True if the constraints are enforced, so that their terms are omitted.


def check_atom_order(topology: Topology, atoms: Atoms) -> None:
    if len(mismatches := np.flatnonzero(topology.numbers != atoms.numbers)):
        index = mismatches[0]
        raise ZooError(
            f"atom {index + 1} is {atoms.symbols[index]}, but the SMILES has "
            f"{chemical_symbols[topology.numbers[index]]}. Expected the atom order of a mapped "
            "SMILES, otherwise RDKit's order with hydrogens last"
        )


def check_electronic_state(molecules: tuple[str, ...], atoms: Atoms) -> None:
    """Raise ZooError if the charge or multiplicity of `atoms` contradicts SMILES `molecules`."""
    charge, spin, is_multiplicity = read_state(atoms)
    formal_charge, multiplicity = 0, 1
    for smiles, count in Counter(molecules).items():
        molecule = parse_smiles(smiles)
        formal_charge += count * GetFormalCharge(molecule)
        multiplicity += count * sum(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms())
    if charge not in (None, formal_charge):
        raise ZooError(f"has the charge {charge:g}, and its SMILES has {formal_charge}")
    if is_multiplicity and spin != multiplicity:
        raise ZooError(f"has the multiplicity {spin:g}, and its SMILES has {multiplicity}")


def has_enforced_constraints(topology: Topology, atoms: Atoms) -> bool:
    """Return True if `info["rigid"]` is set, or FixBondLengths covers `topology.constraints`."""
    is_rigid = bool(atoms.info.get("rigid"))
    if fixed_pairs := [c.pairs for c in atoms.constraints if isinstance(c, FixBondLengths)]:
        pairs = set(map(tuple, np.sort(np.concatenate(fixed_pairs)).tolist()))
        is_rigid |= pairs.issuperset(map(tuple, topology.constraints.tolist()))
    return is_rigid


def build_system(
    topology: Topology, charges: np.ndarray, atoms: Atoms, is_rigid: bool
) -> ParameterizedSystem:
    """Validate the cell and the bond lengths of `atoms`, and unwrap its molecules."""
    positions, cell = atoms.positions.copy(), validate_cell(atoms)[0]
    require_finite_positions(atoms)
    if atoms.pbc.all():
        parents = topology.parents
        shifts = np.round((positions[parents] - positions) @ np.linalg.inv(cell)) @ cell
        while shifts[parents].any() or (parents[parents] != parents).any():
            shifts, parents = shifts + shifts[parents], parents[parents]
        positions += shifts
    elif atoms.pbc.any():
        raise ZooError(
            f"SMIRNOFF requires periodicity in all directions or none, not pbc={atoms.pbc}"
        )
    elif len(atoms) > MAX_NONPERIODIC_ATOMS:
        raise ZooError(
            f"a nonperiodic structure has {len(atoms):,} atoms, "
            f"above the limit of {MAX_NONPERIODIC_ATOMS:,}"
        )
    bonds = topology.bonds
    lengths = np.linalg.norm(np.subtract(*positions[bonds.T]), axis=1)
    max_lengths = BROKEN_BOND_STRETCH * covalent_radii[atoms.numbers[bonds]].sum(axis=1)
    if len(invalid_bonds := bonds[(lengths > max_lengths) | (lengths < MIN_DISTANCE)]):
        raise create_bond_mismatch_error(atoms.numbers, positions, invalid_bonds[0], bonded=True)
    return ParameterizedSystem(topology, charges, positions, cell, is_rigid)
