"""Real spherical harmonics, and tensor products of features in their basis.

e3nn and SciPy take about 1 s to import, so they are imported lazily, to compute constants.
"""

import math
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

from zoo.backends.modules import Constant
from zoo.backends.precision import disable_autocast


def compute_component_degrees(max_degree: int) -> Tensor:
    """Return the degree of each component [components]: 0, 1, 1, 1, 2, ..."""
    degrees = torch.arange(max_degree + 1)
    return degrees.repeat_interleave(2 * degrees + 1)


def compute_degree_masks(max_degree: int) -> Tensor:
    """Return the one-hot encoding of each component's degree [components, max_degree + 1]."""
    return nn.functional.one_hot(compute_component_degrees(max_degree))


def get_component_slice(degree: int) -> slice:
    return slice(degree**2, (degree + 1) ** 2)


def build_sphere_grid(exact_degree: int) -> tuple[Tensor, Tensor]:
    """Return the directions [points, 3] and weights [points] of a Lebedev quadrature.

    The weights sum to 1, and the quadrature is exact for polynomials up to `exact_degree`.
    """
    from scipy.integrate import lebedev_rule

    points, weights = lebedev_rule(max(exact_degree | 1, 3))
    return torch.from_numpy(points.T.copy()), torch.from_numpy(weights / (4 * math.pi))


def _compute_e3nn_harmonics(max_degree: int, directions: Tensor, normalization: str) -> Tensor:
    from e3nn import o3

    return o3.spherical_harmonics(list(range(max_degree + 1)), directions, True, normalization)


def _compute_monomials(directions: Tensor, degree: int) -> Tensor:
    """Return the `degree`-fold outer product of (1, x, y, z): [3, n] -> [4^degree, n]."""
    monomials = factors = torch.cat([torch.ones_like(directions[:1]), directions])
    for _ in range(degree - 1):
        monomials = (monomials[:, None] * factors).flatten(0, 1)
    return monomials


def _fit_monomial_coefficients(max_degree: int, normalization: str) -> Tensor:
    directions, _ = build_sphere_grid(2 * max_degree)
    harmonics = _compute_e3nn_harmonics(max_degree, directions, normalization)
    return harmonics.T @ torch.linalg.pinv(_compute_monomials(directions.T, max_degree), rtol=1e-10)


class SphericalHarmonics(nn.Module):
    """e3nn's spherical harmonics as one matrix product, for fast second derivatives."""

    def __init__(self, max_degree: int, normalization: str) -> None:
        super().__init__()
        self.max_degree = max_degree
        self.coefficients = Constant(partial(_fit_monomial_coefficients, max_degree, normalization))

    def forward(self, directions: Tensor) -> Tensor:
        """Map unit vectors [3, ...] to their harmonics [components, ...]."""
        with disable_autocast(directions):
            monomials = _compute_monomials(directions.flatten(1), self.max_degree)
            return (self.coefficients.value @ monomials).unflatten(1, directions.shape[1:])


def _compute_to_grid_matrix(max_degree: int) -> Tensor:
    directions, _ = build_sphere_grid(3 * max_degree)
    return _compute_e3nn_harmonics(max_degree, directions, "component") / (max_degree + 1)


def _compute_from_grid_matrix(max_degree: int) -> Tensor:
    _, weights = build_sphere_grid(3 * max_degree)
    return _compute_to_grid_matrix(max_degree).T * weights * (max_degree + 1) ** 2


class GridProduct(nn.Module):
    """The channel-wise tensor product, as a pointwise product on a spherical grid."""

    def __init__(self, max_degree: int) -> None:
        super().__init__()
        self.to_grid = Constant(partial(_compute_to_grid_matrix, max_degree))
        self.from_grid = Constant(partial(_compute_from_grid_matrix, max_degree))

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiply `left` by `right`. Both, and the result, are [components, atoms, channels]."""
        to_grid = self.to_grid.value
        grid_values = (to_grid @ left.flatten(1)) * (to_grid @ right.flatten(1))
        return (self.from_grid.value @ grid_values).view_as(left)


def list_coupling_paths(*max_degrees: int) -> list[tuple[int, ...]]:
    """List the coupling paths (l1, l2, l3) up to `max_degrees` that produce no pseudotensor."""
    return [
        (l1, l2, l3)
        for l1, l2, l3 in product(*(range(degree + 1) for degree in max_degrees))
        if abs(l1 - l2) <= l3 <= l1 + l2 and (l1 + l2 + l3) % 2 == 0
    ]


def compute_clebsch_gordan(l1: int, l2: int, l3: int) -> Tensor:
    """Return the orthonormal Clebsch-Gordan coefficients [2 l1 + 1, 2 l2 + 1, 2 l3 + 1]."""
    from e3nn import o3

    return o3.wigner_3j(l1, l2, l3, dtype=torch.float64) * math.sqrt(2 * l3 + 1)
