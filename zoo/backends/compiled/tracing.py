"""Tracing a network, with its derivatives, into graphs for any number of atoms and neighbors."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, fx
from torch._inductor.decomposition import select_decomp_table
from torch._ops import OpOverload
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

from zoo.backends.compiled.model import OUTPUT_COUNT, transpose_indices
from zoo.backends.protocol import DIFFERENTIABLE_OUTPUT_COUNT
from zoo.backends.tensors import WeightTable
from zoo.data.graph import Graph

if TYPE_CHECKING:
    from zoo.potentials.network import Network

aten = torch.ops.aten
MATRIX_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)
REDUCTIONS = (aten.sum.dim_IntList, aten.mean.dim)


def trace_network(
    network: "Network",
    example: Graph,
    is_training: bool,
    precision: Callable[[], AbstractContextManager],
) -> list[fx.GraphModule]:
    """Return the forward graph and, if `is_training`, the backward graph.

    Forward: (*graph, *weights) -> (*outputs, *saved).
    Backward: (*graph, *weights, *saved, *gradients of the outputs) -> gradients of the parameters.
    """
    weights, field_count = WeightTable(network), len(example)
    input_count = field_count + len(weights.names)

    def evaluate_joint(*inputs: Tensor) -> tuple[Tensor, ...]:
        graph, tensors = (
            transpose_indices(Graph(*inputs[:field_count])),
            inputs[field_count:input_count],
        )
        with precision():
            energies, features = torch.func.functional_call(
                network, dict(zip(weights.names, tensors, strict=True)), (graph,)
            )
        outputs = network.differentiate_energies(energies, features, graph, is_training)
        if not is_training:
            return tuple(tensor.contiguous() for tensor in outputs)
        parameters = tensors[: weights.parameter_count]
        gradients = torch.autograd.grad(
            outputs[:DIFFERENTIABLE_OUTPUT_COUNT], parameters, inputs[input_count:]
        )
        return tuple(tensor.contiguous() for tensor in (*outputs, *gradients))

    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)

    def make_symbolic(tensor: Tensor, dynamic_dim_count: int) -> Tensor:
        # Free sizes that are equal in the example share a symbol.
        sizes = [
            DimDynamic.DUCK if i < dynamic_dim_count else DimDynamic.STATIC
            for i in range(tensor.ndim)
        ]
        return mode.from_tensor(tensor, symbolic_context=StatelessSymbolicContext(sizes))

    graph = example._replace(vectors=example.vectors.clone().requires_grad_())
    inputs = [make_symbolic(tensor.contiguous(), 2) for tensor in transpose_indices(graph)]
    inputs += [make_symbolic(tensor, 0) for tensor in weights.get_tensors()]
    if is_training:
        shapes = [(len(graph.numbers), *shape) for shape in ((), (3,), (3, 3))]
        inputs += [make_symbolic(example.vectors.new_zeros(shape), 1) for shape in shapes]
    decompositions = dict(select_decomp_table())
    if example.vectors.is_cpu and not is_training:
        decompositions[aten.bmm.default] = _decompose_small_bmm
    elif not example.vectors.is_cpu:
        decompositions[aten.bmm.default] = _decompose_short_bmm
    with mode:
        joint = make_fx(evaluate_joint, decompositions, tracing_mode="symbolic")(*inputs)
    _functionalize_graph(joint.graph)
    joint.graph.eliminate_dead_code()
    joint.recompile()
    return _partition_graph(joint, input_count) if is_training else [joint]


def _decompose_small_bmm(left: Tensor, right: Tensor) -> Tensor:
    """Decompose a float32 `bmm` of 16 to 64 columns, where BLAS setup exceeds a fused loop."""
    is_vectorizable = _is_static_size(right.stride(2), 1, 1) and _is_static_size(
        right.shape[2], 16, 64
    )
    if is_vectorizable and left.dtype == torch.float32:
        return (left[..., None] * right[:, None]).sum(2)
    return NotImplemented


def _decompose_short_bmm(left: Tensor, right: Tensor) -> Tensor:
    """Decompose a `bmm` over at most 25 harmonic components, so that it fuses on a GPU."""
    if _is_static_size(right.shape[1], 1, 25) and not isinstance(left.shape[0], int):
        return (left[..., None] * right[:, None]).sum(2)
    return NotImplemented


def _is_static_size(size: int | torch.SymInt, low: int, high: int) -> bool:
    return isinstance(size, int) and low <= size <= high


def is_mutating(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _functionalize_graph(graph: fx.Graph) -> None:
    """Replace each in-place operation by its functional form, if its operand has no other user."""
    for node in filter(is_mutating, graph.nodes):
        operand = node.all_input_nodes[0]
        is_unshared = operand.op == "call_function" and _find_view_base(operand) is operand
        has_one_dtype = len({other.meta["val"].dtype for other in node.all_input_nodes}) == 1
        if is_unshared and len(operand.users) == 1 and has_one_dtype:
            name, overload = node.target.__name__.split(".")
            node.target = getattr(getattr(aten, name.removesuffix("_")), overload)


def _find_ancestors(nodes: Iterable[fx.Node], stop_at: set[fx.Node]) -> set[fx.Node]:
    visited, stack = set(), list(nodes)
    while stack:
        node = stack.pop()
        if node not in visited:
            visited.add(node)
            if node not in stop_at:
                stack += node.all_input_nodes
    return visited


def _find_view_base(node: fx.Node) -> fx.Node:
    while getattr(node.target, "is_view", False):
        node = node.all_input_nodes[0]
    return node


def _partition_graph(joint: fx.GraphModule, input_count: int) -> list[fx.GraphModule]:
    """Partition into forward and backward. Materialized values are saved, and others recomputed."""
    placeholders = joint.graph.find_nodes(op="placeholder")
    inputs, upstream = placeholders[:input_count], placeholders[input_count:]
    results = cast(list[fx.Node], joint.graph.output_node().args[0])
    outputs, gradients = list(results[:OUTPUT_COUNT]), list(results[OUTPUT_COUNT:])

    forward = _find_ancestors(outputs, set())
    stored = {node for node in forward if node.target in MATRIX_PRODUCTS + REDUCTIONS}
    products = [node for node in forward if node.target in MATRIX_PRODUCTS]
    stored |= {_find_view_base(operand) for node in products for operand in node.all_input_nodes}
    stored = {n for n in stored - set(outputs) if n.op == "call_function" and _is_dense(n)}
    needed = _find_ancestors(gradients, stored) & stored
    saved = [node for node in joint.graph.nodes if node in needed]
    return [
        _extract_subgraph(joint, inputs, outputs + saved),
        _extract_subgraph(joint, inputs + saved + upstream, gradients),
    ]


def _is_dense(node: fx.Node) -> bool:
    value = node.meta["val"]
    return isinstance(value, Tensor) and value.is_contiguous()


def _extract_subgraph(
    joint: fx.GraphModule, inputs: list[fx.Node], outputs: list[fx.Node]
) -> fx.GraphModule:
    graph, copies = fx.Graph(), {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta["val"] = node.meta["val"]
    needed = _find_ancestors(outputs, set(inputs))
    for node in joint.graph.nodes:
        if node in needed and node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return fx.GraphModule(joint, graph)
