"""ASE integrators for each ensemble, and the degrees of freedom that they sample."""

from typing import Literal

import numpy as np
from ase import Atoms, units
from ase.constraints import FixBondLengths
from ase.md.langevin import Langevin
from ase.md.md import MolecularDynamics
from ase.md.nose_hoover_chain import IsotropicMTKNPT
from ase.md.velocitydistribution import Stationary, ZeroRotation
from ase.md.verlet import VelocityVerlet

from zoo.data.units import ATM

Ensemble = Literal["nve", "nvt", "npt"]
LANGEVIN_FRICTION = 0.005 / units.fs
THERMOSTAT_DAMPING_STEPS, BAROSTAT_DAMPING_STEPS = 50, 400


def count_conserved_momenta(atoms: Atoms) -> int:
    """Count the components of total linear and angular momentum that NVE dynamics conserves."""
    if len(atoms) == 1 or not all(isinstance(c, FixBondLengths) for c in atoms.constraints):
        return 0
    if atoms.pbc.any():
        return 3
    return 5 if len(atoms) == 2 else 6


def remove_rigid_motion(atoms: Atoms) -> None:
    """Zero the conserved linear and angular momentum, without rescaling the other velocities."""
    conserved_count = count_conserved_momenta(atoms)
    if conserved_count:
        Stationary(atoms, preserve_temperature=False)
    if conserved_count > 3:
        with np.errstate(all="ignore"):  # One moment of inertia of a linear molecule is zero.
            ZeroRotation(atoms, preserve_temperature=False)


def count_degrees_of_freedom(atoms: Atoms, ensemble: str) -> int:
    """Count the degrees of freedom that carry kinetic energy in `ensemble`."""
    conserved_count = 0 if ensemble == "nvt" else count_conserved_momenta(atoms)
    return max(1, atoms.get_number_of_degrees_of_freedom() - conserved_count)


def create_integrator(
    atoms: Atoms,
    ensemble: str,
    time_step: float,
    temperature: float,
    pressure: float,
    rng: np.random.Generator,
) -> MolecularDynamics:
    """Return velocity Verlet, Langevin dynamics, or Nosé-Hoover chains with the MTK barostat.

    Args:
        ensemble: "nve", "nvt" or "npt", which select those integrators in that order.
        time_step: In fs.
        temperature: In K.
        pressure: In atm.
    """
    dt = time_step * units.fs
    if ensemble == "nve":
        return VelocityVerlet(atoms, dt)
    if ensemble == "nvt":
        return Langevin(
            atoms, dt, temperature_K=temperature, friction=LANGEVIN_FRICTION, fixcm=False, rng=rng
        )
    damping_times = THERMOSTAT_DAMPING_STEPS * dt, BAROSTAT_DAMPING_STEPS * dt
    return IsotropicMTKNPT(atoms, dt, temperature, pressure * ATM, *damping_times)
