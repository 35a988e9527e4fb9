"""`zoo fit`, `validate`, `test`, `predict` and `cross-validate`."""

import sys
from argparse import ArgumentError
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_only

from zoo import training
from zoo.callbacks.interruption import TrainingInterrupted
from zoo.cli.arguments import find_config, resolve_config_names
from zoo.cli.config_loader import PARSER_MODE, load_config
from zoo.cli.imports import pause_garbage_collection
from zoo.errors import ZooError
from zoo.training.config import RunConfig
from zoo.training.trainer import apply_trainer_defaults

COMMON_OPTIONS = {
    "fit": """Train a force field or a transition-state screener, or resume a run.

common options:
  --data.path FILE            Labeled structures. By default, the bundled ethanol data
  --data.test_path FILE       A separate test set
  --data.energy_unit UNIT     If the file has no unit metadata: eV, hartree, kcal/mol, ...
  --trainer.max_time TIME     Such as 90s, 10min or 2h. By default, 2min
  --config NAME_OR_FILE       force_field, force_field_accurate, composite, ts_screener, ...
  --model.start_from CKPT     Fine-tune a checkpoint or a shipped model
  --model.force_field OFFXML  Fit a SMIRNOFF force field in place of a network
  --ckpt_path CKPT            Resume a run from its last.ckpt
  --trainer.devices N         The number of GPUs
  --trainer.default_root_dir DIRECTORY  The parent of the run directory. By default, runs""",
    "validate": "Evaluate --ckpt_path on its validation split, or on --data.path.",
    "test": "Evaluate --ckpt_path on its test split, or on --data.test_path.",
    "predict": "Write the predictions of --ckpt_path for --data.path to --output.",
    "cross-validate": "Evaluate a screener config by grouped cross-validation on --data.path.",
}


class CommandParser(ArgumentParser):
    def format_help(self, *args: Any) -> str:
        """Insert the command's summary, whose lines jsonargparse would reflow."""
        usage, _, options = super().format_help(*args).partition("\n\n")
        return f"{usage}\n\n{COMMON_OPTIONS[self.prog.split()[1]]}\n\n{options}"


def _find_model_options(arguments: list[str]) -> RunConfig:
    """Return the options that select the force field or screener workflow, before parsing."""
    has_classifier = any(argument.startswith("--model.classifier") for argument in arguments)
    for option, value in pairwise(arguments):
        if option == "--ckpt_path":
            return RunConfig(ckpt_path=value)
        # The parser raises a more specific error for an invalid config.
        with suppress(yaml.YAMLError, ZooError, OSError, ValueError, TypeError, AttributeError):
            if option == "--config":
                config = Namespace(load_config(Path(value).read_text(encoding="utf-8")))
                has_classifier |= "model.classifier" in config
                has_classifier |= "classifier" in config.get("model", ())
    return RunConfig(model={"classifier": None} if has_classifier else {})


def _create_parser(command: str, config_classes: dict[str, Any]) -> ArgumentParser:
    parser = CommandParser(
        f"zoo {command}", usage="%(prog)s [options]", exit_on_error=False, parser_mode=PARSER_MODE
    )
    parser.add_argument("-c", "--config", action="config", help="A YAML file or config name.")
    parser.add_class_arguments(RunConfig, skip={"model", "data", "trainer"}, as_group=False)
    if command == "predict":
        parser.add_argument("--output", type=str, required=True, help="The file to write.")
        parser.add_argument("--overwrite", action="store_true", help="Replace the output file.")
    if command == "cross-validate":
        parser.add_argument("--folds", type=int, default=5, help="The number of grouped folds.")
        parser.add_argument("--repeats", type=int, default=5, help="The number of random splits.")
    for section in ("data", "model"):
        parser.add_class_arguments(config_classes[section], section)
    parser.add_class_arguments(Trainer, "trainer")
    parser.set_defaults({f"trainer.{k}": v for k, v in apply_trainer_defaults({}).items()})
    return parser


def _parse_options(command: str, arguments: list[str]) -> dict[str, Any]:
    """Return the options that the user has set, as plain values."""
    if command == "cross-validate" and "--config" not in arguments:
        arguments = ["--config", find_config("ts_screener"), *arguments]
    model_options = _find_model_options(arguments)
    if command == "cross-validate" and not model_options.is_screener:
        raise ZooError(
            "`zoo cross-validate` requires --model.classifier, as in --config ts_screener."
        )
    with pause_garbage_collection():
        parser = _create_parser(command, training.find_workflow_class(model_options).config_classes)
    try:
        parsed = parser.parse_args(arguments, defaults="--print_config" in arguments)
    except (ArgumentError, ZooError, UnicodeDecodeError) as error:
        is_undecodable = isinstance(error, UnicodeDecodeError)
        cause = "A --config file is not UTF-8 text." if is_undecodable else str(error).strip()
        files = [name for option, name in pairwise(arguments) if option == "--config"]
        raise ZooError(cause + "".join(f" (reading {name})" for name in files)) from None
    options = {key: value for key, value in parsed.as_dict().items() if key != "config"}
    has_test_path = options.get("data", {}).get("test_path") is not None
    if command == "validate" and has_test_path and "--config" not in arguments:
        raise ZooError(
            "`zoo validate` does not accept --data.test_path. Use --data.path, or `zoo test`."
        )
    return options


def run_command(arguments: list[str]) -> int:
    command, *arguments = resolve_config_names(arguments)
    options = _parse_options(command, arguments)
    try:
        if command == "fit":
            training.fit_model(**options)
        elif command == "predict":
            training.write_predictions(**options)
        elif command == "cross-validate":
            training.cross_validate(**options)
        else:
            training.evaluate_model(command, **options)  # type: ignore[arg-type]
    except TrainingInterrupted as interruption:
        if rank_zero_only.rank != 0:  # type: ignore[attr-defined]
            return 0  # Otherwise Lightning would kill rank 0.
        print(interruption, file=sys.stderr)
        return interruption.exit_status
    return 0
