"""Execution of a network by torch's eager mode."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import torch

from zoo.backends.memory import retain_freed_memory
from zoo.backends.protocol import AtomicOutputs
from zoo.backends.sharding import choose_thread_count
from zoo.backends.tensors import WeightTable
from zoo.data.systems import SystemBatch
from zoo.utils.threads import get_thread_limit, use_threads

if TYPE_CHECKING:
    from zoo.potentials.network import Network

MIN_EDGES_TO_RETAIN_MEMORY = 500  # From this size on, glibc returns a call's memory to the system.


class EagerBackend:
    was_compiled = False

    def __init__(self, network: "Network") -> None:
        self.network, self.weights = network, WeightTable(network)

    def evaluate_systems(self, systems: SystemBatch) -> AtomicOutputs:
        weights, reverse = self.weights.get_tensors(), systems.graph.reverse
        is_training = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in weights)
        if reverse.is_cpu and (is_training or reverse.numel() >= MIN_EDGES_TO_RETAIN_MEMORY):
            retain_freed_memory()
        return self._run_network(systems, weights, is_training)

    def _run_network(
        self, systems: SystemBatch, weights: list[torch.Tensor], is_training: bool
    ) -> AtomicOutputs:
        edge_count = systems.graph.reverse.numel()
        with use_threads(choose_thread_count(edge_count, self._count_free_cores())):
            return self.network.compute_outputs(systems.graph, is_training)

    def _count_free_cores(self) -> int:
        return get_thread_limit()

    def limit_step_threads(self, edge_count: int) -> AbstractContextManager:
        # Compiled models start their threads themselves, and OpenMP's would spin on those cores.
        core_count = 1 if self.was_compiled else self._count_free_cores()
        return use_threads(choose_thread_count(edge_count, core_count))

    def poll_model(self, is_training: bool) -> Any:
        return None

    def pin_model(self, model: Any) -> AbstractContextManager:
        return nullcontext()
