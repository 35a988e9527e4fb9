import math
import os
from pathlib import Path

import pytest
import torch

from tests.helpers import SMALL_NETWORK_OPTIONS, load_ethanol_frames, run_fit, write_xyz
from zoo.backends.compiled import compilation


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(items):
    for item in items:
        # One worker runs each group, so fixtures and compiled programs are built once.
        if "trained_run" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("compiled"))
        elif not item.get_closest_marker("gpu") and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="requires a CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment(tmp_path_factory):
    """An empty temporary `ZOO_CACHE`, one thread, and no background compilation."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        # Only `compile="wait"` starts a compiler, which would otherwise slow down other tests.
        patch.setattr(compilation, "EAGER_SECONDS_BEFORE_COMPILING", math.inf)
        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="session")
def real_data():
    """A function that returns the path of a file under `ZOO_DATA`, or skips the test."""

    def find_data_file(name):
        roots = [Path(root) for root in os.environ.get("ZOO_DATA", "").split(os.pathsep) if root]
        paths = [path for root in roots for path in root.rglob(name)]
        if not paths:
            pytest.skip(f"{name} was not found under ZOO_DATA")
        return paths[0].resolve()

    return find_data_file


@pytest.fixture(scope="session")
def ethanol_file(tmp_path_factory):
    return write_xyz(tmp_path_factory.mktemp("data") / "ethanol.xyz", load_ethanol_frames(60))


@pytest.fixture(scope="session")
def quick_run(tmp_path_factory, ethanol_file):
    """The run directory of a two-epoch fit of `SMALL_NETWORK`, which is not converged."""
    root = tmp_path_factory.mktemp("quick")
    return run_fit(
        root, *SMALL_NETWORK_OPTIONS, "--data.path", ethanol_file, "--trainer.max_epochs", 2
    )


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """The run directory of a 1,000-step fit of the default config to the bundled dataset."""
    root = tmp_path_factory.mktemp("trained")
    return run_fit(
        root, "--config", "force_field", "--model.compile=wait", "--trainer.max_steps=1000"
    )


@pytest.fixture
def skip_reports(monkeypatch):
    """Disable report generation, which dominates the run time of a short fit."""
    monkeypatch.setattr("zoo.training.force_field.present_fit", lambda *_: [])
    monkeypatch.setattr("zoo.training.workflow.write_report", lambda *_: None)
    monkeypatch.setattr("zoo.training.screener.write_report", lambda *_: None)


@pytest.fixture(scope="session")
def _unoptimized_compiler_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiler") / "g++"
    path.write_text('#!/bin/sh\nexec c++ "$@" -O0\n')
    path.chmod(0o755)
    return path


@pytest.fixture
def unoptimized_compiler(_unoptimized_compiler_path, monkeypatch):
    """Set `CXX` to a faster `-O0` wrapper. The default network's tests cover optimized builds."""
    monkeypatch.setenv("CXX", str(_unoptimized_compiler_path))
