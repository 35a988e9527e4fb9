"""Computation of one table row from a reaction."""

from typing import Any

import numpy as np
from ase import Atoms

from scripts.datasets.transition_states.calculations import (
    compute_distance_ratios,
    run_full_search,
    run_preoptimization,
)
from scripts.datasets.transition_states.guesses import Reaction, build_guess


def compute_standard_orientation(atoms: Atoms) -> list[list[float]]:
    """Return Gaussian-style coordinate rows, in the principal axes about the center of mass."""
    axes = atoms.get_moments_of_inertia(vectors=True)[1]
    positions = (atoms.positions - atoms.get_center_of_mass()) @ axes.T * np.linalg.det(axes)
    rows = zip(atoms.numbers.tolist(), positions.round(4).tolist(), strict=True)
    return [[center, number, 0, *xyz] for center, (number, xyz) in enumerate(rows, start=1)]


def compute_row(reaction: Reaction) -> dict[str, Any] | None:
    """Return a row of the table, or None if the preoptimization fails."""
    atoms, bridge_indices = build_guess(reaction)
    initial_ratios = compute_distance_ratios(atoms, reaction.hydrogen)
    try:
        descriptors = run_preoptimization(atoms, bridge_indices)
    except (RuntimeError, np.linalg.LinAlgError):
        return None
    guess = compute_standard_orientation(atoms)
    try:
        outcome = run_full_search(atoms, bridge_indices, initial_ratios)
    except (RuntimeError, np.linalg.LinAlgError):
        outcome = "SCF or optimizer error"
    return {
        "substrate": reaction.substrate,
        "hydrogen": reaction.hydrogen + 1,
        "radical": reaction.radical,
        "converged": outcome == "converged",
        "outcome": outcome,
        **descriptors._asdict(),
        "std_xyz": guess,
    }
