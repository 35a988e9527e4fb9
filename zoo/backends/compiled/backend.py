"""Execution of a network by compiled code, in eager mode until compilation finishes."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from torch import Tensor

from zoo.backends.compiled.compilation import Compilation
from zoo.backends.compiled.compile_key import CompileKey
from zoo.backends.compiled.model import CompiledModel
from zoo.backends.eager import EagerBackend
from zoo.backends.precision import get_autocast_dtype
from zoo.backends.protocol import AtomicOutputs
from zoo.backends.sharding import choose_thread_count, split_batch
from zoo.data.systems import SystemBatch
from zoo.utils.config import Spec
from zoo.utils.threads import get_thread_limit, use_threads

if TYPE_CHECKING:
    from zoo.potentials.network import Network

MAX_POLL_INTERVAL = 0.2  # Seconds. A longer interval is idle time, which compiling cannot save.

_compilations: dict[tuple, Compilation] = {}  # By the arguments of their CompileKey.


class CompiledBackend(EagerBackend):
    """A backend that compiles in another process.

    Args:
        worker_module: The module that `python -m` runs to build the network of `spec`.
        should_wait: Whether a call blocks until the compilation has finished.
    """

    def __init__(
        self, network: "Network", spec: Spec, worker_module: str, should_wait: bool
    ) -> None:
        super().__init__(network)
        self.spec = json.dumps(spec, sort_keys=True)
        self.worker_module, self.should_wait = worker_module, should_wait
        self.training_settings: set[tuple] = set()
        self.pinned: tuple[CompiledModel | None] | None = None
        self.poll_time = time.perf_counter()

    def _run_network(
        self, systems: SystemBatch, weights: list[Tensor], is_training: bool
    ) -> AtomicOutputs:
        graph, compilation, model = systems.graph, None, None
        # Compiled code validates no input, so other dtypes and devices must not reach it.
        vectors, weight, edge_count = graph.vectors, weights[0], graph.reverse.numel()
        is_compatible = vectors.dtype == weight.dtype and vectors.device == weight.device
        if is_compatible and min(graph.reverse.shape) >= 2:
            compilation, model = (
                (None, *self.pinned) if self.pinned else self._select_model(is_training)
            )
        self.was_compiled = model is not None and edge_count <= model.max_edge_count
        start = time.perf_counter()
        if model and self.was_compiled:
            core_count = self._count_free_cores()
            shards = split_batch(systems, core_count)
            with use_threads(choose_thread_count(edge_count, 1 if shards[1:] else core_count)):
                outputs = model(shards, weights, is_training)
        else:
            outputs = super()._run_network(systems, weights, is_training)
        if compilation and not compilation.is_finished:
            # In training, the subsequent backward pass doubles the time.
            compilation.record_eager_time((time.perf_counter() - start) * (1 + is_training))
        return outputs

    def _count_free_cores(self) -> int:
        """Return the thread limit, minus 1 while a compiler process is running."""
        return get_thread_limit() - any(job.is_running for job in _compilations.values())

    def poll_model(self, is_training: bool) -> CompiledModel | None:
        compilation, model = self._select_model(is_training)
        previous_time, self.poll_time = self.poll_time, time.perf_counter()
        if not compilation.is_finished:
            compilation.record_eager_time(min(self.poll_time - previous_time, MAX_POLL_INTERVAL))
        return model

    @contextmanager
    def pin_model(self, model: CompiledModel | None) -> Iterator[None]:
        self.pinned = (model,)
        try:
            yield
        finally:
            self.pinned = None

    def _get_compilation(self, settings: tuple, is_training: bool) -> Compilation:
        if (arguments := (self.spec, is_training, *settings)) not in _compilations:
            key = CompileKey.from_settings(self.spec, is_training, *settings)
            _compilations[arguments] = Compilation(key, self.worker_module)
        return _compilations[arguments]

    def _select_model(self, is_training: bool) -> tuple[Compilation, CompiledModel | None]:
        """Return the compilation for `is_training`, and its model or the training model."""
        weight = self.network.force_scale
        settings = weight.dtype, get_autocast_dtype(weight), weight.device
        if is_training:
            self.training_settings.add(settings)
        # Training's forward program evaluates nearly as fast as one for inference. So a run
        # compiles only once, and its checkpoint is fast from the first call.
        compilation = self._get_compilation(settings, settings in self.training_settings)
        if self.should_wait:
            compilation.poll_compiler(should_wait=True)
        return compilation, compilation.model or self._get_compilation(settings, True).model
