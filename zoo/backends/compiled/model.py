"""A network's compiled forward and backward programs, as one autograd function."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zoo.backends.compiled.aoti_library import (
    AotiLibrary,
    Handle,
    OutputHandles,
    to_handles,
    to_tensors,
)
from zoo.backends.protocol import DIFFERENTIABLE_OUTPUT_COUNT, AtomicOutputs
from zoo.data.graph import Graph
from zoo.utils.threads import map_in_threads, use_threads

OUTPUT_COUNT = len(AtomicOutputs._fields)


def transpose_indices(graph: Graph) -> Graph:
    """Return the index tables as [max_neighbors, atoms], which the programs take.

    With the other layout, Inductor vectorizes sums over neighbors along the neighbors and not
    along the channels, which is ten times slower.
    """
    return graph._replace(neighbors=graph.neighbors.T, reverse=graph.reverse.T)


class CompiledModel(ABC):
    max_edge_count: float = math.inf

    def __call__(
        self, shards: list[Graph], weights: list[Tensor], is_training: bool
    ) -> AtomicOutputs:
        """Evaluate the shards of a batch, each on a separate thread."""
        if not is_training:
            return self.run_forward(shards, weights)[0]
        return AtomicOutputs(*_CompiledFunction.apply(self, shards, *weights))

    @abstractmethod
    def run_forward(
        self, shards: list[Graph], weights: Sequence[Tensor]
    ) -> tuple[AtomicOutputs, Any]:
        """Return the outputs, and the values that are saved for the backward program."""

    @abstractmethod
    def run_backward(
        self, shards: list[Graph], weights: Sequence[Tensor], saved: Any, upstream: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return the gradients of the parameters."""


class CppModel(CompiledModel):
    """A compiled model for a CPU, which runs AOTInductor's shared libraries."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.forward, *others = map(AotiLibrary, paths)
        self.backward = others[0] if others else None

    def run_forward(
        self, shards: list[Graph], weights: Sequence[Tensor]
    ) -> tuple[AtomicOutputs, list[OutputHandles]]:
        results = map_in_threads(self.forward, [_pack_inputs(shard, weights) for shard in shards])
        outputs = [to_tensors(result.release_handles(end=OUTPUT_COUNT)) for result in results]
        joined = outputs[0] if len(shards) == 1 else map(torch.cat, zip(*outputs, strict=True))
        return AtomicOutputs(*joined), results

    def run_backward(
        self,
        shards: list[Graph],
        weights: Sequence[Tensor],
        saved: list[OutputHandles],
        upstream: Sequence[Tensor],
    ) -> list[Tensor]:
        assert self.backward is not None
        if saved[0].is_released:  # By an earlier pass over a retained graph.
            _, saved = self.run_forward(shards, weights)
        sizes = [len(shard.numbers) for shard in shards]
        splits = (tensor.split(sizes) for tensor in upstream[:DIFFERENTIABLE_OUTPUT_COUNT])
        inputs = [
            _pack_inputs(shard, weights) + handles.release_handles(OUTPUT_COUNT) + to_handles(parts)
            for shard, handles, *parts in zip(shards, saved, *splits, strict=True)
        ]
        results = map_in_threads(self.backward, inputs)
        total, *others = (to_tensors(result.release_handles()) for result in results)
        for gradients in others:
            total = list(torch._foreach_add(total, gradients))
        return total


def _pack_inputs(graph: Graph, weights: Sequence[Tensor]) -> list[Handle]:
    return to_handles([*transpose_indices(graph), *weights])


class _CompiledFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, model: CompiledModel, shards: list[Graph], *weights: Tensor
    ) -> tuple[Tensor, ...]:
        outputs, ctx.activations = model.run_forward(shards, weights)
        ctx.model, ctx.shards, ctx.thread_count = model, shards, torch.get_num_threads()
        ctx.save_for_backward(*weights)
        ctx.mark_non_differentiable(outputs.features)
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        weights = ctx.saved_tensors
        with use_threads(ctx.thread_count):
            gradients = ctx.model.run_backward(ctx.shards, weights, ctx.activations, upstream)
        return (None, None, *gradients, *[None] * (len(weights) - len(gradients)))
