"""Aliases of torch's private multi-tensor operations."""

from typing import Any

import torch
from torch import Tensor, nn

compute_norms = torch._foreach_norm
multiply_in_place = torch._foreach_mul_
subtract_in_place = torch._foreach_sub_
flatten_tensors = torch._utils._flatten_dense_tensors
unflatten_tensors = torch._utils._unflatten_dense_tensors


class WeightTable:
    """An index of a module's parameters and then its persistent buffers, to avoid traversal.

    Traversing the submodules would take as long as evaluating a small molecule.
    """

    def __init__(self, module: nn.Module) -> None:
        parameters = [name for name, _ in module.named_parameters()]
        persistent_names = module.state_dict()
        buffers = [name for name, _ in module.named_buffers() if name in persistent_names]
        self.names = parameters + buffers
        self.parameter_count = len(parameters)
        self.locations: list[tuple[dict[str, Any], str]] = []
        for name in self.names:
            path, _, key = name.rpartition(".")
            owner = module.get_submodule(path)
            tensors = owner._parameters if name in parameters else owner._buffers
            self.locations.append((tensors, key))

    def get_tensors(self) -> list[Tensor]:
        return [tensors[key] for tensors, key in self.locations]
