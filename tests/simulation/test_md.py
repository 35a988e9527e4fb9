import pickle

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.md.velocitydistribution import thermalize_momenta
from ase.md.verlet import VelocityVerlet

from tests.helpers import run_cli
from zoo import Calculator
from zoo.errors import ConfigError
from zoo.simulation import (
    ExtrapolationError,
    InstabilityError,
    MDConfig,
    load_structure,
    relax_structure,
    run_md,
)
from zoo.simulation.dynamics import count_degrees_of_freedom, remove_rigid_motion


def test_remove_rigid_motion_preserves_equipartition():
    """Each of water's 3 modes has kT / 2. The standard error of 200 samples is 6%."""
    atoms, rng, kinetic_energies = molecule("H2O"), np.random.default_rng(0), []
    for _ in range(200):
        thermalize_momenta(atoms, 300, rng=rng)
        remove_rigid_motion(atoms)
        kinetic_energies.append(atoms.get_kinetic_energy())
    assert count_degrees_of_freedom(atoms, "nve") == 3
    assert np.mean(kinetic_energies) == pytest.approx(1.5 * units.kB * 300, rel=0.18)


def test_run_md_matches_ase_verlet_and_conserves_energy(tmp_path):
    atoms = bulk("Cu", cubic=True)
    thermalize_momenta(atoms, 300, rng=np.random.default_rng(0))
    remove_rigid_motion(atoms)
    expected = atoms.copy()
    atoms.calc, expected.calc = EMT(), EMT()
    VelocityVerlet(expected, 2 * units.fs).run(40)
    events = []
    result = run_md(atoms, MDConfig(steps=40, time_step=2), on_progress=lambda *x: events.append(x))
    np.testing.assert_allclose(atoms.positions, expected.positions, atol=1e-10)
    total, kinetic = ([row[f"{name} [eV]"] for row in result.rows] for name in ("total", "kinetic"))
    assert np.std(total) < 0.01 * np.std(kinetic)
    assert result.reuses_momenta
    assert events == [("dynamics", step, 40) for step in range(41)]
    assert not list(tmp_path.iterdir())


def test_run_md_matches_cli_for_equal_seed(tmp_path, monkeypatch, ethanol):
    monkeypatch.setattr("zoo.cli.md.write_md_report", lambda *_: None)  # Plotting is slow.
    options = ["--ensemble", "nvt", "--steps", 10, "--seed", 3, "--output", "cli.xyz"]
    assert run_cli("md", "ethanol", "CCO", *options) == 0
    ethanol.calc = Calculator("ethanol")  # Like the command, it uses any cached compiled model.
    run_md(ethanol, MDConfig(ensemble="nvt", steps=10, seed=3), "python.xyz")
    for suffix in (".xyz", ".csv"):
        assert (tmp_path / f"python{suffix}").read_text() == (tmp_path / f"cli{suffix}").read_text()


def test_extrapolation_error_contains_step_and_recent_frames(ethanol):
    with pytest.raises(ExtrapolationError, match="`watch=False`") as excinfo:
        run_md(ethanol, MDConfig(temperature=20_000), "a.xyz")
    error = excinfo.value
    times = [frame.info["time_fs"] for frame in error.recent_frames]
    assert times == [step / 2 for step in [*range(0, error.step, 5), error.step][-10:]]
    assert len(ase.io.read("a_unfamiliar.xyz", ":")) == len(times)
    assert len(error.result.rows) == error.step + 1
    np.testing.assert_array_equal(error.recent_frames[-1].positions, ethanol.positions)


def test_instability_error_contains_step_and_is_picklable(ethanol):
    with pytest.raises(InstabilityError, match="`time_step`") as excinfo:
        run_md(ethanol, MDConfig(steps=100, time_step=5, watch=False))
    error = pickle.loads(pickle.dumps(excinfo.value))
    assert 0 < error.step == len(error.result.rows)
    assert error.recent_frames


def test_run_md_after_relaxation_does_not_duplicate_constraints():
    atoms = load_structure("CO", Calculator("small.offxml"))
    relax_structure(atoms)
    run_md(atoms, MDConfig(steps=1))
    assert count_degrees_of_freedom(atoms, "nve") == 3 * 6 - 6 - 4  # There are 4 X-H bonds.


@pytest.mark.parametrize("options", [{"steps": 0}, {"pressure": 2}, {"ensemble": "nph"}])
def test_md_config_rejects_invalid_values(options):
    with pytest.raises(ConfigError) as excinfo:
        MDConfig(**options)
    assert [excinfo.value.field] == list(options)
