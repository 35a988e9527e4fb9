"""Model cards in Markdown, with test errors measured from the shipped checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import zoo
from scripts.release.checkpoints.recipes import Recipe
from zoo.data.frames import format_elements
from zoo.reports.force_field import tabulate_errors
from zoo.reports.held_out import compare_split, tabulate_errors_by_element
from zoo.screening.evaluation import evaluate_folds
from zoo.screening.models.screener import Screener
from zoo.training.config import RunConfig
from zoo.training.force_field import ForceFieldWorkflow
from zoo.training.screener import ScreenerWorkflow
from zoo.training.workflow import suppress_lightning_logs


def _format_table(rows: Sequence[Sequence[str]]) -> str:
    separator = ["---"] * len(rows[0])
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], separator, *rows[1:]))


def _format_force_field_errors(config: RunConfig) -> list[str]:
    (workflow := ForceFieldWorkflow("test", config)).run_evaluation()
    model = workflow.model
    comparison = compare_split(model.composite.targets[0], model.potential, "test")
    elements = tabulate_errors_by_element(comparison, "meV")
    title = f"{elements.title[0].upper()}{elements.title[1:]}:"
    return [_format_table(tabulate_errors(model.scores)), title, _format_table(elements.table)]


def _format_screener_scores(config: RunConfig) -> list[str]:
    scores = evaluate_folds([ScreenerWorkflow("test", config).run_evaluation()]).model
    rows = [[name, *(f"{value:.3f}" for value in values)] for name, values in scores.items()]
    return [_format_table([["", "Score", "95% from", "to"], *rows])]


def format_card(checkpoint: Path, recipe: Recipe) -> str:
    model = zoo.load(checkpoint)
    is_screener = isinstance(model, Screener)
    facts = [
        ["", ""],
        ["Data", recipe.data[0].upper() + recipe.data[1:]],
        ["Level of theory", recipe.theory],
        ["Elements", format_elements(model.layout.elements if is_screener else model.elements)],
        ["Training", f"`zoo fit {recipe.options}`"],
    ]
    warning = f"**Do not use it** for {recipe.limitations}."
    parts = [f"# {checkpoint.stem}", recipe.summary, _format_table(facts), warning]
    format_scores = _format_screener_scores if is_screener else _format_force_field_errors
    for title, options in recipe.tests.items():
        config = RunConfig(data=options, ckpt_path=checkpoint)
        with suppress_lightning_logs():
            parts += [f"## {title}", *format_scores(config)]
    return "\n\n".join(parts) + "\n"
