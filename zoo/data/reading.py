"""The entry points that read files or in-memory data as one validated dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from ase import Atoms

from zoo.data.conversion import FileConverter
from zoo.data.entries import EntryFrames, read_entries
from zoo.data.frames import Frames, mask_zero_weight_labels
from zoo.data.paths import find_files, normalize_patterns
from zoo.data.read_options import ReadOptions
from zoo.data.readers import READERS
from zoo.data.readers.ase_formats import read_structures
from zoo.data.readers.pyg import format_dataset_name, read_pyg_blocks
from zoo.data.store import load_frames, load_frames_in_memory
from zoo.data.unit_checks import check_pooled_units
from zoo.errors import FileError, ZooError, format_option


def read_frames(patterns: str | Path | list[str], options: ReadOptions | None = None) -> Frames:
    """Read `patterns` (paths, globs or dataset names) in eV and Å, and run the unit checks."""
    options = options or ReadOptions()
    paths = find_files(normalize_patterns(patterns))
    if entries := read_entries(paths, options):
        entries.columns = mask_zero_weight_labels(entries.columns)
        if entries.has_dimers:  # The unit checks do not apply to interaction energies.
            return entries
    frames = entries or load_frames(paths, options)
    check_pooled_units(frames, options)
    return frames


def read_pyg_dataset(dataset: Sequence[Any], options: ReadOptions | None = None) -> Frames:
    """Read a torch-geometric dataset into memory in eV and Å, and run the unit checks.

    Args:
        dataset: A dataset or sequence of `Data`. `zoo.data.readers.pyg` lists the attributes.
        options: The units and label keys, as for a file. The default units are eV and Å.
    """
    options = options or ReadOptions()
    converter = FileConverter(format_dataset_name(dataset), read_pyg_blocks(dataset), options)
    frames = load_frames_in_memory([converter])
    check_pooled_units(frames, options)
    return frames


def read_with_inherited_options(
    patterns: list[str], options: ReadOptions, inherited: dict[str, Any]
) -> Frames:
    """Read files to which `inherited`, the options of the training files, may not apply.

    Raises:
        FileError: If a file passes the unit checks both with and without `inherited`, and the
            results differ.
    """
    try:
        frames = read_frames(
            patterns, replace(options, inherited_options=tuple(inherited), **inherited)
        )
    except ZooError:
        return read_frames(patterns, options)
    try:
        default_frames = read_frames(patterns, options)
    except ZooError:
        return frames
    for source, default_source in zip(frames.sources, default_frames.sources, strict=True):
        has_same_label_units = (
            source.units == default_source.units
            and source.negated_forces == default_source.negated_forces
        )
        has_same_length_unit = source.units.length == default_source.units.length
        if not (has_same_label_units if options.labels else has_same_length_unit):
            flags = " ".join(f"{format_option(f'data.{k}')} {v}" for k, v in inherited.items())
            raise FileError(
                source.name,
                f"the training files required {flags}, and the unit checks are inconclusive for "
                "this file. Set these options to its values.",
            )
    return frames


def iterate_original_structures(frames: Frames) -> Iterator[Atoms | None]:
    """Yield each frame with its metadata and constraints, or None if its source stores none.

    `frames` must have been read with `labels=False`.
    """
    for source in frames.sources:
        path = Path(source.name)  # The name of an in-memory dataset is not an existing path.
        if isinstance(frames, EntryFrames) or path.suffix.lower() in READERS or not path.exists():
            yield from repeat(None, source.frame_count)
        elif source.frame_count:  # The slice ends before a truncated last frame.
            yield from islice(read_structures(path), source.frame_count)
