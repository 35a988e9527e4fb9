"""Restrained minimization of the conformers of torsion scans, with a classical force field.

At the reference geometries, small errors in bond and angle terms are noise that the torsion
parameters would be fitted to.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from zoo.data.batches import Batch
from zoo.data.entries import EntryFrames
from zoo.data.frames import Frames, Subset
from zoo.data.units import ENERGY_UNITS
from zoo.errors import FileError
from zoo.potentials.potential import Potential
from zoo.potentials.smirnoff.geometry import compute_dihedrals, compute_lengths
from zoo.simulation.batch_minimizer import minimize_batch

KCAL = ENERGY_UNITS["kcal/mol"]
POSITION_FORCE_CONSTANT = 1.0 * KCAL  # Per Å², on heavy atoms.
DIHEDRAL_FORCE_CONSTANT = 5000.0 * KCAL  # Per rad².
# A polar hydrogen has almost no vdW radius, so its Coulomb energy with an anion is unbounded below.
# A harmonic wall acts on the pairs whose charge product is below `WALL_CHARGE_PRODUCT`.
WALL_DISTANCE = 1.2  # Å
WALL_FORCE_CONSTANT = 5000.0 * KCAL  # Per Å².
WALL_CHARGE_PRODUCT = -0.05  # e²
FMAX = 2e-3  # eV/Å
MAX_STEPS = 500


class Relaxation:
    """A restrained minimizer. Energies include the restraints, for exact parameter gradients."""

    def __init__(self) -> None:
        # The latest minimum of each frame, which is the initial guess of the next minimization.
        self.positions: WeakKeyDictionary[Frames, np.ndarray] = WeakKeyDictionary()

    def require_scans(self, subset: Subset, has_topology: bool) -> None:
        frames = subset.frames
        if not (has_topology and isinstance(frames, EntryFrames)):
            raise FileError(
                frames.name, "`relax` requires a SMIRNOFF force field and torsion scans in JSON."
            )
        for entry in frames.entries:
            if not entry.dihedral:
                raise FileError(
                    entry.path,
                    'has no key "dihedral", which `relax` requires.',
                    f"entry {entry.number}",
                )

    def compute_relaxed_energies(self, potential: Potential, batch: Batch) -> Tensor:
        """Return the energies [frames] in eV at the restrained minima."""
        frames: Any = batch.source
        indices = batch.frame_indices
        atoms = np.concatenate([np.arange(*frames.starts[i : i + 2]) for i in indices])
        cached_positions = self.positions.setdefault(frames, frames.columns.positions.copy())
        with torch.inference_mode(False), torch.no_grad():
            inputs = batch.inputs.clone_inference_tensors()
            reference, sizes = inputs.positions, frames.columns.sizes[indices]
            local_atoms = np.array([frames.entries[i].dihedral for i in frames.entry_ids[indices]])
            dihedral_atoms = torch.from_numpy(local_atoms.T + sizes.cumsum() - sizes).to(
                inputs.batch
            )
            reference_dihedrals = compute_dihedrals(reference.T.unbind(), dihedral_atoms)
            is_heavy = frames.columns.numbers[atoms] > 1
            force_constants = reference.new_tensor(is_heavy) * POSITION_FORCE_CONSTANT

            pairs = inputs.pairs
            has_wall = pairs.charge_product < WALL_CHARGE_PRODUCT
            wall_atoms, wall_systems = pairs.atoms[:, has_wall], pairs.system_index[has_wall]

            def compute_restraint_energies(positions: Tensor) -> Tensor:
                components = positions.T.unbind()
                deviations = compute_dihedrals(components, dihedral_atoms) - reference_dihedrals
                energies = DIHEDRAL_FORCE_CONSTANT * (1 - deviations.cos())
                position_energies = force_constants / 2 * (positions - reference).square().sum(1)
                energies = energies.index_add(0, inputs.batch, position_energies)
                penetrations = (WALL_DISTANCE - compute_lengths(components, wall_atoms)).relu()
                return energies.index_add(0, wall_systems, WALL_FORCE_CONSTANT * penetrations**2)

            def compute_objective(positions: Tensor) -> Tensor:
                displaced = inputs._replace(positions=positions)
                energies = potential.compute_frozen_energies(displaced)  # type: ignore[operator]
                return energies + compute_restraint_energies(positions)

            initial = reference.new_tensor(cached_positions[atoms])
            relaxed = minimize_batch(compute_objective, initial, inputs.batch, FMAX, MAX_STEPS)
        cached_positions[atoms] = relaxed.cpu().numpy()
        energies = potential.compute_energies(inputs._replace(positions=relaxed))
        return energies + compute_restraint_energies(relaxed)
