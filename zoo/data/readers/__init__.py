"""One reader per family of formats. Each converts a file to blocks of frames."""

from collections.abc import Callable, Iterator
from pathlib import Path

from zoo.data.read_options import ReadOptions
from zoo.data.readers.ase_formats import list_companion_files, read_ase_blocks, read_format_1_blocks
from zoo.data.readers.block import Block, ExcludedFrame
from zoo.data.readers.hdf5 import read_hdf5
from zoo.data.readers.npz import read_npz

READERS: dict[str, Callable[[Path], Iterator[Block | ExcludedFrame]]] = {
    ".npz": read_npz,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
}


def read_blocks(path: Path, options: ReadOptions | None = None) -> Iterator[Block | ExcludedFrame]:
    """Read `path` lazily with the entry of `READERS` for its suffix. The fallback is ASE."""
    options = options or ReadOptions()
    if path.is_file() and not path.stat().st_size:
        yield ExcludedFrame("the file is empty")  # The output of a job that has not started.
    elif reader := READERS.get(path.suffix.lower()):
        yield from reader(path)
    elif options.is_format_1:
        yield from read_format_1_blocks(path)
    else:
        yield from read_ase_blocks(path, options.labels)


def list_input_files(path: Path) -> list[Path]:
    """Return every file whose content determines what `read_blocks(path)` yields."""
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_file())
    return [path] if path.suffix.lower() in READERS else [path, *list_companion_files(path)]
