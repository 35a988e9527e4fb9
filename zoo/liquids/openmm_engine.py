"""Molecular dynamics of a SMIRNOFF force field in OpenMM."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import openmm
import torch
from ase import Atoms
from ase.data import atomic_masses

from zoo.errors import ZooError, summarize_error
from zoo.liquids.engine import EngineError, Frame
from zoo.liquids.openmm_system import KJ, NM, create_openmm_system
from zoo.liquids.state import State
from zoo.potentials.smirnoff.moments import Moments
from zoo.potentials.smirnoff.potential import SmirnoffPotential
from zoo.potentials.smirnoff.system import ParameterizedSystem

HYDROGEN_MASS = 3.0  # amu. The added mass is subtracted from the bonded atom.
CONSTRAINED_TIME_STEP, FLEXIBLE_TIME_STEP = 0.004, 0.002  # ps, depending on the bonds to hydrogen
# A liquid of uncharged atoms of at least this mass in amu, such as argon, uses this step in ps.
ATOMIC_MIN_MASS, ATOMIC_TIME_STEP = 39.0, 0.01
LIQUID_FRICTION, GAS_FRICTION = 1.0, 5.0  # 1/ps
BAROSTAT_STEPS = 5  # OpenMM's default interval of 25 yields under half the independent volumes.
MAX_BAROSTAT_INTERVAL = 0.02  # ps
BAR_PER_ATM = 1.01325


@contextmanager
def _translate_openmm_errors() -> Iterator[None]:
    """Raise ZooError for an unstable simulation, and EngineError for any other failure."""
    try:
        yield
    except openmm.OpenMMException as error:
        if "less than twice" in str(error) or "half the periodic box" in str(error):
            raise ZooError(
                "the box length fell below twice the cutoff. Increase `molecules`"
            ) from None
        error_type = ZooError if re.search(r"\bnan\b", str(error), re.IGNORECASE) else EngineError
        raise error_type(summarize_error(error).partition(".")[0]) from None


def _repartition_hydrogen_mass(system: openmm.System, parameterized: ParameterizedSystem) -> float:
    """Apply hydrogen mass repartitioning to `system`, and return the stable time step in ps."""
    topology = parameterized.topology
    masses, is_hydrogen = atomic_masses[topology.numbers], topology.numbers == 1
    if (
        not len(topology.exception_pairs)
        and not parameterized.charges.any()
        and masses.min() >= ATOMIC_MIN_MASS
    ):
        return ATOMIC_TIME_STEP
    bonds = topology.bonds
    bonds = bonds[is_hydrogen[bonds].any(axis=1)]
    np.subtract.at(masses, bonds.ravel(), HYDROGEN_MASS - atomic_masses[1])
    for index, mass in enumerate(np.maximum(masses, HYDROGEN_MASS)):
        system.setParticleMass(index, mass)
    if set(map(tuple, topology.constraints.tolist())).issuperset(map(tuple, bonds.tolist())):
        return CONSTRAINED_TIME_STEP
    return FLEXIBLE_TIME_STEP


def _create_context(
    system: openmm.System, integrator: openmm.Integrator, gpu_index: int
) -> tuple[openmm.Context, str | None]:
    """Return a context, and the error message if the CUDA platform is installed but failed."""

    def open_context(platform_name: str, **properties: str) -> openmm.Context:
        platform = openmm.Platform.getPlatformByName(platform_name)
        return openmm.Context(system, integrator, platform, properties)

    if not system.usesPeriodicBoundaryConditions():
        return open_context("Reference"), None  # The fastest platform for one molecule.
    platforms = map(openmm.Platform.getPlatform, range(openmm.Platform.getNumPlatforms()))
    if any(platform.getName() == "CUDA" for platform in platforms):
        try:
            return open_context("CUDA", Precision="mixed", DeviceIndex=str(gpu_index)), None
        except openmm.OpenMMException as error:
            cuda_error: str | None = summarize_error(error)
    else:
        load_failures = openmm.Platform.getPluginLoadFailures()
        cuda_error = next((text for text in load_failures if "OpenMMCUDA" in text), None)
    # Only this variable sets the thread count of PME.
    os.environ["OPENMM_CPU_THREADS"] = thread_count = str(torch.get_num_threads())
    return open_context("CPU", Threads=thread_count), cuda_error


class OpenMMEngine:
    """Langevin dynamics, with a Monte Carlo barostat for a liquid."""

    def __init__(
        self, potential: SmirnoffPotential, state: State, atoms: Atoms, seed: int, gpu_index: int
    ) -> None:
        self.potential, self.atoms, parameterized = (
            potential,
            atoms,
            potential.prepare_structure(atoms),
        )
        self.moments = Moments(potential, parameterized)
        self.coefficients = self.moments.compute_coefficients(potential).detach()
        system, temperature = create_openmm_system(potential, parameterized), state.temperature
        self.time_step = _repartition_hydrogen_mass(system, parameterized)
        friction = GAS_FRICTION if state.is_gas else LIQUID_FRICTION
        self.integrator = openmm.LangevinMiddleIntegrator(temperature, friction, self.time_step)
        self.integrator.setRandomNumberSeed(seed)
        if state.pressure is not None:
            interval = min(BAROSTAT_STEPS, round(MAX_BAROSTAT_INTERVAL / self.time_step))
            barostat = openmm.MonteCarloBarostat(
                state.pressure * BAR_PER_ATM, temperature, interval
            )
            barostat.setRandomNumberSeed(seed)
            system.addForce(barostat)
        self.velocity_arguments = temperature, seed
        with _translate_openmm_errors():
            self.context, self.cuda_error = _create_context(system, self.integrator, gpu_index)
            self.context.setPositions(parameterized.positions / NM)
            self.context.applyConstraints(1e-8)
            self.context.setVelocitiesToTemperature(*self.velocity_arguments)

    def minimize_and_equilibrate(self) -> None:
        with _translate_openmm_errors():
            openmm.LocalEnergyMinimizer.minimize(self.context, 100, 100)
            self.context.setVelocitiesToTemperature(*self.velocity_arguments)

    def run_steps(self, step_count: int) -> Frame:
        with _translate_openmm_errors():
            self.integrator.step(step_count)
            snapshot = self.context.getState(getPositions=True, getEnergy=True)
        angstrom, atoms = openmm.unit.angstrom, self.atoms
        atoms.positions = snapshot.getPositions(asNumpy=True).value_in_unit(angstrom)
        if atoms.pbc.any():
            atoms.cell = snapshot.getPeriodicBoxVectors(asNumpy=True).value_in_unit(angstrom)
        parameterized = self.potential.prepare_structure(atoms)
        moments = self.moments.compute_moments(parameterized)
        return Frame(
            atoms.cell[0, 0],
            snapshot.getPotentialEnergy().value_in_unit(openmm.unit.kilojoule_per_mole) * KJ,
            float(moments @ self.coefficients),
            parameterized.charges @ parameterized.positions,
            moments.numpy(),
        )
