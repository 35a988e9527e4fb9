"""Creating a Lightning Trainer with zoo's defaults."""

import re
from copy import deepcopy
from datetime import timedelta
from typing import Any

import torch
from jsonargparse import ArgumentError, ArgumentParser
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.environments import ClusterEnvironment

from zoo.callbacks.run_directory import SafeCheckpointIO
from zoo.checkpoint.schema import TRAINER_LIMITS
from zoo.errors import ConfigError, ZooError, format_option, summarize_error
from zoo.reports.run_progress import RunProgress
from zoo.training.slurm import create_cluster_plugins, disable_implicit_resume
from zoo.utils.config import check_option_names, get_option_defaults

Options = dict[str, Any]

PRECISIONS = ("32", "32-true", "64", "64-true", "bf16", "bf16-mixed", "16", "16-mixed")
OBJECT_OPTIONS = ("accelerator", "strategy", "logger", "callbacks", "profiler", "plugins")
POSITIVE_OPTIONS = (
    "val_check_interval",
    "check_val_every_n_epoch",
    "limit_train_batches",
    "accumulate_grad_batches",
)
SECONDS_BY_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def apply_trainer_defaults(options: Options) -> Options:
    check_option_names("The Trainer", options, get_option_defaults(Trainer))
    defaults = {
        # Lightning's "auto" would select Apple's GPUs, which lack the float64 that energies need.
        "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
        "devices": 1,
        "default_root_dir": "runs",
        "logger": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "check_val_every_n_epoch": None,
    }
    options = defaults | options | {"precision": options.get("precision") or "32-true"}
    if str(options["precision"]) not in PRECISIONS:
        cause = f"must be 32, 64, bf16-mixed or 16-mixed, not {options['precision']}."
        raise ConfigError("trainer.precision", cause)
    return options


def resolve_limits(options: Options, stored: Options, default: Options) -> Options:
    """Return the `TRAINER_LIMITS` of the first of `options`, `stored` and `default` to set any."""
    for source in (options, stored, default):
        max_time, max_epochs, max_steps = map(source.get, TRAINER_LIMITS)
        if (max_time, max_epochs) != (None, None) or max_steps not in (None, -1):
            break
    limits = {
        "max_time": None if max_time is None else _format_duration(max_time),
        "max_epochs": -1 if max_epochs is None else max_epochs,  # Lightning would stop at 1,000.
        "max_steps": -1 if max_steps is None else max_steps,
    }
    for name in ("max_epochs", "max_steps"):
        if limits[name] == 0:
            raise ConfigError(f"trainer.{name}", "must be at least 1, not 0.")
    if list(limits.values()) == [None, -1, -1]:
        option = format_option("trainer.max_time")
        raise ZooError(f"The run has no limit: {limits}. Set {option}, max_epochs or max_steps.")
    return limits


def resolve_validation(options: Options, default_interval: int) -> Options:
    """Return the validation schedule. An integer `val_check_interval` counts across epochs."""
    if options.get("limit_val_batches") == 0 or options.get("overfit_batches"):
        sizes = f"{format_option('data.val_size')} and {format_option('data.train_size')}"
        raise ZooError(
            f"Validation frames are required, but limit_val_batches="
            f"{options.get('limit_val_batches')} with "
            f"overfit_batches={options.get('overfit_batches')} disables or replaces them. "
            f"Use {sizes} instead."
        )
    for name in POSITIVE_OPTIONS:
        if isinstance(value := options.get(name), int | float) and not value > 0:
            raise ConfigError(f"trainer.{name}", f"must be greater than 0, not {value}.")
    interval, epoch_count = options.get("val_check_interval"), options["check_val_every_n_epoch"]
    if interval is None and epoch_count is None:
        interval = default_interval
    elif isinstance(interval, timedelta):
        interval = _format_duration(interval)
    epoch_count = None if isinstance(interval, int) else epoch_count or 1
    return {"val_check_interval": interval, "check_val_every_n_epoch": epoch_count}


def _format_duration(limit: Any) -> str:
    """Convert `limit` (HH:MM:SS, 90s, 10min, 2h or a timedelta) to Lightning's DD:HH:MM:SS."""
    if isinstance(limit, dict):
        try:
            limit = timedelta(**limit)
        except TypeError as error:
            raise ConfigError("trainer.max_time", f"has an unknown key: {error}.") from None
    elif re.fullmatch(r"(\d+:){2,3}\d+", str(limit)) and isinstance(limit, str):
        parts = zip(reversed(limit.split(":")), (1, 60, 3600, 86400), strict=False)
        limit = timedelta(seconds=sum(int(part) * seconds for part, seconds in parts))
    elif match := re.fullmatch(rf"(\d+\.?\d*) ?({'|'.join(SECONDS_BY_UNIT)})", str(limit)):
        limit = timedelta(seconds=float(match[1]) * SECONDS_BY_UNIT[match[2]])
    if not isinstance(limit, timedelta) or limit < timedelta(seconds=1):
        cause = f"must be like 90s, 10min, 2h or DD:HH:MM:SS, not {limit}."
        raise ConfigError("trainer.max_time", cause)
    minutes, seconds = divmod(limit.seconds, 60)
    return f"{limit.days:02}:{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def _wrap_in_list(value: Any) -> list:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def omit_objects(options: Options) -> Options:
    """Return `options` without the Python objects, which YAML cannot serialize."""
    return {
        name: value
        for name, value in options.items()
        if name not in OBJECT_OPTIONS
        or all(isinstance(item, dict | str | bool) for item in _wrap_in_list(value))
    }


def _instantiate_objects(options: Options) -> Options:
    """Instantiate the `OBJECT_OPTIONS` that are mappings with a `class_path`."""
    specs = {
        name: deepcopy(options[name])  # The parser modifies it.
        for name in OBJECT_OPTIONS
        if any(isinstance(item, dict) for item in _wrap_in_list(options.get(name)))
    }
    if not specs:
        return options
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(
        Trainer,
        skip={name for name in get_option_defaults(Trainer) if name not in specs},
        instantiate=False,
    )
    return options | vars(parser.instantiate(parser.parse_object(specs)))


def create_trainer(options: Options, run_callbacks: list[Callback]) -> Trainer:
    """Return a Trainer. Only `run_callbacks` write checkpoints."""
    try:
        options = _instantiate_objects(options)
        callbacks, plugins = (_wrap_in_list(options.get(key)) for key in ("callbacks", "plugins"))
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if options.get("enable_progress_bar") is not False and not has_bar:
            callbacks.append(RunProgress())
        if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
            plugins += create_cluster_plugins(options["devices"], options.get("num_nodes", 1))
        additions: Options = {
            "callbacks": callbacks + run_callbacks,
            "plugins": [*plugins, SafeCheckpointIO()],
            "enable_checkpointing": bool(run_callbacks),
        }
        trainer = Trainer(**options | additions)
    except (ArgumentError, ValueError, TypeError) as error:
        values = ", ".join(
            f"{k}={v!r}" for k, v in options.items() if isinstance(v, str | int | float)
        )
        raise ZooError(
            f"The Trainer's options are invalid: {summarize_error(error)} (--trainer has {values})"
        ) from None
    disable_implicit_resume(trainer)
    return trainer
