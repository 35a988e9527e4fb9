"""The trainable part of the energy, as a dot product of moments and coefficients.

Each term is linear in a few sums over the configuration, such as the sum of r⁻⁶ over all pairs of
two atom types. A trajectory that stores these moments is reweighted exactly, without its positions.
"""

import torch
from torch import Tensor

from zoo.backends.memory import retain_freed_memory
from zoo.potentials.smirnoff.energy import EQUILIBRIUM_TABLES, compute_sqrt_depths
from zoo.potentials.smirnoff.geometry import compute_internal_coordinates, compute_lengths
from zoo.potentials.smirnoff.periodic import (
    compute_switching_function,
    compute_tail_integral,
    find_nonbonded_pairs,
)
from zoo.potentials.smirnoff.potential import SmirnoffPotential
from zoo.potentials.smirnoff.system import ParameterizedSystem


class Moments:
    """The moment expansion of systems with the topology of `template`, without electrostatics."""

    def __init__(self, potential: SmirnoffPotential, template: ParameterizedSystem) -> None:
        retain_freed_memory()
        self.inputs = inputs = potential.collate_structures([template])
        self.settings = potential.force_field.nonbonded["vdW"]
        self.periodicities = potential.periodicities
        # The unique rows of each table, and the index into them of each term or atom.
        self.unique_rows = {
            section: terms.rows.unique(return_inverse=True)
            for section, terms in inputs.terms.items()
        }
        self.vdw_rows, self.atom_types = inputs.vdw_rows.unique(return_inverse=True)

    def _compute_bonded_moments(self, section: str, positions: Tensor) -> Tensor:
        """Return the moments [3, unique rows] of `section` for `positions` [3, atoms]."""
        atoms, rows, factors, _ = self.inputs.terms[section]
        unique_rows, inverse = self.unique_rows[section]
        coordinates = compute_internal_coordinates(positions.unbind(), atoms)
        if section in EQUILIBRIUM_TABLES:
            basis = [factors, coordinates, coordinates**2]
        else:
            angles = self.periodicities[section][rows] * coordinates
            basis = [factors, factors * angles.cos(), factors * angles.sin()]
        return positions.new_zeros(3, len(unique_rows)).index_add_(1, inverse, torch.stack(basis))

    def _compute_pair_moments(self, atoms: Tensor, distances: Tensor, scales: Tensor) -> Tensor:
        """Return the sums of r⁻¹² and r⁻⁶ by pair of atom types, as [2, types²]."""
        type_count, inverse_r6 = len(self.vdw_rows), distances.square().reciprocal() ** 3
        pair_types = (self.atom_types * type_count).index_select(0, atoms[0])
        pair_types += self.atom_types.index_select(0, atoms[1])
        terms = torch.stack([scales * inverse_r6 * inverse_r6, scales * inverse_r6])
        return terms.new_zeros(2, type_count**2).index_add_(1, pair_types, terms)

    def compute_moments(self, system: ParameterizedSystem) -> Tensor:
        """Return the moment vector [moments] for the positions and the cell of `system`."""
        positions, cell = torch.from_numpy(system.positions.T.copy()), torch.from_numpy(system.cell)
        pairs, settings = self.inputs.pairs, self.settings
        distances = compute_lengths(positions.unbind(), pairs.atoms)
        pair_moments = self._compute_pair_moments(pairs.atoms, distances, pairs.vdw_scale)
        for box in self.inputs.boxes:
            atoms, distances = find_nonbonded_pairs(
                positions, cell, box.excluded_pairs, settings.cutoff
            )
            scales = compute_switching_function(distances, settings)
            pair_moments += self._compute_pair_moments(atoms, distances, scales)
            counts = self.atom_types.bincount().double()
            density = (counts.outer(counts) + counts.diag()).flatten() / cell.det().abs()
            for row, power in zip(pair_moments, (12, 6), strict=True):
                row += compute_tail_integral(power, len(self.atom_types), settings) * density
        bonded = [self._compute_bonded_moments(section, positions) for section in self.unique_rows]
        return torch.cat([moments.flatten() for moments in (*bonded, pair_moments)])

    def compute_coefficients(self, potential: SmirnoffPotential) -> Tensor:
        """Return the coefficients [moments] in eV on the CPU, differentiable in `potential`."""
        tables, bonded = potential.build_tables(potential.trained_parameters, "cpu"), []
        for section, (rows, _) in self.unique_rows.items():
            k = tables[f"{section}.k"][rows]
            if section in EQUILIBRIUM_TABLES:
                equilibrium = tables[EQUILIBRIUM_TABLES[section]][rows]
                bonded += [k * equilibrium**2 / 2, -k * equilibrium, k / 2]
            else:
                phase = tables[f"{section}.phase"][rows]
                bonded += [k, k * phase.cos(), k * phase.sin()]
        sqrt_depths = compute_sqrt_depths(tables["vdW.epsilon"][self.vdw_rows])
        sigmas, depths = tables["vdW.sigma"][self.vdw_rows], sqrt_depths.outer(sqrt_depths)
        sigma6 = ((sigmas[:, None] + sigmas) / 2) ** 6
        return torch.cat([*bonded, (depths * sigma6**2).flatten(), -(depths * sigma6).flatten()])
