"""The options of one command, and those that it inherits from a checkpoint."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

from zoo.checkpoint.data_paths import restore_data_paths
from zoo.checkpoint.io import Checkpoint, read_checkpoint
from zoo.checkpoint.schema import TRAINER_SETTINGS
from zoo.data.read_options import READ_OPTIONS
from zoo.errors import FileError
from zoo.utils.config import Config, Seed
from zoo.utils.files import RUN_DIRECTORY_NAME, find_checkpoint


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        is_class = "class_path" in value or "." in str(value.get("type"))
        return not is_class and all(map(_is_plain, value.values()))
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


@dataclass(frozen=True)
class RunConfig(Config):
    """The sections of a config file. Each holds only the options that the user has set.

    Args:
        model: The fields of `ForceFieldConfig` or, with a `classifier`, of `ScreeningConfig`.
        data: The fields of `DataConfig` or `ScreeningDataConfig`.
        trainer: The arguments of Lightning's Trainer. An object can be a mapping with `class_path`.
        ckpt_path: The checkpoint to resume or to evaluate, by path or shipped name.
        seed_everything: The seed of the initial weights. True is random, and false skips seeding.
    """

    section = "."

    model: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    trainer: dict[str, Any] = field(default_factory=dict)
    ckpt_path: str | PathLike | None = None
    seed_everything: Seed | bool = 0

    @cached_property
    def checkpoint_path(self) -> Path | None:
        return None if self.ckpt_path is None else find_checkpoint(self.ckpt_path)

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        """The contents of `ckpt_path`, with its data paths restored."""
        if self.checkpoint_path is None:
            return None
        checkpoint = read_checkpoint(self.checkpoint_path, needs_run=True)
        restore_data_paths(checkpoint["zoo"], self.checkpoint_path.parent)
        if self.data.get("test_path") is not None:  # Only an inherited file must be unchanged.
            checkpoint["zoo"]["data"].pop("test_frames", None)
        return checkpoint

    @property
    def is_screener(self) -> bool:
        if self.checkpoint:
            return self.checkpoint["zoo"]["kind"] == "screener"
        return "classifier" in self.model

    def inherit_options(self, is_resuming: bool) -> Self:
        """Return a copy in which unset options default to the checkpoint's values."""
        if not (self.checkpoint and self.checkpoint_path):
            return self
        entry = self.checkpoint["zoo"]
        data, stored = dict(entry["data"]["settings"]), entry.get("trainer", {})
        entries = {"recipe": entry["recipe"], "data.settings": data, "trainer": stored}
        if invalid_keys := [key for key, value in entries.items() if not _is_plain(value)]:
            raise FileError(
                self.checkpoint_path,
                f"names a class or object in `zoo.{invalid_keys[0]}`. "
                "Only plain values are allowed.",
            )
        trainer = {key: stored[key] for key in TRAINER_SETTINGS if key in stored}
        if not is_resuming:
            data = {key: value for key, value in data.items() if key not in READ_OPTIONS}
            if self.data.get("path") is not None:
                data.pop("test_path", None)
            trainer = {"precision": 64} if str(stored.get("precision")).startswith("64") else {}
        elif RUN_DIRECTORY_NAME.fullmatch((run := self.checkpoint_path.absolute().parent).name):
            trainer["default_root_dir"] = str(run.parent)
        sections = {"model": entry["recipe"], "data": data, "trainer": trainer}
        return replace(self, **{name: sections[name] | getattr(self, name) for name in sections})
