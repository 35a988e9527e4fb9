"""Geometry optimization to the nearest local minimum, with ASE's optimizers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from ase import Atoms
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS, LBFGS

from zoo.errors import ConfigError, ZooError, summarize_error
from zoo.simulation.model_features import describe_extrapolation, set_model_constraints
from zoo.simulation.progress import ProgressCallback, ignore_progress
from zoo.simulation.recording import copy_frame, write_frames
from zoo.utils.config import Config, PositiveInt, Range

MAX_BFGS_ATOMS = 100  # BFGS diagonalizes a Hessian at every step.
CONVERGED = "converged"
ForceTolerance = Annotated[float, Range(1e-6)]


@dataclass(frozen=True)
class RelaxationConfig(Config):
    """Options of a geometry optimization.

    Args:
        fmax: The convergence threshold for the maximum force, in eV/Å.
        steps: The maximum number of optimizer steps.
        cell: Optimize the periodic cell too.
        watch: Check whether the result is out of distribution.
    """

    fmax: ForceTolerance = 0.01
    steps: PositiveInt = 1000
    cell: bool = False
    watch: bool = True


class RelaxationResult(NamedTuple):
    step_count: int
    max_force: float  # eV/Å
    is_converged: bool
    energy: float  # eV
    initial_energy: float  # eV
    extrapolation: str | None  # Why the final structure is out of distribution, if it is.


def compute_max_force(atoms: Atoms) -> float:
    """Return the maximum norm of an atom's constrained force, in eV/Å."""
    return float(np.linalg.norm(atoms.get_forces(), axis=1).max())


def minimize_energy(
    atoms: Atoms, config: RelaxationConfig, on_progress: ProgressCallback
) -> RelaxationResult:
    """Optimize `atoms` in place under their current constraints."""
    atoms.arrays.pop("momenta", None)  # They are valid only for the initial geometry.
    initial_energy = atoms.get_potential_energy()
    optimizable = FrechetCellFilter(atoms) if config.cell else atoms
    optimizer = (BFGS if len(atoms) <= MAX_BFGS_ATOMS else LBFGS)(optimizable, logfile=None)
    for _ in optimizer.irun(config.fmax, config.steps):
        on_progress("relaxation", optimizer.nsteps, config.steps)
    max_force = compute_max_force(optimizable)
    return RelaxationResult(
        optimizer.nsteps,
        max_force,
        max_force < config.fmax,
        atoms.get_potential_energy(),
        initial_energy,
        describe_extrapolation(atoms, config.watch),
    )


def relax_structure(
    atoms: Atoms,
    config: RelaxationConfig = RelaxationConfig(),
    output: str | Path | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> RelaxationResult:
    """Optimize `atoms` in place with their calculator and, in a fixed cell, its constraints.

    Non-convergence and extrapolation do not raise an error: check the result's fields.

    Args:
        output: An extxyz file for the final geometry, or for the latest on KeyboardInterrupt.
    """
    if config.cell and not atoms.pbc.all():
        raise ConfigError("cell", f"requires 3D periodicity, but pbc is {atoms.pbc.tolist()}.")
    atoms.info.pop("relax_status", None)
    try:
        # ASE's bond constraints do not contribute to the stress.
        set_model_constraints(atoms, enabled=not config.cell)
        result = minimize_energy(atoms, config, on_progress)
    except KeyboardInterrupt:
        if output:
            write_frames(output, [copy_frame(atoms)])
        raise
    write_frames(output, [copy_frame(atoms)])
    return result


def _relax_with_status(atoms: Atoms, config: RelaxationConfig) -> Atoms:
    initial = atoms.copy()
    try:
        result = relax_structure(atoms, config)
    except (ZooError, RuntimeError) as error:  # ASE's constraints raise RuntimeError.
        initial.info["relax_status"] = f"failed: {summarize_error(error).rstrip('.')}"
        return initial
    status = CONVERGED if result.is_converged else "not converged"
    if result.extrapolation:
        status = f"out of distribution: {result.extrapolation}"
    return copy_frame(atoms, relax_status=status)


def relax_structures(
    structures: Sequence[Atoms],
    config: RelaxationConfig = RelaxationConfig(),
    output: str | Path | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> list[Atoms]:
    """Call `relax_structure` on each structure, and continue after failures.

    Args:
        output: An extxyz file for the results, or for the completed ones on KeyboardInterrupt.

    Returns:
        Copies in input order. `info["relax_status"]` is "converged", "not converged", "out of
        distribution: CAUSE" or "failed: CAUSE". A failed copy has the input geometry and no energy.
    """
    frames: list[Atoms] = []
    try:
        for atoms in structures:
            frames.append(_relax_with_status(atoms, config))
            on_progress("structures", len(frames), len(structures))
    finally:
        write_frames(output, frames)
    return frames
