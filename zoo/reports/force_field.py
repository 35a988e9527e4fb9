"""The report sections and terminal tables of a force field run."""

from zoo.potentials.potential import Potential
from zoo.reports import terminal
from zoo.reports.held_out import create_held_out_sections
from zoo.reports.page import Section, create_figure
from zoo.reports.targets import (
    create_loss_section,
    create_target_sections,
    describe_unused_parameters,
    tabulate_parameter_changes,
)
from zoo.reports.thermo import plot_measurements, tabulate_measurements
from zoo.targets.base import NamedTarget, Score
from zoo.targets.energy import EnergyTarget
from zoo.targets.thermo import ThermoTarget
from zoo.tasks.force_field import ForceField

MAX_PRINTED_IDS = 8
STAGE_NAMES = {"val": "Val.", "test": "Test"}


def _format_number(value: float) -> str:
    return f"{value:.3f}" if value >= 0.1 else f"{value:.3g}"


def tabulate_errors(scores: dict[str, list[Score]]) -> list[list[str]]:
    """Return a header row, and one row with the MAE and RMSE of each quantity in `scores`."""
    header = ["", *(f"{STAGE_NAMES[stage]} {kind}" for stage in scores for kind in ("MAE", "RMSE"))]
    units = {score.quantity: score.unit for stage in scores.values() for score in stage}
    rows = [[*header, "Unit"]]
    for quantity, unit in units.items():
        cells = []
        for stage in scores.values():
            score = next((score for score in stage if score.quantity == quantity), None)
            cells += [_format_number(score.mae), _format_number(score.rmse)] if score else ["", ""]
        rows.append([quantity.replace("_", " ").capitalize(), *cells, unit])
    return rows


def plot_learning_curves(history: list[dict[str, float]]) -> Section:
    names = [name for row in history[-1:] for name in row if "_mae" in name]
    names = [name for name in names if "per_atom" not in name] or ["val/loss"]
    figure, panels = create_figure(len(names))
    for axes, name in zip(panels, names, strict=True):
        axes.semilogy([row["seconds"] for row in history], [row.get(name) for row in history], ".-")
        axes.set(
            xlabel="Training time [s]", ylabel=name.removeprefix("val/").replace("_mae", " MAE")
        )
    return Section("Validation errors during training", figure=figure)


def present_liquids(model: ForceField) -> list[Section]:
    """Print each thermo target's table, and return its sections of `report.html`."""
    sections = []
    for number, target in enumerate(model.composite.targets, start=1):
        if isinstance(target, ThermoTarget):
            terminal.print_section(table := tabulate_measurements(number, target))
            sections += [table, *plot_measurements(number, target)]
    return sections


def present_fit(
    model: ForceField, history: list[dict[str, float]], initial: Potential | None
) -> list[Section]:
    """Print the error tables of `model`, and return the sections of `report.html`."""
    errors = Section("Errors of the best checkpoint", table=tabulate_errors(model.scores))
    terminal.print_table(errors.table)
    sections = [errors, plot_learning_curves(history)]
    potentials = ({"Before": initial} if initial else {}) | {"After": model.potential}
    for number, target in enumerate(model.composite.targets, start=1):
        if target in model.composite.frame_targets and (initial or target.data_options):
            sections += (comparison := create_target_sections(number, target, potentials))
            if initial and comparison:
                terminal.print_section(comparison[0])
        elif not isinstance(target, NamedTarget):
            sections.append(create_loss_section(number, target, potentials))
        if isinstance(target, EnergyTarget):
            prefix = f"Target {number}, " if len(model.composite.targets) > 1 else ""
            sections += create_held_out_sections(prefix, target, model.potential)
    sections += present_liquids(model)
    if model.has_priors:
        sections.append(tabulate_parameter_changes(model.potential))
        if text := describe_unused_parameters(model.potential, model.is_unused):
            sections.append(Section("The parameters that no target depends on", f"{text}."))
            brief = describe_unused_parameters(model.potential, model.is_unused, MAX_PRINTED_IDS)
            terminal.print_lines([("Unused", brief or text)])
    return sections
