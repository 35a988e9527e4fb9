"""Per-atom force uncertainty and its calibration."""

import ase.io
import numpy as np
import pytest
import torch
from ase.build import molecule
from sklearn.metrics import roc_auc_score

import zoo
from tests.helpers import SMALL_NETWORK_OPTIONS, load_ethanol_frames, run_fit
from zoo.checkpoint.io import read_checkpoint
from zoo.potentials.uncertainty import AtomFeatureSample, fit_uncertainty


def compute_uncertainties_and_errors(model, frames):
    calculator, results = zoo.Calculator(model, compile=False), []
    for atoms in frames:
        errors = np.linalg.norm(calculator.get_forces(atoms) - atoms.get_forces(), axis=1)
        results.append([calculator.get_property("uncertainty", atoms), errors])
    return np.moveaxis(results, 1, 0)


def test_uncertainty_is_mahalanobis_distance_scaled_to_errors():
    rng = np.random.default_rng(0)
    mixing_matrix = rng.normal(size=(4, 4))

    def generate_sample(count):
        whitened = rng.normal(size=(count, 4))
        errors = 0.03 * np.linalg.norm(whitened, axis=1)
        return AtomFeatureSample(
            np.ones(count, dtype=int), torch.from_numpy(5 + whitened @ mixing_matrix), errors
        )

    estimator, test_sample = (
        fit_uncertainty([1], generate_sample(20_000), generate_sample(100)),
        generate_sample(50),
    )
    np.testing.assert_allclose(
        estimator.estimate_errors(test_sample.numbers, test_sample.features),
        test_sample.errors,
        rtol=0.05,
    )


@pytest.mark.parametrize(("error", "limit"), [(0.1, 0.3), (0.5, 1.0), (2.0, 2.0)])
def test_uncertainty_limit_is_capped_for_large_errors(error, limit):
    features = torch.cat([torch.eye(3), -torch.eye(3)])
    sample = AtomFeatureSample(np.ones(6, dtype=int), features, np.full(6, error))
    assert fit_uncertainty([1], sample, sample).limits.item() == pytest.approx(limit, rel=1e-4)


def test_uncertainty_is_calibrated_for_wide_network(tmp_path, ethanol_file):
    options = [
        "--model.potential.channels=96",
        "--model.potential.max_degree=1",
        "--model.compile=false",
    ]
    run_directory = run_fit(
        tmp_path, *options, "--data.path", ethanol_file, "--trainer.max_steps=12"
    )
    assert read_checkpoint(run_directory / "best.ckpt")["zoo"]["uncertainty"]["means"].shape == (
        3,
        288,
    )


def test_fit_calibrates_uncertainty_of_best_checkpoint(trained_run):
    frames = load_ethanol_frames(150, start=300)
    uncertainties, errors = compute_uncertainties_and_errors(trained_run / "best.ckpt", frames)
    assert uncertainties.mean() == pytest.approx(errors.mean(), rel=0.25)
    assert np.corrcoef(uncertainties.ravel(), errors.ravel())[0, 1] > 0.3


def test_uncertainty_is_rotation_invariant_and_permutation_equivariant():
    atoms, permutation = load_ethanol_frames(1)[0], np.random.default_rng(0).permutation(9)
    rotated = atoms[permutation]
    rotated.rotate(70, (1, 2, 3))
    calculator = zoo.Calculator("ethanol", "float64", compile=False)
    first, second = (
        calculator.get_property("uncertainty", structure) for structure in (atoms, rotated)
    )
    np.testing.assert_allclose(first[permutation], second, rtol=1e-3)


def test_uncertainty_is_absent_from_resumed_last_checkpoint_and_energy_only_fit(
    tmp_path, ethanol_file, quick_run
):
    resume_options = ["--ckpt_path", quick_run / "best.ckpt", "--trainer.max_epochs=3"]
    run_directory = run_fit(tmp_path, *resume_options)
    assert "uncertainty" not in read_checkpoint(run_directory / "last.ckpt")["zoo"]
    energy_only_options = [
        "--data.path",
        ethanol_file,
        "--data.forces_key=none",
        "--trainer.max_steps=2",
    ]
    calculator = zoo.Calculator(
        run_fit(tmp_path, *SMALL_NETWORK_OPTIONS, *energy_only_options) / "best.ckpt", compile=False
    )
    calculator.get_potential_energy(molecule("CH3CH2OH"))
    assert "uncertainty" not in calculator.results


def test_uncertainty_detects_largest_errors_at_higher_temperature(real_data):
    frames = ase.io.read(real_data("test_MD_600K.xyz"), ":")
    uncertainties, errors = np.square(
        compute_uncertainties_and_errors("acetylacetone", frames)
    ).mean(axis=2)
    assert roc_auc_score(errors > np.quantile(errors, 0.9), uncertainties) >= 0.85
