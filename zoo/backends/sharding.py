"""CPU parallelism: sharding of a batch's systems, with a fallback to intra-op threads."""

from itertools import pairwise

import numpy as np

from zoo.data.graph import Graph
from zoo.data.systems import SystemBatch

MIN_EDGES_PER_THREAD = 1000  # With fewer, cores that share no cache are slower than one core.
MIN_EDGES_PER_SHARD = 200  # With fewer, waking a thread dominates the time.
KERNEL_EFFICIENCY = 0.3  # The speedup from each additional thread within the kernels.


def choose_thread_count(edge_count: int, core_count: int) -> int:
    return max(1, min(core_count, edge_count // MIN_EDGES_PER_THREAD))


def split_batch(systems: SystemBatch, core_count: int) -> list[Graph]:
    """Split `systems` into up to `core_count` shards, if that is faster than intra-op threads."""
    graph = systems.graph
    atom_count, edge_count = len(graph.numbers), graph.reverse.numel()
    shard_count = min(core_count, len(systems.volume), edge_count // MIN_EDGES_PER_SHARD)
    if shard_count < 2 or not graph.reverse.is_cpu:
        return [graph]
    ends = np.bincount(systems.batch.numpy()).cumsum()
    nearest = np.abs(ends - np.linspace(0, atom_count, shard_count + 1)[1:, None]).argmin(1)
    bounds = np.unique([0, *ends[nearest]])
    sizes = np.diff(bounds)
    kernel_speedup = 1 + KERNEL_EFFICIENCY * (choose_thread_count(edge_count, core_count) - 1)
    # Compiled code requires at least 2 atoms per shard.
    if atom_count / sizes.max() <= kernel_speedup or sizes.min() < 2:
        return [graph]
    return [graph.slice_atoms(start, end) for start, end in pairwise(bounds.tolist())]
