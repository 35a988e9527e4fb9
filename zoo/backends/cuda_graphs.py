"""Replay of a tensor function as a CUDA graph, which launches all its kernels in one call."""

import gc
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from zoo.errors import summarize_error

log = logging.getLogger(__name__)
GRAPH_DEVICE_TYPES = {"cuda"}
MAX_GRAPH_COUNT = 64  # For each function. The least recently used graph is evicted.
MAX_PENDING_SIGNATURES = 1024  # The limit on signatures that have a call count but no graph.
REPLAY_TOLERANCE = 1e-3  # Relative. The kernels are the same, but atomic additions have no order.

Outputs = Sequence[Tensor]


def supports_graphs(device: torch.device) -> bool:
    return device.type in GRAPH_DEVICE_TYPES


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _use_capture_stream(device: torch.device) -> Iterator[None]:
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(_get_capture_stream(device)):
        yield
        torch.cuda.synchronize(device)


@contextmanager
def _isolate_capture() -> Iterator[None]:
    """Isolate a capture from the memory pools and the garbage collection of other graphs."""
    was_enabled = gc.isenabled()
    gc.disable()  # Destroying an unreferenced graph would invalidate the capture.
    torch._C._cuda_clearCublasWorkspaces()  # The graph then gets a workspace in its own pool.
    torch.cuda.empty_cache()  # The pool cannot reuse the warm-up's memory.
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if was_enabled:
            gc.enable()


class Recorder:
    """Captures CUDA graphs that share one memory pool."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.pool = device, torch.cuda.graph_pool_handle()

    def run_warmup(self, function: Callable[[], Outputs]) -> Outputs:
        """Run `function` on the capture stream, which loads its kernels."""
        with _use_capture_stream(self.device):
            return function()

    def capture_graph(self, function: Callable[[], Outputs]) -> Callable[[], Outputs]:
        """Return a function that replays the kernels of `function`, and returns its outputs."""
        graph = torch.cuda.CUDAGraph()
        with _use_capture_stream(self.device), _isolate_capture():
            # In thread_local mode, the CUDA calls of loaders and NCCL do not abort the capture.
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                outputs = function()
            except BaseException:
                self._abort_capture(graph)
                raise
            graph.capture_end()

        def replay_graph() -> Outputs:
            graph.replay()
            return outputs

        return replay_graph

    def _abort_capture(self, graph: torch.cuda.CUDAGraph) -> None:
        """End a failed capture of `graph`, and reset the capture mode of the allocator and RNG."""
        try:
            graph.capture_end()
        except RuntimeError:
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self.pool)
            complete_graph = torch.cuda.CUDAGraph()
            complete_graph.capture_begin(capture_error_mode="thread_local")
            torch.zeros(1, device=self.device)
            complete_graph.capture_end()


class CapturedCall(NamedTuple):
    inputs: list[Tensor]  # The buffers that `replay` reads.
    replay: Callable[[], Outputs]


def are_outputs_close(actual: Tensor, expected: Tensor) -> bool:
    actual, expected = (tensor.double().nan_to_num(0, 0, 0) for tensor in (actual, expected))
    return bool((actual - expected).norm() <= REPLAY_TOLERANCE * expected.norm() + 1e-6)


class GraphedFunction:
    """Calls a function through one CUDA graph for each signature of its arguments.

    The signature is the shapes and dtypes of the tensors, and the values of all other arguments.
    Tuples, lists and dicts can nest them. The outputs are valid until the next call.

    Each graph is compared with an eager call when it is captured. If the capture fails or the
    error exceeds `REPLAY_TOLERANCE`, one warning is logged and all later calls run eagerly.

    Args:
        function: The callable to capture. It must not synchronize with the host. Tensors that it
            reads outside its arguments must keep their addresses, and such Python values must
            stay constant.
        state: The tensors that `function` modifies in place.
        direct_call_count: The number of calls with one signature that precede its capture.
    """

    def __init__(
        self,
        function: Callable[..., Outputs],
        device: torch.device,
        state: Sequence[Tensor] = (),
        direct_call_count: int = 0,
    ) -> None:
        self.function, self.state, self.direct_call_count = function, state, direct_call_count
        self.recorder = Recorder(device) if supports_graphs(device) else None
        self.graphs: dict[Hashable, CapturedCall] = {}
        self.call_counts: dict[Hashable, int] = {}

    def __call__(self, *arguments: Any) -> Outputs:
        if self.recorder is None:
            return self.function(*arguments)
        leaves, structure = tree_flatten(arguments)
        key = structure, *((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        if key not in self.graphs:
            self.call_counts[key] = self.call_counts.get(key, 0) + 1
            if self.call_counts[key] <= self.direct_call_count:
                if len(self.call_counts) > MAX_PENDING_SIGNATURES:
                    del self.call_counts[next(iter(self.call_counts))]
                return self.function(*arguments)
            del self.call_counts[key]
            leaves = [x.clone() if isinstance(x, Tensor) else x for x in leaves]
            return self._capture_call(key, leaves, tree_unflatten(leaves, structure))
        captured = self.graphs[key] = self.graphs.pop(key)
        torch._foreach_copy_(captured.inputs, [x for x in leaves if isinstance(x, Tensor)])
        return captured.replay()

    def _capture_call(self, key: Hashable, leaves: list[Any], arguments: tuple) -> Outputs:
        assert self.recorder is not None
        initial_state = [tensor.detach().clone() for tensor in self.state]

        @torch.no_grad()
        def restore_state() -> None:
            for tensor, initial in zip(self.state, initial_state, strict=True):
                tensor.copy_(initial)

        expected = self.recorder.run_warmup(lambda: self.function(*arguments))
        try:
            replay = self.recorder.capture_graph(lambda: self.function(*arguments))
            restore_state()
            outputs = replay()
            if not all(map(are_outputs_close, outputs, expected)):
                raise RuntimeError(
                    "the replayed results differ from the eager results by more than the relative "
                    f"tolerance {REPLAY_TOLERANCE:g}"
                )
        except RuntimeError as error:
            log.warning("Running without CUDA graphs, which is slower: %s", summarize_error(error))
            self.recorder, self.graphs = None, {}
            restore_state()
            return self.function(*arguments)
        self.graphs[key] = CapturedCall([x for x in leaves if isinstance(x, Tensor)], replay)
        if len(self.graphs) > MAX_GRAPH_COUNT:
            del self.graphs[next(iter(self.graphs))]
        return outputs
