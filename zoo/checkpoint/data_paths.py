"""Redaction of the user's directory paths in checkpoints.

A checkpoint stores an absolute data path as `<directory:ID>/NAME`. The directory of each ID is in
`data_paths.json` beside the run's checkpoints and, for a checkpoint that is copied, in the cache.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from glob import iglob
from hashlib import sha256
from pathlib import Path
from typing import Any

from zoo.data.paths import resolve_patterns
from zoo.errors import ZooError
from zoo.utils.files import get_cache_directory, write_atomically

INDEX_NAME = "data_paths.json"
PATH_KEYS = ("path", "test_path", "dataset")
REDACTED_PATH = re.compile(r"<directory:([0-9a-f]+)>/(.*)", re.DOTALL)


def _map_paths(value: Any, convert: Callable[[str], str], is_path: bool = False) -> Any:
    """Return a copy of nested dicts and lists, with the strings under `PATH_KEYS` converted."""
    if isinstance(value, dict):
        return {key: _map_paths(item, convert, key in PATH_KEYS) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_paths(item, convert, is_path) for item in value]
    return convert(value) if is_path and isinstance(value, str) else value


def _convert_entry(entry: dict[str, Any], convert: Callable[[str], str]) -> None:
    entry |= {key: _map_paths(entry[key], convert) for key in ("data", "recipe") if key in entry}


def _get_cache_path(directory_id: str) -> Path:
    return get_cache_directory("data_paths") / f"{directory_id}.json"


def _read_index(path: Path) -> dict[str, str]:
    """Return the directories by ID, or an empty dict if `path` is missing or invalid."""
    try:
        return {key: str(value) for key, value in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, AttributeError):
        return {}


def _update_index(path: Path, directories: dict[str, str]) -> None:
    if not directories.items() <= (index := _read_index(path)).items():
        with write_atomically(path) as temporary:
            temporary.write_text(json.dumps(index | directories, indent=2), encoding="utf-8")


def redact_data_paths(entry: dict[str, Any], run_directory: Path | None) -> None:
    """Replace the directories in a checkpoint's `zoo` entry by IDs, and record them locally."""
    directories = {}

    def redact_path(pattern: str) -> str:
        if not (path := Path(pattern)).is_absolute():
            return pattern
        directory_id = sha256(bytes(path.parent)).hexdigest()[:16]
        directories[directory_id] = str(path.parent)
        return f"<directory:{directory_id}>/{path.name}"

    _convert_entry(entry, redact_path)
    if run_directory:
        _update_index(run_directory / INDEX_NAME, directories)
    with suppress(ZooError):  # A read-only cache must not prevent saving a checkpoint.
        for directory_id, directory in directories.items():
            _update_index(_get_cache_path(directory_id), {directory_id: directory})


def restore_data_paths(entry: dict[str, Any], run_directory: Path) -> None:
    """Invert `redact_data_paths`. If a directory is unknown or missing, search by file name."""
    run_index = _read_index(run_directory / INDEX_NAME)

    def restore_path(pattern: str) -> str:
        if not (match := REDACTED_PATH.fullmatch(pattern)):
            return pattern
        directory_id, name = match.groups()
        index = _read_index(_get_cache_path(directory_id)) | run_index
        if directory_id in index:
            original = str(Path(index[directory_id], name))
            if Path(original).exists() or any(iglob(original, recursive=True)):  # noqa: PTH207
                return original
        return (resolve_patterns(name) or [name])[0]

    _convert_entry(entry, restore_path)
