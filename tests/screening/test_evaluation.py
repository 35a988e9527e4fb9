import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from zoo.screening.evaluation import (
    HeldOutPredictions,
    Predictions,
    compute_rejection_rates,
    evaluate_folds,
)
from zoo.screening.models.calibration import fit_platt_scaling, select_threshold
from zoo.screening.report import tabulate_scores, tabulate_thresholds


def generate_fold(seed, row_count=600, copy_count=1):
    """Return a fold with exact model probabilities and random baseline probabilities."""
    rng = np.random.default_rng(seed)
    exact = expit(1 + 1.5 * rng.normal(size=row_count)).round(2)
    columns = rng.random(row_count) < exact, np.arange(row_count), exact, rng.random(row_count)
    labels, groups, *probabilities = (column.repeat(copy_count) for column in columns)
    return HeldOutPredictions(labels, groups, *(Predictions(p, p > 0.7) for p in probabilities))


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_scikit_learn(seed):
    fold = generate_fold(seed)
    (probabilities, is_accepted), estimates = fold.model, evaluate_folds([fold]).model
    expected = {
        "AUROC": metrics.roc_auc_score(fold.converged, probabilities),
        "Average precision": metrics.average_precision_score(~fold.converged, -probabilities),
        "Balanced accuracy": metrics.balanced_accuracy_score(fold.converged, is_accepted),
    }
    for name, value in expected.items():
        assert estimates[name].low < estimates[name].value == pytest.approx(value)
        assert value < estimates[name].high
    assert estimates["Calibration error"].value < 0.06
    matrix = metrics.confusion_matrix(fold.converged, probabilities >= 0.5, normalize="true")
    rates = compute_rejection_rates(probabilities, fold.converged, np.array([0.5]))
    assert np.ravel(rates) == pytest.approx(matrix[:, 0])


def test_threshold_table_matches_confusion_matrix():
    fold = generate_fold(0)
    matrix = metrics.confusion_matrix(fold.converged, fold.model.is_accepted, normalize="true")
    assert tabulate_thresholds([fold]).table[-1][1:] == [f"{rate:.0%}" for rate in matrix[:, 0]]


def test_confidence_interval_ignores_duplicates_within_groups():
    original, duplicated = (
        evaluate_folds([generate_fold(0, copy_count=count)]).model["AUROC"] for count in (1, 10)
    )
    assert duplicated == pytest.approx(original)


def test_score_table_compares_model_with_baseline_and_chance():
    fold = generate_fold(0)
    for predictions, expected in (
        (fold, "is better than the baseline"),
        (fold._replace(baseline=fold.model), "no better than the baseline"),
        (fold._replace(model=fold.baseline), "no better than chance"),
    ):
        assert expected in tabulate_scores("", [predictions]).text


def test_platt_scaling_restores_class_prior():
    rng = np.random.default_rng(0)
    labels = np.arange(20_000) % 2 == 0
    logits = rng.normal(
        np.where(labels, 1, -1)
    )  # For balanced classes, the log odds are 2 * logits.
    assert fit_platt_scaling(logits, labels, 0.84) == pytest.approx((2, np.log(84 / 16)), abs=0.08)
    assert select_threshold(expit(logits), labels) == pytest.approx(0.5, abs=0.06)
