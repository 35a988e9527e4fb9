"""argparse options generated from a `Config` dataclass, without importing jsonargparse."""

import inspect
import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from dataclasses import fields
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from zoo.utils.config import Config, get_annotations

DOCSTRING_ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def _get_argparse_keywords(annotation: Any, default: Any) -> dict[str, Any]:
    while get_origin(annotation) in (Annotated, Union, UnionType):
        annotation = get_args(annotation)[0]
    if annotation is bool:
        return {"action": "store_true" if default is False else BooleanOptionalAction}
    if get_origin(annotation) is Literal:
        return {"type": str.lower, "choices": get_args(annotation)}
    if get_origin(annotation) is list:
        return {"action": "append"}
    return {"type": annotation}


def add_config_arguments(
    parser: ArgumentParser, config_type: type[Config], **converters: Callable[[str], Any]
) -> None:
    """Add an option for each field, with the help text from `Args` in the class docstring.

    Args:
        converters: The argparse `type` of each field whose annotation does not determine it.
    """
    help_texts = dict(DOCSTRING_ARGUMENT.findall(inspect.getdoc(config_type) or ""))
    annotations = get_annotations(config_type) | converters
    for field in fields(config_type):
        help_text = help_texts.get(field.name, "")
        if field.default is not None:
            help_text += " Default: %(default)s."
        keywords = _get_argparse_keywords(annotations[field.name], field.default)
        parser.add_argument(f"--{field.name}", default=field.default, help=help_text, **keywords)


def build_config[ConfigType: Config](
    config_type: type[ConfigType], options: Namespace
) -> ConfigType:
    return config_type(**{f.name: getattr(options, f.name) for f in fields(config_type)})


def format_flag(field: str) -> str:
    """Format the field `x` as `--x`, and `x=False` as `--no-x`."""
    name, _, value = field.partition("=")
    return f"--no-{name}" if value == "False" else f"--{name}"
