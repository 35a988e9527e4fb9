"""The bonded terms and the pair terms without periodic images, in float64."""

import torch
from torch import Tensor

from zoo.data.units import COULOMB
from zoo.potentials.smirnoff.batch import SmirnoffBatch
from zoo.potentials.smirnoff.geometry import (
    EPSILON,
    Vector,
    compute_displacements,
    compute_dot,
    compute_internal_coordinates,
)

EQUILIBRIUM_TABLES = {"Bonds": "Bonds.length", "Angles": "Angles.angle"}  # Of the harmonic terms.

# By name, such as "Bonds.k": [rows], or [systems, rows] for separate values in each system.
Tables = dict[str, Tensor]


def _gather_rows(table: Tensor, rows: Tensor, system_index: Tensor) -> Tensor:
    indices = rows if table.ndim == 1 else rows + system_index * table.shape[1]
    return table.flatten().index_select(0, indices)


def compute_sqrt_depths(epsilon: Tensor) -> Tensor:
    """Return √(4ε). The derivative diverges at `epsilon` = 0, so the gradient there is set to 0."""
    return torch.where(epsilon > 0, 2 * epsilon.clamp(min=EPSILON).sqrt(), 0.0)


def gather_vdw_parameters(tables: Tables, batch: SmirnoffBatch) -> tuple[Tensor, Tensor]:
    """Return √(4ε) and σ/2 [atoms], whose Lorentz-Berthelot mixing is a product and a sum."""
    epsilon = _gather_rows(tables["vdW.epsilon"], batch.vdw_rows, batch.batch)
    sigma = _gather_rows(tables["vdW.sigma"], batch.vdw_rows, batch.batch)
    return compute_sqrt_depths(epsilon), sigma / 2


def compute_lennard_jones(
    sqrt_depths: Tensor, radii: Tensor, atoms: Tensor, inverse_distances: Tensor
) -> Tensor:
    """Return the energies [pairs] in eV of `atoms` [2, pairs]. See `gather_vdw_parameters`."""
    first, second = atoms
    ratio = (radii.index_select(0, first) + radii.index_select(0, second)) * inverse_distances
    ratio6 = ratio.square() ** 3
    depths = sqrt_depths.index_select(0, first) * sqrt_depths.index_select(0, second)
    return depths * (ratio6 * (ratio6 - 1))


def compute_nonperiodic_energies(
    positions: Vector, batch: SmirnoffBatch, tables: Tables, periodicities: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Return the energies [systems] in eV of `batch.terms` and `batch.pairs`, by section."""

    def sum_by_system(energies: Tensor, system_index: Tensor) -> Tensor:
        return energies.new_zeros(len(batch.cells)).index_add(0, system_index, energies)

    energies = {}
    for section, (atoms, rows, factors, system_index) in batch.terms.items():
        k = _gather_rows(tables[f"{section}.k"], rows, system_index)
        coordinates = compute_internal_coordinates(positions, atoms)
        if section in EQUILIBRIUM_TABLES:
            equilibrium = _gather_rows(tables[EQUILIBRIUM_TABLES[section]], rows, system_index)
            energy_per_k = (coordinates - equilibrium).square() / 2
        else:
            phase = _gather_rows(tables[f"{section}.phase"], rows, system_index)
            periodicity = periodicities[section].to(rows.device)[rows]
            energy_per_k = factors * (1 + (periodicity * coordinates - phase).cos())
        energies[section] = sum_by_system(k * energy_per_k, system_index)

    atoms, vdw_scale, charge_product, system_index = batch.pairs
    (vector,) = compute_displacements(positions, atoms)
    inverse_distances = compute_dot(vector, vector).rsqrt()
    vdw = compute_lennard_jones(*gather_vdw_parameters(tables, batch), atoms, inverse_distances)
    return energies | {
        "vdW": sum_by_system(vdw_scale * vdw, system_index),
        "Electrostatics": COULOMB * sum_by_system(charge_product * inverse_distances, system_index),
    }
