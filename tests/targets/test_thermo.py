"""The thermo target, with real simulations of Lennard-Jones argon, which are fast."""

import json
import re
import signal
import subprocess
import time

import numpy as np
import openmm
import pandas as pd
import pytest
import scipy.stats
import torch

import zoo
from tests.helpers import (
    SMALL_NETWORK,
    build_command,
    create_random_potential,
    run_cli,
    run_cli_process,
    run_fit,
)
from tests.potentials.smirnoff.helpers import (
    ARGON,
    SMALL_TEXT,
    load_small_force_field,
    write_entries,
)
from zoo.checkpoint.io import read_checkpoint
from zoo.errors import ConfigError
from zoo.liquids import sampling
from zoo.liquids.measurements import read_measurements
from zoo.liquids.selection import list_unmatched_filters
from zoo.liquids.trajectory import Trajectory
from zoo.targets import ThermoTarget

DENSITY, HVAP = 1.395, 6.44  # Measured at the boiling point.
BOX_OPTIONS = {"molecules": 125, "picoseconds": 40}
pytestmark = pytest.mark.xdist_group("thermo")  # The tests share workers and cached trajectories.


def create_argon_entry(temperature=87.3, **properties):
    properties = properties or {"density": {"value": DENSITY, "uncertainty": 0.002}, "hvap": HVAP}
    return {"smiles": "[Ar]", "temperature": temperature, "pressure": 1.0, "properties": properties}


def create_argon_potential(sigma=3.4, epsilon=0.238):
    return load_small_force_field([{"section": "vdW"}], ARGON.format(sigma=sigma, epsilon=epsilon))


def write_perturbed_argon_options(directory, **options):
    """Write an argon force field with wrong parameters and a dataset, and return CLI options."""
    (directory / "argon.offxml").write_text(ARGON.format(sigma=3.55, epsilon=0.215))
    target = {
        "type": "thermo",
        "dataset": str(write_entries(directory / "exp.json", create_argon_entry())),
    }
    targets = json.dumps([target | BOX_OPTIONS | options])
    return ["--model.force_field", directory / "argon.offxml", "--model.targets", targets]


def test_loss_equals_weighted_mean_of_squared_normalized_errors(tmp_path):
    density_fields = {"value": 1.3, "uncertainty": 0.01}
    entries = (
        create_argon_entry(),
        create_argon_entry(density=density_fields, cp=44.6),
        create_argon_entry(200, density=density_fields),
    )
    path, potential = write_entries(tmp_path / "exp.json", *entries), create_argon_potential()
    options = dict(temperatures=[87.3], property_weights={"hvap": 3}, **BOX_OPTIONS)
    target = ThermoTarget(path, **options)
    density, hvap, _, heat_capacity = target.estimate_properties(potential)
    assert (density.value, hvap.value) == pytest.approx((DENSITY, HVAP), rel=0.03)
    assert heat_capacity.note.startswith("classical")

    def compute_expected_loss(extra_variance, hvap_error):
        variances = np.square([0.002, 0.01]) + extra_variance
        density_loss = np.mean((density.value - np.array([DENSITY, 1.3])) ** 2 / variances)
        return density_loss + 3 * (hvap.value - HVAP) ** 2 / ((0.015 * HVAP) ** 2 + hvap_error**2)

    assert target.compute_loss(potential, None).item() == pytest.approx(compute_expected_loss(0, 0))
    inflated_target = ThermoTarget(path, statistical_error=True, floor={"density": 0.02}, **options)
    loss = inflated_target.compute_loss(potential, None).item()
    assert loss == pytest.approx(compute_expected_loss(0.02**2 + density.error**2, hvap.error))


def test_gradients_match_finite_differences_of_independent_simulations(tmp_path):
    """Gradient errors come from the scatter over seeds, and finite-difference errors from zoo."""
    path = write_entries(tmp_path / "exp.json", create_argon_entry())

    def compute_gradients(seed):
        target = ThermoTarget(path, seed=seed, **BOX_OPTIONS | {"picoseconds": 80})
        epsilon = (potential := create_argon_potential()).vdW.epsilon
        residuals = target.residuals(potential)
        return [
            (torch.autograd.grad(row, epsilon, None, True)[0] * epsilon).item() for row in residuals
        ]

    long_options, step = BOX_OPTIONS | {"picoseconds": 160}, 0.06
    perturbed_results = [
        ThermoTarget(path, **long_options).estimate_properties(
            create_argon_potential(3.4, 0.238 * f)
        )
        for f in (1 - step, 1 + step)
    ]
    for gradients, low, high in zip(
        np.transpose([compute_gradients(seed) for seed in range(8)]),
        *perturbed_results,
        strict=True,
    ):
        width = 2 * step * low.measurement.uncertainty
        expected = (high.value - low.value) / width
        error = np.hypot(np.hypot(low.error, high.error) / width, scipy.stats.sem(gradients))
        assert abs(gradients.mean() - expected) < 4 * error < 0.45 * abs(expected)


@pytest.mark.parametrize(("optimizer", "property_count"), [("levenberg-marquardt", 2), ("adam", 1)])
def test_fit_converges_to_measured_argon_properties(tmp_path, capsys, optimizer, property_count):
    options = ["--model.warmup_steps=0", "--trainer.max_steps=40", "--model.optimizer", optimizer]
    run_directory = run_fit(
        tmp_path,
        *write_perturbed_argon_options(
            tmp_path, properties=["density", "hvap"][:property_count], picoseconds=80
        ),
        *options,
    )
    rows = re.findall(r"([\d.]+) ± [\d.]+ +([\d.]+) ±", capsys.readouterr().out)
    before, after = np.array(rows, dtype=float).T
    assert before[0] < 0.9 * DENSITY
    assert after == pytest.approx([DENSITY, HVAP][:property_count], rel=0.025)
    assert "simulated against measured" in (run_directory / "report.html").read_text()


def test_test_command_scores_force_field_without_fitting(tmp_path, capsys):
    assert (
        run_cli(
            "test",
            *write_perturbed_argon_options(tmp_path),
            "--trainer.default_root_dir",
            tmp_path / "runs",
        )
        == 0
    )
    assert "125 [Ar] at 87.3 K and 1 atm" in capsys.readouterr().out
    assert [path.name for path in tmp_path.glob("runs/*/*")] == ["report.html"]


def test_residuals_exclude_and_report_boiled_and_frozen_states(tmp_path, capsys):
    entries = [create_argon_entry(temperature, density=1.4) for temperature in (87.3, 250, 15)]
    target = ThermoTarget(write_entries(tmp_path / "exp.json", *entries), **BOX_OPTIONS)
    residuals = target.residuals(create_argon_potential())
    assert (residuals != 0).tolist() == [True, False, False]
    output = capsys.readouterr().out
    assert "125 [Ar] at 250 K and 1 atm boiled" in output
    assert "125 [Ar] at 15 K and 1 atm froze" in output


def test_strict_update_preserves_samples_when_liquid_boils(tmp_path):
    target = ThermoTarget(
        write_entries(tmp_path / "exp.json", create_argon_entry(density=1.4)), **BOX_OPTIONS
    )
    initial_residuals = target.residuals(potential := create_argon_potential())
    assert not target.sampler.update_samples(
        create_argon_potential(epsilon=0.05), target.list_states(), strict=True
    )
    assert target.residuals(potential) == initial_residuals


def test_interrupted_fit_resumes_with_cached_frames(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    options = [*write_perturbed_argon_options(tmp_path), "--trainer.default_root_dir", tmp_path]
    with subprocess.Popen(build_command("fit", *options)) as process:
        while not list(tmp_path.glob("*/last.ckpt")):
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
        assert process.wait(timeout=30) == 128 + signal.SIGTERM
    chunk_mtimes = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/*/*.npz")}
    (checkpoint_path,) = tmp_path.glob("*/last.ckpt")
    resume_options = ["--trainer.accelerator=cpu", "--trainer.devices=2", "--trainer.max_steps=3"]
    result = run_cli_process("fit", "--ckpt_path", checkpoint_path, *resume_options)
    assert result.returncode == 0, result.stderr
    assert chunk_mtimes
    assert all(path.stat().st_mtime_ns == mtime for path, mtime in chunk_mtimes.items())


def test_target_rejects_unsupported_configurations(tmp_path):
    ethanol = {"smiles": "CCO", "temperature": 298.15, "properties": {"dielectric": 24.3}}
    path = write_entries(tmp_path / "exp.json", ethanol)
    with pytest.raises(zoo.ZooError, match=r"entry 1: .*requires partial charges"):
        ThermoTarget(path).attach(create_random_potential(SMALL_NETWORK))
    with pytest.raises(zoo.ZooError, match=r"bond b-.H is constrained in CCO"):
        ThermoTarget(path).start_fit(load_small_force_field([{"section": "Bonds"}], SMALL_TEXT))
    with pytest.raises(zoo.ZooError, match="too few"):
        ThermoTarget(path, molecules=20).attach(load_small_force_field())
    with pytest.raises(zoo.ZooError, match="has no measurement that matches"):
        ThermoTarget(path, temperatures=[350]).attach(load_small_force_field())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"properties": {"density": 789}}, r"the density \(in g/cm³\) must be a number from"),
        ({"properties": {"hvap": {"value": 10, "unit": "kcal/mol"}}}, "must be in kJ/mol"),
        ({"properties": {"density": {"value": 1, "uncertainty": 0}}}, "the uncertainty"),
        ({"properties": {"viscosity": 1}}, "'viscosity' is not a property"),
        ({"properties": {"hmix": 1}}, "requires a mixture"),
        ({"properties": {"density": {"value": 1.4, "std": 0.1}}}, '"std". Expected "uncertainty"'),
        ({"pressure_kPa": 5000}, 'the "pressure" in atm'),
        ({"temperature": None}, '"temperature" in K'),
        ({"smiles": "CC(=O)[O-]"}, "not one neutral molecule"),
        ({"smiles": ["O", "CO"]}, "mole_fractions"),
        ({"smiles": ["O", "CO"], "mole_fractions": [0.5, 0.6]}, "must sum to 1, not 1.1"),
    ],
)
def test_invalid_entry_error_includes_entry_number(tmp_path, overrides, message):
    path = write_entries(
        tmp_path / "exp.json", create_argon_entry(), create_argon_entry() | overrides
    )
    with pytest.raises(zoo.ZooError, match=f"exp.json, entry 2: .*{message}"):
        read_measurements([str(path)], {})


def test_read_measurements_rejects_other_units(tmp_path):
    path = write_entries(tmp_path / "exp.json", create_argon_entry(), units={"energy": "kcal/mol"})
    with pytest.raises(zoo.ZooError, match="states the unit kcal/mol"):
        read_measurements([str(path)], {})


def test_table_reader_accepts_empty_fields_and_unrequested_properties(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Temperature (K),Pressure (kPa),Component 1,Mole Fraction 1,Density Value (g / ml),"
        "Density Uncertainty (g / ml),ExcessMolarVolume Value (cm ** 3 / mol)\n"
        "298,,[2H]O[2H],1,1.1,0.0,\n298,202.65,O,1,1.0,NaN,\n298,101,O,1,,,0.1\n"
    )
    target = ThermoTarget(path, properties=["density", "hvap"], molecules=400)
    actual = [(m.liquid.pressure, m.uncertainty) for m in target.get_measurements("train")]
    np.testing.assert_allclose(actual, [(1, 0.0055), (2, 0.005)])
    assert list_unmatched_filters(target.dataset_measurements, target.config.properties, {}) == [
        "hvap"
    ]
    target.attach(load_small_force_field())
    assert [box.mass / 400 for box in target.list_states()] == pytest.approx(
        [20.03, 18.015], abs=0.01
    )


def test_frozen_state_is_unconverged_in_short_run(tmp_path):
    path = write_entries(tmp_path / "exp.json", create_argon_entry(15, density=1.4))
    (result,) = ThermoTarget(path, molecules=125, picoseconds=5).estimate_properties(
        create_argon_potential()
    )
    assert result.note == "unconverged"


def test_checkpoint_selection_ignores_boiled_validation_state(tmp_path):
    boiling_entry = create_argon_entry(250, density=1.4) | {
        "smiles": "[40Ar]"
    }  # The split treats it as a different liquid.
    options = write_perturbed_argon_options(tmp_path, val_size=0.5, seed=1)
    write_entries(tmp_path / "exp.json", create_argon_entry(), boiling_entry)
    run_directory = run_fit(tmp_path, *options, "--trainer.max_steps=3")
    metrics = pd.read_csv(run_directory / "metrics.csv")
    assert (metrics["failed_measurements"] == 1).all()
    assert read_checkpoint(run_directory / "best.ckpt")["global_step"] > 1


def test_engine_error_is_not_cached(tmp_path, monkeypatch):
    def raise_cuda_error(*_):
        raise openmm.OpenMMException("CUDA_ERROR_OUT_OF_MEMORY")

    target = ThermoTarget(
        write_entries(tmp_path / "exp.json", create_argon_entry(density=1.4)), **BOX_OPTIONS
    )
    target.attach(potential := create_argon_potential())
    job = sampling.Job(Trajectory(tmp_path / "abcdef0", target.list_states()[0]), 25, 0.1, None)
    monkeypatch.setattr(openmm.LangevinMiddleIntegrator, "step", raise_cuda_error)
    thread_count = torch.get_num_threads()
    with pytest.raises(zoo.ZooError, match="failed: CUDA_ERROR"):
        sampling.run_job(
            job, potential.spec, potential.state_dict(), potential.device, thread_count, False
        )
    assert job.trajectory.outcome is None


def test_mixture_reuses_pure_liquid_states(tmp_path):
    conditions = {"temperature": 298.15, "pressure": 1}
    mixed = {"smiles": ["O", "OCC"], "mole_fractions": [0.75, 0.25], "properties": {"hmix": -0.7}}
    pure = {"smiles": "CCO", "properties": {"density": 0.785}}
    target = ThermoTarget(write_entries(tmp_path / "a.json", mixed | conditions, pure | conditions))
    target.attach(load_small_force_field())
    mixture, *pure_states = target.list_states()
    assert mixture.counts[1] / mixture.molecule_count == pytest.approx(0.75, abs=0.002)
    assert [state.molecules[0].smiles for state in pure_states] == ["CCO", "O"]


def test_read_measurements_parses_sage_training_set(real_data):
    path = real_data("sage-train-v1.csv")
    table, measurements = pd.read_csv(path), read_measurements([str(path)], {})
    for name, column in (("density", "Density"), ("enthalpy_of_mixing", "EnthalpyOfMixing")):
        expected = table.filter(like=f"{column} Value").dropna().to_numpy()[:, 0]
        assert [m.value for m in measurements if m.name == name] == pytest.approx(expected)
    assert measurements[0].liquid.pressure == pytest.approx(1)


def test_config_normalizes_scalars_aliases_and_paths(tmp_path):
    path = write_entries(tmp_path / "exp.json", create_argon_entry())
    options = {"floor": {"rho": 0.01}, "property_weights": None, "statistical_error": 1}
    target = ThermoTarget(path, 2, "rho", np.float64(87.3), (1,), **options)
    assert target.spec == {
        "type": "thermo",
        "dataset": [str(path)],
        "weight": 2,
        "properties": ["density"],
        "temperatures": [87.3],
        "pressures": [1],
        "property_weights": {},
        "statistical_error": True,
        "floor": {"density": 0.01},
        "picoseconds": None,
        "molecules": None,
        "max_step": 1.0,
        "val_size": 0.0,
        "test_path": None,
        "seed": 0,
    }
    assert list(target.spec) == ["type", *ThermoTarget.list_option_names()]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("dataset", None),
        ("weight", -1),
        ("properties", ["viscosity"]),
        ("temperatures", "298"),
        ("property_weights", ["hvap"]),
        ("floor", {"density": -1}),
        ("floor", {"viscosity": 1}),
        ("molecules", 100.5),
        ("val_size", 1),
    ],
)
def test_config_error_identifies_invalid_option(option, value):
    with pytest.raises(ConfigError) as raised:
        ThermoTarget(**{"dataset": "exp.json", option: value})
    assert raised.value.field == option
