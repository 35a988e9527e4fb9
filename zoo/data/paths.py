"""Resolution of paths, glob patterns and dataset names to files."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

from zoo.data.downloads import DOWNLOADS, fetch_file
from zoo.data.readers.deepmd import TYPE_FILE, is_deepmd_system
from zoo.errors import FileError, ZooError

BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"

Patterns = str | os.PathLike[str] | list[Any]


def normalize_patterns(patterns: Patterns) -> list[str]:
    if isinstance(patterns, dict):
        raise ZooError(
            "Data must be specified as a path or a list of paths, not as a mapping: "
            f"got {patterns!r:.60}."
        )
    return list(map(str, patterns if isinstance(patterns, list | tuple) else [patterns]))


def _deduplicate_paths(paths: Iterable[Path]) -> list[Path]:
    return list({path.resolve(): path for path in paths}.values())


def find_files(patterns: list[str], suffixes: tuple[str, ...] = ()) -> list[Path]:
    """Return the files that match `patterns`, in order and without duplicates.

    A directory expands to its files with one of `suffixes`, or by default to its DeePMD systems.
    """
    if not patterns:
        raise ZooError(
            "The list of data files is empty. Expected at least one path or glob pattern."
        )
    return _deduplicate_paths(
        path for pattern in patterns for path in _expand_pattern(pattern, suffixes)
    )


def resolve_patterns(patterns: Patterns | None) -> list[str] | None:
    """Return `patterns` in a form that matches the same files from any working directory."""
    return list(map(_make_absolute_pattern, normalize_patterns(patterns))) if patterns else None


def _make_absolute_pattern(pattern: str) -> str:
    path = Path(pattern).expanduser()
    if path.exists():
        return str(path.absolute())
    if _expand_glob(pattern):
        return str(glob.escape(str(Path.cwd())) / path)
    return pattern


def _expand_glob(pattern: str) -> list[Path]:
    names = glob.glob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207
    paths = map(Path, sorted(names, key=get_natural_sort_key))
    return [path for path in paths if path.is_file() or is_deepmd_system(path)]


def get_natural_sort_key(name: str) -> list[str]:
    """Return a sort key that compares digits in `name` numerically: run_2 precedes run_10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _expand_directory(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    prefix = glob.escape(str(directory))
    if suffixes:
        if paths := [p for p in _expand_glob(f"{prefix}/*") if p.suffix.lower() in suffixes]:
            return paths
        raise FileError(directory, f"has no file that ends in {', '.join(suffixes)}.")
    if type_files := _expand_glob(f"{prefix}/**/{TYPE_FILE}"):
        return [path.parent for path in type_files]
    raise FileError(directory, f"is a directory. Use a glob pattern, such as '{directory}/*.xyz'.")


def _expand_pattern(pattern: str, suffixes: tuple[str, ...]) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        return _expand_directory(path, suffixes)
    if matches := _expand_glob(pattern):
        return matches
    if path.name != pattern:
        raise FileError(pattern, "no such file.")

    names = [pattern] if path.suffix else [f"{pattern}.npz", f"{pattern}.csv"]
    roots = [Path(root) for root in os.environ.get("ZOO_DATA", "").split(os.pathsep) if root]
    for directories in ([BUNDLED_DIRECTORY], roots):
        # Overlapping roots and symbolic links can resolve several paths to one file.
        matches = _deduplicate_paths(
            path
            for name, root in product(names, directories)
            for path in sorted(root.rglob(glob.escape(name)))
            if path.is_file()
        )
        if len(matches) > 1:
            raise FileError(
                pattern,
                f"matches {len(matches)} files in ZOO_DATA: {', '.join(map(str, matches))}. "
                "Specify the full path.",
            )
        if matches:
            return matches
    for name in names:
        if name in DOWNLOADS:
            return [fetch_file(name)]
    raise FileError(
        pattern,
        "no such file in the working directory or in ZOO_DATA, and no dataset has that name. "
        "Dataset names include ethanol_pbe, md17_ethanol, rmd17_aspirin_train_01 and ts_xtb.",
    )
