"""Molecules and files for the tests of classical force fields."""

import json

import numpy as np
import torch
from ase import units

from zoo.data.molecules import generate_conformer
from zoo.data.paths import BUNDLED_DIRECTORY
from zoo.potentials.smirnoff.potential import SmirnoffPotential
from zoo.potentials.smirnoff.topology import build_mdl_molecule, match_section

KCAL = units.kcal / units.mol
SMALL_TEXT = (BUNDLED_DIRECTORY / "small.offxml").read_text()
ALL_SECTIONS = [
    {"section": "Bonds"},
    {"section": "Angles"},
    {"section": "ProperTorsions", "attribute": ["k", "phase"]},
    {"section": "ImproperTorsions"},
    {"section": "vdW"},
]
ARGON = """<SMIRNOFF version="0.3"><vdW version="0.4" cutoff="7 * angstrom">
<Atom id="Ar" smirks="[#18:1]" sigma="{sigma} * angstrom" epsilon="{epsilon} * kilocalorie_per_mole"/>
</vdW></SMIRNOFF>"""  # noqa: E501


def load_small_force_field(train=ALL_SECTIONS, text=SMALL_TEXT):
    return SmirnoffPotential({"files": {"small.offxml": text}, "train": train})


def generate_rattled_conformers(smiles, count=1, stdev=0.05, seed=0):
    """Return `count` conformers with Gaussian noise of `stdev` in Å, and `info["smiles"]` set."""
    rng, frames = np.random.default_rng(seed), []
    for _ in range(count):
        atoms = generate_conformer(smiles).copy()
        atoms.rattle(stdev, rng=rng)
        atoms.info["smiles"] = smiles
        frames.append(atoms)
    return frames


def compute_energies(potential, frames):
    """Return the energies [frames] in kcal/mol."""
    with torch.no_grad():
        return potential.predict(frames).energy.numpy() / KCAL


def get_parameter_ids(potential, smiles, section):
    """Return the id of the parameter of `section` that each atom tuple of `smiles` matches."""
    matches = match_section(potential.force_field, section, build_mdl_molecule(smiles))
    return {atoms: parameter.id for atoms, parameter in matches.items()}


def compute_energy_terms(potential, atoms):
    """Return the energy of `atoms` in kcal/mol by section."""
    batch = potential.create_batch([atoms])
    terms = potential.compute_energy_terms(batch, potential.trained_parameters)
    return {section: energy.item() / KCAL for section, energy in terms.items()}


def create_entry(frames, labels, **fields):
    conformers = [atoms.positions.tolist() for atoms in frames]
    return dict(
        smiles=frames[0].info["smiles"], conformers=conformers, energies=list(labels), **fields
    )


def write_entries(path, *entries, **file_fields):
    path.write_text(json.dumps({"entries": entries, **file_fields}))
    return path


def assert_gradient_matches_finite_differences(function, potential, step=1e-6, tolerance=1e-5):
    """Compare autograd with central differences, along a rng direction of each parameter."""
    parameters = list(potential.parameters())
    gradients = torch.autograd.grad(function(), parameters, materialize_grads=True)
    assert any(gradient.abs().max() > 0 for gradient in gradients)
    torch.manual_seed(0)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        initial, values = parameter.detach().clone(), []
        direction = torch.randn_like(initial) * initial.abs().clamp(min=1e-3) * (gradient != 0)
        for sign in (1, -1):
            parameter.data = initial + sign * step * direction
            values.append(function().item())
        parameter.data = initial
        expected = (values[0] - values[1]) / 2 / step
        np.testing.assert_allclose((gradient * direction).sum(), expected, tolerance, 1e-7)
