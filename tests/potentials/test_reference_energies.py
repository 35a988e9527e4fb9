"""Fitting of per-element reference energies (E0)."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule

from tests.helpers import SMALL_NETWORK, attach_labels, load_ethanol_frames, write_xyz
from zoo.data.reading import read_frames
from zoo.data.selection import mask_isolated_atom_references, select_all_frames
from zoo.potentials.neural import NeuralPotential
from zoo.potentials.reference_energy_fit import ReferenceEnergyFitter

REFERENCE_ENERGIES = {1: -13.587654321, 6: -1029.123456789, 7: -1484.5, 8: -2042.987654321}


def create_initialized_potential(path, frames):
    data = read_frames(write_xyz(path, frames))
    torch.manual_seed(0)
    potential = NeuralPotential(SMALL_NETWORK, compile=False)
    fitter = ReferenceEnergyFitter(
        potential, select_all_frames(data).filter_frames(~mask_isolated_atom_references(data))
    )
    fitter.initialize_potential()
    return potential, fitter


def test_reference_energies_are_recovered_in_float64(tmp_path):
    structures = map(molecule, ["CH4", "H2O", "NH3", "CO2", "HCN", "C6H6", "CH4"])
    frames = [
        attach_labels(atoms, energy=sum(REFERENCE_ENERGIES[z] for z in atoms.numbers))
        for atoms in structures
    ]
    potential, _ = create_initialized_potential(tmp_path / "a.xyz", frames)
    assert potential.elements == list(REFERENCE_ENERGIES)
    np.testing.assert_allclose(
        potential.float().offsets[list(REFERENCE_ENERGIES)],
        list(REFERENCE_ENERGIES.values()),
        rtol=1e-12,
    )


def test_refit_removes_mean_energy_error(tmp_path):
    frames = load_ethanol_frames(20)
    potential, fitter = create_initialized_potential(tmp_path / "a.xyz", frames)
    labels = torch.tensor([atoms.get_potential_energy() for atoms in frames])
    assert abs((potential.predict(frames).energy - labels).mean()) > 1e-2
    fitter.refit_offsets()
    assert abs((potential.predict(frames).energy - labels).mean()) < 1e-6


def test_isolated_atom_labels_are_reproduced_without_changing_molecular_energies(tmp_path):
    isolated_atoms = [
        attach_labels(Atoms([z]), energy=energy) for z, energy in REFERENCE_ENERGIES.items()
    ]
    potential, _ = create_initialized_potential(
        tmp_path / "a.xyz", isolated_atoms + load_ethanol_frames(5)
    )
    baseline, _ = create_initialized_potential(tmp_path / "b.xyz", load_ethanol_frames(5))
    assert potential.predict(isolated_atoms).energy.tolist() == pytest.approx(
        list(REFERENCE_ENERGIES.values()), abs=1e-5
    )
    # The corrections are on the scale of a bond energy in eV, not of a total energy.
    assert potential.network.isolated_atom_corrections.abs().max() < 10
    torch.testing.assert_close(
        potential.predict(load_ethanol_frames(2)).energy,
        baseline.predict(load_ethanol_frames(2)).energy,
    )
