"""Periodic terms: switched Lennard-Jones with a dispersion correction, and particle-mesh Ewald."""

import math
from functools import cache

import numpy as np
import torch
import vesin
from torch import Tensor

from zoo.data.units import COULOMB
from zoo.potentials.smirnoff.energy import compute_lennard_jones
from zoo.potentials.smirnoff.force_field import NonbondedSettings
from zoo.potentials.smirnoff.geometry import compute_displacements, compute_dot, compute_lengths


def find_nonbonded_pairs(
    positions: Tensor, cell: Tensor, excluded_pairs: Tensor, cutoff: float
) -> tuple[Tensor, Tensor]:
    """Return the atoms [2, pairs] and distances [pairs] within `cutoff`, without `excluded_pairs`.

    Args:
        positions: [3, atoms] in Å.
        excluded_pairs: [2, pairs] with the lower atom index first.
    """
    neighbor_list = vesin.NeighborList(cutoff=cutoff, full_list=False, n_threads=1)
    points, box = positions.detach().T.cpu().numpy(), cell.detach().cpu().numpy()
    first, second, shifts, distances = neighbor_list.compute(points, box, True, "ijSd", copy=False)
    first, second = first.astype(np.int64), second.astype(np.int64)
    low, high = excluded_pairs.cpu().numpy()
    candidates = np.flatnonzero(np.abs(first - second) <= (high - low).max(initial=0))
    ends = first[candidates], second[candidates]
    keys = np.minimum(*ends) * len(points) + np.maximum(*ends)
    # Molecules are unwrapped, so an excluded pair has zero shift. Its other images are not scaled.
    mask = np.ones(len(first), dtype=bool)
    mask[candidates] = ~np.isin(keys, low * len(points) + high) | shifts[candidates].any(axis=1)
    atoms = torch.from_numpy(np.stack([first[mask], second[mask]])).to(excluded_pairs)
    if not (positions.requires_grad or cell.requires_grad):
        return atoms, torch.from_numpy(distances[mask]).to(cell)
    (vector,) = compute_displacements(positions.unbind(), atoms)
    image_offsets = cell.T @ torch.from_numpy(shifts.compress(mask, axis=0).T).to(cell)
    vector = (torch.stack(list(vector)) + image_offsets).unbind()
    return atoms, compute_dot(vector, vector).sqrt()


def compute_switching_function(distances: Tensor, settings: NonbondedSettings) -> Tensor:
    if not settings.switch_width:
        return (distances < settings.cutoff).to(distances)
    x = ((distances - settings.cutoff) / settings.switch_width + 1).clamp(0, 1)
    return 1 - x**3 * (10 + x * (6 * x - 15))


@cache
def compute_tail_integral(power: int, atom_count: int, settings: NonbondedSettings) -> float:
    """Integrate the part of 1/r^`power` that switching and truncation remove, as OpenMM does.

    The result is the contribution of one ordered atom pair in a uniform fluid, times the volume.
    """
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(16))
    r = settings.cutoff + (nodes - 1) * settings.switch_width / 2
    weights = (1 - compute_switching_function(r, settings)) * weights * settings.switch_width / 2
    integral = settings.cutoff ** (3 - power) / (power - 3) + float(weights @ r ** (2 - power))
    return 2 * math.pi * atom_count / (atom_count + 1) * integral


def _compute_dispersion_correction(
    sqrt_depths: Tensor, radii: Tensor, volume: Tensor, settings: NonbondedSettings
) -> Tensor:
    total = radii.new_zeros(())
    for power, sign in ((12, 1), (6, -1)):
        # The binomial theorem factorizes the sum over all pairs into sums over atoms.
        moments = [(sqrt_depths * radii**k).sum() for k in range(power + 1)]
        pair_sum = sum(math.comb(power, k) * m * moments[power - k] for k, m in enumerate(moments))
        pair_sum = pair_sum + (sqrt_depths**2 * (2 * radii) ** power).sum()
        total = total + sign * compute_tail_integral(power, len(radii), settings) * pair_sum
    return total / volume


def compute_periodic_energies(
    positions: Tensor,
    cell: Tensor,
    excluded_pairs: Tensor,
    nonbonded: dict[str, NonbondedSettings],
    charges: Tensor,
    sqrt_depths: Tensor,
    radii: Tensor,
) -> dict[str, Tensor]:
    """Return the nonbonded energies in eV of one system by section, without `excluded_pairs`.

    Args:
        positions: [3, atoms] in Å.
        cell: [3, 3] in Å.
        charges: [atoms] in e.
        sqrt_depths: [atoms] √(4ε), with ε in eV.
        radii: [atoms] σ/2 in Å.
    """
    vdw = nonbonded["vdW"]
    cutoff = max(settings.cutoff for settings in nonbonded.values())
    if has_charges := bool(charges.any()):
        from zoo.potentials.smirnoff import mesh  # torch-pme is slow to import.

        cutoff = mesh.choose_real_space_cutoff(positions, cell, cutoff)
    atoms, distances = find_nonbonded_pairs(positions, cell, excluded_pairs, cutoff)
    pair_energies = compute_lennard_jones(sqrt_depths, radii, atoms, 1 / distances)
    dispersion = _compute_dispersion_correction(sqrt_depths, radii, cell.det().abs(), vdw)
    energies = {"vdW": pair_energies @ compute_switching_function(distances, vdw) + dispersion}
    if has_charges:
        smearing = cutoff / mesh.CUTOFF_PER_SMEARING
        width = smearing * math.sqrt(2)
        real_space = charges[atoms].prod(0) @ (torch.erfc(distances / width) / distances)
        reciprocal_space = mesh.compute_mesh_energy(positions, cell, charges, smearing)
        # The reciprocal sum includes the excluded pairs, which `SmirnoffBatch.pairs` counts.
        lengths = compute_lengths(positions.unbind(), excluded_pairs)
        exclusions = charges[excluded_pairs].prod(0) @ (torch.erf(lengths / width) / lengths)
        energies["Electrostatics"] = COULOMB * (real_space + reciprocal_space - exclusions)
    return energies
