"""The calculations for one guess: three preoptimization stages, and the labeling saddle search.

All use GFN2-xTB with spin polarization, without which most of these reactions have no barrier.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.constraints import FixAtoms, FixBondLengths
from ase.data import covalent_radii
from ase.optimize import BFGS
from ase.thermochemistry import IdealGasThermo
from sella import Sella
from tblite.ase import TBLite

from zoo.simulation import vibrations

# The force tolerance in eV/Å and the step limit of each optimization.
FROZEN_BRIDGE_LIMITS = {"fmax": 0.5, "steps": 15}
FROZEN_BONDS_LIMITS = {"fmax": 0.2, "steps": 15}
SHORT_SADDLE_LIMITS = {"fmax": 0.1, "steps": 10}
FULL_SADDLE_LIMITS = {"fmax": 0.02, "steps": 100}
DISPLACEMENT = 0.005  # Å, for Hessians
# Smaller imaginary frequencies are within the Hessian's error.
IMAGINARY_MODE_THRESHOLD = 50 * units.invcm
MIN_MODE_COSINE = 0.5  # Between the imaginary mode and the hydrogen-transfer coordinate.
# Distances divided by the summed covalent radii. A bond has changed only if it crosses both.
BONDED_RATIO, UNBONDED_RATIO = 1.15, 1.4

# With Sella's default `eta`, the SCF noise dominates the finite differences.
create_saddle_optimizer = partial(Sella, eta=3e-3)


class PreoptimizationDescriptors(NamedTuple):
    gibbs: list[float]  # hartree, at 298.15 K and 1 atm
    steps: list[int]
    e0_zpe: list[float]  # hartree


def compute_modes(atoms: Atoms) -> vibrations.Modes:
    """Diagonalize a forward-difference Hessian, without translations and rotations."""
    displaced, rows = atoms.copy(), []
    displaced.calc = atoms.calc
    forces = displaced.get_forces()
    for shift in np.eye(forces.size).reshape(-1, *forces.shape):
        displaced.positions = atoms.positions + DISPLACEMENT * shift
        rows.append((forces - displaced.get_forces()).ravel() / DISPLACEMENT)
    return vibrations.compute_normal_modes(atoms, np.array(rows))


def _compute_thermochemistry(atoms: Atoms) -> tuple[float, float]:
    """Return the Gibbs energy and E0 + ZPE in hartree, from the real modes, as Gaussian does."""
    energy, energies = atoms.get_potential_energy(), compute_modes(atoms).energies
    real_energies = energies[energies > 0]
    gas = IdealGasThermo(
        real_energies, "nonlinear", energy, atoms, symmetrynumber=1, spin=0.5, vib_selection="all"
    )
    gibbs = gas.get_gibbs_energy(298.15, 101325, verbose=False)
    return gibbs / units.Hartree, (energy + real_energies.sum() / 2) / units.Hartree


def run_preoptimization(atoms: Atoms, bridge_indices: list[int]) -> PreoptimizationDescriptors:
    """Optimize `atoms` in place, with two constrained minimizations and a short saddle search."""
    atoms.calc = TBLite(method="GFN2-xTB", multiplicity=2, spin_polarization=1.0, verbosity=0)
    results = []
    for constraint, create_optimizer, limits in (
        (FixAtoms(bridge_indices), BFGS, FROZEN_BRIDGE_LIMITS),
        (
            FixBondLengths([bridge_indices[:2], bridge_indices[1:]], tolerance=1e-6),
            BFGS,
            FROZEN_BONDS_LIMITS,
        ),
        (None, create_saddle_optimizer, SHORT_SADDLE_LIMITS),
    ):
        atoms.set_constraint(constraint)
        optimizer = create_optimizer(atoms, logfile=None)
        optimizer.run(**limits)
        atoms.set_constraint()
        gibbs, e0_zpe = _compute_thermochemistry(atoms)
        results.append((round(float(gibbs), 6), optimizer.nsteps, round(float(e0_zpe), 6)))
    return PreoptimizationDescriptors(*map(list, zip(*results, strict=True)))


def compute_distance_ratios(atoms: Atoms, hydrogen_index: int) -> np.ndarray:
    """Return distances / summed covalent radii [atoms - 1, atoms - 1], without `hydrogen_index`."""
    other_atoms = atoms[np.arange(len(atoms)) != hydrogen_index]
    radii = covalent_radii[other_atoms.numbers]
    return other_atoms.get_all_distances() / (radii[:, None] + radii)


def run_full_search(atoms: Atoms, bridge_indices: list[int], initial_ratios: np.ndarray) -> str:
    """Search for the saddle from `atoms`, and return "converged" or the cause of the failure."""
    if not create_saddle_optimizer(atoms, logfile=None).run(**FULL_SADDLE_LIMITS):
        return "step limit"
    modes = compute_modes(atoms)
    imaginary_count = (modes.energies < -IMAGINARY_MODE_THRESHOLD).sum()
    if imaginary_count != 1:
        return "several imaginary modes" if imaginary_count else "no imaginary mode"

    donor, hydrogen_index, acceptor = bridge_indices
    transfer = np.zeros((len(atoms), 3))  # The gradient of r(X-H) - r(H-Y).
    for partner, sign in ((donor, 1), (acceptor, -1)):
        bond = atoms.positions[hydrogen_index] - atoms.positions[partner]
        transfer[[hydrogen_index, partner]] += np.outer([sign, -sign], bond / np.linalg.norm(bond))
    mode = modes.displacements[0]
    cosine = abs(np.vdot(mode, transfer)) / np.linalg.norm(mode) / np.linalg.norm(transfer)
    sorted_ratios = np.sort(
        [initial_ratios, compute_distance_ratios(atoms, hydrogen_index)], axis=0
    )
    is_intended_reaction = cosine > MIN_MODE_COSINE and not np.any(
        (sorted_ratios[0] < BONDED_RATIO) & (sorted_ratios[1] > UNBONDED_RATIO)
    )
    return "converged" if is_intended_reaction else "another reaction"
