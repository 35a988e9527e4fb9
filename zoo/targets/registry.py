"""The target registry. Class paths are accepted from configs, never from checkpoints."""

import inspect
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from zoo.errors import ConfigError, ZooError, summarize_error
from zoo.targets.base import BaseTarget, NamedTarget
from zoo.targets.dimers import DimerTarget
from zoo.targets.energy import EnergyTarget
from zoo.targets.thermo import ThermoTarget
from zoo.utils.config import check_option_names, convert_to_plain

TARGETS: dict[str, type[NamedTarget]] = {
    target_class.kind: target_class for target_class in (EnergyTarget, ThermoTarget, DimerTarget)
}
CUSTOM_TYPE = "custom"  # The `type` that a checkpoint stores for an unregistered class.


def _import_target_class(class_path: str) -> type[BaseTarget]:
    module, _, name = class_path.rpartition(".")
    if str(Path.cwd()) not in sys.path:  # As under `python -m zoo`.
        sys.path.append(str(Path.cwd()))
    try:
        target_class = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ZooError(f"{class_path} cannot be imported: {summarize_error(error)}.") from None
    if not (isinstance(target_class, type) and issubclass(target_class, BaseTarget)):
        raise ZooError(f"{class_path} is not a subclass of zoo.targets.BaseTarget.")
    return target_class


def _instantiate_spec(spec: Mapping[str, Any]) -> BaseTarget:
    options = {**spec, **(spec.get("init_args") or {})}
    options.pop("init_args", None)
    name = str(options.pop("class_path", None) or options.pop("type", "energy"))
    if name == CUSTOM_TYPE:
        raise ZooError(
            "`type: custom` cannot be instantiated, since checkpoints store no class paths. "
            "Pass the run's --config too."
        )
    if "." in name:
        target_class = _import_target_class(name)
        try:
            inspect.signature(target_class).bind(**options)
        except TypeError as error:
            raise ZooError(f"invalid options {list(options)} for {name}: {error}.") from None
        return target_class(**options)
    if (named_class := TARGETS.get(name.lower())) is None:
        raise ConfigError(
            "type", f"must be one of {', '.join(TARGETS)} or a class path, not {name!r}."
        )
    check_option_names(f"The {name} target", options, named_class.list_option_names())
    return named_class(**options)


def build_target(source: Mapping[str, Any] | BaseTarget) -> BaseTarget:
    if not isinstance(source, Mapping | BaseTarget):
        raise ZooError(f"expected a mapping with a `type`, got {source!r}.")
    target = source if isinstance(source, BaseTarget) else _instantiate_spec(source)
    if type(target).compute_loss is BaseTarget.compute_loss and not target.supports_residuals:
        raise ZooError(f"{type(target).__name__} has neither compute_loss nor residuals.")
    return target


def serialize_target(target: BaseTarget) -> dict[str, Any]:
    """Return the spec of `target` as plain values, for a checkpoint."""
    if isinstance(target, NamedTarget) and type(target) in TARGETS.values():
        return convert_to_plain(target.spec)
    return {"type": CUSTOM_TYPE, "weight": target.weight}
