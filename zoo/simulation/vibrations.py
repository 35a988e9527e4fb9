"""Harmonic vibrational analysis, from a Hessian computed by autograd."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from ase import Atoms, units
from ase.constraints import FixAtoms
from scipy.linalg import null_space

from zoo.errors import ZooError, format_option
from zoo.potentials.potential import Potential
from zoo.simulation.model_features import describe_extrapolation, set_model_constraints
from zoo.simulation.progress import ProgressCallback, ignore_progress
from zoo.simulation.recording import TABLE_SUFFIX, copy_frame, get_sibling_path, write_frames
from zoo.simulation.relaxation import (
    ForceTolerance,
    RelaxationConfig,
    RelaxationResult,
    compute_max_force,
    minimize_energy,
)
from zoo.utils.config import Config
from zoo.utils.files import write_atomically

MAX_FREE_ATOMS = 1000
MAX_RELAXATION_STEPS = 2000
MAX_STATIONARY_FORCE = 0.05  # eV/Å
HBAR = units._hbar * units.J * units.s
MIN_MOMENT_OF_INERTIA = 0.01  # amu Å². A molecule with a smaller moment is treated as linear.


@dataclass(frozen=True)
class VibrationConfig(Config):
    """Options of a vibrational analysis.

    Args:
        relax: Optimize the geometry first. Disable it for a saddle point.
        fmax: The convergence threshold of that optimization, in eV/Å.
        watch: Reject a structure that is out of distribution.
    """

    relax: bool = True
    fmax: ForceTolerance = 0.0005
    watch: bool = True


class Modes(NamedTuple):
    energies: np.ndarray  # [modes] eV, ascending, and negative for imaginary modes
    displacements: np.ndarray  # [modes, atoms, 3], with unit norm in mass-weighted coordinates


class VibrationResult(NamedTuple):
    structure: Atoms  # A copy of the analyzed geometry, without labels.
    modes: Modes
    frequencies: np.ndarray  # [modes] cm⁻¹, negative for imaginary modes
    zero_point_energy: float  # eV, of the real modes
    max_force: float  # eV/Å
    relaxation: RelaxationResult | None

    @property
    def is_stationary(self) -> bool:
        return self.max_force <= MAX_STATIONARY_FORCE


def find_free_atoms(atoms: Atoms) -> np.ndarray:
    """Return the indices of the atoms that no `FixAtoms` constraint fixes."""
    fixed_indices: list[int] = []
    for constraint in atoms.constraints:
        if not isinstance(constraint, FixAtoms):
            name = type(constraint).__name__
            raise ZooError(f"Vibrational analysis supports only FixAtoms constraints, not {name}.")
        fixed_indices.extend(constraint.index)
    free_indices = np.delete(np.arange(len(atoms)), fixed_indices)
    if not 0 < len(free_indices) <= MAX_FREE_ATOMS or len(atoms) == 1:
        raise ZooError(
            f"Vibrational analysis requires at least 2 atoms, 1 to {MAX_FREE_ATOMS:,} of them "
            f"free. The structure has {len(atoms):,}, of which {len(free_indices):,} are free."
        )
    return free_indices


def compute_hessian(
    potential: Potential, atoms: Atoms, on_progress: ProgressCallback = ignore_progress
) -> np.ndarray:
    """Return the energy's second derivatives [3 * free atoms, 3 * free atoms] in eV/Å²."""
    free_indices, batch = find_free_atoms(atoms), potential.create_device_batch([atoms])
    shifts = torch.zeros(len(atoms), 3, dtype=torch.float64, device=potential.device)
    batch = potential.displace_atoms(batch, shifts.requires_grad_())
    energy = potential.compute_energies(batch).sum()
    gradient = torch.autograd.grad(energy, shifts, create_graph=True)[0][free_indices].flatten()
    rows = []
    for component in gradient:
        (row,) = torch.autograd.grad(component, shifts, retain_graph=True)
        rows.append(row[free_indices].flatten())
        on_progress("hessian", len(rows), len(gradient))
    return torch.stack(rows).cpu().numpy()


def compute_normal_modes(atoms: Atoms, hessian: np.ndarray) -> Modes:
    """Diagonalize `hessian` in eV/Å², after projecting out rigid translations and rotations."""
    free_indices = find_free_atoms(atoms)
    sqrt_masses = np.sqrt(atoms.get_masses()[free_indices]).repeat(3)
    basis = np.eye(len(sqrt_masses))
    if len(free_indices) == len(atoms):
        motions = [np.tile(axis, len(atoms)) for axis in np.eye(3)]
        if not atoms.pbc.any():
            centered_positions = atoms.positions - atoms.get_center_of_mass()
            motions += [np.cross(axis, centered_positions).ravel() for axis in np.eye(3)]
        rigid_modes = np.array(motions) * sqrt_masses
        rcond = MIN_MOMENT_OF_INERTIA**0.5 / np.linalg.norm(rigid_modes, 2)
        basis = null_space(rigid_modes, rcond=rcond)
    weighted_hessian = (hessian + hessian.T) / 2 / np.outer(sqrt_masses, sqrt_masses)
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ weighted_hessian @ basis)
    cartesian_modes = (basis @ eigenvectors).T / sqrt_masses
    displacements = np.zeros((len(eigenvalues), len(atoms), 3))
    displacements[:, free_indices] = cartesian_modes.reshape(-1, len(free_indices), 3)
    return Modes(HBAR * np.sign(eigenvalues) * np.sqrt(np.abs(eigenvalues)), displacements)


def compute_vibrations(
    atoms: Atoms,
    config: VibrationConfig = VibrationConfig(),
    on_progress: ProgressCallback = ignore_progress,
) -> VibrationResult:
    """Relax `atoms` in place, and compute their normal modes without the model's constraints.

    `atoms.calc` must be a `zoo.Calculator`. Create it with `dtype="float64"`, since the default
    `fmax` is close to the rounding error of float32.
    """
    set_model_constraints(atoms, enabled=False)
    find_free_atoms(atoms)  # Reject an unsupported structure before the optimization.
    relaxation = None
    if config.relax:
        relaxation_config = RelaxationConfig(config.fmax, MAX_RELAXATION_STEPS, watch=config.watch)
        relaxation = minimize_energy(atoms, relaxation_config, on_progress)
    max_force = compute_max_force(atoms)
    if extrapolation := describe_extrapolation(atoms, config.watch):
        raise ZooError(f"The frequencies would be unreliable: {extrapolation}.")
    if relaxation and not relaxation.is_converged:
        raise ZooError(
            f"The relaxation did not converge: the maximum force is {max_force:.2g} eV/Å, "
            f"above the threshold of {config.fmax:g}. "
            f"Increase {format_option('fmax')}, or set {format_option('relax=False')}."
        )
    calculator = atoms.calc
    modes = compute_normal_modes(
        atoms, compute_hessian(calculator.potential, calculator.add_topology(atoms), on_progress)
    )
    return VibrationResult(
        copy_frame(atoms, labels=False),
        modes,
        modes.energies / units.invcm,
        modes.energies.clip(min=0).sum() / 2,
        max_force,
        relaxation,
    )


def write_modes(output: str | Path, result: VibrationResult) -> None:
    """Write one extxyz frame per mode to `output`, and the frequencies to the sibling CSV file."""
    frames, table = [], "mode,frequency [1/cm]\n"
    for frequency, displacement in zip(result.frequencies, result.modes.displacements, strict=True):
        frame = result.structure.copy()
        frame.info["frequency_cm"], frame.arrays["displacement"] = frequency, displacement
        frames.append(frame)
        table += f"{len(frames)},{frequency:.2f}\n"
    write_frames(output, frames)
    with write_atomically(get_sibling_path(output, TABLE_SUFFIX)) as temporary_path:
        temporary_path.write_text(table)
