import re

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.optimize import BFGS

import zoo
from tests.potentials.smirnoff.helpers import (
    KCAL,
    SMALL_TEXT,
    assert_gradient_matches_finite_differences,
    compute_energies,
    generate_rattled_conformers,
    get_parameter_ids,
    load_small_force_field,
)
from zoo.potentials.smirnoff.topology import build_mdl_molecule

ROCK_SALT = """<SMIRNOFF><vdW><Atom smirks="[*:1]" sigma="1*angstrom" epsilon="0*kilojoule/mole"/>
</vdW><Electrostatics/><LibraryCharges>
<LibraryCharge smirks="[#11:1]" charge1="1*elementary_charge"/>
<LibraryCharge smirks="[#17:1]" charge1="-1*elementary_charge"/></LibraryCharges></SMIRNOFF>"""


def create_periodic_mixture():
    """Return two molecules in a triclinic cell that is smaller than the cutoff."""
    (atoms,), (ethylene,) = generate_rattled_conformers("CCO"), generate_rattled_conformers("C=C")
    ethylene.translate([0.5, 3.6, 3.4])
    atoms += ethylene
    atoms.cell, atoms.pbc = [[7, 0, 0], [1, 7.5, 0], [0.5, 0.3, 7]], True
    atoms.info["smiles"] = ["CCO", "C=C"]
    return atoms


def test_typing_uses_mdl_aromaticity_and_last_match():
    for smiles, is_aromatic in (("c1ccoc1", False), ("c1cnc[nH]1", False), ("c1ccccc1", True)):
        assert (
            any(atom.GetIsAromatic() for atom in build_mdl_molecule(smiles).GetAtoms())
            == is_aromatic
        )
    assert set(get_parameter_ids(load_small_force_field(), "C", "Angles").values()) == {"a-HCH"}


def test_rock_salt_energy_matches_madelung_constant():
    atoms = Atoms("NaCl", [[0, 0, 0], [2.8, 0, 0]], cell=2.8 * (1 - np.eye(3)), pbc=True)
    atoms.info["smiles"] = "[Na+].[Cl-]"
    energy = load_small_force_field([], ROCK_SALT).predict(atoms).energy.item()
    assert energy == pytest.approx(-1.747565 * 14.399645 / 2.8, rel=2e-5)


def test_periodic_forces_and_stress_match_finite_differences():
    atoms = create_periodic_mixture()
    atoms.calc = zoo.Calculator("small.offxml")
    expected = calculate_numerical_forces(atoms, 1e-5, iatoms=[0, 8, 10])
    np.testing.assert_allclose(atoms.get_forces()[[0, 8, 10]], expected, atol=1e-5)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms), atol=1e-6)


def test_periodic_force_parameter_gradients_match_finite_differences():
    potential, atoms = load_small_force_field(), create_periodic_mixture()
    assert_gradient_matches_finite_differences(
        lambda: potential.predict(atoms).forces.square().sum(), potential
    )


@pytest.mark.parametrize("seed", range(3))
def test_energy_is_invariant_to_permutation_and_rotation(seed):
    potential, (atoms,) = load_small_force_field(), generate_rattled_conformers("CCCO", seed=seed)
    transformed = atoms[np.random.default_rng(seed).permutation(len(atoms))]
    transformed.rotate(40 * seed + 10, (1, 2, 3))
    del transformed.info["smiles"]  # The bonds are then perceived from the geometry.
    assert compute_energies(potential, [transformed]) == pytest.approx(
        compute_energies(potential, [atoms]), abs=1e-9
    )


def test_linearize_preserves_values_and_gradients():
    potential = load_small_force_field()
    frames = generate_rattled_conformers("CCO", 2) + generate_rattled_conformers("C=C")

    def compute_loss_and_gradients():
        energy, forces, _ = potential.predict(frames)
        loss = energy.square().sum() + forces.sin().sum()
        return [loss, *torch.autograd.grad(loss, list(potential.parameters()))]

    expected = compute_loss_and_gradients()
    with potential.linearize():
        torch.testing.assert_close(compute_loss_and_gradients(), expected)


def test_export_files_changes_only_fitted_values():
    potential = load_small_force_field(
        [{"section": "ProperTorsions", "attribute": "k2", "ids": ["t-CCOH"]}]
    )
    assert potential.export_files() == {"small.offxml": SMALL_TEXT}
    potential.trained_parameters["ProperTorsions.k"].data[0] = 0.25 * KCAL
    text = potential.export_files()["small.offxml"]
    assert text == SMALL_TEXT.replace('k2="0.0 *', 'k2="0.25 *')
    frames = generate_rattled_conformers("CCO")
    assert compute_energies(load_small_force_field([], text), frames) == pytest.approx(
        compute_energies(potential, frames)
    )


def test_constrain_fixes_bond_lengths_during_minimization():
    (atoms,) = generate_rattled_conformers("CO")
    atoms.calc = zoo.Calculator("small.offxml")
    atoms.calc.constrain(atoms)
    BFGS(atoms, logfile=None).run(fmax=0.01)
    assert atoms.get_distance(1, 5) == pytest.approx(0.96)
    assert atoms.get_distance(0, 2) == pytest.approx(1.09)


def test_rigid_water_raises_without_constraints(tmp_path):
    path = tmp_path / "rigid.offxml"
    path.write_text(SMALL_TEXT.replace("[#8X2:1]-[#1:2]", "[#8X2H1:1]-[#1:2]"))
    (atoms,) = generate_rattled_conformers("O")
    atoms.calc = zoo.Calculator(path)
    with pytest.raises(zoo.ZooError, match="rigid"):
        atoms.get_potential_energy()
    atoms.calc.constrain(atoms)
    assert atoms.get_potential_energy() == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<Electrostatics", "<GBSA/><Electrostatics", "line 41: the section GBSA is not supported"),
        ('length="1.53 * angstrom"', 'length="1.53"', "line 11: length must be a length"),
        ("1.53 * angstrom", "1.53 * furlong", "unknown unit furlong"),
        ("[#6X4:1]-[#6X4:2]", "[#6X4:1]-[", "not a valid SMIRKS"),
        ("</Bonds>", "</Bond>", "is not valid XML"),
        ("</Bonds>", "", "A closing tag may be missing"),
        ('"harmonic"', '"morse"', "potential='morse' is not supported"),
        ("<SMIRNOFF", '<!DOCTYPE a [<!ENTITY b "c">]><SMIRNOFF', "DOCTYPE"),
    ],
)
def test_invalid_offxml_error_reports_file_and_line(old, new, message):
    with pytest.raises(zoo.ZooError, match=f"small.offxml.*{re.escape(message)}"):
        load_small_force_field([], SMALL_TEXT.replace(old, new))


def test_invalid_molecule_error_reports_cause():
    potential, (atoms,) = load_small_force_field(), generate_rattled_conformers("CCO")
    with pytest.raises(zoo.ZooError, match="no vdW parameter matches N2 of CN"):
        potential.predict(generate_rattled_conformers("CN"))
    with pytest.raises(zoo.ZooError, match=r"CC\(C\)C requires explicit `charges`"):
        potential.predict(generate_rattled_conformers("CC(C)C"))
    atoms.positions[[3, 8]] = atoms.positions[[8, 3]]
    with pytest.raises(zoo.ZooError, match="contradicts the SMILES"):
        potential.predict(atoms)


@pytest.mark.gpu
def test_cuda_prediction_matches_cpu():
    potential, atoms = load_small_force_field(), create_periodic_mixture()
    expected = potential.predict(atoms, stress=True)
    torch.testing.assert_close(potential.cuda().predict(atoms, True), expected, check_device=False)
