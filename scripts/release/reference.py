"""Generate docs/reference.md from the annotations, defaults and docstrings of the typed configs."""

import inspect
import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

from docstring_parser import google

from zoo.data.config import DataConfig
from zoo.potentials.registry import NETWORKS
from zoo.screening.datamodule import ScreeningDataConfig
from zoo.screening.models.screener import CLASSIFIERS
from zoo.screening.module import ScreeningConfig
from zoo.simulation import MDConfig, RelaxationConfig, StructureConfig, VibrationConfig
from zoo.targets.registry import TARGETS
from zoo.tasks.config import ForceFieldConfig
from zoo.utils.config import describe_annotation, get_annotations, get_option_defaults

REFERENCE_PATH = Path(__file__).parents[2] / "docs" / "reference.md"
INTRODUCTION = """# Option reference

`python -m scripts.release.reference` generates this page from the typed configs. Do not edit it.

A default of `null` means that the option is unset, and its description states the behavior. The
`trainer` section takes the arguments of Lightning's `Trainer`: see [Training](training.md)."""
# By heading: the usage text, and the config classes by subheading, or under None for no subheading.
SECTIONS: dict[str, tuple[str, dict[str | None, type]]] = {
    "model": (
        "Set these as `--model.OPTION`, or under `model:` in a config file.",
        {None: ForceFieldConfig},
    ),
    "data": (
        "Set these as `--data.OPTION`, or under `data:` in a config file. See [Data](data.md).",
        {None: DataConfig},
    ),
    "Networks": (
        "Select one with `--model.potential.type`, and set `--model.potential.OPTION`. See\n"
        "[Networks](networks.md).",
        {f"`{name}`": network for name, network in NETWORKS.items()},
    ),
    "Targets": (
        "Each entry of `model.targets` has a `type` and the options of that type. See\n"
        "[Targets](targets.md).",
        {f"`{name}`": target.config_class for name, target in TARGETS.items()},
    ),
    "Screeners": (
        "A screener has its own `model` and `data` sections. Select a classifier with\n"
        "`--model.classifier.type`, and set `--model.classifier.OPTION`. See\n"
        "[Screening](screening.md).",
        {"Screener `model`": ScreeningConfig, "Screener `data`": ScreeningDataConfig}
        | {f"`{name}`": classifier for name, classifier in CLASSIFIERS.items()},
    ),
    "Simulations": (
        "Set these as `--OPTION`, and disable a boolean that is not false by default with\n"
        "`--no-OPTION`. All three commands take the structure options. See\n"
        "[Simulations](simulations.md).",
        {
            "Structures": StructureConfig,
            "`zoo md`": MDConfig,
            "`zoo relax`": RelaxationConfig,
            "`zoo vibrations`": VibrationConfig,
        },
    ),
}


class Option(NamedTuple):
    name: str
    annotation: Any
    default: Any
    description: str  # Empty if the docstring's `Args` omits the option.


def list_options(component: type) -> list[Option]:
    """Return the fields of a config dataclass, or the constructor parameters of another class."""
    defaults = get_option_defaults(component)
    annotations = get_annotations(component if is_dataclass(component) else component.__init__)
    if is_dataclass(component):
        for field in fields(component):
            if callable(field.default_factory):
                defaults[field.name] = field.default_factory()
    parameters = google.parse(inspect.getdoc(component)).params
    descriptions = {entry.arg_name: " ".join(entry.description.split()) for entry in parameters}
    return [
        Option(name, annotations[name], default, descriptions.get(name, ""))
        for name, default in defaults.items()
    ]


def format_table(component: type) -> str:
    lines = ["| Option | Values | Default | Description |", "| --- | --- | --- | --- |"]
    for name, annotation, default, description in list_options(component):
        default_text = default if isinstance(default, str) else json.dumps(default)
        cells = f"`{name}`", describe_annotation(annotation), f"`{default_text}`", description
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)


def generate_reference() -> str:
    blocks = [INTRODUCTION]
    for heading, (usage, components) in SECTIONS.items():
        blocks += [f"## {heading}", usage]
        for subheading, component in components.items():
            if subheading:
                summary = google.parse(inspect.getdoc(component)).short_description
                blocks += [f"### {subheading}", summary]
            blocks.append(format_table(component))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(generate_reference(), encoding="utf-8")
