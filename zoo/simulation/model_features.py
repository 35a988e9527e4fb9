"""Access to the constraints, uncertainty and extrapolation check of a `zoo.Calculator`.

Other ASE calculators lack these features.
"""

import numpy as np
from ase import Atoms

from zoo.integrations.ase import Calculator
from zoo.integrations.rattle import RattleConstraint


def set_model_constraints(atoms: Atoms, enabled: bool) -> None:
    """Remove the bond constraints of an earlier simulation, and add the model's if `enabled`."""
    atoms.constraints = [c for c in atoms.constraints if not isinstance(c, RattleConstraint)]
    if enabled and isinstance(atoms.calc, Calculator):
        atoms.calc.constrain(atoms)


def get_max_uncertainty(atoms: Atoms) -> float:
    """Return the maximum atomic uncertainty of the last evaluation in eV/Å, or NaN without one."""
    return float(np.max(atoms.calc.results.get("uncertainty", np.nan)))


def describe_extrapolation(atoms: Atoms, watch: bool) -> str | None:
    """If `watch` is set, return the reason, if any, that `atoms` is out of distribution.

    The result refers to the last evaluation.
    """
    if watch and isinstance(atoms.calc, Calculator):
        return atoms.calc.doubt() or None
    return None
