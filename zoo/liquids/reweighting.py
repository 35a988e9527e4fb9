"""Reweighting of a finished trajectory to an ensemble at different parameters."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from ase import units
from torch import Tensor

from zoo.liquids.ensemble import Ensemble
from zoo.liquids.trajectory import Trajectory
from zoo.potentials.potential import Potential, call_with_parameters

ATOMS_PER_BATCH = 1000


def compute_fingerprint(potential: Potential) -> str:
    """Hash the spec and the tensors of `potential`.

    Casting to float32 hides the rounding differences between repetitions of an optimizer step.
    """
    digest = sha256(repr(potential.spec).encode())
    for tensor in potential.list_state_tensors():
        digest.update(tensor.detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()


class _CheckpointedEnergies(torch.autograd.Function):
    """Frame energies without an autograd graph. The backward pass recomputes them per batch."""

    @staticmethod
    def forward(ctx: Any, sample: "NetworkSample", potential: Potential, *values: Tensor) -> Tensor:
        ctx.sample, ctx.potential = sample, potential
        ctx.save_for_backward(*values)
        if sample.fingerprint != (fingerprint := compute_fingerprint(potential)):
            energies = [potential.compute_energies(b) for b in sample.read_batches(potential)]
            sample.cached_energies, sample.fingerprint = (
                torch.cat(energies).cpu().numpy(),
                fingerprint,
            )
        return torch.tensor(sample.cached_energies)

    @staticmethod
    def backward(ctx: Any, output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        potential = ctx.potential
        values = [value.detach().requires_grad_() for value in ctx.saved_tensors]
        parameters = dict(zip(dict(potential.named_parameters()), values, strict=True))

        @torch.enable_grad()
        def accumulate_gradients() -> None:
            remaining = output_gradients.to(potential.device)
            for batch in ctx.sample.read_batches(potential):
                energies = potential.compute_energies(batch)
                energies.backward(remaining[: len(energies)], inputs=values)
                remaining = remaining[len(energies) :]

        call_with_parameters(potential, parameters, accumulate_gradients)
        return None, None, *(value.grad for value in values)


class Sample:
    """The equilibrated frames of a trajectory. A subclass implements `compute_fitted_energies`."""

    def __init__(self, trajectory: Trajectory) -> None:
        outcome = trajectory.outcome
        assert outcome
        self.trajectory, self.outcome = trajectory, outcome
        self.final_atoms = trajectory.read_final_atoms()
        self.columns = trajectory.read_columns(
            ["side", "energy", "fitted_energy", "dipole"], outcome.first_frame
        )
        self.mass, self.degrees_of_freedom = trajectory.state.mass, 3 * len(self.final_atoms)

    def compute_fitted_energies(self, potential: Potential) -> Tensor:
        """Return the parameter-dependent energies [frames] in eV, on the CPU."""
        raise NotImplementedError

    def create_ensemble(self, potential: Potential | None) -> Ensemble:
        """Reweight the frames to the parameters of `potential`. None gives uniform weights."""
        box_length, energy, sampled_energy, dipole = map(torch.tensor, self.columns)
        with torch.autocast(potential.device.type if potential else "cpu", enabled=False):
            new_energy = self.compute_fitted_energies(potential) if potential else sampled_energy
        energy_change, state = new_energy - sampled_energy, self.trajectory.state
        return Ensemble(
            counts=state.counts,
            mass=self.mass,
            degrees_of_freedom=self.degrees_of_freedom,
            temperature=state.temperature,
            pressure=state.pressure or 0.0,
            volume=box_length**3,
            energy=energy + energy_change,
            dipole=dipole,
            log_weights=-energy_change / (units.kB * state.temperature),
            is_equilibrated=self.outcome.is_equilibrated,
        )


class NetworkSample(Sample):
    """A sample whose reweighting input is the positions, which are streamed from disk."""

    cached_energies: np.ndarray  # [frames] eV
    fingerprint: str | None = None  # Of the potential that computed `cached_energies`.

    def read_batches(self, potential: Potential) -> Iterator[Any]:
        batch_size = max(1, ATOMS_PER_BATCH // len(self.final_atoms))
        chunks = self.trajectory.read_chunks(["record", "side"], self.outcome.first_frame)
        for chunk_positions, box_lengths in chunks:
            frames = [self.final_atoms.copy() for _ in box_lengths]
            for atoms, positions, length in zip(frames, chunk_positions, box_lengths, strict=True):
                atoms.positions, atoms.cell = positions, np.eye(3) * length
            for start in range(0, len(frames), batch_size):
                yield potential.create_device_batch(frames[start : start + batch_size])

    def compute_fitted_energies(self, potential: Potential) -> Tensor:
        return _CheckpointedEnergies.apply(self, potential, *potential.parameters())


class SmirnoffSample(Sample):
    """A sample whose reweighting input is the moments, in which the energy is linear."""

    def __init__(self, trajectory: Trajectory, potential: Any) -> None:
        from zoo.potentials.smirnoff.moments import Moments

        super().__init__(trajectory)
        parameterized = potential.prepare_structure(self.final_atoms)
        self.degrees_of_freedom -= len(parameterized.topology.constraints)
        with torch.inference_mode(False):
            self.moments = Moments(potential, parameterized)
            (frame_moments,) = trajectory.read_columns(["record"], self.outcome.first_frame)
            self.frame_moments = torch.from_numpy(frame_moments)

    def compute_fitted_energies(self, potential: Any) -> Tensor:
        return self.frame_moments @ self.moments.compute_coefficients(potential)


def load_sample(trajectory: Trajectory, potential: Potential) -> Sample:
    if potential.capabilities.openmm:  # `OpenMMEngine` stores moments instead of positions.
        return SmirnoffSample(trajectory, potential)
    return NetworkSample(trajectory)
