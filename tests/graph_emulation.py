"""CUDA graph semantics on a CPU: fixed operations, arguments and addresses, and no host reads."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from zoo.backends import cuda_graphs

aten = torch.ops.aten
SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def is_synchronizing(operation, arguments):
    """Return True if `operation` would force a device-to-host synchronization on a GPU."""
    if operation is aten.index.Tensor:  # Its tag applies only to boolean indices.
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    return bool(SYNCHRONIZING_TAGS & set(operation.tags))


class OperationTape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if is_synchronizing(operation, arguments) or operation is aten.lift_fresh.default:
            raise RuntimeError(f"{operation} synchronizes with the host")
        result = operation(*arguments, **options or {})
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            call = tree_map_only(torch.Tensor, torch.detach, (arguments, options or {}, result))
            self.calls.append((operation, *call))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, recorded_result in self.calls:
            with torch.autocast("cpu", enabled=False):
                result = operation(*arguments, **options)
            if not operation._schema.is_mutable:
                for buffer, value in zip(
                    tree_leaves(recorded_result), tree_leaves(result), strict=True
                ):
                    buffer.copy_(value)


class EmulatedRecorder:
    def __init__(self, device):
        pass

    def run_warmup(self, function):
        return function()

    def capture_graph(self, function):
        with OperationTape() as tape:
            outputs = function()
        self.capture_log.append(tape)
        return lambda: tape.replay() or outputs


@contextmanager
def emulate_graphs():
    """Enable the CUDA graph code path on the CPU, and yield the list of captured tapes."""
    with (
        patch.object(cuda_graphs, "GRAPH_DEVICE_TYPES", {"cpu"}),
        patch.object(cuda_graphs, "Recorder", EmulatedRecorder),
        patch.object(EmulatedRecorder, "capture_log", [], create=True) as capture_log,
    ):
        yield capture_log
