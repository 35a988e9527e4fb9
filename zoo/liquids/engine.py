"""The interface of a molecular dynamics engine."""

from typing import NamedTuple, Protocol

import numpy as np
from ase import Atoms


class EngineError(Exception):
    """A hardware or software failure, which is independent of the state and so is not cached."""


class Frame(NamedTuple):
    box_length: float  # Å, and 0 for a gas
    energy: float  # eV, potential energy
    fitted_energy: float  # eV, the part of `energy` that depends on the parameters
    dipole: np.ndarray  # [3] e Å, of unwrapped molecules
    reweighting_input: np.ndarray  # Positions or moments: the input of the energy function.


class Engine(Protocol):
    """An NPT or NVT integrator. It may change masses, which do not affect configurations."""

    atoms: Atoms  # The structure of the latest frame.
    time_step: float  # ps

    def minimize_and_equilibrate(self) -> None:
        """Remove the close contacts of a newly packed box."""

    def run_steps(self, step_count: int) -> Frame:
        """Integrate `step_count` steps. Raise ZooError if the dynamics becomes unstable."""
