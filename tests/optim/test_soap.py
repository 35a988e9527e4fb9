"""The SOAP optimizer of Vyas et al. (not the descriptor)."""

import pytest
import torch
from torch import nn

from zoo.optim.soap import SOAP, group_parameters, orthonormalize_columns


def fit_linear_layer(create_optimizer, step_count):
    """Fit an ill-conditioned regression for `step_count` steps; return the layer and its loss."""
    torch.manual_seed(0)
    mixing_matrix = torch.linalg.qr(torch.randn(12, 12)).Q * torch.logspace(0, -2, 12)[:, None]
    inputs = torch.randn(200, 12) @ mixing_matrix
    outputs = inputs @ torch.randn(12, 6)
    layer = nn.Linear(12, 6)
    optimizer = create_optimizer(group_parameters(layer, weight_decay=0.01))
    for step in range(step_count):
        for group in optimizer.param_groups:
            group["lr"] = 0.05 * (1 - step / step_count)
        optimizer.zero_grad()
        loss = (layer(inputs) - outputs).square().mean()
        loss.backward()
        optimizer.step()
    return layer, loss.item()


def create_adam(groups):
    return torch.optim.AdamW(groups, betas=(0.95, 0.99), eps=1e-12)


def test_soap_matches_adam_before_first_basis_update():
    soap_layer, _ = fit_linear_layer(
        lambda groups: SOAP(groups, 0.0, (0.95, 0.99), 1e-12, refresh_every=99), 20
    )
    torch.testing.assert_close(
        soap_layer.state_dict(), fit_linear_layer(create_adam, 20)[0].state_dict()
    )


def test_soap_converges_faster_than_adam_on_correlated_inputs():
    assert (
        fit_linear_layer(lambda groups: SOAP(groups, 0.0), 300)[1]
        < 0.1 * fit_linear_layer(create_adam, 300)[1]
    )


def test_soap_recovers_eigenbases_of_kronecker_covariance():
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(size, size)).Q for size in (4, 3))
    standard_deviations = torch.logspace(0, -1.8, 4)[:, None] * torch.logspace(0, -1.2, 3)
    layer = nn.Linear(3, 4, bias=False)
    optimizer = SOAP(group_parameters(layer, weight_decay=0.0), 0.0)
    for _ in range(300):
        layer.weight.grad = left @ (standard_deviations * torch.randn(4, 3)) @ right.T
        optimizer.step()
    state = optimizer.state[layer.weight]
    for estimated, expected in ((state["left"][0], left), (state["right"][0], right)):
        assert (estimated.T @ expected).diagonal().abs().min() > 0.99


@pytest.mark.parametrize("condition_number", [1, 1e4, 1e8, 1e12])
def test_cholesky_qr_matches_householder_qr(condition_number):
    torch.manual_seed(0)
    left, right = torch.linalg.qr(torch.randn(2, 5, 48, 48, dtype=torch.float64)).Q
    matrices = left * condition_number ** -torch.linspace(0, 1, 48, dtype=torch.float64) @ right
    columns, identity = orthonormalize_columns(matrices), torch.eye(48).expand(5, -1, -1).double()
    torch.testing.assert_close(columns.mT @ columns, identity, atol=1e-9, rtol=0)
    cosines = (columns.mT @ torch.linalg.qr(matrices).Q).abs()
    torch.testing.assert_close(cosines, identity, atol=1e-3, rtol=0)
