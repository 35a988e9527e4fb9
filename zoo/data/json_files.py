"""Parsing of the layout of all JSON formats: a list of entries with case-insensitive keys."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from zoo.errors import FileError, ZooError

MAX_BYTES = 2**30


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ZooError(f'has the duplicate key "{key}" in one object')
    return mapping


def read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ZooError("exceeds the size limit of 1 GB for JSON files")
        return json.loads(path.read_bytes(), object_pairs_hook=_build_object)
    except ZooError as error:
        raise FileError(path, f"{error}.") from None
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        location = f"line {error.lineno}, column {error.colno}"
        raise FileError(path, f"is not valid JSON: {error.msg}.", location) from None
    except (ValueError, RecursionError):
        raise FileError(path, "is not JSON text, or is nested too deeply.") from None


def lowercase_keys(mapping: Any, description: str) -> dict[str, Any]:
    """Return `mapping` with lowercase keys and no null values. `description` names it in errors."""
    if not isinstance(mapping, dict):
        raise ZooError(f"{description} must be a JSON object, not {mapping!r:.40}")
    pairs = [(key.strip().lower(), value) for key, value in mapping.items() if value is not None]
    return _build_object(pairs)


def list_entries(document: Any) -> list[Any]:
    entries = lowercase_keys(document, "the file").get("entries")
    if not isinstance(entries, list) or not entries:
        raise ZooError(f'requires a non-empty list "entries", got {entries!r:.40}')
    return entries
