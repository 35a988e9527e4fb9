"""Preprocessing of the arguments that name configs."""

import re
from pathlib import Path

from zoo.errors import FileError
from zoo.utils.files import list_shipped_files


def find_config(name: str) -> str:
    """Return the path of a config file, or of the shipped config with that name."""
    if (path := Path(name).expanduser()).is_file():
        return str(path)
    configs = list_shipped_files("configs", ".yaml")
    if (stem := name.removeprefix("configs/").removesuffix(".yaml")) not in configs:
        raise FileError(name, f"no such config file. The shipped configs are {', '.join(configs)}.")
    return str(configs[stem])


def resolve_config_names(arguments: list[str]) -> list[str]:
    """Resolve shipped names, and move configs to the front so that every option overrides them.

    `--config=X` and `--ckpt_path=X` become two arguments each.
    """
    matches = ((x, re.fullmatch(r"(?s)(--config|--ckpt_path)=(.*)", x)) for x in arguments)
    remaining = (
        part for whole, match in matches for part in (match.groups() if match else [whole])
    )
    command, configs, others = next(remaining), [], []
    for argument in remaining:
        if argument in ("-c", "--config"):
            configs += ["--config", find_config(next(remaining, ""))]
        else:
            others.append(argument)
    return [command, *configs, *others]
