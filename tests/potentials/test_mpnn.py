"""Tests of the MPNN against a reference implementation that includes the pseudotensors."""

from itertools import product

import numpy as np
import pytest
import torch
from ase import units
from ase.build import molecule
from e3nn import o3
from scipy.stats import binom

from tests.helpers import create_random_potential
from zoo.potentials.neural import NeuralPotential

IRREPS = list(product(range(3), (1, -1)))  # (degree, parity)


def compute_reference_energy(network, atoms):
    """Return the energy in eV. Weights missing from `network` are random and have no effect."""
    features = network.readout.in_features
    receivers, senders = np.nonzero(~np.eye(len(atoms), dtype=bool))
    vectors = torch.tensor(atoms.positions[senders] - atoms.positions[receivers])
    r = vectors.norm(dim=1, keepdim=True)
    radial = (
        torch.tensor(binom.pmf(np.arange(16), 15, r / (1 + r))) * (1 - 1 / (1 - (r / 5) ** 2)).exp()
    )

    def sample_weights(*shape):
        return torch.randn(*shape, dtype=torch.float64)

    def apply_dense(layer, bias, x):
        def get_matrix(degree, parity):
            return (
                layer.weight[degree]
                if parity == (-1) ** degree
                else sample_weights(features, features)
            )

        y = {irrep: values @ get_matrix(*irrep) for irrep, values in x.items()}
        return y | {(0, 1): y[0, 1] + bias}

    x = {(0, 1): network.node_embedding.weight[atoms.numbers][:, None]}
    for index, (layer, mlp) in enumerate(zip(network.message_passes, network.mlps, strict=True)):
        outputs = IRREPS[:1] if index == 2 else IRREPS
        y = {irrep: values for irrep, values in x.items() if irrep in outputs}
        for l1, (l2, p2), (l3, p3) in product(range(3), list(x), outputs):
            if abs(l1 - l2) <= l3 <= l1 + l2 and (-1) ** l1 * p2 == p3:
                has_path = p2 == (-1) ** l2 and (l1, l2, l3) in layer.paths
                weight = (
                    layer.path_weights[layer.paths.index((l1, l2, l3))]
                    if has_path
                    else sample_weights(features)
                )
                harmonics = o3.spherical_harmonics(l1, vectors, True, "norm")
                coupling = o3.wigner_3j(l1, l2, l3, dtype=torch.float64) * (2 * l3 + 1) ** 0.5
                filters = radial @ layer.filters[l1] * weight
                messages = torch.einsum(
                    "ea,ef,ebf,abc->ecf", harmonics, filters, x[l2, p2][senders], coupling
                )
                summed = messages.reshape(len(atoms), -1, 2 * l3 + 1, features).sum(1)
                y[l3, p3] = y.get((l3, p3), 0) + summed
        y = apply_dense(mlp.hidden_linear, mlp.hidden_bias, y)
        y = apply_dense(
            mlp.output_linear, mlp.output_bias, {k: v * y[0, 1].sigmoid() for k, v in y.items()}
        )
        x = {irrep: x.get(irrep, 0) + values for irrep, values in y.items()}
    energies = network.readout(x[0, 1][:, 0]) + network.element_bias.weight[atoms.numbers]
    return energies.sum().item() * units.kcal / units.mol


@torch.no_grad()
def test_mpnn_energy_matches_reference_implementation():
    potential, atoms = create_random_potential({"type": "mpnn"}), molecule("CH3CH2OH")
    atoms.rattle(0.1)
    expected = compute_reference_energy(potential.network, atoms)
    assert potential.predict([atoms]).energy.item() == pytest.approx(expected, rel=1e-10)


def test_mpnn_initializes_output_to_zero():
    potential = NeuralPotential({"type": "mpnn"}, compile=False)
    potential.elements = [1, 8]
    assert potential.predict([molecule("H2O")]).energy == 0
    assert not any(mlp.output_linear.weight.any() for mlp in potential.network.mlps)
