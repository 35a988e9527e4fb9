"""The base class of the fit, validate, test and predict workflows."""

import logging
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import yaml
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from zoo.callbacks.interruption import SignalHandler
from zoo.callbacks.run_directory import CheckpointCallback
from zoo.checkpoint.io import read_checkpoint
from zoo.checkpoint.schema import TRAINER_LIMITS, TRAINER_SETTINGS
from zoo.errors import ZooError, format_option
from zoo.reports import terminal
from zoo.reports.page import Section, write_report
from zoo.training.config import RunConfig
from zoo.training.trainer import (
    Options,
    apply_trainer_defaults,
    create_trainer,
    omit_objects,
    resolve_limits,
    resolve_validation,
)
from zoo.utils.config import Config, check_option_names, convert_to_plain, get_option_defaults
from zoo.utils.outputs import lock_output, validate_output_path
from zoo.utils.resolved_defaults import RESOLVED_DEFAULTS_KEY, find_derived_values

Summary = list[tuple[str, str]]  # Headings and texts.


class Run(NamedTuple):
    folder: Path
    checkpoint: Path  # The checkpoint with the lowest validation loss.
    offxml: Path | None  # The first of a SMIRNOFF force field's fitted files.
    scores: dict[str, Any]  # Under "val" and "test": `Score`s, or a screener's predictions.


@contextmanager
def suppress_lightning_logs() -> Iterator[None]:
    """Suppress Lightning's logs and warnings, and convert its config errors to ZooError."""
    loggers = [logging.getLogger(f"lightning{part}") for part in ("", ".pytorch", ".fabric")]
    levels = [logger.level for logger in loggers]
    try:
        with warnings.catch_warnings(action=None if sys.warnoptions else "ignore"):
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
    except MisconfigurationException as error:
        raise ZooError(str(error).strip()) from None
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class Workflow(ABC):
    """The base class that runs `command` (fit, validate, test or predict) for one model type."""

    config_classes: ClassVar[dict[str, type[Config]]]  # Of the sections `model` and `data`.
    output_suffixes: ClassVar[tuple[str, ...]]
    default_limit: Options = {"max_time": "2min"}  # noqa: RUF012
    validation_interval = 100  # The default, in steps.
    model: Any
    datamodule: Any

    def __init__(self, command: str, user_config: RunConfig) -> None:
        self.command, self.user_config = command, user_config
        self.stage = "test" if command == "test" else "val"
        self.config = config = user_config.inherit_options(is_resuming=command == "fit")
        self.stored = user_config.checkpoint["zoo"] if user_config.checkpoint else {}
        for section, config_class in self.config_classes.items():
            check_option_names(
                f"`{section}`", getattr(config, section), get_option_defaults(config_class)
            )
        self.has_initial_model = any(map(config.model.get, ("force_field", "start_from")))
        if command != "fit" and not (self.stored or self.has_initial_model):
            raise ZooError(f"`zoo {command}` needs {format_option('.ckpt_path')}.")
        if command == "predict" and user_config.data.get("path") is None:
            raise ZooError(f"`zoo predict` needs {format_option('data.path')}.")
        self.seed = config.seed_everything
        if self.seed is not False:
            self.seed = seed_everything(None if self.seed is True else self.seed, workers=True)
        self.trainer_options = options = apply_trainer_defaults(config.trainer)
        self.create_model()
        if command == "predict":
            options |= {"devices": 1, "num_nodes": 1, "strategy": "auto"}
        elif command == "fit":
            options |= resolve_limits(options, self.stored.get("trainer", {}), self.default_limit)
            options |= resolve_validation(options, self.validation_interval)

    @abstractmethod
    def create_model(self) -> None:
        """Set `model` and `datamodule`."""

    @abstractmethod
    def resolve_options(self, trainer: Trainer) -> dict[str, Options]:
        """Return the `model` and `data` config sections, with all defaults resolved."""

    @abstractmethod
    def run_fit(self) -> Run: ...

    @abstractmethod
    def run_evaluation(self) -> Any: ...

    @abstractmethod
    def write_predictions(self, output_path: Path) -> None: ...

    def run_prediction(self, output: str, overwrite: bool) -> Path:
        with lock_output(output):
            self.write_predictions(
                path := validate_output_path(output, self.output_suffixes, overwrite)
            )
        return path

    def _create_config(self, trainer: Trainer) -> dict[str, Any]:
        """Return the contents of `config.yaml`, without unresolved options that default to None."""
        config: dict[str, Any] = {"seed_everything": self.seed}
        derived: Options = {}
        for name, options in self.resolve_options(trainer).items():
            defaults = get_option_defaults(self.config_classes[name])
            config[name] = {k: v for k, v in options.items() if not (v is defaults[k] is None)}
            changed = {key: value for key, value in options.items() if value != defaults[key]}
            derived |= dict(find_derived_values(changed, getattr(self.config, name), name))
        config["trainer"] = {
            k: v for k, v in omit_objects(self.trainer_options).items() if v is not None
        }
        if self.stored:
            config["ckpt_path"] = self.user_config.checkpoint_path
        return convert_to_plain(config | {RESOLVED_DEFAULTS_KEY: derived})

    def train_model(self, summary: Summary) -> tuple[Trainer, CheckpointCallback]:
        """Print `summary`, fit, and append the step of the best checkpoint to `summary`."""
        options = self.trainer_options
        inherited = {
            key: options[key] for key in TRAINER_LIMITS | TRAINER_SETTINGS if key in options
        }
        run = CheckpointCallback(convert_to_plain(inherited), self.has_initial_model)
        trainer = create_trainer(options, [run, SignalHandler(run)])
        run.config = self._create_config(trainer)
        limits = [
            f"{format_option(f'trainer.{key}')} {options[key]}"
            for key in TRAINER_LIMITS
            if options[key] not in (None, -1)
        ]
        terminal.print_lines([*summary, ("Until", " or ".join(limits))])
        trainer.fit(self.model, self.datamodule, ckpt_path=self.user_config.checkpoint_path)
        run.require_best(trainer)
        step = read_checkpoint(run.best_path)["global_step"]
        text = f"{step:,} of {trainer.global_step:,}"
        if step == 0:
            text += ": no step lowered the validation loss, so the starting parameters are kept"
        summary.append(("Best step", text))
        terminal.print_lines([("Trained", f"{trainer.global_step:,} steps"), summary[-1]])
        return trainer, run


def write_run_report(run: CheckpointCallback, sections: list[Section], summary: Summary) -> Summary:
    """Write `report.html`, and return summary lines with the run's files."""
    rows = [
        [f"{name}.{key}", yaml.safe_dump(value, default_flow_style=True).removesuffix("...\n")]
        for name in ("model", "data", "trainer")
        for key, value in run.config[name].items()
    ]
    settings = Section("Settings", table=[["Option", "Value"], *rows])
    write_report(path := run.directory / "report.html", [*sections, settings], summary)
    return [("Checkpoint", str(run.best_path)), ("Report", str(path))]
