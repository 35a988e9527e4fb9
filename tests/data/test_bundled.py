"""The documented statistical properties of the bundled ethanol frames."""

import numpy as np
from ase import units

from tests.helpers import load_ethanol_frames

FRAMES = load_ethanol_frames(1200)


def test_energy_variance_matches_sampling_temperature():
    # The energy of 3 N - 6 classical oscillators has a variance of (3 N - 6) / 2 (kT)².
    energy_std = np.std([atoms.get_potential_energy() for atoms in FRAMES])
    assert 430 < energy_std / np.sqrt(21 / 2) / units.kB < 600


def compute_autocorrelation(series, lag):
    return abs(np.corrcoef(series[:-lag], series[lag:])[0, 1])


def test_vibrations_decorrelate_at_lag_1_and_torsion_at_lag_2():
    assert compute_autocorrelation([atoms.get_potential_energy() for atoms in FRAMES], 1) < 0.3
    for bond in ((0, 1), (1, 2), (2, 3), (1, 4)):
        assert compute_autocorrelation([atoms.get_distance(*bond) for atoms in FRAMES], 1) < 0.3
    torsions = np.radians([atoms.get_dihedral(0, 1, 2, 3) for atoms in FRAMES])
    assert (
        max(
            compute_autocorrelation(np.cos(torsions), 2),
            compute_autocorrelation(np.sin(torsions), 2),
        )
        < 0.3
    )


def test_net_force_and_torque_are_within_grid_noise():
    assert max(np.abs(atoms.get_forces().sum(axis=0)).max() for atoms in FRAMES) < 1e-3
    torques = [np.cross(atoms.positions, atoms.get_forces()).sum(axis=0) for atoms in FRAMES]
    assert np.abs(torques).mean() < 5e-3  # eV. The torque on one atom is about 1 eV.
