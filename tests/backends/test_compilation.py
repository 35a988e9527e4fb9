"""Background compilation, the program cache, and the fallback to eager execution."""

import logging
import subprocess
import sys
import time
from unittest.mock import patch

import pytest
import torch

from tests.backends.helpers import (
    BATCHES,
    assert_matches_eager,
    build_batch,
    compute_outputs,
    requires_compiler,
)
from tests.helpers import SMALL_NETWORK, create_random_potential, load_ethanol_frames
from zoo.backends.compiled import backend as dispatch
from zoo.backends.compiled import compilation
from zoo.backends.compiled.compile_key import CompileKey

pytestmark = pytest.mark.xdist_group("compiled")  # The group shares one compilation cache.


@pytest.fixture
def empty_compilation_registry(monkeypatch):
    """Clear the in-process compilations and the cached compiler lookup."""
    monkeypatch.setattr(dispatch, "_compilations", {})
    compilation._has_compiler.cache_clear()
    yield
    compilation._has_compiler.cache_clear()


@requires_compiler
def test_background_compilation_is_reused_for_other_weights(
    empty_compilation_registry, unoptimized_compiler, monkeypatch
):
    monkeypatch.setattr(compilation, "EAGER_SECONDS_BEFORE_COMPILING", 1.0)
    potential = create_random_potential(SMALL_NETWORK, torch.float64, compile=True)
    batch = build_batch(potential, BATCHES["mixed"])
    compute_outputs(potential, batch, is_training=False)
    (pending,) = (c for c in dispatch._compilations.values() if not c.key.is_training)
    assert pending.process is None, "The compiler started before the eager time threshold."
    while not pending.is_finished:
        compute_outputs(potential, batch, is_training=False)
        if pending.is_running:
            time.sleep(0.2)
    assert_matches_eager(potential, batch, is_training=False, tolerance=1e-10)

    dispatch._compilations.clear()
    monkeypatch.setattr(subprocess, "Popen", None)
    reseeded = create_random_potential(SMALL_NETWORK, torch.float64, compile=True, seed=1)
    reseeded.network.force_scale.fill_(3.0)
    for structures in BATCHES.values():
        assert_matches_eager(
            reseeded, build_batch(reseeded, structures), is_training=False, tolerance=1e-10
        )


def test_compilation_is_not_running_after_compiler_exits():
    job = compilation.Compilation(CompileKey("{}", False, "float32", None, "cpu"), "")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        job.process = process
        assert job.is_running
        process.communicate(b"\n")
    assert not job.is_running


def test_truncated_program_is_rebuilt(empty_compilation_registry, monkeypatch, tmp_path):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path))
    key = CompileKey("{}", False, "float32", None, "cpu")
    (tmp_path / "forward.so").write_bytes(b"complete library")
    key.publish_programs([tmp_path / "forward.so"])
    assert key.is_built()
    key.program_paths[0].write_bytes(b"complete")
    with patch.object(compilation.Compilation, "_start_compiler") as start_compiler:
        (pending := compilation.Compilation(key, "")).poll_compiler(should_wait=False)
    assert pending.model is None
    start_compiler.assert_called_once()


def test_unloadable_program_logs_warning(empty_compilation_registry, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path))
    potential = create_random_potential(SMALL_NETWORK, torch.float32, compile=True)
    key = CompileKey(potential.backend.spec, False, "float32", None, "cpu")
    (tmp_path / "forward.so").write_bytes(b"invalid library")
    key.publish_programs([tmp_path / "forward.so"])
    batch = build_batch(potential, load_ethanol_frames(1))
    assert compute_outputs(potential, batch, is_training=False)[0].isfinite().all()
    assert not potential.backend.was_compiled
    assert f"delete {key.directory}" in caplog.text


@pytest.mark.parametrize(
    ("compiler", "message"),
    [("no-such-compiler", "C++ compiler 'no-such-compiler' not found"), ("false", "failed")],
)
def test_broken_compiler_falls_back_with_one_warning(
    empty_compilation_registry, monkeypatch, caplog, compiler, message
):
    monkeypatch.setenv("CXX", compiler)
    potential = create_random_potential(SMALL_NETWORK | {"layers": 1}, torch.float32, "wait")
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            batch = build_batch(potential, load_ethanol_frames(1))
            assert compute_outputs(potential, batch)[1].isfinite().all()
    assert caplog.text.count(message) == 1
