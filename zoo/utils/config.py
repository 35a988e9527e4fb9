"""Typed options, whose annotations define the accepted values."""

import inspect
import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from os import PathLike
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from zoo.errors import ConfigError, UnknownOptionError

# Plain values cannot name code, so a spec from a checkpoint is safe to build.
Spec = dict[str, bool | int | float | str | None]
MAX_MAGNITUDE = 1e300  # It excludes infinity, and integers that overflow a float.
TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}
TYPE_NAMES |= {list: "a list", dict: "a mapping", PathLike: "a path", NoneType: "null"}


@dataclass(frozen=True)
class Range:
    """The inclusive limits of a finite number, as in `Annotated[float, Range(0, 1)]`."""

    low: float
    high: float = math.inf

    def __repr__(self) -> str:
        return f"{self.low:.10g} to {self.high:.10g}"


NonNegativeFloat = Annotated[float, Range(0)]
NonNegativeInt = Annotated[int, Range(0)]
PositiveInt = Annotated[int, Range(1)]
Seed = Annotated[int, Range(0, 2**32 - 1)]


def matches_annotation(value: Any, annotation: Any) -> bool:
    """Return True if `value` has the annotated type and range. A tuple counts as a list."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        base, limits = arguments
        is_typed = matches_annotation(value, base)
        return is_typed and limits.low <= value <= limits.high and abs(value) < MAX_MAGNITUDE
    if origin in (Union, UnionType):
        return any(matches_annotation(value, member) for member in arguments)
    if origin is Literal:
        return any(isinstance(value, type(choice)) and value == choice for choice in arguments)
    if origin is list and arguments:
        is_list = isinstance(value, list | tuple)
        return is_list and all(matches_annotation(item, arguments[0]) for item in value)
    if origin is dict and arguments:
        is_mapping = isinstance(value, Mapping)
        return is_mapping and all(matches_annotation(x, arguments[1]) for x in value.values())
    if origin in (int, float):
        return isinstance(value, Integral if origin is int else Real) and type(value) is not bool
    return origin is Any or not isinstance(origin, type) or isinstance(value, origin)


def describe_annotation(annotation: Any) -> str:
    """Describe the values that `annotation` accepts, for error messages and the reference page."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        base, limits = describe_annotation(arguments[0]), arguments[1]
        if limits.high == math.inf:
            return f"{base} of at least {limits.low:g}"
        return f"{base} from {limits!r}"
    if origin in (Union, UnionType):
        return " or ".join(describe_annotation(x) for x in arguments if x is not NoneType)
    if origin is Literal:
        choices = ", ".join(map(str, arguments))
        return f"one of {choices}" if len(arguments) > 1 else choices
    if origin in (list, dict) and arguments and get_origin(arguments[-1]) is Annotated:
        return f"{TYPE_NAMES[origin]} whose values are each {describe_annotation(arguments[-1])}"
    return TYPE_NAMES.get(origin) or f"a {origin.__name__}"


def check_value(field: str, value: Any, annotation: Any) -> None:
    if not matches_annotation(value, annotation):
        raise ConfigError(field, f"must be {describe_annotation(annotation)}, not {value!r:.200}.")


def check_choice(field: str, value: object, choices: Collection[str]) -> None:
    check_value(field, value, Literal[tuple(choices)])


def get_annotations(owner: Any) -> dict[str, Any]:
    return get_type_hints(owner, include_extras=True)


def convert_to_plain(value: Any) -> Any:
    """Return a copy of `value` with only JSON types, which a checkpoint can store."""
    text = json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    return json.loads(text)


@dataclass(frozen=True)
class Config:
    """A component's options. A subclass is a frozen dataclass with `Args` in its docstring.

    Validation, `--help` and the reference page all come from that one definition.
    """

    section: ClassVar[str] = ""  # The prefix of the fields' names in errors, such as "data.".

    def __post_init__(self) -> None:
        annotations = get_annotations(type(self))
        for field in fields(self):
            value = getattr(self, field.name)
            check_value(self.section + field.name, value, annotations[field.name])

    def to_dict(self) -> dict[str, Any]:
        return convert_to_plain({field.name: getattr(self, field.name) for field in fields(self)})


def get_option_defaults(component: Callable) -> dict[str, Any]:
    parameters = inspect.signature(component).parameters.values()
    return {p.name: p.default for p in parameters if p.kind != p.VAR_KEYWORD}


def check_option_names(owner: str, names: Collection[str], valid_names: Collection[str]) -> None:
    if unknown := [name for name in names if name not in valid_names]:
        raise UnknownOptionError(
            unknown[0],
            f"{owner} has no option {unknown[0]!r}. Valid options: {', '.join(valid_names)}.",
        )


def complete_spec(kind: str, spec: Mapping[str, Any], registry: Mapping[str, type]) -> Spec:
    """Check `spec` against the constructor that its `type` names, and fill in the defaults."""
    options = dict(spec)
    name = options.pop("type", next(iter(registry)))
    check_choice(f"model.{kind}.type", name, registry)
    component: Any = registry[name]
    defaults, annotations = get_option_defaults(component), get_annotations(component.__init__)
    check_option_names(f"The {name} {kind}", options, defaults)
    for key, value in options.items():
        check_value(f"model.{kind}.{key}", value, annotations.get(key, Any))
        if isinstance(defaults[key], float) and type(value) is int:
            options[key] = float(value)  # Equal specs then have one compile key.
    return convert_to_plain({"type": name, **defaults, **options})


def build_from_spec[Component](
    spec: Spec, registry: Mapping[str, Callable[..., Component]]
) -> Component:
    options = dict(spec)
    return registry[str(options.pop("type"))](**options)
