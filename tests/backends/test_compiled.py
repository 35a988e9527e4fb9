"""Equivalence of the compiled and eager backends."""

import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
from ase import Atoms
from ase.build import molecule

from tests.backends.helpers import BATCHES, assert_matches_eager, build_batch, requires_compiler
from tests.helpers import (
    SMALL_NETWORK,
    create_random_potential,
    generate_copper_frames,
    load_ethanol_frames,
)
from zoo.backends.compiled import backend as dispatch
from zoo.backends.compiled import model
from zoo.checkpoint.io import write_checkpoint
from zoo.checkpoint.schema import create_header
from zoo.potentials.registry import NETWORKS
from zoo.utils.threads import use_threads

pytestmark = pytest.mark.xdist_group("compiled")  # The group shares one compilation cache.


@requires_compiler
@pytest.mark.parametrize("name", NETWORKS)
def test_training_matches_eager_for_all_batch_shapes(name, request):
    """Compare energies, forces, stress and parameter gradients."""
    if name != "heron":
        request.getfixturevalue("unoptimized_compiler")
    options = {"max_degree": 1} if name == "mpnn" else {}  # Halves the compile time.
    potential = create_random_potential({"type": name} | options, torch.float32, "wait")
    for structures in BATCHES.values():
        assert_matches_eager(potential, build_batch(potential, structures), is_training=True)

    batch = build_batch(potential, BATCHES["mixed"])
    strided = batch.graph._make(t.movedim(0, -1).contiguous().movedim(-1, 0) for t in batch.graph)
    assert not strided.vectors.is_contiguous()
    assert_matches_eager(potential, batch._replace(graph=strided), is_training=True)
    assert not potential.predict([Atoms("H")]).forces.any()


@requires_compiler
@pytest.mark.parametrize("thread_count", [2, 3])
def test_sharded_batch_matches_eager(thread_count):
    potential = create_random_potential({}, torch.float32, "wait")
    batch = build_batch(
        potential, [*load_ethanol_frames(5), molecule("C6H6"), Atoms("H"), *load_ethanol_frames(4)]
    )
    with (
        use_threads(thread_count),
        patch.object(dispatch, "get_thread_limit", lambda: thread_count),
        patch.object(model, "map_in_threads", wraps=model.map_in_threads) as map_spy,
    ):
        assert_matches_eager(potential, batch, is_training=True)
        assert_matches_eager(potential, batch, is_training=False)
        assert torch.get_num_threads() == thread_count
    assert [len(call.args[1]) for call in map_spy.call_args_list] == [thread_count] * 3


@requires_compiler
def test_retained_graph_reproduces_gradients():
    potential = create_random_potential({}, torch.float32, "wait")
    loss = potential.predict(load_ethanol_frames(2)).forces.square().sum()
    first, second = (
        torch.autograd.grad(loss, list(potential.parameters()), retain_graph=True) for _ in range(2)
    )
    assert potential.backend.was_compiled
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@requires_compiler
def test_saved_activations_are_freed_without_backward_pass():
    potential = create_random_potential({}, torch.float32, "wait")
    batch = build_batch(potential, BATCHES["large"])
    with torch.profiler.profile(profile_memory=True) as profile:
        potential(batch)
    assert potential.backend.was_compiled
    memory_deltas = [event.self_cpu_memory_usage for event in profile.events()]
    assert sum(delta for delta in memory_deltas if delta > 0) > 10**7
    assert abs(sum(memory_deltas)) < 10**4


@requires_compiler
def test_calculator_reuses_training_program_without_importing_e3nn(tmp_path):
    potential = create_random_potential({}, torch.float32, "wait")
    expected = potential.predict(molecule("CH3CH2OH")).energy.item()
    weights = potential.state_dict(prefix="potential.")
    entry = create_header("force_field") | {"potential": potential.spec}
    write_checkpoint({"zoo": entry, "state_dict": weights}, tmp_path / "model.ckpt")
    program = f"""
import sys, zoo
from ase.build import molecule
print(zoo.Calculator({str(tmp_path / "model.ckpt")!r}).get_potential_energy(molecule("CH3CH2OH")))
assert "e3nn" not in sys.modules
"""
    output = subprocess.check_output([sys.executable, "-c", program])
    assert float(output) == pytest.approx(expected, abs=1e-5)


@requires_compiler
def test_mixed_precision_matches_eager(unoptimized_compiler):
    potential = create_random_potential(SMALL_NETWORK, torch.float32, "wait")
    with torch.autocast("cpu", torch.bfloat16):
        assert_matches_eager(
            potential,
            build_batch(potential, load_ethanol_frames(3)),
            is_training=True,
            tolerance=0.15,
        )


@requires_compiler
def test_inference_matches_eager_for_all_batch_shapes(unoptimized_compiler):
    potential = create_random_potential(SMALL_NETWORK | {"channels": 16}, torch.float32, "wait")
    for structures in BATCHES.values():
        assert_matches_eager(potential, build_batch(potential, structures), is_training=False)


@pytest.mark.gpu
@pytest.mark.parametrize("is_training", [False, True])
def test_gpu_outputs_match_eager(is_training):
    potential = create_random_potential(SMALL_NETWORK, torch.float32, "wait").cuda()
    for structures in [*BATCHES.values(), [generate_copper_frames(1)[0] * 7]]:
        batch = build_batch(potential, structures).to(torch.device("cuda"))
        assert_matches_eager(potential, batch, is_training)
