"""Perception of Lewis structures from geometries."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from rdkit import Chem

from zoo.data.molecules import (
    canonicalize_smiles,
    generate_conformer,
    parse_smiles,
    perceive_smiles,
)
from zoo.errors import ZooError


@pytest.mark.parametrize(
    "smiles",
    [
        "CS(C)=O",
        "CS(=O)[O-]",
        "CS(=O)c1cc[n+]([O-])cc1",
        "C[N+](C)(C)[O-]",
        "Nc1cc[n+]([O-])cc1",
        "[O-][n+]1cc[n+]([O-])cc1",
        "CN=[N+](C)[O-]",
        "O=[N+]([O-])c1cccc([N+](=O)[O-])c1",
        "O=[N+]([O-])c1ccc([O-])cc1",
        "CN=[N+]=[N-]",
        "CC(=O)N(C)[O-]",
        "CC(=O)[N-]S(C)(=O)=O",
        "COP(=O)(NC(C)=O)SC",
        "C[P+](C)(C)C",
        "[NH3+]CC(=O)[O-]",
        "[Fe+2]",
    ],
)
def test_perceive_smiles_returns_conventional_structure_for_any_atom_order(smiles):
    atoms, charge = generate_conformer(smiles), Chem.GetFormalCharge(parse_smiles(smiles))
    for seed in range(3):
        permuted = atoms[np.random.default_rng(seed).permutation(len(atoms))]
        perceived = perceive_smiles(permuted, charge)
        assert canonicalize_smiles(perceived) == canonicalize_smiles(smiles)
        symbols = [atom.GetSymbol() for atom in parse_smiles(perceived).GetAtoms()]
        assert symbols == permuted.get_chemical_symbols()


def test_perceive_smiles_rejects_open_shell_structures():
    methyl, distant_methyl = molecule("CH3"), molecule("CH3")
    distant_methyl.translate([0, 0, 5])
    for atoms in (methyl, methyl + distant_methyl, Atoms("C")):
        with pytest.raises(ZooError, match="Specify `smiles`"):
            perceive_smiles(atoms, 0)
