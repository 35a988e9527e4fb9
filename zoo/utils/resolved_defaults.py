"""The `resolved_defaults` entry of `config.yaml`, which lists the derived option values.

A reused config recomputes them, so it remains valid for other data or another model. A value
that the user has edited no longer matches the entry, and is kept.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

RESOLVED_DEFAULTS_KEY = "resolved_defaults"


def find_derived_values(resolved: Any, stated: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield the dotted paths and the values of the parts of `resolved` that `stated` lacks."""
    if isinstance(resolved, list) and isinstance(stated, list | tuple):
        resolved, stated = dict(enumerate(resolved)), dict(enumerate(stated))
    if isinstance(resolved, dict) and isinstance(stated, dict):
        for key, value in resolved.items():
            if stated.get(key) is not None:
                yield from find_derived_values(value, stated[key], f"{prefix}.{key}")
            elif value is not None:
                yield f"{prefix}.{key}", value


def remove_derived_values(config: dict[str, Any]) -> None:
    """Remove `resolved_defaults`, and the unedited values that it lists, from `config` in place."""
    for path, value in (config.pop(RESOLVED_DEFAULTS_KEY, None) or {}).items():
        *parents, key = path.split(".")
        container: Any = config
        with suppress(LookupError, TypeError, ValueError):  # The user has removed it.
            for name in parents:
                container = container[int(name) if isinstance(container, list) else name]
            if container[key] == value:
                del container[key]
