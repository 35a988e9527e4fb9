"""Reading and writing checkpoint files. Reading never runs code from a file."""

import io
import pickle
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from zoo.checkpoint.migrations import FORMAT_VERSION, migrate_checkpoint
from zoo.checkpoint.schema import validate_checkpoint
from zoo.errors import ConfigError, FileError, ZooError, summarize_error
from zoo.utils.files import find_checkpoint, write_atomically

Checkpoint = dict[str, Any]


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    contents = io.BytesIO()  # Writing directly, `torch.save` would mask the OSError.
    torch.save(checkpoint, contents)
    with write_atomically(path) as temporary:
        temporary.write_bytes(contents.getbuffer())


def read_checkpoint(path: str | PathLike[str], needs_run: bool = False) -> Checkpoint:
    """Return the contents, migrated to the current format and validated against its schema.

    Args:
        needs_run: Whether the recipe and the data record are required too.
    """
    path = find_checkpoint(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        with zipfile.ZipFile(path) as archive:  # torch writes the checksums, but never reads them.
            if archive.testzip():
                raise zipfile.BadZipFile
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FileError(path, f"cannot be read as a checkpoint: {error.strerror}.") from None
    except pickle.UnpicklingError:
        cause = "is not a zoo checkpoint, which contains only tensors and plain values."
        raise FileError(path, cause) from None
    except Exception as error:
        cause = f"is truncated, corrupt, or not a checkpoint ({type(error).__name__})."
        raise FileError(path, cause) from None
    entry = checkpoint.get("zoo") if isinstance(checkpoint, dict) else None
    if not isinstance(entry, dict) or not isinstance(version := entry.get("format_version"), int):
        raise FileError(path, "is not a zoo checkpoint: it has no integer `zoo.format_version`.")
    if version > FORMAT_VERSION:
        cause = f"has format version {version}, and this zoo reads up to {FORMAT_VERSION}."
        raise FileError(path, f"{cause} Upgrade zoo.")
    try:
        migrate_checkpoint(checkpoint)
        validate_checkpoint(checkpoint, needs_run)
    except (KeyError, TypeError, AttributeError, ValueError, SyntaxError) as error:
        raise FileError(
            path, f"has a missing or invalid entry: {summarize_error(error)}."
        ) from None
    except ZooError as error:
        raise FileError(path, str(error)) from None
    return checkpoint


def get_weights(checkpoint: Checkpoint, prefix: str) -> dict[str, Any]:
    """Return the state dict entries that start with `prefix`, with `prefix` removed."""
    state = checkpoint["state_dict"]
    return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}


@contextmanager
def guard_model_creation(path: Any, kind: str) -> Iterator[None]:
    """Convert model construction errors to a FileError for `path`, and preserve the RNG state.

    It also disables `inference_mode`, under which weights could not be used for forces.
    """
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        try:
            yield
        except (ZooError, KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            cause = f"contains no valid {kind}: {summarize_error(error)}"
            if isinstance(error, ConfigError):
                cause += " For a custom component, first import the module that registers it."
            raise FileError(path, cause) from None
