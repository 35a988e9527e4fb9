"""Formal charges averaged over resonance forms, after Gilson, Gilson and Potter (2003)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem.MolStandardize import rdMolStandardize

from zoo.errors import ZooError

MAX_RESONANCE_FORMS = 20_000
# An atom type is (atomic number, formal charge, sorted bond orders). Donating or accepting an
# electron pair adds or removes one charged atom. Only forms with the fewest charged atoms count.
DONOR_TYPES = {(8, -1, (1,)), (16, -1, (1,)), (7, 0, (1, 1, 1)), (7, -1, (1, 1)), (7, -1, (2,))}
ACCEPTOR_TYPES = {(8, 0, (2,)), (16, 0, (2,)), (7, 1, (1, 1, 2)), (7, 0, (1, 2)), (7, 0, (3,))}
UNCONJUGATED_TYPES = {(1, 0, (1,)), (6, 0, (1, 1, 1, 1))}  # Hydrogens and saturated carbons.


class ResonanceForm(NamedTuple):
    charges: tuple[int, ...]  # By atom.
    bond_orders: tuple[int, ...]  # By bond.


def _normalize_molecule(molecule: Chem.Mol) -> Chem.Mol:
    """Convert groups such as sulfoxides to RDKit's standard form, as in NAGL's training data."""
    labeled = Chem.Mol(molecule)
    for atom in labeled.GetAtoms():
        atom.SetIsotope(atom.GetIdx() + 1)
    with rdBase.BlockLogs():
        normalized = rdMolStandardize.Normalize(labeled)
    order = np.argsort([atom.GetIsotope() for atom in normalized.GetAtoms()])
    normalized = Chem.RenumberAtoms(normalized, order.tolist())
    Chem.Kekulize(normalized, clearAromaticFlags=True)
    return normalized


class _ResonanceEnumerator:
    def __init__(self, molecule: Chem.Mol) -> None:
        atoms = list(molecule.GetAtoms())
        self.numbers = [atom.GetAtomicNum() for atom in atoms]
        self.adjacency = [  # For each atom, the bond index by neighbor index.
            {bond.GetOtherAtomIdx(atom.GetIdx()): bond.GetIdx() for bond in atom.GetBonds()}
            for atom in atoms
        ]
        self.initial_form = ResonanceForm(
            tuple(atom.GetFormalCharge() for atom in atoms),
            tuple(int(bond.GetBondTypeAsDouble()) for bond in molecule.GetBonds()),
        )

    def _get_atom_type(self, atom: int, form: ResonanceForm) -> tuple:
        orders = sorted(form.bond_orders[bond] for bond in self.adjacency[atom].values())
        return self.numbers[atom], form.charges[atom], tuple(orders)

    def find_conjugated_fragments(self) -> Iterator[list[int]]:
        """Yield the connected components that remain without the `UNCONJUGATED_TYPES`."""
        unvisited = {
            atom
            for atom in range(len(self.numbers))
            if self._get_atom_type(atom, self.initial_form) not in UNCONJUGATED_TYPES
        }
        while unvisited:
            fragment = [unvisited.pop()]
            for atom in fragment:
                fragment += unvisited.intersection(self.adjacency[atom])
                unvisited.difference_update(fragment)
            yield fragment

    def _enumerate_transfers(
        self, form: ResonanceForm, atoms: list[int], bonds: list[int]
    ) -> Iterator[ResonanceForm]:
        """Yield the forms that electron transfer from the donor `atoms[0]` produces.

        The path `atoms` is extended along `bonds` whose orders alternate between n and n + 1.
        """
        orders, parity = form.bond_orders, len(bonds) % 2
        if bonds and not parity and self._get_atom_type(atoms[-1], form) in ACCEPTOR_TYPES:
            new_charges, new_orders = map(list, form)
            new_charges[atoms[0]] += 1
            new_charges[atoms[-1]] -= 1
            for step, bond in enumerate(bonds):
                new_orders[bond] += -1 if step % 2 else 1
            yield ResonanceForm(tuple(new_charges), tuple(new_orders))
        for neighbor, bond in self.adjacency[atoms[-1]].items():
            if neighbor not in atoms and (not bonds or orders[bond] == orders[bonds[0]] + parity):
                yield from self._enumerate_transfers(form, [*atoms, neighbor], [*bonds, bond])

    def find_minimal_charges(self, fragment: list[int]) -> np.ndarray:
        """Return the unique charges [forms, atoms of `fragment`] with the fewest charged atoms."""
        visited, stack = {self.initial_form}, [self.initial_form]
        while stack:
            form = stack.pop()
            for atom in fragment:
                if self._get_atom_type(atom, form) in DONOR_TYPES:
                    new_forms = set(self._enumerate_transfers(form, [atom], [])) - visited
                    visited |= new_forms
                    stack += new_forms
            if len(visited) > MAX_RESONANCE_FORMS:
                raise ZooError(
                    f"the molecule exceeds the limit of {MAX_RESONANCE_FORMS:,} resonance forms"
                )
        charges = np.unique(np.array([form.charges for form in visited])[:, fragment], axis=0)
        charged_counts = np.count_nonzero(charges, axis=1)
        return charges[charged_counts == charged_counts.min()]


def average_formal_charges(molecule: Chem.Mol) -> np.ndarray:
    enumerator = _ResonanceEnumerator(_normalize_molecule(molecule))
    charges = np.array(enumerator.initial_form.charges, dtype=float)
    for fragment in enumerator.find_conjugated_fragments():
        charges[fragment] = enumerator.find_minimal_charges(fragment).mean(axis=0)
    return charges
