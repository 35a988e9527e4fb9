"""Gather and aggregation operations between nodes and edges.

The derivative of a gather is normally a scatter, which is slow. Every edge has a reverse edge, so
each derivative here is another gather, at every order.
"""

from typing import Any

import torch
from torch import Tensor

from zoo.data.graph import Graph


def _select_indices(values: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    if index.is_contiguous():  # In eager mode, `index_select` is faster than advanced indexing.
        return values.index_select(axis, index.flatten()).unflatten(axis, tuple(index.shape))
    return values[(slice(None),) * axis + (index,)]


class _ReverseEdges(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Tensor, reverse: Tensor) -> Tensor:
        ctx.reverse = reverse
        return _select_indices(edges.flatten(0, 1), reverse)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _ReverseEdges.apply(gradient, ctx.reverse), None


class _GatherSenders(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, nodes: Tensor, neighbors: Tensor, reverse: Tensor) -> Tensor:
        ctx.indices = neighbors, reverse
        return _select_indices(nodes, neighbors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _SumAtSenders.apply(gradient, *ctx.indices), None, None


class _SumAtSenders(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Tensor, neighbors: Tensor, reverse: Tensor) -> Tensor:
        ctx.indices = neighbors, reverse
        return _select_indices(edges.flatten(0, 1), reverse).sum(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _GatherSenders.apply(gradient, *ctx.indices), None, None


class _Convolution(torch.autograd.Function):
    """A graph convolution that saves no [components, atoms, max_neighbors, channels] tensor.

    Its derivatives are `_Convolution` and `_EdgeDotProduct`.
    """

    @staticmethod
    def forward(ctx: Any, nodes: Tensor, weights: Tensor, graph: Graph) -> Tensor:
        ctx.graph = graph
        ctx.save_for_backward(nodes, weights)
        return _select_indices(nodes, graph.neighbors, 1).mul_(weights).sum(2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (nodes, weights), graph = ctx.saved_tensors, ctx.graph
        node_gradient = _Convolution.apply(gradient, reverse_edges(weights, graph), graph)
        return node_gradient, _EdgeDotProduct.apply(gradient, nodes, graph), None


class _EdgeDotProduct(torch.autograd.Function):
    """The dot product of each edge's receiver and sender features over the components."""

    @staticmethod
    def forward(ctx: Any, receivers: Tensor, senders: Tensor, graph: Graph) -> Tensor:
        ctx.graph = graph
        ctx.save_for_backward(receivers, senders)
        return _select_indices(senders, graph.neighbors, 1).mul_(receivers[:, :, None]).sum(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (receivers, senders), graph = ctx.saved_tensors, ctx.graph
        sender_gradient = _Convolution.apply(receivers, reverse_edges(gradient, graph), graph)
        return _Convolution.apply(senders, gradient, graph), sender_gradient, None


def convolve_neighbors(nodes: Tensor, weights: Tensor, graph: Graph) -> Tensor:
    """Sum the features of each atom's neighbors, with one weight per edge and channel.

    [components, atoms, channels], [atoms, max_neighbors, channels] -> [components, atoms, channels]
    """
    return _Convolution.apply(nodes, weights, graph._replace(vectors=graph.vectors.detach()))


def reverse_edges(edges: Tensor, graph: Graph) -> Tensor:
    """Permute `edges` [atoms, max_neighbors, ...] so that edge ij has the value of edge ji."""
    return _ReverseEdges.apply(edges, graph.reverse)


def gather_neighbors(nodes: Tensor, graph: Graph) -> Tensor:
    """Gather each edge's sender from `nodes`: [atoms, ...] -> [atoms, max_neighbors, ...]."""
    return _GatherSenders.apply(nodes, graph.neighbors, graph.reverse)


def sum_over_edges(harmonics: Tensor, edges: Tensor) -> Tensor:
    """Sum the outer product `harmonics` ⊗ `edges` over the edges of each receiver.

    [components, atoms, max_neighbors], [atoms, max_neighbors, channels]
    -> [components, atoms, channels]
    """
    return torch.bmm(harmonics.transpose(0, 1), edges).transpose(0, 1)


def project_on_edges(harmonics: Tensor, nodes: Tensor) -> Tensor:
    """Contract each receiver's features with the `harmonics` of its edges, to edge invariants.

    [components, atoms, max_neighbors], [components, atoms, channels]
    -> [atoms, max_neighbors, channels]
    """
    return torch.bmm(harmonics.permute(1, 2, 0), nodes.transpose(0, 1))
