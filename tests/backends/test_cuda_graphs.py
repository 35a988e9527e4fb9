"""Capture, replay, eviction and fallback in `GraphedFunction`."""

import itertools

import torch

from zoo.backends import cuda_graphs
from zoo.backends.cuda_graphs import GraphedFunction


def test_replay_reads_new_inputs_and_updates_state_once(device, no_fallback):
    total, call_counter = torch.zeros(3, device=device), itertools.count()

    def accumulate(values, factor):
        next(call_counter)
        return [total.add_(values * factor) + 1]

    graphed = GraphedFunction(accumulate, total.device, state=[total])
    for value, factor in [(1, 1), (2, 1), (4, 10), (8, 1), (16, 10)]:
        (result,) = graphed(torch.full_like(total, value), factor)
    assert total.tolist() == [211] * 3
    assert result.tolist() == [212] * 3
    assert next(call_counter) == 4  # A warm-up and a capture for each factor.


def test_least_recently_used_graph_is_evicted(device, no_fallback, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "MAX_GRAPH_COUNT", 2)
    graphed = GraphedFunction(lambda values: [values.sum()], torch.device(device))
    for size in (1, 2, 1, 3):
        assert graphed(torch.ones(size, device=device))[0] == size
    assert [len(graph.inputs[0]) for graph in graphed.graphs.values()] == [1, 3]


def test_differing_replay_falls_back_with_one_warning(device, caplog):
    call_counter = itertools.count(1)
    graphed = GraphedFunction(lambda values: [values * next(call_counter)], torch.device(device))
    results = [graphed(torch.ones(2, device=device))[0][0].item() for _ in range(3)]
    assert results == [3, 4, 5]
    assert caplog.text.count("replayed results differ") == 1


def test_synchronizing_function_falls_back_with_one_warning(device, caplog):
    graphed = GraphedFunction(lambda values: [values[values > 0].sum()], torch.device(device))
    for values, expected in [([1.0, -1.0], 1), ([2.0, 3.0], 5)]:
        assert graphed(torch.tensor(values, device=device))[0] == expected
    assert caplog.text.count("Running without CUDA graphs") == 1
    assert torch.randn(2, device=device).isfinite().all()
