"""Property estimators and their gradients, on a model with exact sampling and analytic values.

N molecules in a box of volume V have U = a V + k x² / 2 + c k / 2 for each of n coordinates x,
and a dipole M = q (x₁, x₂, x₃). V then has a gamma distribution, and each x a normal one.
"""

import math

import numpy as np
import pytest
import torch
from ase import units
from scipy.signal import lfilter

from zoo.liquids.ensemble import ESTIMATORS, Ensemble, estimate_property
from zoo.liquids.time_series import detect_equilibration

T, N, COORDINATE_COUNT, FRAME_COUNT = 300.0, 4, 6, 400_000
KT, ATM, KJ = units.kB * T, 101325 * units.Pascal, units.kJ / units.mol
PRESSURE, MASS, CHARGE = 500.0, 18.0 * N, 2.0
INITIAL_PARAMETERS = torch.tensor([2e-4, 1.0], dtype=torch.float64)  # a in eV/Å³, and k in eV/Å²


def sample_ensemble(parameters, kind, frame_count=FRAME_COUNT, seed=0):
    """Sample a system of type `kind` at `INITIAL_PARAMETERS`, and reweight it to `parameters`."""
    rng = np.random.default_rng([seed, len(kind)])
    molecule_count, coordinate_count, offset = {
        "box": (N, COORDINATE_COUNT, -0.5),
        "pure": (2, 1, 0.1),
        "one gas": (1, 3, 0.0),
    }[kind]
    scale = KT / (PRESSURE * ATM + INITIAL_PARAMETERS[0].item())
    volume = torch.from_numpy(
        rng.gamma(molecule_count + 1, scale, frame_count) * (kind != "one gas")
    )
    x = torch.from_numpy(
        rng.normal(0, (KT / INITIAL_PARAMETERS[1].item()) ** 0.5, (frame_count, coordinate_count))
    )

    def compute_energy(values):
        return values[0] * volume + values[1] * (x.square().sum(1) / 2 + offset)

    energy_change = compute_energy(parameters) - compute_energy(INITIAL_PARAMETERS)
    state = (molecule_count,), MASS, 3 * molecule_count, T, PRESSURE
    return Ensemble(
        *state, volume, compute_energy(parameters), CHARGE * x[:, :3], -energy_change / KT
    )


def compute_analytic_value(name, parameters):
    a, k = parameters
    effective_pressure = PRESSURE * ATM + a
    volume = (N + 1) * KT / effective_pressure
    enthalpy = ((N + 1 + COORDINATE_COUNT / 2) * KT - 0.5 * k) / N
    return {
        "density": MASS / volume * 1.66053907,
        "hvap": (1.5 * KT + KT - enthalpy) / KJ,
        "enthalpy_of_mixing": (enthalpy - (3.5 * KT + 0.1 * k) / 2) / KJ,
        "dielectric": 1 + 4 * math.pi * 14.399645 * CHARGE**2 / k / volume,
        "heat_capacity": 8.314463 * ((N + 1 + COORDINATE_COUNT / 2) / N - 1.5 - 1) + 0 * k,
        "thermal_expansion": 1 / T + 0 * k,
        "compressibility": ATM / effective_pressure,
    }[name]


REFERENCE_KINDS = {
    "hvap": ["one gas"],
    "heat_capacity": ["one gas"],
    "enthalpy_of_mixing": ["pure"],
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("factor", [1.0, 1.1])
def test_estimator_matches_analytic_value_and_gradient(name, factor):
    parameters = (INITIAL_PARAMETERS * factor).requires_grad_()
    ensembles = [
        sample_ensemble(parameters, kind) for kind in ["box", *REFERENCE_KINDS.get(name, [])]
    ]
    value, expected = ESTIMATORS[name](*ensembles), compute_analytic_value(name, parameters)
    error = estimate_property(name, ensembles).error
    assert abs(value - expected) < 4 * error < 0.1 * abs(expected)
    gradient, expected_gradient = (
        torch.autograd.grad(output, parameters)[0] * INITIAL_PARAMETERS
        for output in (value, expected)
    )
    torch.testing.assert_close(gradient, expected_gradient, rtol=0.02, atol=12 * error)


def test_classical_heat_capacity_includes_kinetic_term():
    value, error, _ = estimate_property(
        "heat_capacity", [sample_ensemble(INITIAL_PARAMETERS, "box")]
    )
    assert abs(value - 8.314463 * ((N + 1 + COORDINATE_COUNT / 2) / N + 1.5)) < 4 * error


def test_hvap_equals_rt_for_identical_phases_with_different_constraints():
    gas = sample_ensemble(INITIAL_PARAMETERS, "one gas", 100)
    liquid = gas._replace(degrees_of_freedom=6)
    assert estimate_property("hvap", [liquid, gas]).value == pytest.approx(8.314463e-3 * T)


def generate_correlated_series(frame_count, correlation_time, seed, column_count=1):
    """Return AR(1) series [frame_count, column_count] with `correlation_time` in frames."""
    autocorrelation = math.exp(-1 / correlation_time)
    noise = np.random.default_rng(seed).normal(
        size=(frame_count + 10 * correlation_time, column_count)
    )
    series = lfilter([(1 - autocorrelation**2) ** 0.5], [1, -autocorrelation], noise, 0)
    return torch.from_numpy(series[-frame_count:].copy())


@pytest.mark.parametrize("name", ["density", "compressibility"])
def test_standard_error_accounts_for_autocorrelation(name):
    box = sample_ensemble(INITIAL_PARAMETERS, "box", 2000)
    runs = [
        box._replace(volume=1000 + 10 * generate_correlated_series(2000, 8, seed)[:, 0])
        for seed in range(80)
    ]
    values, errors, _ = np.transpose([estimate_property(name, [run]) for run in runs])
    assert errors.mean() == pytest.approx(values.std(), rel=0.25)


@pytest.mark.parametrize("seed", range(4))
def test_dielectric_constant_is_unconverged_for_long_correlation_time(seed):
    box = sample_ensemble(INITIAL_PARAMETERS, "box", 2000)
    for correlation_time, is_converged in ((3, True), (500, False)):
        run = box._replace(dipole=generate_correlated_series(2000, correlation_time, seed, 3))
        assert estimate_property("dielectric", [run]).is_converged == is_converged


def test_effective_sample_fraction_matches_lognormal_formula():
    assert sample_ensemble(
        INITIAL_PARAMETERS, "box", 1000
    ).effective_sample_fraction == pytest.approx(1)
    log_weights = generate_correlated_series(FRAME_COUNT, 1, 0)[:, 0] * 0.8
    fraction = (
        sample_ensemble(INITIAL_PARAMETERS, "box")
        ._replace(log_weights=log_weights)
        .effective_sample_fraction
    )
    assert fraction == pytest.approx(math.exp(-(0.8**2)), rel=0.03)


def test_detect_equilibration_discards_trend_and_transient():
    noise = generate_correlated_series(600, 2, 0)[:, 0].numpy()
    assert detect_equilibration(noise) < 30
    assert detect_equilibration(noise + np.arange(600) / 20) >= 300
    assert 50 < detect_equilibration(noise + 20 * np.exp(-np.arange(600) / 40)) < 250
