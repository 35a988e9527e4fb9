"""The reciprocal-space part of the Ewald sum: P3M in a cell of any shape and density."""

import math

import numpy as np
import torch
import torchpme
from scipy.spatial import KDTree
from torch import Tensor
from torchpme.lib.kspace_filter import P3MKSpaceFilter
from torchpme.lib.kvectors import get_ns_mesh

from zoo.errors import ZooError

CUTOFF_PER_SMEARING = 4.6  # The real-space term at the cutoff is then 4e-6 of the Coulomb term.
MESH_POINTS_PER_SMEARING = 2.0
INTERPOLATION_NODES = 5
# The mesh size limit is the larger of these two. Liquid densities are below the per-atom limit.
MIN_MESH_POINT_LIMIT, MAX_MESH_POINTS_PER_ATOM = 64**3, 2048
MAX_EXTENDED_PAIRS = 20_000_000  # The pair limit if the real-space cutoff was extended.


class TriclinicP3MFilter(P3MKSpaceFilter):
    """A filter for any cell. torch-pme's influence function assumes vectors along x, y and z."""

    def _compute_influence(self, kvectors: Tensor) -> Tensor:
        """Return the influence function [nx, ny, nz] at `kvectors` [nx, ny, nz, 3] in 1/Å."""
        mesh_vectors = self.cell / self.ns_mesh[:, None]
        assignment = torch.sinc(kvectors @ mesh_vectors.T / (2 * math.pi)).prod(-1)
        return assignment ** (-2 * self.interpolation_nodes)


def choose_real_space_cutoff(positions: Tensor, cell: Tensor, min_cutoff: float) -> float:
    """Return the cutoff in Å: `min_cutoff`, doubled until the mesh is within its size limit.

    The accuracy of the sum does not depend on the cutoff.

    Args:
        positions: [3, atoms] in Å.
        cell: [3, 3] in Å.
    """
    atom_count, cutoff = positions.shape[1], min_cutoff
    max_points = max(MIN_MESH_POINT_LIMIT, MAX_MESH_POINTS_PER_ATOM * atom_count)
    spacing_per_cutoff, cell = 1 / (CUTOFF_PER_SMEARING * MESH_POINTS_PER_SMEARING), cell.detach()
    while math.prod(get_ns_mesh(cell, cutoff * spacing_per_cutoff).tolist()) > max_points:
        cutoff *= 2
    if cutoff > min_cutoff and math.comb(atom_count, 2) > MAX_EXTENDED_PAIRS:
        tree = KDTree(np.asarray(positions.detach().T.cpu()))
        if (pair_count := tree.count_neighbors(tree, cutoff) // 2) > MAX_EXTENDED_PAIRS:
            raise ZooError(
                f"the cell is mostly vacuum, so the Ewald sum requires {pair_count:,} pairs within "
                f"{cutoff:g} Å, above the limit of {MAX_EXTENDED_PAIRS:,}. Use a smaller cell"
            )
    return cutoff


def compute_mesh_energy(
    positions: Tensor, cell: Tensor, charges: Tensor, smearing: float
) -> Tensor:
    """Return the energy in e²/Å of Gaussian charges [atoms] in e, of width `smearing` in Å.

    Args:
        positions: [3, atoms] in Å.
        cell: [3, 3] in Å.
    """
    coulomb, spacing = torchpme.CoulombPotential(smearing), smearing / MESH_POINTS_PER_SMEARING
    mesh = torchpme.P3MCalculator(coulomb, spacing, INTERPOLATION_NODES)
    default_filter = mesh.kspace_filter
    mesh.kspace_filter = TriclinicP3MFilter(
        default_filter.cell,
        default_filter.ns_mesh,
        INTERPOLATION_NODES,
        coulomb,
        "backward",
        "forward",
    )
    mesh.to(cell)
    empty_pairs = torch.zeros(0, 2, dtype=torch.long, device=cell.device)
    return charges @ mesh(charges[:, None], cell, positions.T, empty_pairs, cell.new_zeros(0))[:, 0]
