"""NumPy archives in the layouts of MD17, rMD17 and sGDML."""

import math
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from zoo.data.label_keys import STANDARD_KEYS
from zoo.data.readers.block import Block, ParseError, count_block_frames, find_declared_units

POSITION_KEYS = ("r", "coords", "positions", "coordinates")
NUMBER_KEYS = ("z", "nuclear_charges", "numbers", "atomic_numbers")
CELL_KEYS = ("cell", "cells", "lattice")
# An unreadable array under one of these keys is an error. Under any other key it is skipped.
RECOGNIZED_KEYS = {*POSITION_KEYS, *NUMBER_KEYS, *CELL_KEYS, "pbc"}.union(*STANDARD_KEYS.values())


class _ArrayStream:
    """A sequential reader of one array in the archive, for arrays larger than memory."""

    def __init__(self, archive: ZipFile, name: str) -> None:
        self.file = archive.open(name)
        is_version_1 = npy.read_magic(self.file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        self.shape, self.is_fortran_order, self.dtype = read_header(self.file)
        self.buffered_rows: np.ndarray | None = None

    def _read_values(self, shape: tuple[int, ...]) -> np.ndarray:
        data = self.file.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(
            shape, order="F" if self.is_fortran_order else "C"
        )

    def read_array(self) -> np.ndarray:
        return self._read_values(self.shape)

    def read_rows(self, row_count: int) -> np.ndarray:
        if not self.is_fortran_order:
            return self._read_values((row_count, *self.shape[1:]))
        rows = self.read_array() if self.buffered_rows is None else self.buffered_rows
        self.buffered_rows = rows[row_count:]
        return rows[:row_count]


def _find_key(streams: dict[str, _ArrayStream], keys: tuple[str, ...]) -> str | None:
    return next((name for key in keys for name in streams if name.lower() == key), None)


def read_npz(path: Path) -> Iterator[Block]:
    with ZipFile(path) as archive:
        streams = {}
        for name in archive.namelist():
            if name.endswith(".npy"):
                key, stream = name.removesuffix(".npy"), _ArrayStream(archive, name)
                if not stream.dtype.hasobject:
                    streams[key] = stream
                elif key.lower() in RECOGNIZED_KEYS:
                    raise ParseError(f"{key} is a pickled object, and loading it could run code")
        yield from _read_array_blocks(streams)


def _read_array_blocks(streams: dict[str, _ArrayStream]) -> Iterator[Block]:
    position_key, number_key = _find_key(streams, POSITION_KEYS), _find_key(streams, NUMBER_KEYS)
    if position_key is None or number_key is None or len(streams[position_key].shape) != 3:
        raise ParseError(
            "expected positions [frames, atoms, 3] under R or coords, and atomic numbers under z "
            f"or nuclear_charges. Available keys: {', '.join(streams)}"
        )
    frame_count, atom_count, _ = streams[position_key].shape
    cell_key, pbc_key = _find_key(streams, CELL_KEYS), _find_key(streams, ("pbc",))
    constant_ranks = {number_key: 1, cell_key: 2, pbc_key: 1}
    strings, constants, frame_streams = {}, {}, {}
    for key, stream in streams.items():
        if stream.dtype.kind in "SU" and stream.shape in ((), (1,)):
            strings[key] = stream.read_array()
        elif len(stream.shape) <= constant_ranks.get(key, 0):
            constants[key] = stream.read_array()
        elif stream.shape[0] == frame_count:
            frame_streams[key] = stream
        elif key.lower() in RECOGNIZED_KEYS:
            raise ParseError(f"{key} has {stream.shape[0]} rows: expected {frame_count} frames")

    block_size = count_block_frames(atom_count)
    for start in range(0, frame_count, block_size):
        row_count = min(block_size, frame_count - start)
        fields = {key: stream.read_rows(row_count) for key, stream in frame_streams.items()}
        for key, value in constants.items():
            fields[key] = np.broadcast_to(value, (row_count, *value.shape))
        cell = None
        if cell_key:
            cell = fields.pop(cell_key)
            if cell.shape[1:] != (3, 3):
                raise ParseError(
                    f"{cell_key} has the shape {streams[cell_key].shape}: "
                    "expected [3, 3] or [frames, 3, 3]"
                )
            if cell_key.lower() == "lattice":
                cell = cell.swapaxes(1, 2)  # sGDML stores the lattice vectors in columns.
        yield Block(
            numbers=fields.pop(number_key),
            positions=fields.pop(position_key),
            cell=cell,
            pbc=fields.pop(pbc_key).reshape(row_count, -1) if pbc_key else None,
            fields=fields,
            default_energy_unit="kcal/mol",
            declared_units=find_declared_units(strings),
        )
