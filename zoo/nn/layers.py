"""Atom-wise and edge-wise layers."""

import torch
from torch import Tensor, nn

from zoo.backends.modules import Constant
from zoo.backends.precision import disable_autocast
from zoo.nn.harmonics import compute_degree_masks

ELEMENT_COUNT = 119  # Tables are indexed by atomic number, so no shape depends on the data.


def create_linear(
    in_features: int, out_features: int, gain: float = 1.0, bias: bool = False
) -> nn.Linear:
    """Return a linear layer that initially scales its input's standard deviation by `gain`."""
    layer = nn.Linear(in_features, out_features, bias=bias)
    nn.init.normal_(layer.weight, std=gain * in_features**-0.5)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class ElementEmbedding(nn.Embedding):
    """A learned embedding of the atomic numbers: [atoms] -> [atoms, channels]."""

    def __init__(self, channels: int, std: float) -> None:
        super().__init__(
            ELEMENT_COUNT, channels, _weight=torch.randn(ELEMENT_COUNT, channels) * std
        )

    def forward(self, numbers: Tensor) -> Tensor:
        # A matrix product replaces indexing, whose derivative is a slow scatter.
        one_hot = numbers[:, None] == torch.arange(ELEMENT_COUNT, device=numbers.device)
        with disable_autocast(numbers):
            return one_hot.to(self.weight.dtype) @ self.weight


class ScalarPadding(nn.Module):
    """Zero padding of the degrees above 0: [atoms, channels] -> [components, atoms, channels]."""

    def __init__(self, max_degree: int) -> None:
        super().__init__()
        # A mask replaces `pad`, which compiles to loops that are not vectorized.
        self.mask = Constant(compute_degree_masks(max_degree)[:, :1, None])

    def forward(self, scalars: Tensor) -> Tensor:
        return self.mask.value * scalars


class DegreeLinear(nn.Module):
    """An equivariant linear map of [components, atoms, channels], with one matrix per degree."""

    def __init__(self, max_degree: int, channels: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            torch.randn(max_degree + 1, channels, channels) * gain * channels**-0.5
        )
        self.degree_masks = Constant(compute_degree_masks(max_degree))

    def forward(self, nodes: Tensor) -> Tensor:
        weights = self.degree_masks.value @ self.weight.flatten(1)
        return torch.bmm(nodes, weights.unflatten(1, self.weight.shape[1:]))


def apply_rms_norm(nodes: Tensor) -> Tensor:
    """Scale each atom of `nodes` [components, atoms, channels] to a root mean square near 1."""
    # The epsilon of 0.1 keeps the energy smooth where an atom's features pass through zero.
    return nodes * torch.rsqrt((nodes * nodes).mean((0, 2), keepdim=True) + 0.1)
