"""Detection and featurization of the reaction center: the bridge X-H-Y of a hydrogen transfer.

All features depend only on distances and elements, so they are invariant under rotation,
translation and permutation of the atoms.
"""

from typing import NamedTuple

import torch
from ase.data import covalent_radii
from torch import Tensor
from torch.nn.functional import one_hot, pad

from zoo.screening.data.guesses import GuessBatch

MASKED_DISTANCE = 50.0  # Å. The fill value for self-pairs and padding.
BOND_CUTOFF = 1.3  # Two atoms are bonded below this multiple of the sum of their covalent radii.
NEIGHBOR_COUNT = 16  # The number of atoms nearest to the hydrogen that have per-atom features.
ONE_HOT_ELEMENTS = (1, 6, 7, 8, 16)  # All other elements share one additional category.


class ReactionCenter(NamedTuple):
    """A batch with the atom indices of each bridge X-H-Y. The order of X and Y is arbitrary."""

    batch: GuessBatch
    distances: Tensor  # [guesses, atoms, atoms] Å
    scaled_distances: Tensor  # [guesses, atoms, atoms] in units of the sum of the covalent radii
    species: Tensor  # [guesses, atoms, categories] one-hot, 0 for padding
    bridge_indices: Tensor  # [guesses, 3]

    @property
    def directions(self) -> list["ReactionCenter"]:
        """The bridge as X-H-Y and as Y-H-X."""
        return [self, self._replace(bridge_indices=self.bridge_indices.flip(1))]

    def gather_bridge(self, values: Tensor) -> Tensor:
        """Select the bridge atoms of `values`: [guesses, atoms, ...] -> [guesses, 3, ...]."""
        return values[torch.arange(len(values))[:, None], self.bridge_indices]


def find_reaction_center(batch: GuessBatch) -> ReactionCenter:
    """Select the hydrogen with the shortest second bond, or any element if there is no hydrogen."""
    numbers, mask = batch.numbers, batch.mask
    pair_mask = mask[:, :, None] & mask[:, None] & ~torch.eye(mask.shape[1], dtype=torch.bool)
    distances = torch.cdist(
        batch.positions, batch.positions, compute_mode="donot_use_mm_for_euclid_dist"
    ).where(pair_mask, MASKED_DISTANCE)
    radii = torch.from_numpy(covalent_radii)[numbers]
    scaled_distances = distances / (radii[:, :, None] + radii[:, None])
    shortest, neighbors = scaled_distances.topk(2, largest=False)
    costs = shortest[..., 1] + MASKED_DISTANCE * (numbers != 1) + MASKED_DISTANCE * ~mask
    h_index = costs.argmin(1)
    x_index, y_index = neighbors[torch.arange(len(h_index)), h_index].T
    is_element = numbers[..., None] == torch.tensor(ONE_HOT_ELEMENTS)
    species = torch.cat([is_element, (mask & ~is_element.any(2))[..., None]], 2).double()
    bridge_indices = torch.stack([x_index, h_index, y_index], 1)
    return ReactionCenter(batch, distances, scaled_distances, species, bridge_indices)


def _compute_bond_weights(scaled_distances: Tensor) -> Tensor:
    return torch.sigmoid((BOND_CUTOFF - scaled_distances) * 20)


def compute_bridge_features(center: ReactionCenter) -> Tensor:
    """Return the geometry, elements and coordination of X-H-Y as [guesses, features]."""
    indices = center.bridge_indices[:, None].expand(-1, 3, -1)
    xh, hy, xy = (
        center.gather_bridge(center.distances).gather(2, indices)[:, [0, 1, 0], [1, 2, 2]].T
    )
    scaled_distances = center.gather_bridge(center.scaled_distances)
    scaled_xh, _, scaled_hy = scaled_distances[:, 1].gather(1, center.bridge_indices).T
    cosine = (xh**2 + hy**2 - xy**2) / (2 * xh * hy).clamp(min=1e-6)
    external_distances = scaled_distances.scatter(2, indices, MASKED_DISTANCE)
    scalars = [scaled_xh.log(), scaled_hy.log(), xy, cosine, center.batch.mask.sum(1).log()]
    features = [
        torch.stack(scalars, 1),
        center.gather_bridge(center.species)[:, [0, 2]].flatten(1),
        _compute_bond_weights(external_distances).sum(2),
        external_distances.amin(2).clamp(max=3),
    ]
    return torch.cat(features, 1)


def compute_atom_features(center: ReactionCenter) -> Tensor:
    """Return features [guesses, NEIGHBOR_COUNT, 1 + features] of the hydrogen's nearest atoms.

    Column 0 is the atom's weight. It decays to 0 at the first excluded atom, so ties in the
    neighbor order do not affect the result.
    """
    bridge_one_hot = one_hot(center.bridge_indices, center.distances.shape[1]).mT
    # [guesses, atoms, 3]
    distances = center.gather_bridge(center.distances).mT * (1 - bridge_one_hot)
    features = [
        center.species,
        bridge_one_hot,
        torch.exp(-distances / 2),
        (distances[..., :1] - distances[..., 1:]).clamp(-3, 3),
        _compute_bond_weights(center.scaled_distances) @ center.species,
        center.scaled_distances.amin(2, keepdim=True).clamp(max=2),
    ]
    h_distances = pad(distances[..., 1], (0, NEIGHBOR_COUNT), value=MASKED_DISTANCE)
    h_distances, order = h_distances.topk(NEIGHBOR_COUNT + 1, largest=False)
    weights = (h_distances[:, -1:] - h_distances[:, :-1]).clamp(max=1)[..., None]
    padded = pad(torch.cat(features, 2), (0, 0, 0, NEIGHBOR_COUNT))
    return torch.cat([weights, padded.take_along_dim(order[:, :-1, None], 1) * (weights > 0)], 2)
