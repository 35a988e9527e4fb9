"""Substrates, and template guesses for the abstraction of their hydrogens."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ase import Atoms
from rdkit import Chem, rdBase
from rdkit.Chem import AllChem
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

MAX_HEAVY_ATOMS = 5
# Each radical, with the SMILES of its product. The first atom is the hydrogen acceptor.
RADICALS = {"[O]O": "OO", "[O]OC": "OOC"}
# With other radicals, or with these hydrogens, xTB mostly has no barrier and so no saddle.
BARRIERLESS_SMARTS = "[#1][$([#16]),$([#6]=,#,:[#6]),$([#6]#*)]"
UNSTABLE_SMARTS = [
    "[!#6]~[!#6]",
    "*=*=*",
    "[CX4]([!#6])([!#6])[!#6]",
    "C=C[OH,SH]",
    "[r3,r4]=,#*",
    "[R]#*",
]
BOND_STRETCH_FACTOR = 1.2  # Applies to the breaking and the forming bond.
ROTATION_COUNT = 6  # About the X-H-Y axis. The one with the largest minimum distance is used.


class Reaction(NamedTuple):
    substrate: str
    hydrogen: int  # The atom index after `Chem.AddHs`.
    radical: str
    seed: int


def _enumerate_extensions(molecule: Chem.Mol) -> Iterator[Chem.RWMol]:
    """Yield the copies of `molecule` with one additional atom, or with a first ring closure."""
    atom_count, bond_types = molecule.GetNumAtoms(), Chem.BondType
    numbers = (6, 7, 8, 16) if atom_count < MAX_HEAVY_ATOMS else ()
    for anchor in range(atom_count):
        for number in numbers:
            for bond in (bond_types.SINGLE, bond_types.DOUBLE, bond_types.TRIPLE):
                extended = Chem.RWMol(molecule)
                extended.AddBond(anchor, extended.AddAtom(Chem.Atom(number)), bond)
                yield extended
        if molecule.GetRingInfo().NumRings():
            continue
        for other in range(anchor):
            if molecule.GetBondBetweenAtoms(anchor, other) is None:
                ring = Chem.RWMol(molecule)
                ring.AddBond(anchor, other, bond_types.SINGLE)
                yield ring


def enumerate_substrates() -> list[str]:
    """Return the SMILES of every small, stable molecule of C, N, O and divalent S."""
    unstable = [Chem.MolFromSmarts(smarts) for smarts in [*UNSTABLE_SMARTS, "[S;!v2]"]]
    visited, stack = {"C"}, ["C"]
    with rdBase.BlockLogs():
        while stack:
            for candidate in _enumerate_extensions(Chem.MolFromSmiles(stack.pop())):
                molecule = Chem.MolFromSmiles(Chem.MolToSmiles(candidate))
                if molecule is None or any(map(molecule.HasSubstructMatch, unstable)):
                    continue
                if (smiles := Chem.MolToSmiles(molecule)) not in visited:
                    visited.add(smiles)
                    stack.append(smiles)
    return sorted(visited)


def sample_reactions(substrate_count: int, max_per_substrate: int, seed: int) -> list[Reaction]:
    """Sample substrates, and up to `max_per_substrate` (hydrogen, radical) pairs for each."""
    rng, reactions = np.random.RandomState(seed), []
    for smiles in rng.permutation(enumerate_substrates())[:substrate_count].tolist():
        molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
        ranks = Chem.CanonicalRankAtoms(molecule, breakTies=False)
        excluded = dict(molecule.GetSubstructMatches(Chem.MolFromSmarts(BARRIERLESS_SMARTS)))
        hydrogens = [atom.GetIdx() for atom in molecule.GetAtoms() if atom.GetAtomicNum() == 1]
        hydrogens = [index for index in hydrogens if index not in excluded]
        distinct_hydrogens = {ranks[index]: index for index in hydrogens}.values()
        pairs = [(hydrogen, radical) for hydrogen in distinct_hydrogens for radical in RADICALS]
        for choice in rng.permutation(len(pairs))[:max_per_substrate]:
            reactions.append(Reaction(smiles, *pairs[choice], seed=int(rng.randint(2**31))))
    return reactions


def _embed_conformer(smiles: str, seed: int) -> tuple[Chem.Mol, Atoms]:
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(molecule, randomSeed=seed)
    AllChem.MMFFOptimizeMolecule(molecule)
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    return molecule, Atoms(numbers, molecule.GetConformer().GetPositions())


def build_guess(reaction: Reaction) -> tuple[Atoms, list[int]]:
    """Return a guess with a linear X-H-Y bridge, and the indices of those three atoms."""
    molecule, substrate = _embed_conformer(reaction.substrate, reaction.seed)
    donor = molecule.GetAtomWithIdx(reaction.hydrogen).GetNeighbors()[0].GetIdx()
    breaking_bond = substrate.positions[reaction.hydrogen] - substrate.positions[donor]
    substrate.positions[reaction.hydrogen] += (BOND_STRETCH_FACTOR - 1) * breaking_bond
    axis = breaking_bond / np.linalg.norm(breaking_bond)

    product, radical = _embed_conformer(RADICALS[reaction.radical], reaction.seed)
    hydrogen_index = max(atom.GetIdx() for atom in product.GetAtomWithIdx(0).GetNeighbors())
    radical.positions -= radical.positions[0].copy()
    forming_bond = radical.positions[hydrogen_index].copy()
    del radical[hydrogen_index]
    aligned = Rotation.align_vectors(-axis, forming_bond)[0].apply(radical.positions)
    origin = (
        substrate.positions[reaction.hydrogen]
        + BOND_STRETCH_FACTOR * np.linalg.norm(forming_bond) * axis
    )

    angles = np.random.RandomState(reaction.seed).uniform(0, 2 * np.pi, ROTATION_COUNT)
    candidates = [origin + Rotation.from_rotvec(angle * axis).apply(aligned) for angle in angles]
    other_positions = np.delete(substrate.positions, [donor, reaction.hydrogen], axis=0)
    radical.positions = max(
        candidates, key=lambda positions: cdist(positions[1:], other_positions).min()
    )
    return substrate + radical, [donor, reaction.hydrogen, len(substrate)]
