"""Closed-form fits of a neural potential's scales and reference energies (E0)."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from ase import Atoms

from zoo.data.compositions import compute_row_basis
from zoo.data.frames import Subset
from zoo.data.selection import get_isolated_atom_energies
from zoo.potentials.domain import TrainingDomain, list_states
from zoo.potentials.neural import NeuralPotential

SAMPLE_ATOMS = 2000
MIN_SAMPLE_FRAMES = 30
MAX_SAME_ZERO_SHIFT = 0.1  # eV per atom. A smaller shift in fine-tuning keeps the zero of energy.


def compute_force_scale(train: Subset) -> float:
    """Return the RMS force component in eV/Å, or 1 if it is missing or at most 0.001."""
    sample = train.filter_frames(train.frames.columns.has_forces).sample_frames(50 * SAMPLE_ATOMS)
    if not len(sample):
        return 1.0
    rms = float(np.sqrt(np.nanmean(train.frames.get_forces(sample.indices) ** 2)))
    return rms if rms > 1e-3 else 1.0


def _regress_on_elements(subset: Subset, energies: np.ndarray, elements: list[int]) -> torch.Tensor:
    """Return the minimum-norm fit of `energies` [frames] to element counts, by atomic number."""
    formulas, inverse = np.unique(subset.frames.formula_ids[subset.indices], return_inverse=True)
    counts = np.bincount(inverse)
    means = energies[0] + np.bincount(inverse, energies - energies[0]) / counts
    compositions = subset.frames.compositions[formulas]
    weights = np.sqrt(counts / compositions.sum(axis=1))  # Errors scale as √(atom count).
    values = np.zeros(compositions.shape[1])
    design = compositions[:, elements] * weights[:, None]
    values[elements] = np.linalg.lstsq(design, means * weights, rcond=1e-9)[0]
    return torch.from_numpy(values)


class ReferenceEnergyFitter:
    """Fits a potential's scales and reference energies to training frames.

    Args:
        has_total_energies: Whether the frames' energies determine reference energies.
        fixed_elements: The elements whose reference energies other frames determine.
    """

    def __init__(
        self,
        potential: NeuralPotential,
        train: Subset,
        has_total_energies: bool = True,
        fixed_elements: Collection[int] = (),
    ) -> None:
        self.potential, self.train = potential, train
        self.labeled = train.filter_frames(train.frames.columns.has_energy & has_total_energies)
        self.free_elements = [z for z in self.labeled.elements if z not in fixed_elements]
        energies = get_isolated_atom_energies(train.frames) if has_total_energies else {}
        self.atom_energies = {z: energies[z] for z in energies if z not in fixed_elements}

    def initialize_potential(self) -> None:
        """Fit the reference energies and, only for an untrained potential, the scales."""
        potential, network, frames = self.potential, self.potential.network, self.train.frames
        is_untrained = not potential.elements
        potential.elements = sorted(
            {*potential.elements, *self.train.elements, *self.atom_energies}
        )
        if is_untrained:
            sample = self.train.sample_frames(SAMPLE_ATOMS).indices
            prepared = (frames.apply_to_frame(i, potential.prepare_structure) for i in sample)
            edge_count = 2 * sum(len(system.pairs.indices) for system in prepared)
            network.avg_num_neighbors.fill_(max(edge_count / frames.columns.sizes[sample].sum(), 1))
            network.force_scale.fill_(compute_force_scale(self.train))
        network.isolated_atom_corrections[self.free_elements] = 0
        self._fit_offsets()
        if not is_untrained:
            self.refit_offsets()
        self.match_isolated_atoms()

    def _fit_offsets(self) -> None:
        """Fit `offsets` to the labels. Undetermined combinations keep isolated-atom energies."""
        offsets, frames, indices = self.potential.offsets, self.train.frames, self.labeled.indices
        for number, energy in self.atom_energies.items():
            offsets[number] = energy
        if not self.free_elements:
            return
        without_isolated_atom = [z for z in self.free_elements if z not in self.atom_energies]
        for elements in (without_isolated_atom, self.free_elements):
            fitted = (frames.compositions @ offsets.cpu().numpy())[frames.formula_ids[indices]]
            residuals = frames.columns.energy[indices] - fitted
            offsets += _regress_on_elements(self.labeled, residuals, elements).to(offsets)

    @torch.no_grad()
    def refit_offsets(self) -> None:
        """Refit `offsets` to cancel the mean energy error, which drifts under a force loss."""
        if not self.free_elements:
            return
        potential, frames = self.potential, self.train.frames
        frame_count = max(MIN_SAMPLE_FRAMES, 10 * len(self.train.elements))
        atom_count = max(SAMPLE_ATOMS, int(frame_count * self.labeled.mean_atom_count))
        sample = self.labeled.sample_frames(atom_count)
        predicted = [
            potential(potential.create_device_batch([frames.get_atoms(i) for i in indices])).energy
            for indices in sample.split_batches(potential.inference_batch_atoms)
        ]
        errors = frames.columns.energy[sample.indices] - torch.cat(predicted).cpu().numpy()
        if np.isfinite(errors).all():
            elements = [z for z in sample.elements if z in self.free_elements]
            change = _regress_on_elements(sample, errors, elements)
            potential.offsets.add_(change.to(potential.device))

    @torch.no_grad()
    def match_isolated_atoms(self) -> None:
        """Fit `isolated_atom_corrections` to `atom_energies`. Bonded atoms are unaffected."""
        if not self.atom_energies:
            return
        numbers, network = list(self.atom_energies), self.potential.network
        predicted = self.potential.predict([Atoms([number]) for number in numbers]).energy
        errors = predicted.new_tensor(list(self.atom_energies.values())) - predicted
        if errors.isfinite().all():
            network.isolated_atom_corrections[numbers] += errors.to(network.force_scale)

    def list_compositions(self) -> np.ndarray:
        """Return the element counts [formulas, atomic numbers] that have total energies."""
        frames = self.train.frames
        formulas = np.unique(frames.formula_ids[self.labeled.indices])
        isolated_atoms = np.eye(frames.compositions.shape[1])[list(self.atom_energies)]
        return np.concatenate([frames.compositions[formulas], isolated_atoms])


def initialize_potential(
    potential: NeuralPotential, fitters: Sequence[ReferenceEnergyFitter]
) -> None:
    """Fit the scales and the reference energies, and record the domain of the training frames."""
    previous_elements, previous_offsets = potential.elements, potential.offsets.clone()
    basis = potential.domain.composition_basis
    potential.domain = TrainingDomain()
    for fitter in fitters:
        fitter.initialize_potential()
    compositions = np.concatenate([fitter.list_compositions() for fitter in fitters])
    if len(compositions):
        shifts = compositions @ (potential.offsets - previous_offsets).cpu().numpy()
        if (np.abs(shifts) < MAX_SAME_ZERO_SHIFT * compositions.sum(axis=1)).all():
            previous_rows = basis or np.eye(compositions.shape[1])[previous_elements]
            compositions = np.concatenate([compositions, previous_rows])
        basis = compute_row_basis(compositions).tolist()
    potential.domain = TrainingDomain(*list_states([fitter.train for fitter in fitters]), basis)
