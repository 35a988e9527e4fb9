"""Internal coordinates in Å and radians.

Positions are three rows of [atoms], since long contiguous rows vectorize. `atoms` is an index
tensor [path length, paths].
"""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor

EPSILON = 1e-24  # Keeps derivatives finite where three atoms are collinear.

Vector = Sequence[Tensor]  # The x, y and z components.


def compute_displacements(positions: Vector, atoms: Tensor) -> list[Vector]:
    """Return the vectors between consecutive atoms of the paths `atoms`."""
    points = [[axis.index_select(0, index) for axis in positions] for index in atoms]
    return [[b - a for a, b in zip(*ends, strict=True)] for ends in pairwise(points)]


def compute_dot(a: Vector, b: Vector) -> Tensor:
    return torch.addcmul(torch.addcmul(a[0] * b[0], a[1], b[1]), a[2], b[2])


def _compute_cross(a: Vector, b: Vector) -> Vector:
    return [torch.addcmul(a[i] * b[j], a[j], b[i], value=-1) for i, j in ((1, 2), (2, 0), (0, 1))]


def compute_lengths(positions: Vector, atoms: Tensor) -> Tensor:
    (bond,) = compute_displacements(positions, atoms)
    return compute_dot(bond, bond).sqrt()


def compute_angles(positions: Vector, atoms: Tensor) -> Tensor:
    first, second = compute_displacements(positions, atoms)
    normal = _compute_cross(first, second)
    return torch.atan2((compute_dot(normal, normal) + EPSILON).sqrt(), -compute_dot(first, second))


class _DihedralFunction(torch.autograd.Function):
    """Dihedral angles from the nine components of three bond vectors.

    The analytic backward pass takes half the time of autograd's.
    """

    @staticmethod
    def forward(ctx: Any, *bonds: Tensor) -> Tensor:
        ctx.save_for_backward(*bonds)
        first, middle, last = bonds[:3], bonds[3:6], bonds[6:]
        first_normal, last_normal = _compute_cross(first, middle), _compute_cross(middle, last)
        sine = compute_dot(middle, middle).sqrt() * compute_dot(first, last_normal)
        return torch.atan2(sine, compute_dot(first_normal, last_normal))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, ...]:
        bonds = ctx.saved_tensors
        first, middle, last = bonds[:3], bonds[3:6], bonds[6:]
        squared_length = compute_dot(middle, middle)
        grad_output = grad_output * squared_length.sqrt()

        def scale_normal(normal: Vector) -> Vector:
            factor = grad_output / (compute_dot(normal, normal) + EPSILON)
            return [factor * axis for axis in normal]

        grad_first = scale_normal(_compute_cross(first, middle))
        grad_last = scale_normal(_compute_cross(middle, last))
        weights = [-compute_dot(bond, middle) / squared_length for bond in (first, last)]
        grad_middle = (
            torch.addcmul(weights[0] * a, weights[1], b)
            for a, b in zip(grad_first, grad_last, strict=True)
        )
        return *grad_first, *grad_middle, *grad_last


def compute_dihedrals(positions: Vector, atoms: Tensor) -> Tensor:
    return _DihedralFunction.apply(*chain(*compute_displacements(positions, atoms)))


def compute_internal_coordinates(positions: Vector, atoms: Tensor) -> Tensor:
    """Return the lengths, angles or dihedrals [paths] of `atoms` with 2, 3 or 4 rows."""
    return (compute_lengths, compute_angles, compute_dihedrals)[len(atoms) - 2](positions, atoms)
