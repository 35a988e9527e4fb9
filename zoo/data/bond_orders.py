"""Bond orders and formal charges of a closed-shell molecular graph, by integer programming.

SMIRKS patterns match one Lewis structure, so it must be the conventional one. RDKit's
`DetermineBondOrders` returns the first valid structure, which depends on the atom order: it
separates the charges of sulfoxides, dearomatizes N-oxides, and often fails on nitroarenes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from rdkit import Chem
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

CHARGE_COST = 10.0  # Per unit of formal charge. The smaller costs rank the resonance forms.
RING_DOUBLE_BOND_COSTS = {6: -1.0, 5: -0.5}  # By ring size, to favor aromatic forms.
N_OXIDE_ANION_COST = 0.75  # Below that of N-, so that the charge of an N-oxide is on oxygen.
MAX_SOLVER_NODES = 10_000


class ValenceState(NamedTuple):
    valence: int  # The sum of the atom's bond orders.
    charge: int
    cost: float = 0.0  # In addition to CHARGE_COST.


_STATES_BY_GROUP: dict[str, list[tuple]] = {
    "H": [(1, 0)],
    "He Ne Ar Kr Xe": [(0, 0)],
    "Li Na K Rb Cs": [(0, 1)],
    "Mg Ca Sr Ba Zn": [(0, 2)],
    "B Al": [(3, 0), (4, -1)],
    "C Si Ge Sn": [(4, 0), (3, -1, 5), (3, 1, 5)],
    "N": [(3, 0), (4, 1), (2, -1, 1)],
    "P As Sb": [(3, 0), (5, 0, 3), (4, 1, 1), (2, -1, 3), (6, -1, 6)],
    "O": [(2, 0), (1, -1, 1.5), (3, 1, 4)],
    "S Se Te": [(2, 0), (4, 0, 3), (6, 0, 6), (1, -1, 1.6), (3, 1, 2), (5, 1, 5)],
    "F": [(1, 0), (0, -1)],
    "Cl Br I": [(1, 0), (0, -1), (2, 1, 6), (3, 0, 9), (5, 0, 12), (7, 0, 15)],
}
VALENCE_STATES = {
    symbol: [ValenceState(*state) for state in states]
    for symbols, states in _STATES_BY_GROUP.items()
    for symbol in symbols.split()
}
UNBONDED_METAL_STATES = [ValenceState(0, charge) for charge in range(5)]


def _is_n_oxide_bond(bond: Chem.Bond) -> bool:
    bond_atoms = (bond.GetBeginAtom(), bond.GetEndAtom())
    return {(atom.GetSymbol(), atom.GetDegree()) for atom in bond_atoms} == {("N", 3), ("O", 1)}


def _list_valence_states(atom: Chem.Atom) -> Iterator[ValenceState]:
    """Yield the allowed valence states of `atom`, with their total costs."""
    is_n_oxide = any(map(_is_n_oxide_bond, atom.GetBonds()))
    for valence, charge, cost in VALENCE_STATES.get(atom.GetSymbol(), UNBONDED_METAL_STATES):
        if is_n_oxide and charge < 0:
            cost = N_OXIDE_ANION_COST
        elif is_n_oxide and charge == 0 and atom.GetSymbol() == "N":
            cost = 2 * CHARGE_COST  # Removing the charges of an N-oxide must not lower the cost.
        yield ValenceState(valence, charge, cost + CHARGE_COST * abs(charge))


def _list_multiple_bonds(bond: Chem.Bond) -> Iterator[tuple[Chem.BondType, float]]:
    """Yield the allowed multiple-bond types of `bond`, with their costs."""
    bond_atoms = (bond.GetBeginAtom(), bond.GetEndAtom())
    symbols = {atom.GetSymbol() for atom in bond_atoms}
    if "H" in symbols:
        return
    ring_costs = [cost for size, cost in RING_DOUBLE_BOND_COSTS.items() if bond.IsInRingSize(size)]
    yield Chem.BondType.DOUBLE, min(ring_costs, default=0.0)
    if all(atom.GetDegree() <= 2 for atom in bond_atoms):
        # Azides are written with two double bonds, and cyanamide anions with a triple bond.
        yield Chem.BondType.TRIPLE, 0.25 if symbols == {"N"} else -0.25


def assign_bond_orders(skeleton: Chem.Mol, total_charge: int) -> Chem.Mol | None:
    """Return the closed-shell Lewis structure of minimum cost, or None if none exists.

    Args:
        skeleton: The graph with explicit hydrogens and single bonds. Its atom order is preserved.
        total_charge: The net charge in e.
    """
    molecule = Chem.Mol(skeleton)
    molecule.UpdatePropertyCache(strict=False)
    Chem.GetSymmSSSR(molecule)
    # Variables and constraints are in canonical order, so ties do not depend on the input order.
    ranks = list(Chem.CanonicalRankAtoms(molecule))
    atoms = sorted(molecule.GetAtoms(), key=lambda atom: ranks[atom.GetIdx()])
    bonds = {
        tuple(sorted((ranks[bond.GetBeginAtomIdx()], ranks[bond.GetEndAtomIdx()]))): bond
        for bond in molecule.GetBonds()
    }
    atom_choices = [
        (rank, state) for rank, atom in enumerate(atoms) for state in _list_valence_states(atom)
    ]
    bond_choices = [
        (bond_index, pair, *choice)
        for bond_index, pair in enumerate(sorted(bonds))
        for choice in _list_multiple_bonds(bonds[pair])
    ]
    if not atom_choices:
        return None

    # One binary variable per choice. The rows constrain each atom's state count, each atom's
    # excess valence, the total charge, and each bond's type count.
    atom_count, charge_row = len(atoms), 2 * len(atoms)
    matrix = sparse.dok_array((charge_row + 1 + len(bonds), len(atom_choices) + len(bond_choices)))
    for column, (rank, state) in enumerate(atom_choices):
        matrix[rank, column] = 1
        matrix[atom_count + rank, column] = state.valence - atoms[rank].GetDegree()
        matrix[charge_row, column] = state.charge
    for column, (bond_index, pair, bond_type, _) in enumerate(bond_choices, len(atom_choices)):
        for rank in pair:
            matrix[atom_count + rank, column] = 1 - int(bond_type)
        matrix[charge_row + 1 + bond_index, column] = 1
    targets = [1] * atom_count + [0] * atom_count + [total_charge]
    costs = [state.cost for _, state in atom_choices] + [cost for *_, cost in bond_choices]
    solution = milp(
        costs,
        integrality=np.ones(len(costs)),
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(
            matrix.tocsr(), targets + [0] * len(bonds), targets + [1] * len(bonds)
        ),
        options={"mip_rel_gap": 0, "node_limit": MAX_SOLVER_NODES},
    )
    if not solution.success:
        return None

    for column in np.flatnonzero(solution.x > 0.5).tolist():
        if column < len(atom_choices):
            rank, state = atom_choices[column]
            atoms[rank].SetFormalCharge(state.charge)
        else:
            _, pair, bond_type, _ = bond_choices[column - len(atom_choices)]
            bonds[pair].SetBondType(bond_type)
    carbon_charges = {atom.GetFormalCharge() for atom in atoms if atom.GetSymbol() == "C"}
    is_diradical = carbon_charges >= {-1, 1}  # Both a carbocation and a carbanion.
    if is_diradical or Chem.SanitizeMol(molecule, catchErrors=True):
        return None
    return molecule
