"""Paths of shipped files, runs and caches; atomic writes; source hashes."""

import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_path

from zoo.errors import FileError

RUN_DIRECTORY_NAME = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_[0-9a-f]{6}")


def list_shipped_files(directory_name: str, suffix: str) -> dict[str, Path]:
    """Return the files with `suffix` in zoo's "configs" or "checkpoints" directory, by stem."""
    directory = Path(__file__).parents[1] / directory_name
    if not directory.is_dir():  # It is inside the package in a wheel, and beside it in a checkout.
        directory = directory.parents[1] / directory_name
    return {path.stem: path for path in sorted(directory.glob(f"*{suffix}"))}


def find_checkpoint(name: str | os.PathLike[str]) -> Path:
    """Resolve `name` as a file path, with a fallback to the shipped model names."""
    path = Path(name).expanduser()
    if path.is_file() or path.suffix or path.name != str(name):
        return path
    if path.name not in (models := list_shipped_files("checkpoints", ".ckpt")):
        raise FileError(name, f"no such checkpoint. The shipped models are {', '.join(models)}.")
    return models[path.name]


def generate_run_path(root: str) -> Path:
    """Return a unique run directory under `root`, whose name matches `RUN_DIRECTORY_NAME`."""
    # `seed_everything` seeds `random` and NumPy, but does not affect `uuid4`.
    return Path(root).expanduser() / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:6]}"


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of `ZOO_CACHE`, which defaults to the user's cache."""
    return Path(os.environ.get("ZOO_CACHE") or user_cache_path("zoo")) / name


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the `with` block succeeds."""
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}.") from error


@cache
def hash_sources(directory: Path) -> str:
    """Hash the relative paths and contents of the Python files under `directory`, for cache keys.

    Raises:
        FileNotFoundError: If there are none, since a constant key would keep stale caches valid.
    """
    paths = sorted(directory.rglob("*.py"))
    if not paths:
        raise FileNotFoundError(f"{directory} contains no Python source files to hash.")
    sources = [
        path.relative_to(directory).as_posix().encode() + b"\0" + path.read_bytes() + b"\0"
        for path in paths
    ]
    return sha256(b"".join(sources)).hexdigest()
