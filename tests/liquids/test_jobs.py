"""Seeds, cache keys and platform errors of simulation jobs."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openmm
import pytest

from tests.helpers import SMALL_NETWORK, create_random_potential
from tests.potentials.smirnoff.helpers import ARGON, load_small_force_field
from zoo.liquids import sampler, sampling, workers
from zoo.liquids.ase_engine import AseEngine
from zoo.liquids.measurements import Molecule
from zoo.liquids.packing import pack_molecules
from zoo.liquids.state import State
from zoo.utils.files import hash_sources

ARGON_BOX = State((Molecule("[Ar]"),), (125,), 87.3, 1.0)


def create_job(salt="fit 0"):
    return sampler.Sampler({ARGON_BOX: 1.0}, salt)._create_job(ARGON_BOX, "fingerprint")


def test_source_hash_includes_file_names_and_rejects_missing_directory(tmp_path):
    for name, file_name in (("original", "a.py"), ("moved", "a.py"), ("renamed", "b.py")):
        (tmp_path / name).mkdir()
        (tmp_path / name / file_name).write_text("x = 1\n")
    assert hash_sources(tmp_path / "original") == hash_sources(tmp_path / "moved")
    assert hash_sources(tmp_path / "original") != hash_sources(tmp_path / "renamed")
    with pytest.raises(FileNotFoundError, match="missing"):
        hash_sources(tmp_path / "missing")


def test_source_change_invalidates_cache_and_preserves_seed(monkeypatch):
    original = create_job()
    monkeypatch.setattr(sampler, "_get_code_versions", lambda: ["edited"])
    edited = create_job()
    assert edited.trajectory.directory != original.trajectory.directory
    assert edited.seed == original.seed != create_job("fit 1").seed


@pytest.mark.parametrize("failure", ["context", "plugin", None])
def test_cuda_failure_is_reported_once(failure, monkeypatch, capsys):
    def create_context(system, integrator, platform, properties):
        if "DeviceIndex" in properties:
            raise openmm.OpenMMException("context error")
        return context_class(system, integrator, platform, properties)

    context_class, cpu = openmm.Context, openmm.Platform.getPlatformByName("CPU")
    platform = SimpleNamespace(getName=lambda: "CUDA") if failure == "context" else cpu
    load_failures = ["libOpenMMCUDA.so: plugin error"] if failure == "plugin" else []
    monkeypatch.setattr(openmm, "Context", create_context)
    monkeypatch.setattr(openmm.Platform, "getPlatform", lambda _: platform)
    monkeypatch.setattr(openmm.Platform, "getPlatformByName", lambda _: cpu)
    monkeypatch.setattr(openmm.Platform, "getPluginLoadFailures", lambda: load_failures)
    potential = load_small_force_field([], ARGON.format(sigma=3.4, epsilon=0.238))
    monkeypatch.setattr(
        workers, "run_job", lambda job, *_: sampling._create_engine(job, potential, 0)
    )
    with ThreadPoolExecutor(1) as executor:
        monkeypatch.setattr("loky.get_reusable_executor", lambda *_, **__: executor)
        workers._run_local_jobs(
            [create_job(f"{failure} {n}") for n in (1, 2)], potential, lambda: None
        )
    stderr = capsys.readouterr().err
    assert stderr.count("CUDA platform failed") == (1 if failure else 0)
    assert not failure or f"{failure} error" in stderr


@pytest.mark.filterwarnings("error:.*block_diag:DeprecationWarning")
def test_ase_engine_lists_bonds_without_deprecation_warning():
    state = State((Molecule("O"),), (1,), 300.0, None)
    engine = AseEngine(create_random_potential(SMALL_NETWORK), state, pack_molecules(state, 1), 1)
    assert sorted(engine.bonds.T.tolist()) == [[0, 1], [0, 2], [1, 0], [2, 0]]
