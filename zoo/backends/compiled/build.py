"""Compiling a network, checking the result against eager mode, and publishing it."""

import gc
import os
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import numpy as np
import torch
from ase import Atoms
from filelock import FileLock
from torch import fx

from zoo.backends.compiled.compile_key import CompileKey
from zoo.backends.compiled.tracing import is_mutating, trace_network
from zoo.backends.compiled.triton_model import compile_triton_programs
from zoo.backends.protocol import AtomicOutputs
from zoo.backends.tensors import WeightTable
from zoo.data.graph import Graph, build_graph, find_pairs
from zoo.utils.files import get_cache_directory

if TYPE_CHECKING:
    from zoo.potentials.network import Network

INDUCTOR_OPTIONS = {
    "cpp.dynamic_threads": True,
    "cpp.enable_floating_point_contract_flag": "fast",
    "assert_indirect_indexing": False,  # zoo builds the indices.
    # These only save compile time. The result is checked against eager code in the end.
    "cpp.vec_isa_ok": True,
    "pattern_matcher": False,
    "size_asserts": False,
    "aot_inductor.enable_line_tables": False,
}


def create_example_graph(atom_count: int, cutoff: float, template: torch.Tensor) -> Graph:
    """Return the graph of a jittered lattice of `atom_count` atoms, on `template`'s device."""
    random = np.random.default_rng(atom_count)
    sites = np.indices((4, 4, atom_count)).T.reshape(-1, 3)[:atom_count]
    positions = (sites + random.normal(0, 0.05, (atom_count, 3))) * 0.55 * cutoff
    atoms = Atoms(random.choice([1, 6, 8], atom_count), positions)
    return build_graph([find_pairs(atoms, cutoff)], template.dtype).to(template.device)


def _skip_second_trace(graph: fx.GraphModule) -> AbstractContextManager:
    """Skip AOTInductor's functionalizing trace, a fifth of its time, if nothing mutates."""
    from torch._inductor import compile_fx

    shortcuts: dict[str, Any] = {
        "aot_export_module": lambda traced, *_, **__: (traced, None),
        "_unlift_graph": lambda traced, *_: traced,
    }
    if any(map(is_mutating, graph.graph.nodes)) or not shortcuts.keys() <= vars(compile_fx).keys():
        return nullcontext()
    return patch.multiple(compile_fx, **shortcuts)


def compile_graph(graph: fx.GraphModule, is_training: bool) -> Path:
    """Compile `graph` for a CPU, and return the path of the shared library."""
    from torch._inductor import aot_compile, config

    available = config.get_config_copy()  # Older versions of torch lack some of the options.
    options = {key: value for key, value in INDUCTOR_OPTIONS.items() if key in available}
    # The code between the kernels matters for one small molecule, but not for a batch.
    options["aot_inductor.compile_wrapper_opt_level"] = "O0" if is_training else "O1"
    inputs = tuple(node.meta["val"] for node in graph.graph.find_nodes(op="placeholder"))
    with torch.no_grad(), _skip_second_trace(graph):
        return Path(str(aot_compile(graph, inputs, options=options)))


def _append_gradients(outputs: AtomicOutputs, network: "Network") -> list[torch.Tensor]:
    if not outputs.energies.requires_grad:
        return list(outputs)
    loss = sum(tensor.square().mean() for tensor in outputs)
    gradients = torch.autograd.grad(loss, list(network.parameters()))  # type: ignore[arg-type]
    return [*outputs, torch.cat([gradient.flatten() for gradient in gradients])]


def build_model(key: CompileKey, network: "Network", scratch_directory: Path) -> None:
    """Compile `network`. Cache the programs if they match eager mode for 2, 11 and 130 atoms."""
    network.to(key.device, getattr(torch, key.dtype))
    with torch.no_grad():
        for parameter in network.parameters():  # Zero-initialized layers would hide an error.
            parameter.add_(0.05 * torch.randn_like(parameter))
    autocast_dtype = getattr(torch, key.autocast_dtype) if key.autocast_dtype else None
    device_type = network.force_scale.device.type
    precision = partial(torch.autocast, device_type, autocast_dtype, bool(autocast_dtype), False)

    # Inductor tunes its kernels for the example's size.
    atom_count = 97 if not key.uses_triton else 499 if key.is_training else 4999
    example = create_example_graph(atom_count, network.cutoff, network.force_scale)
    network(example)  # Constants are computed on first use, which must precede the trace.
    graphs = trace_network(network, example, key.is_training, precision)
    if key.uses_triton:
        paths = compile_triton_programs(graphs, example, scratch_directory)
    else:
        paths = [compile_graph(graph, key.is_training) for graph in graphs]

    model = key.load_model(paths)
    tolerance = 0.2 if autocast_dtype else 1e4 * torch.finfo(example.vectors.dtype).eps
    for atom_count in (2, 11, 130):
        graph = create_example_graph(atom_count, network.cutoff, network.force_scale)
        with precision():
            eager = network.compute_outputs(graph, key.is_training)
        compiled = model([graph], WeightTable(network).get_tensors(), key.is_training)
        results = (_append_gradients(outputs, network) for outputs in (eager, compiled))
        for expected, actual in zip(*results, strict=True):
            if not (actual - expected).norm() <= tolerance * (expected.norm() + 0.01):
                raise RuntimeError(
                    f"Compiled and eager results differ for {atom_count} atoms by more than the "
                    f"relative tolerance {tolerance:g}."
                )
    key.publish_programs(paths)


def run_compiler(key: CompileKey, create_network: Callable[[], "Network"]) -> None:
    """Build `key` unless it is cached. It sets the process's GC, thread count and RNG seed."""
    gc.disable()  # Tracing allocates millions of objects, and little garbage.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # One compilation at a time for each device leaves the other cores to the requesting job.
    lock_name = f"{key.device.replace(':', '')}.lock" if key.uses_triton else "lock"
    lock = FileLock(get_cache_directory("compiled") / lock_name)
    with lock, tempfile.TemporaryDirectory() as scratch_directory:
        if not key.is_built():
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch_directory
            build_model(key, create_network(), Path(scratch_directory))
    gc.freeze()
