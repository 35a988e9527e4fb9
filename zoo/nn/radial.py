"""Cutoff functions and radial bases."""

import math

import torch
from torch import Tensor, nn

from zoo.backends.modules import Constant


def compute_smooth_cutoff(x: Tensor) -> Tensor:
    """Return an envelope that is 1 at `x` = 0, and 0 with all its derivatives for `x` >= 1."""
    # The clamp keeps the derivatives finite. The exponential underflows before the clamp applies.
    return torch.exp(1 - 1 / (1 - x * x).clamp(min=1e-3))


def polynomial_cutoff(x: Tensor) -> Tensor:
    """Return the envelope (1 - `x`²)², which is 0 with its first derivative for `x` >= 1."""
    parabola = torch.relu(1 - x * x)
    return parabola * parabola


class ReciprocalBernstein(nn.Module):
    """Bernstein polynomials of r / (1 + r), with the distance r in Å: [...] -> [..., size]."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.degree = size - 1
        self.powers = Constant(torch.arange(size))
        binomials = [math.comb(self.degree, power) for power in range(size)]
        self.log_binomials = Constant(torch.tensor(binomials, dtype=torch.float64).log())

    def forward(self, distances: Tensor) -> Tensor:
        r = distances[..., None]
        exponent = self.powers.value * r.log() - self.degree * r.log1p()
        return torch.exp(self.log_binomials.value + exponent)


class ExponentialGaussians(nn.Module):
    """Gaussians of exp(-r / 2 Å), which are narrowest at bond lengths: [...] -> [..., size]."""

    def __init__(self, size: int, cutoff: float) -> None:
        super().__init__()
        low, high = math.exp(-cutoff / 2), math.exp(-0.6 / 2)
        self.centers = Constant(torch.linspace(low, high, size, dtype=torch.float64))
        # A width of 1.4 times the spacing of the centers keeps the basis smooth.
        self.inverse_width = (size - 1) / (high - low) / 1.4

    def forward(self, distances: Tensor) -> Tensor:
        offsets = (torch.exp(distances * -0.5)[..., None] - self.centers.value) * self.inverse_width
        return torch.exp(-(offsets * offsets))
