"""Comparison with stored results of the OpenFF Toolkit and OpenMM."""

import json

import numpy as np
import pytest
import torch
from ase import Atoms

import zoo
from tests.potentials.smirnoff.helpers import KCAL, compute_energy_terms, get_parameter_ids
from zoo.data.molecules import generate_conformer

SECTIONS_BY_TERM = {
    "bonds": ["Bonds"],
    "angles": ["Angles"],
    "torsions": ["ProperTorsions", "ImproperTorsions"],
    "vdw": ["vdW"],
    "electrostatics": ["Electrostatics"],
}


def load_reference(real_data, name):
    reference = json.loads(real_data(name).read_text())
    return zoo.load(real_data(reference["force_field"])), reference


def assert_matches_reference(potential, atoms, expected, energy_tolerance):
    terms = compute_energy_terms(potential, atoms)
    for name, sections in SECTIONS_BY_TERM.items():
        actual = sum(terms[section] for section in sections)
        assert actual == pytest.approx(expected["energies"][name], abs=energy_tolerance), name
    with torch.no_grad():
        forces = potential.predict(atoms).forces.numpy() / KCAL
    np.testing.assert_allclose(forces, expected["forces"], rtol=0, atol=1e-3)


@pytest.mark.parametrize("version", ["2.0.0", "2.3.0"])
def test_molecules_match_openff_toolkit(real_data, version):
    potential, reference = load_reference(real_data, f"molecules_{version}.json")
    for molecule in reference["molecules"]:
        for section, rows in molecule["parameter_ids"].items():
            ids = get_parameter_ids(potential, molecule["mapped_smiles"], section)
            assert ids == {tuple(atoms): name for atoms, name in rows}, molecule["name"]
        atoms = Atoms(molecule["atomic_numbers"], molecule["positions"])
        atoms.info = {"smiles": molecule["mapped_smiles"], "rigid": molecule["name"] == "water"}
        atoms.arrays["partial_charges"] = np.array(molecule["charges"])
        assert_matches_reference(potential, atoms, molecule, 1e-4)


def test_nagl_charges_match_openff_toolkit(real_data):
    potential, reference = load_reference(real_data, "molecules_2.3.0.json")
    for molecule in reference["molecules"]:
        actual = potential.charge_assigner.assign_charges(Atoms(), (molecule["mapped_smiles"],))
        np.testing.assert_allclose(actual, molecule["charges"], atol=1e-3, rtol=0)


def test_ethanol_box_matches_openff_toolkit(real_data):
    potential, box = load_reference(real_data, "ethanol_box.json")
    numbers = box["atomic_numbers_per_molecule"] * box["n_molecules"]
    atoms = Atoms(numbers, box["positions"], cell=box["box"], pbc=True)
    atoms.wrap()  # Splits molecules across the periodic boundaries.
    atoms.info["smiles"] = box["mapped_smiles"]
    atoms.arrays["partial_charges"] = np.tile(box["charges_per_molecule"], box["n_molecules"])
    assert_matches_reference(potential, atoms, box["results"]["converged"], 0.01)


def test_calculator_includes_bond_terms_of_unenforced_constraints(real_data):
    molecule = load_reference(real_data, "molecules_2.0.0.json")[1]["molecules"][2]
    atoms = Atoms(molecule["atomic_numbers"], molecule["positions"])
    options = dict(smiles=molecule["mapped_smiles"], charges=molecule["charges"])
    atoms.calc = zoo.Calculator(real_data("openff-2.0.0.offxml"), **options)
    np.testing.assert_allclose(atoms.get_forces() / KCAL, molecule["forces"], atol=1e-3)


def test_load_rejects_virtual_sites(real_data):
    with pytest.raises(zoo.ZooError, match=r"tip4p_fb.offxml, line \d+: .*VirtualSites"):
        zoo.load(real_data("tip4p_fb.offxml"))


def test_calculator_distinguishes_isomers_and_rejects_unconstrained_water(real_data):
    path = real_data("openff-2.0.0.offxml")
    calculator = zoo.Calculator(path)
    for smiles in ("CC=O", "C=CO"):
        atoms = generate_conformer(smiles).copy()
        assert calculator.get_potential_energy(atoms) == zoo.Calculator(path).get_potential_energy(
            atoms
        )
    with pytest.raises(zoo.ZooError, match="rigid"):
        calculator.get_potential_energy(generate_conformer("O").copy())
