"""Programs for a CUDA device: Inductor's Triton kernels, which need no CUDA toolkit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from zoo.backends.compiled.model import OUTPUT_COUNT, CompiledModel, transpose_indices
from zoo.backends.protocol import DIFFERENTIABLE_OUTPUT_COUNT, AtomicOutputs
from zoo.data.graph import Graph

INDUCTOR_OPTIONS = {
    "assert_indirect_indexing": False,
    "size_asserts": False,
    "pattern_matcher": False,  # Its matrix padding benchmarks every product at compile time.
    "triton.autotune_pointwise": False,
    "unroll_reductions_threshold": 26,  # Sums over the components up to degree 4 fuse as pointwise.
}
MAX_INDEX = 2**31 - 1  # The kernels index with 32 bits.


def _lift_constants(module: fx.GraphModule) -> tuple[fx.GraphModule, list[Tensor]]:
    """Turn the graph's tensor attributes into trailing inputs, since a saved program omits them."""
    graph, constants = module.graph, []
    last_input = graph.find_nodes(op="placeholder")[-1]
    fake_mode = last_input.meta["val"].fake_mode
    for node in graph.find_nodes(op="get_attr"):
        constants.append(getattr(module, node.target).clone())
        with graph.inserting_after(last_input):
            last_input = graph.placeholder(f"constant_{len(constants)}")
        last_input.meta["val"] = fake_mode.from_tensor(constants[-1], static_shapes=True)
        node.replace_all_uses_with(last_input)
        graph.erase_node(node)
    return fx.GraphModule({}, graph), constants


def _compile_graph(module: fx.GraphModule, path: Path) -> None:
    from torch._guards import TracingContext, tracing
    from torch._inductor import config, standalone_compile

    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    context = TracingContext(inputs[0].fake_mode)
    with torch.no_grad(), config.patch(INDUCTOR_OPTIONS), tracing(context):
        program = standalone_compile(module, inputs, dynamic_shapes="from_tracing_context")
    program.save(path=str(path))


def _compute_max_edge_count(modules: Sequence[fx.GraphModule], example: Graph) -> int:
    """Return the largest number of edges for which no tensor exceeds `MAX_INDEX` elements."""
    values = (node.meta.get("val") for module in modules for node in module.graph.nodes)
    sizes: list[Any] = [value.numel() for value in values if isinstance(value, Tensor)]
    largest = max(size.node.hint for size in sizes if not isinstance(size, int))
    return MAX_INDEX * example.reverse.numel() // largest


def compile_triton_programs(
    modules: Sequence[fx.GraphModule], example: Graph, directory: Path
) -> list[Path]:
    """Compile graphs that were traced on `example`, and return the `paths` of `TritonModel`."""
    metadata: dict[str, Any] = {"max_edge_count": _compute_max_edge_count(modules, example)}
    lifted, metadata["constants"] = zip(*map(_lift_constants, modules), strict=True)
    paths = [directory / f"program_{index}.bin" for index in range(len(modules))]
    for module, path in zip(lifted, paths, strict=True):
        _compile_graph(module, path)
    torch.save(metadata, directory / "metadata.pt")
    return [*paths, directory / "metadata.pt"]


class TritonModel(CompiledModel):
    """A compiled model for a CUDA device.

    Args:
        paths: The forward program, for training the backward program, and their metadata.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        from torch._inductor import CompiledArtifact, config

        with config.patch(compile_threads=1):  # The kernels are compiled, so start no worker pool.
            self.artifacts = [CompiledArtifact.load(path=str(path)) for path in paths[:-1]]
        metadata = torch.load(paths[-1], weights_only=True)
        self.constants, self.max_edge_count = metadata["constants"], metadata["max_edge_count"]

    def run_forward(
        self, shards: list[Graph], weights: Sequence[Tensor]
    ) -> tuple[AtomicOutputs, Any]:
        (graph,) = shards
        inputs = [tensor.contiguous() for tensor in (*transpose_indices(graph), *weights)]
        results = self._run_program(0, inputs)
        return AtomicOutputs(*results[:OUTPUT_COUNT]), [*inputs, *results[OUTPUT_COUNT:]]

    def run_backward(
        self, shards: list[Graph], weights: Sequence[Tensor], saved: Any, upstream: Sequence[Tensor]
    ) -> list[Tensor]:
        gradients = [tensor.contiguous() for tensor in upstream[:DIFFERENTIABLE_OUTPUT_COUNT]]
        return self._run_program(1, [*saved, *gradients])

    def _run_program(self, index: int, inputs: list[Tensor]) -> list[Tensor]:
        with torch.no_grad(), torch._C._DisableAutocast():  # The casts are compiled in.
            return list(self.artifacts[index](*inputs, *self.constants[index]))
