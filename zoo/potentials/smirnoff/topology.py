"""Parameter assignment: the SMIRKS match of each atom, bond, angle and torsion of a molecule."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols
from rdkit import Chem
from scipy.sparse.csgraph import breadth_first_order

from zoo.data.molecules import canonicalize_smiles, get_atomic_numbers, parse_smiles
from zoo.errors import ZooError
from zoo.potentials.smirnoff.force_field import (
    BONDED_ATOM_COUNTS,
    TAGGED_ATOM_COUNTS,
    SmirksParameter,
    SmirnoffForceField,
)

MAX_MOLECULE_ATOMS = 2000

AtomTuple = tuple[int, ...]
Matches = dict[AtomTuple, SmirksParameter]


class BondedTerms(NamedTuple):
    atoms: np.ndarray  # [terms, 2 to 4]
    rows: np.ndarray  # [terms] in the tables of the section
    factors: np.ndarray  # [terms] multipliers of the energies
    is_constrained: np.ndarray  # [terms] True if constraints fix the internal coordinate


class Topology(NamedTuple):
    numbers: np.ndarray  # [atoms]
    vdw_rows: np.ndarray  # [atoms]
    parents: np.ndarray  # [atoms] in each molecule's spanning tree; the root is its own parent
    terms: dict[str, BondedTerms]
    exception_pairs: np.ndarray  # [pairs, 3] atoms i < j, and their separation of 1 to 3 bonds
    constraints: np.ndarray  # [constraints, 2]
    constraint_rows: np.ndarray  # [constraints] in the Bonds tables, or -1 for an explicit length
    explicit_lengths: np.ndarray  # [constraints] Å, or 0 if the Bonds tables have the length
    requires_constraints: bool  # True if only constraints, and no energy term, define a geometry.

    @property
    def bonds(self) -> np.ndarray:
        """The atom indices [bonds, 2] of the 1-2 pairs."""
        return self.exception_pairs[self.exception_pairs[:, 2] == 1, :2]


def build_mdl_molecule(smiles: str) -> Chem.Mol:
    """Parse `smiles` with SMIRNOFF's MDL aromaticity model, which excludes furan and imidazole."""
    molecule = Chem.Mol(parse_smiles(smiles))
    if (atom_count := molecule.GetNumAtoms()) > MAX_MOLECULE_ATOMS:
        raise ZooError(
            f"a molecule has {atom_count:,} atoms, above the limit of {MAX_MOLECULE_ATOMS:,}"
        )
    if any(atom.GetNumRadicalElectrons() and atom.GetDegree() for atom in molecule.GetAtoms()):
        raise ZooError(f"SMIRNOFF does not support the radical {canonicalize_smiles(smiles)}")
    Chem.Kekulize(molecule, clearAromaticFlags=True)
    Chem.SetAromaticity(molecule, Chem.AromaticityModel.AROMATICITY_MDL)
    return molecule


def find_tagged_atoms(parameter: SmirksParameter, molecule: Chem.Mol) -> Iterator[AtomTuple]:
    """Yield the indices in `molecule` of the tagged atoms of each match, ordered by tag."""
    for match in molecule.GetSubstructMatches(parameter.pattern, False, True, maxMatches=1_000_000):
        yield tuple(match[index] for index in parameter.tagged_atoms)


def match_section(force_field: SmirnoffForceField, section: str, molecule: Chem.Mol) -> Matches:
    """Map each atom tuple of `molecule` to the last parameter of `section` that matches it.

    The tuple of an improper has the central atom second, and the other atoms sorted.
    """
    matches: Matches = {}
    for parameter in force_field.parameters[section]:
        for atoms in find_tagged_atoms(parameter, molecule):
            if section == "ImproperTorsions":
                first, *others = sorted([atoms[0], *atoms[2:]])
                matches[first, atoms[1], *others] = parameter
            else:
                matches[min(atoms, atoms[::-1])] = parameter
    return matches


def _enumerate_paths(molecule: Chem.Mol) -> dict[str, list[AtomTuple]]:
    """Return the bonded paths of 1 to 4 atoms, by the section that must parameterize them."""
    neighbors = [[other.GetIdx() for other in atom.GetNeighbors()] for atom in molecule.GetAtoms()]
    paths: list[AtomTuple] = [(atom,) for atom in range(len(neighbors))]
    section_paths = {"vdW": paths}
    for section in ("Bonds", "Angles", "ProperTorsions"):
        paths = [
            (*path, atom) for path in paths for atom in neighbors[path[-1]] if atom not in path
        ]
        section_paths[section] = [path for path in paths if path < path[::-1]]
    return section_paths


def _build_terms(
    force_field: SmirnoffForceField,
    section: str,
    matches: Matches,
    molecule: Chem.Mol,
    constrained_paths: set[AtomTuple],
) -> BondedTerms:
    term_atoms, rows, divisors, is_constrained = [], [], [], []
    for atoms, parameter in matches.items():
        permutations, default_divisor = [atoms], 1
        if section == "ImproperTorsions":  # The trefoil: three dihedrals that start at the center.
            a, center, b, c = atoms
            permutations = [(center, a, b, c), (center, b, c, a), (center, c, a, b)]
            default_divisor = 3
        elif section == "ProperTorsions":
            default_divisor = math.prod(
                molecule.GetAtomWithIdx(i).GetDegree() - 1 for i in atoms[1:3]
            )
        for row in parameter.rows:
            divisor = force_field.divisors[section][row] if len(atoms) == 4 else 1
            for permutation in permutations:
                term_atoms.append(permutation)
                rows.append(row)
                divisors.append(divisor or default_divisor)
                is_constrained.append(atoms in constrained_paths)
    return BondedTerms(
        np.array(term_atoms, int).reshape(-1, BONDED_ATOM_COUNTS[section]),
        np.array(rows, int),
        1 / np.array(divisors),
        np.array(is_constrained, bool),
    )


def build_topology(force_field: SmirnoffForceField, smiles: str) -> Topology:
    """Assign parameters to `smiles`. Raise ZooError if an unconstrained term has no match."""
    molecule = build_mdl_molecule(smiles)
    numbers, paths = get_atomic_numbers(molecule), _enumerate_paths(molecule)
    matches = {name: match_section(force_field, name, molecule) for name in TAGGED_ATOM_COUNTS}
    constraints, bonds = matches["Constraints"], matches["Bonds"]
    constrained_paths = {
        path
        for path in paths["Bonds"] + paths["Angles"]
        if all(pair in constraints for pair in combinations(sorted(path), 2))
    }
    # A constraint without a distance uses the length of the bond parameter.
    implicit_constraints = [pair for pair, parameter in constraints.items() if not parameter.values]
    for section, section_paths in paths.items():
        required_paths = [path for path in section_paths if path not in constrained_paths]
        if section == "Bonds":
            required_paths += implicit_constraints
        for path in required_paths:
            if path not in matches[section]:
                atoms = "-".join(f"{chemical_symbols[numbers[i]]}{i + 1}" for i in path)
                raise ZooError(
                    f"no {section} parameter matches {atoms} of {canonicalize_smiles(smiles)}"
                )

    separations = Chem.GetDistanceMatrix(molecule)
    pairs = np.argwhere(np.triu(separations <= 3, 1))
    parents = np.arange(len(numbers))
    for root, *_ in Chem.GetMolFrags(molecule):
        order, predecessors = breadth_first_order(separations == 1, root)
        parents[order[1:]] = predecessors[order[1:]]
    return Topology(
        numbers=numbers,
        vdw_rows=np.array([matches["vdW"][atom].rows[0] for atom in paths["vdW"]]),
        parents=parents,
        terms={
            name: _build_terms(force_field, name, matches[name], molecule, constrained_paths)
            for name in BONDED_ATOM_COUNTS
        },
        exception_pairs=np.column_stack([pairs, separations[*pairs.T]]).astype(int),
        constraints=np.array(list(constraints), int).reshape(-1, 2),
        constraint_rows=np.array(
            [-1 if p.values else bonds[pair].rows[0] for pair, p in constraints.items()], int
        ),
        explicit_lengths=np.array([sum(p.values) for p in constraints.values()], float),
        # Sage's generic bond and angle parameters match water too, but are not its water model.
        requires_constraints=any(len(path) == 3 or path not in bonds for path in constrained_paths),
    )


def concatenate_topologies(topologies: Sequence[Topology]) -> Topology:
    """Return one topology with the atoms of `topologies` in order."""
    if len(topologies) == 1:
        return topologies[0]
    columns: Any = Topology._make(zip(*topologies, strict=True))  # Each field is a tuple.
    starts = np.cumsum([0, *map(len, columns.numbers[:-1])])

    def concatenate_indices(arrays: Sequence[np.ndarray], mask: list[int] | int = 1) -> np.ndarray:
        """Concatenate `arrays`, adding the atom offsets to the columns where `mask` is 1."""
        joined, offsets = np.concatenate(arrays), starts.repeat([len(array) for array in arrays])
        return joined + (offsets if joined.ndim == 1 else offsets[:, None] * mask)

    def concatenate_terms(section: str) -> BondedTerms:
        atoms, *fields = zip(*(topology.terms[section] for topology in topologies), strict=True)
        return BondedTerms(concatenate_indices(atoms), *map(np.concatenate, fields))

    return Topology(
        np.concatenate(columns.numbers),
        np.concatenate(columns.vdw_rows),
        concatenate_indices(columns.parents),
        {section: concatenate_terms(section) for section in BONDED_ATOM_COUNTS},
        concatenate_indices(columns.exception_pairs, [1, 1, 0]),
        concatenate_indices(columns.constraints),
        np.concatenate(columns.constraint_rows),
        np.concatenate(columns.explicit_lengths),
        any(columns.requires_constraints),
    )
