"""Summaries, tables and parity plots of simulated and measured liquid properties."""

import math
from collections import Counter

import numpy as np

from zoo.liquids.properties import PROPERTIES
from zoo.liquids.selection import list_unmatched_filters
from zoo.reports.page import STAGES, Section, create_figure
from zoo.targets.thermo import Result, ThermoTarget


def describe_measurements(target: ThermoTarget, stages: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the label and text of each summary line for the measurements of `stages`."""
    measurements = {m: None for stage in stages for m in target.get_measurements(stage)}
    counts = Counter(m.name for m in measurements)
    states = {state for m in measurements for state in target.required_states[m]}
    lengths = sorted({target.sampler.run_lengths[state] for state in states})
    gas_count = sum(state.is_gas for state in states)
    path_option = "test_path" if stages == ("test",) and target.splits["test"] else "dataset"
    unmatched_filters = list_unmatched_filters(
        target.dataset_measurements, target.config.properties, target.config.conditions
    )
    lines = {
        "Data": ", ".join(target.spec[path_option]),
        "Not found": ", ".join(unmatched_filters),
        "Measured": ", ".join(f"{count} {name}" for name, count in counts.items()),
        "Simulated": f"{len(states) - gas_count} liquids and {gas_count} gases, with full runs of "
        f"{' or '.join(f'{length:g}' for length in lengths)} ps",
    }
    return [(label, text) for label, text in lines.items() if text]


def _format_estimate(value: float = math.nan, error: float = math.nan) -> str:
    """Format `value` ± `error` with two significant digits of `error`. Return "" for NaN."""
    if not math.isfinite(value):
        return ""
    digits = max(0, 1 - math.floor(math.log10(error))) if error > 1e-12 else 4
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def _append_unit(label: str, property_name: str) -> str:
    unit = PROPERTIES[property_name].unit
    return f"{label} [{unit}]" if unit else label


def _list_results(target: ThermoTarget) -> list[tuple[str, Result]]:
    """List each result with its stage. Without a validation split, "val" duplicates "train"."""
    stages = [stage for stage in STAGES if stage != "val" or target.splits["val"]]
    return [(stage, result) for stage in stages for result in target.results.get(stage, [])]


def tabulate_measurements(number: int, target: ThermoTarget) -> Section:
    """Return the table of simulated and measured values for `target`, whose number is `number`."""
    header = ["State", "Property", "Measured", "Before", "Simulated", "Note"]
    rows, initial_estimates = [header], target.initial_estimates
    for stage, (measurement, state, value, error, note) in _list_results(target):
        if initial_estimates and stage != "train":
            note = f"not fitted, {note}" if note else "not fitted"
        rows.append(
            [
                str(state),
                _append_unit(measurement.name.replace("_", " "), measurement.name),
                f"{measurement.value:.5g}",
                _format_estimate(*initial_estimates.get(measurement.checkpoint_key, ())),
                _format_estimate(value, error),
                note,
            ]
        )
    text = "Estimates from independent simulations, with standard errors."
    if initial_estimates:
        sampler = target.samplers["fit"]
        text += f" The fit simulated {sampler.simulated_picoseconds:,.0f} ps of liquid."
        if sampler.uses_short_runs:
            text += (
                " It reached its limit before switching to full runs. More steps would refine it."
            )
    else:
        column_index = header.index("Before")
        for row in rows:
            del row[column_index]
    return Section(f"Target {number}: liquids", text, rows)


def plot_measurements(number: int, target: ThermoTarget) -> list[Section]:
    """Return a section with one parity plot per property, or no section without a valid result."""
    points: dict[str, dict[str, list]] = {}  # By property and stage.
    for stage, (measurement, _, value, error, _) in _list_results(target):
        if math.isfinite(value) and measurement.is_comparable:
            point = measurement.value, value, error, measurement.uncertainty
            points.setdefault(measurement.name, {}).setdefault(stage, []).append(point)
    if not points:
        return []
    figure, panels = create_figure(len(points))
    for axes, name in zip(panels, points, strict=True):
        for stage, stage_points in points[name].items():
            x, y, y_error, x_error = np.transpose(stage_points)
            axes.errorbar(x, y, y_error, x_error, fmt="o", markersize=3, label=STAGES[stage])
            axes.axline((x[0], x[0]), slope=1, color="gray", linestyle=":")
        axes.set(
            title=name.replace("_", " "),
            xlabel=_append_unit("Measured", name),
            ylabel=_append_unit("Simulated", name),
        )
    panels[0].legend()
    return [Section(f"Target {number}: simulated against measured", figure=figure)]
