"""Conversion between SMILES and geometries, and checks of their consistency."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

from zoo.errors import ZooError

MAX_SMILES_LENGTH = 100_000
# A stretch is a distance divided by the sum of the covalent radii.
MIN_BOND_STRETCH, MAX_BOND_STRETCH = 0.6, 1.5  # For the bonds in a SMILES.
MIN_NONBONDED_STRETCH = 1.05
MAX_PERCEIVED_STRETCH = 1.27  # For bond perception from a geometry.
BROKEN_BOND_STRETCH = 2.0  # Exceeded with a wrong atom order, but not in a stable trajectory.


class MolecularGraph(NamedTuple):
    numbers: tuple[int, ...]  # [atoms] atomic numbers
    bonds: tuple[tuple[int, int], ...]  # [bonds] atom indices


@lru_cache(maxsize=4096)
def parse_smiles(smiles: str) -> Chem.Mol:
    """Parse `smiles` in atom map order, or if unmapped in RDKit's order with hydrogens last."""
    parameters: Any = Chem.SmilesParserParams()
    parameters.removeHs, parameters.parseName = False, False
    with rdBase.BlockLogs():
        molecule = (
            Chem.MolFromSmiles(smiles, parameters) if len(smiles) < MAX_SMILES_LENGTH else None
        )
    if not molecule or not molecule.GetNumAtoms():
        raise ZooError(f"{smiles[:80]!r} is not a valid SMILES")
    if not get_atomic_numbers(molecule).all():
        raise ZooError(f"{smiles[:80]!r} has a wildcard atom")
    map_numbers = [atom.GetAtomMapNum() for atom in molecule.GetAtoms()]
    if not any(map_numbers):
        return Chem.AddHs(Chem.RemoveHs(molecule))
    if sorted(map_numbers) != list(range(1, Chem.AddHs(molecule).GetNumAtoms() + 1)):
        raise ZooError(
            f"{smiles[:80]!r} must map every atom, including hydrogens, from 1 to N "
            f"(N = {Chem.AddHs(molecule).GetNumAtoms()})"
        )
    for atom in molecule.GetAtoms():
        atom.SetAtomMapNum(0)
    return Chem.RenumberAtoms(molecule, np.argsort(map_numbers).tolist())


def get_atomic_numbers(molecule: Chem.Mol) -> np.ndarray:
    return np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()])


@lru_cache(maxsize=4096)
def embed_molecule(smiles: str, conformer_count: int = 1) -> Chem.Mol:
    """Embed `conformer_count` conformers with a fixed seed, and keep the MMFF minimum."""
    molecule, energies = Chem.Mol(parse_smiles(smiles)), [0.0]
    with rdBase.BlockLogs():
        if not (
            conformer_ids := list(
                rdDistGeom.EmbedMultipleConfs(molecule, conformer_count, randomSeed=1)
            )
        ):
            raise ZooError(f"RDKit cannot embed a conformer for {smiles}")
        if rdForceFieldHelpers.MMFFHasAllMoleculeParams(molecule):
            energies = [
                energy for _, energy in rdForceFieldHelpers.MMFFOptimizeMoleculeConfs(molecule)
            ]
    return Chem.Mol(molecule, confId=conformer_ids[np.argmin(energies)])


@lru_cache(maxsize=4096)
def generate_conformer(smiles: str, conformer_count: int = 1) -> Atoms:
    """Return `embed_molecule` as `Atoms`. The result is cached, so copy it before mutating it."""
    molecule = embed_molecule(smiles, conformer_count)
    return Atoms(get_atomic_numbers(molecule), molecule.GetConformer().GetPositions())


def write_mapped_smiles(molecule: Chem.Mol) -> str:
    mapped = Chem.Mol(molecule)
    for atom in mapped.GetAtoms():
        atom.SetAtomMapNum(atom.GetIdx() + 1)
    return Chem.MolToSmiles(mapped)


def canonicalize_smiles(smiles: str) -> str:
    with rdBase.BlockLogs():
        return Chem.MolToSmiles(Chem.RemoveHs(parse_smiles(smiles)), isomericSmiles=False)


def _compute_stretches(numbers: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return distances over covalent bond lengths [atoms, atoms], with an infinite diagonal."""
    radii = covalent_radii[numbers]
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    return distances / (radii[:, None] + radii) + np.diag(np.full(len(radii), np.inf))


def check_geometry(smiles: str, positions: np.ndarray) -> None:
    """Raise ZooError if the bonds in `positions` [atoms, 3], in Å, differ from `smiles`."""
    molecule = parse_smiles(smiles)
    numbers, is_bonded = get_atomic_numbers(molecule), Chem.GetAdjacencyMatrix(molecule) > 0
    stretches = _compute_stretches(numbers, positions)
    is_broken = (stretches < MIN_BOND_STRETCH) | (stretches > MAX_BOND_STRETCH)
    if len(pairs := np.argwhere(np.where(is_bonded, is_broken, stretches < MIN_NONBONDED_STRETCH))):
        raise create_bond_mismatch_error(numbers, positions, pairs[0], is_bonded[*pairs[0]])


def create_bond_mismatch_error(
    numbers: np.ndarray, positions: np.ndarray, pair: np.ndarray, bonded: bool
) -> ZooError:
    first, second = (f"{chemical_symbols[numbers[index]]}{index + 1}" for index in pair)
    return ZooError(
        f"the geometry contradicts the SMILES, in which {first} and {second} are "
        f"{'bonded' if bonded else 'not bonded'}: their distance is "
        f"{np.linalg.norm(np.diff(positions[pair], axis=0)):.2f} Å. Check the length unit and the "
        "atom order: the map order of a mapped SMILES, otherwise RDKit's with hydrogens last"
    )


def _perceive_graph(atoms: Atoms) -> MolecularGraph:
    is_bonded = np.triu(_compute_stretches(atoms.numbers, atoms.positions) < MAX_PERCEIVED_STRETCH)
    bonds = tuple((first, second) for first, second in np.argwhere(is_bonded).tolist())
    return MolecularGraph(tuple(atoms.numbers.tolist()), bonds)


def _build_skeleton(graph: MolecularGraph) -> Chem.RWMol:
    """Return `graph` as an RDKit molecule with single bonds and no implicit hydrogens."""
    molecule = Chem.RWMol()
    for number in graph.numbers:
        molecule.GetAtomWithIdx(molecule.AddAtom(Chem.Atom(number))).SetNoImplicit(True)
    for first, second in graph.bonds:
        molecule.AddBond(first, second, Chem.BondType.SINGLE)
    return molecule


@lru_cache(maxsize=4096)
def _write_skeleton_smiles(graph: MolecularGraph) -> str:
    return Chem.MolToSmiles(_build_skeleton(graph))


def hash_connectivity(atoms: Atoms) -> str:
    """Return a key for the bond graph of `atoms`, invariant to atom order and conformation."""
    return _write_skeleton_smiles(_perceive_graph(atoms))


@lru_cache(maxsize=4096)
def _perceive_graph_smiles(graph: MolecularGraph, charge: int) -> str | None:
    from zoo.data.bond_orders import assign_bond_orders  # scipy.optimize is slow to import.

    with rdBase.BlockLogs():
        molecule = assign_bond_orders(_build_skeleton(graph), charge)
    return None if molecule is None else write_mapped_smiles(molecule)


def perceive_smiles(atoms: Atoms, charge: int) -> str:
    """Return the mapped SMILES of non-periodic, closed-shell `atoms` with the total `charge`."""
    if not atoms.pbc.any() and (smiles := _perceive_graph_smiles(_perceive_graph(atoms), charge)):
        return smiles
    raise ZooError(f"bond perception failed for the total charge {charge}. Specify `smiles`")
