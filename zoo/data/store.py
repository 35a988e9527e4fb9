"""Storage of columns: in memory up to `MAX_BYTES_IN_MEMORY` of input, otherwise memory-mapped."""

import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

import numpy as np
from filelock import FileLock

from zoo.data.conversion import FileConverter
from zoo.data.frames import Columns, Frames, Source
from zoo.data.label_keys import NoLabelsError
from zoo.data.read_options import ReadOptions
from zoo.data.readers import list_input_files, read_blocks
from zoo.data.units import Units
from zoo.errors import FileError
from zoo.utils.files import get_cache_directory, hash_sources

MAX_BYTES_IN_MEMORY = 16 * 2**20  # The total size of the input files on disk.
INDEX_FILE = "index.json"


def load_frames(paths: list[Path], options: ReadOptions) -> Frames:
    """Read `paths` as one dataset, through the cache if they exceed `MAX_BYTES_IN_MEMORY`."""
    converters = [FileConverter(str(path), read_blocks(path, options), options) for path in paths]
    stats = [(file.name, file.stat()) for path in paths for file in list_input_files(path)]
    if sum(stat.st_size for _, stat in stats) <= MAX_BYTES_IN_MEMORY:
        return load_frames_in_memory(converters)

    # A new version of the files replaces the cached one. One command may read them in several
    # modes, so each mode has a separate directory.
    cache_key = [path.resolve() for path in paths], options.labels, options.is_format_1
    directory = get_cache_directory("data") / _compute_digest(cache_key)
    versions = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    entry = directory / _compute_digest([versions, options, hash_sources(Path(__file__).parent)])
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_suffix(".lock")):
            # A missing, truncated or corrupt cache file raises one of these.
            with suppress(OSError, ValueError, KeyError, TypeError):
                if _read_index(entry)["checksums"] == _compute_checksums(entry):
                    return _open_cache(entry, paths)
            shutil.rmtree(directory, ignore_errors=True)
            _write_cache(entry, converters)
            return _open_cache(entry, paths)
    except OSError as error:
        raise FileError(
            directory,
            f"cannot write the cache of {paths[0]}: {error.strerror}. "
            "Set ZOO_CACHE to another directory.",
        ) from error


def load_frames_in_memory(converters: list[FileConverter]) -> Frames:
    chunks = zip(*_convert_files(converters), strict=True)
    return Frames(Columns(*map(np.concatenate, chunks)), [c.source for c in converters])


def _convert_files(converters: list[FileConverter]) -> Iterator[Columns]:
    for converter in converters:
        yield from converter
    if not any(converter.frame_count for converter in converters):
        reasons = "; ".join(dict.fromkeys(reason for c in converters for reason in c.exclusions))
        suffix = f" and {len(converters) - 1} more" if len(converters) > 1 else ""
        raise NoLabelsError(converters[0].name + suffix, f"every frame is excluded: {reasons}.")


def _compute_checksums(directory: Path) -> list[int]:
    checksums = []
    for name in Columns._fields:
        checksum = 0
        with (directory / name).open("rb") as file:
            while chunk := file.read(2**20):
                checksum = zlib.crc32(chunk, checksum)
        checksums.append(checksum)
    return checksums


def _compute_digest(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:16]


def _read_index(directory: Path) -> dict:
    return json.loads((directory / INDEX_FILE).read_text())


def _write_cache(directory: Path, converters: list[FileConverter]) -> None:
    directory.mkdir(parents=True)
    try:
        with ExitStack() as stack:
            files = [stack.enter_context((directory / name).open("wb")) for name in Columns._fields]
            for columns in _convert_files(converters):
                for file, column in zip(files, columns, strict=True):
                    file.write(column.tobytes())
        index = {
            "layouts": [(column.dtype.str, column.shape[1:]) for column in columns],
            "checksums": _compute_checksums(directory),
            "sources": [asdict(converter.source) for converter in converters],
        }
        # The index is written last: if it is missing or truncated, the entry is rebuilt.
        (directory / INDEX_FILE).write_text(json.dumps(index))
    except BaseException:
        shutil.rmtree(directory)
        raise


def _open_cache(directory: Path, paths: list[Path]) -> Frames:
    index = _read_index(directory)
    arrays = [
        np.asarray(np.memmap(directory / name, dtype, mode="r")).reshape(-1, *shape)
        for name, (dtype, shape) in zip(Columns._fields, index["layouts"], strict=True)
    ]
    sources = [
        Source(**source | {"name": str(path), "units": Units(**source["units"])})
        for source, path in zip(index["sources"], paths, strict=True)
    ]
    return Frames(Columns(*arrays), sources)
