"""Comparison of SMIRNOFF energies with OpenMM, without external data files.

The OpenMM system is built here from the XML text, so it shares no parsing, typing or unit
conversion with zoo.
"""

from itertools import count, takewhile
from xml.etree import ElementTree

import numpy as np
import openmm
import pytest
import torch
from ase import Atoms
from openmm import unit
from rdkit import Chem

from tests.potentials.smirnoff.helpers import (
    KCAL,
    SMALL_TEXT,
    compute_energy_terms,
    generate_rattled_conformers,
    load_small_force_field,
)

FORCE_FIELD = ElementTree.fromstring(SMALL_TEXT)
SECTIONS = ("Bonds", "Angles", "ProperTorsions", "ImproperTorsions", "vdW", "Electrostatics")


def read_quantity(parameter, attribute):
    return eval(parameter.get(attribute), dict(vars(unit)))


def find_matches(molecule, parameter):
    """Return the atom indices of each SMIRKS match, in the order of the tags."""
    pattern = Chem.MolFromSmarts(parameter.get("smirks"))
    tags = sorted((a.GetAtomMapNum(), a.GetIdx()) for a in pattern.GetAtoms() if a.GetAtomMapNum())
    matches = molecule.GetSubstructMatches(pattern, uniquify=False, maxMatches=10**6)
    return [tuple(match[index] for _, index in tags) for match in matches]


def assign_parameters(molecule, section, normalize=lambda atoms: min(atoms, atoms[::-1])):
    """Map each tuple of atom indices to the last parameter that matches it."""
    return {
        normalize(atoms): parameter
        for parameter in FORCE_FIELD.find(section)
        for atoms in find_matches(molecule, parameter)
    }


def add_torsion(force, atoms, parameter, divisor):
    for term in takewhile(lambda term: parameter.get(f"k{term}"), count(1)):
        phase, k = (read_quantity(parameter, f"{name}{term}") for name in ("phase", "k"))
        force.addTorsion(*atoms, int(parameter.get(f"periodicity{term}")), phase, k / divisor)


def build_bonded_forces(molecule):
    bonds, angles = openmm.HarmonicBondForce(), openmm.HarmonicAngleForce()
    propers, impropers = openmm.PeriodicTorsionForce(), openmm.PeriodicTorsionForce()
    for atoms, parameter in assign_parameters(molecule, "Bonds").items():
        bonds.addBond(*atoms, read_quantity(parameter, "length"), read_quantity(parameter, "k"))
    for atoms, parameter in assign_parameters(molecule, "Angles").items():
        angles.addAngle(*atoms, read_quantity(parameter, "angle"), read_quantity(parameter, "k"))
    for atoms, parameter in assign_parameters(molecule, "ProperTorsions").items():
        add_torsion(propers, atoms, parameter, divisor=1)
    trefoils = assign_parameters(
        molecule, "ImproperTorsions", lambda atoms: (atoms[1], *sorted({*atoms} - {atoms[1]}))
    )
    for (center, *outer), parameter in trefoils.items():
        for shift in range(3):
            add_torsion(impropers, (center, *outer[shift:], *outer[:shift]), parameter, divisor=3)
    return [bonds, angles, propers, impropers]


def build_nonbonded_forces(molecule, is_periodic):
    """Return the van der Waals force and the electrostatic force."""
    charges = {
        atom: read_quantity(parameter, f"charge{tag}")
        for parameter in FORCE_FIELD.find("LibraryCharges")
        for atoms in find_matches(molecule, parameter)
        for tag, atom in enumerate(atoms, start=1)
    }
    vdw, electrostatics = openmm.NonbondedForce(), openmm.NonbondedForce()
    for (atom,), parameter in sorted(assign_parameters(molecule, "vdW").items()):
        vdw.addParticle(0, read_quantity(parameter, "sigma"), read_quantity(parameter, "epsilon"))
        electrostatics.addParticle(charges[atom], 1, 0)
    bonds = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()]
    for force in (vdw, electrostatics):
        force.createExceptionsFromBonds(bonds, 0.5, 0.5)
        force.setCutoffDistance(9 * unit.angstrom)
    if is_periodic:
        vdw.setNonbondedMethod(vdw.CutoffPeriodic)
        vdw.setUseSwitchingFunction(True)
        vdw.setSwitchingDistance(8 * unit.angstrom)
        electrostatics.setNonbondedMethod(electrostatics.PME)
        electrostatics.setEwaldErrorTolerance(1e-6)
    return [vdw, electrostatics]


def compute_reference(atoms, smiles):
    """Return each section's energy in kcal/mol, and the forces [atoms, 3] in kcal/mol/Å."""
    molecule = Chem.Mol()
    for text in smiles:
        molecule = Chem.CombineMols(molecule, Chem.AddHs(Chem.MolFromSmiles(text)))
    Chem.SanitizeMol(molecule)
    assert [atom.GetAtomicNum() for atom in molecule.GetAtoms()] == atoms.numbers.tolist()
    system = openmm.System()
    for mass in atoms.get_masses():
        system.addParticle(mass)
    if atoms.pbc.any():
        system.setDefaultPeriodicBoxVectors(*atoms.cell.array / 10)
    forces = build_bonded_forces(molecule) + build_nonbonded_forces(molecule, atoms.pbc.any())
    for group, force in enumerate(forces):
        force.setForceGroup(group)
        system.addForce(force)
    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(atoms.positions / 10)
    energies = {
        section: context.getState(getEnergy=True, groups={group}).getPotentialEnergy()
        / unit.kilocalorie_per_mole
        for group, section in enumerate(SECTIONS)
    }
    total_forces = context.getState(getForces=True).getForces(asNumpy=True)
    return energies, total_forces.value_in_unit(unit.kilocalorie_per_mole / unit.angstrom)


def assert_matches_openmm(atoms, smiles, tolerance):
    expected_energies, expected_forces = compute_reference(atoms, smiles)
    potential = load_small_force_field()
    with torch.no_grad():
        energies = compute_energy_terms(potential, atoms)
        forces = potential.predict(atoms).forces.numpy() / KCAL
    assert energies == pytest.approx(expected_energies, abs=tolerance)
    np.testing.assert_allclose(forces, expected_forces, rtol=0, atol=tolerance)


@pytest.mark.parametrize("smiles", ["CO", "CCCO", "CCCC", "C1CC1", "C1CCCC1", "C=C", "c1ccccc1"])
def test_molecule_matches_openmm(smiles):
    (atoms,) = generate_rattled_conformers(smiles, stdev=0.1)
    assert_matches_openmm(atoms, [smiles], tolerance=1e-5)


def test_periodic_mixture_matches_openmm():
    smiles, atoms = ["CCO", "c1ccccc1", "CO"] * 9, Atoms(cell=[19, 19.5, 20], pbc=True)
    for seed, (text, site) in enumerate(zip(smiles, np.ndindex(3, 3, 3), strict=True)):
        (molecule,) = generate_rattled_conformers(text, seed=seed)
        molecule.rotate(50 * seed, (1, 2, 3))
        molecule.translate(6.4 * np.array(site))
        atoms += molecule
    atoms.info["smiles"] = smiles
    assert_matches_openmm(atoms, smiles, tolerance=0.01)
