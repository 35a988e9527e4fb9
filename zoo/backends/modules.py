"""Modules that intercept `to()`, `float()` and `cuda()`, for which torch has no public hook."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from zoo.backends.precision import disable_autocast

Conversion = Callable[[Tensor], Tensor]


class Constant(nn.Module):
    """A fixed tensor that follows its module's dtype, and is always rounded from float64.

    Args:
        exact: The tensor, or a function that is called on first use. Compiled code embeds the
            value, and so never calls it.
    """

    def __init__(self, exact: Tensor | Callable[[], Tensor]) -> None:
        super().__init__()
        self.exact, self.template = exact, torch.empty(0)

    @cached_property
    def value(self) -> Tensor:
        with torch.inference_mode(False), disable_autocast(self.template):
            exact = self.exact if isinstance(self.exact, Tensor) else self.exact()
            return exact.to(self.template, copy=True, memory_format=torch.contiguous_format)

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        self.template = fn(self.template)
        vars(self).pop("value", None)
        return self


class FixedDtypeModule(nn.Module):
    """A module whose parameters and buffers change device but never dtype under `to()`."""

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)


class ConversionCounter(nn.Module):
    """A module that counts `to()` calls. Each frees `Constant` values that CUDA graphs may read."""

    conversion_count = 0

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        self.conversion_count += 1
        return super()._apply(fn, recurse)
