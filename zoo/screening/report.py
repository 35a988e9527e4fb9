"""The tables and plots of a screener's report."""

import math
from collections.abc import Sequence

import numpy as np

from zoo.reports.page import Section, create_figure
from zoo.screening.evaluation import (
    METRIC_NAMES,
    Estimate,
    Evaluation,
    HeldOutPredictions,
    assign_calibration_bins,
    compute_rejection_rates,
    concatenate_folds,
    evaluate_folds,
)

THRESHOLDS = np.arange(1, 10) / 10
MIN_CLASS_SIZE = 50  # The report recommends cross-validation if a class has fewer rows.


def _format_estimate(estimate: Estimate) -> str:
    return "" if math.isnan(estimate.value) else "{:.3f} ({:.3f} to {:.3f})".format(*estimate)


def _describe_comparison(result: Evaluation) -> str:
    """Return a sentence that compares the model's AUROC with chance and with the baseline."""
    difference = result.difference["AUROC"]
    if math.isnan(difference.value):
        return "The AUROC is undefined, because all of these guesses have the same label."
    if not result.model["AUROC"].low > 0.5:
        comparison = "no better than chance"
    elif difference.low > 0:
        comparison = "better than the baseline"
    elif difference.high < 0:
        comparison = "worse than the baseline"
    else:
        comparison = "no better than the baseline"
    return (
        f"The model is {comparison} on these guesses. Its AUROC minus that of the baseline, a "
        f"logistic regression on the reaction center, is {_format_estimate(difference)}."
    )


def tabulate_scores(title: str, folds: Sequence[HeldOutPredictions]) -> Section:
    result = evaluate_folds(folds)
    rows = [
        [name, _format_estimate(result.model[name]), _format_estimate(result.baseline[name])]
        for name in METRIC_NAMES
    ]
    text = _describe_comparison(result)
    if len(folds) == 1 and 0 < np.bincount(folds[0].converged, minlength=2).min() < MIN_CLASS_SIZE:
        text += " The sample is small. Use `zoo cross-validate` for narrower confidence intervals."
    return Section(title, text, [["", "Model (95% interval)", "Baseline"], *rows])


def tabulate_thresholds(folds: Sequence[HeldOutPredictions]) -> Section:
    converged, _, (probabilities, is_accepted), _ = concatenate_folds(folds)
    rates = {
        f"{threshold:.1f}": compute_rejection_rates(probabilities, converged, threshold)
        for threshold in THRESHOLDS
    }
    # The threshold differs between folds, so this row is computed from the verdicts.
    rates["The model's"] = compute_rejection_rates(is_accepted, converged, 0.5)
    rows = [[name, *map("{:.0%}".format, values)] for name, values in rates.items()]
    return Section(
        "Choosing a threshold",
        "A guess is skipped if its probability is below the threshold. The failure rate of these "
        f"guesses is {(~converged).mean():.0%}.",
        [["Threshold", "Failed jobs avoided", "Good guesses lost"], *rows],
    )


def plot_metric_curves(folds: Sequence[HeldOutPredictions]) -> Section:
    """Plot the ROC, precision-recall and reliability curves of the model and the baseline."""
    converged, _, model, baseline = concatenate_folds(folds)
    failure_rate = 1 - converged.mean()
    figure, (roc_axes, precision_axes, reliability_axes) = create_figure(3)
    for name, (probabilities, _) in (("Model", model), ("Baseline", baseline)):
        thresholds = np.append(np.quantile(probabilities, np.linspace(0.005, 1, 200)), 2)
        avoided, lost = compute_rejection_rates(probabilities, converged, thresholds)
        roc_axes.plot([0, *lost], [0, *avoided], label=name)
        skipped = avoided * failure_rate + lost * (1 - failure_rate)
        recall = avoided[skipped > 0]
        precision_axes.plot(recall, recall * failure_rate / skipped[skipped > 0])
        bins = np.unique(assign_calibration_bins(probabilities), return_inverse=True)[1]
        means = [np.bincount(bins, x) / np.bincount(bins) for x in (probabilities, converged)]
        reliability_axes.plot(*means, "o-")
    for axes in (roc_axes, reliability_axes):
        axes.plot([0, 1], [0, 1], ":", color="gray")
    roc_axes.set(xlabel="Good guesses lost", ylabel="Failed jobs avoided")
    roc_axes.legend()
    precision_axes.set(
        xlabel="Failed jobs avoided", ylabel="Skipped jobs that fail", ylim=(0, 1.02)
    )
    reliability_axes.set(xlabel="Probability", ylabel="Fraction converged")
    return Section("ROC, precision and calibration", figure=figure)


def plot_learning_curves(history: list[dict[str, float]]) -> Section:
    figure, (loss_axes, accuracy_axes) = create_figure(2)
    steps = [row["step"] for row in history]
    for name, label in (("train/loss", "Training"), ("val/loss", "Validation")):
        loss_axes.plot(steps, [row.get(name, np.nan) for row in history], label=label)
    loss_axes.set(xlabel="Step", ylabel="Cross-entropy")
    loss_axes.legend()
    accuracy_axes.plot(steps, [row["val/accuracy"] for row in history])
    accuracy_axes.set(xlabel="Step", ylabel="Validation accuracy")
    return Section("Training", figure=figure)
