import math

import numpy as np
import pytest
import torch
from ase.build import molecule
from e3nn import o3
from scipy.stats import binom

from zoo.backends.modules import Constant
from zoo.data.graph import build_graph, find_pairs
from zoo.nn.edges import convolve_neighbors, gather_neighbors, reverse_edges
from zoo.nn.harmonics import GridProduct, SphericalHarmonics, build_sphere_grid
from zoo.nn.radial import ReciprocalBernstein, compute_smooth_cutoff
from zoo.nn.repulsion import NuclearRepulsion


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_spherical_harmonics_match_e3nn(degree):
    torch.manual_seed(0)
    directions = torch.nn.functional.normalize(torch.randn(50, 3, dtype=torch.float64))
    expected = o3.spherical_harmonics(list(range(degree + 1)), directions, True, "component")
    actual = SphericalHarmonics(degree, "component").double()(directions.T).T
    torch.testing.assert_close(actual, expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_grid_product_matches_high_order_quadrature(degree):
    torch.manual_seed(0)
    left, right = torch.randn(2, (degree + 1) ** 2, 1, 5, dtype=torch.float64)
    directions, weights = build_sphere_grid(29)
    basis = o3.spherical_harmonics(list(range(degree + 1)), directions, True, "component")
    expected = (basis.T * weights) @ ((basis @ left[:, 0]) * (basis @ right[:, 0])) / (degree + 1)
    torch.testing.assert_close(GridProduct(degree).double()(left, right)[:, 0], expected)


def test_bernstein_basis_matches_binomial_pmf():
    r = torch.tensor([0.3, 1.0, 4.9], dtype=torch.float64)
    expected = binom.pmf(np.arange(16), 15, (r / (1 + r))[:, None].numpy())
    np.testing.assert_allclose(ReciprocalBernstein(16).double()(r), expected)


def test_smooth_cutoff_matches_analytic_values():
    values = compute_smooth_cutoff(torch.tensor([0.0, 0.5, 1.0, 10.0]))
    torch.testing.assert_close(values, torch.tensor([1.0, math.exp(-1 / 3), 0.0, 0.0]))


def test_edge_operations_pass_gradcheck_and_gradgradcheck():
    graph = build_graph([find_pairs(molecule("CH3OH"), 1.9)], torch.float64)

    def apply_edge_operations(nodes):
        edges = gather_neighbors(nodes, graph).sin() * graph.vectors[..., :2]
        features = torch.stack([nodes, (reverse_edges(edges, graph) * edges).sum(1)])
        return convolve_neighbors(features, edges, graph)

    nodes = torch.linspace(0, 1, 12, dtype=torch.float64).reshape(6, 2).requires_grad_()
    assert torch.autograd.gradcheck(apply_edge_operations, nodes)
    assert torch.autograd.gradgradcheck(apply_edge_operations, nodes)


def test_repulsion_approaches_coulomb_limit_and_vanishes_at_bond_lengths():
    def compute_energy(atoms):
        graph = build_graph([find_pairs(atoms, 5.0)], torch.float64)
        return NuclearRepulsion().double()(graph, graph.vectors.norm(dim=-1), 5.0).sum().item()

    compressed = molecule("CO")
    compressed.set_distance(0, 1, 0.002)
    assert compute_energy(compressed) == pytest.approx(6 * 8 * 14.3996 / 0.002, rel=0.02)
    assert [compute_energy(molecule(name)) for name in ("H2", "CH3CH2OH", "CO2", "C6H6")] == [0] * 4


def test_constant_keeps_float64_precision_after_float32_conversion():
    third = torch.tensor(1 / 3, dtype=torch.float64)
    assert Constant(third).float().double().value == third
