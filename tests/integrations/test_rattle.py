import numpy as np
import pytest
from ase.build import molecule
from ase.constraints import FixAtoms, FixBondLengths

from zoo.integrations.rattle import RattleConstraint

PAIRS = np.array(
    [[0, 6], [0, 7], [6, 7], [1, 4], [2, 3]]
)  # Includes a triangle, as in rigid water.


def perturb_atoms(atoms, constraints, seed):
    atoms, rng = atoms.copy(), np.random.default_rng(seed)
    atoms.constraints = constraints
    atoms.set_positions(atoms.positions + rng.normal(0, 0.05, (len(atoms), 3)))
    atoms.set_momenta(rng.normal(size=(len(atoms), 3)))
    return atoms


@pytest.mark.parametrize("seed", range(4))
def test_rattle_matches_ase_across_periodic_boundaries(seed):
    atoms = molecule("CH3CH2OH", cell=[7, 8, 9], pbc=bool(seed % 2))
    lengths = np.array([atoms.get_distance(*pair) for pair in PAIRS])
    atoms.wrap()
    actual = perturb_atoms(atoms, [RattleConstraint(PAIRS, bondlengths=lengths)], seed)
    expected = perturb_atoms(atoms, [FixBondLengths(PAIRS, 1e-12, lengths)], seed)
    np.testing.assert_allclose(actual.positions, expected.positions, atol=1e-8)
    np.testing.assert_allclose(actual.get_momenta(), expected.get_momenta(), atol=1e-7)


def test_rattle_preserves_fixed_atoms_and_bond_lengths():
    atoms, fixed_indices = molecule("CH3CH2OH"), [0, 2, 3]
    lengths = np.array([atoms.get_distance(*pair) for pair in PAIRS])
    atoms.constraints = [FixAtoms(fixed_indices)]
    perturbed = perturb_atoms(
        atoms, [*atoms.constraints, RattleConstraint(PAIRS, bondlengths=lengths)], 0
    )
    np.testing.assert_array_equal(
        perturbed.positions[fixed_indices], atoms.positions[fixed_indices]
    )
    assert not perturbed.get_momenta()[fixed_indices].any()
    np.testing.assert_allclose(
        [perturbed.get_distance(*pair) for pair in PAIRS], lengths, atol=1e-8
    )
