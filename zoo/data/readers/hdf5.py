"""HDF5 files in the layouts of SPICE and ANI: one group per set of conformers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ase.symbols import symbols2numbers

from zoo.data.readers.block import (
    Block,
    ParseError,
    count_block_frames,
    decode_text,
    find_declared_units,
)
from zoo.utils.extras import require_extra

if TYPE_CHECKING:
    import h5py

POSITION_KEYS = {"conformations": "bohr", "coordinates": "Å"}  # SPICE, then ANI
NUMBER_KEYS = ("atomic_numbers", "species")


@dataclass(frozen=True)
class _LazyRows:
    """A lazy slice of an HDF5 dataset, which is read only if it is selected as a label."""

    dataset: "h5py.Dataset"
    start: int
    stop: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.stop - self.start, *self.dataset.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.dataset.dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.dataset[self.start : self.stop], dtype=dtype)


def compute_smiles_charge(smiles: str) -> int:
    """Sum the formal charges in the brackets of `smiles`: [N+:9], [O-], [Mg+2], [Ca++]."""
    charges = re.findall(r"\[[^\]+-]*([+-]+)(\d*)", smiles)
    return sum(int(signs[0] + (digits or str(len(signs)))) for signs, digits in charges)


def read_hdf5(path: Path) -> Iterator[Block]:
    require_extra(None, "h5py", "Reading an HDF5 file")
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        name_parts = [name.rpartition("/") for name in names]
        groups = [(group or "/", key) for group, _, key in name_parts if key in POSITION_KEYS]
        if not groups:
            raise ParseError("no group has `conformations` (SPICE) or `coordinates` (ANI)")
        for name, key in groups:
            yield from _read_group(file[name], key, find_declared_units(file.attrs))


def _read_group(group: "h5py.Group", position_key: str, units: dict[str, str]) -> Iterator[Block]:
    import h5py

    datasets = {key: item for key, item in group.items() if isinstance(item, h5py.Dataset)}
    units = units | {
        key: decode_text(dataset.attrs["units"])
        for key, dataset in datasets.items()
        if "units" in dataset.attrs
    }
    if position_key in units:
        units["length"] = units[position_key]
    positions = datasets.pop(position_key)
    number_key = next((key for key in NUMBER_KEYS if key in datasets), None)
    if number_key is None:
        raise ParseError(f"group {group.name} has neither `atomic_numbers` nor `species`")
    species = datasets.pop(number_key)
    if not positions.size:
        return

    frame_count, atom_count, _ = positions.shape
    constants = dict(group.attrs) | {
        key: dataset[()] for key, dataset in datasets.items() if dataset.size == 1
    }
    scalars = {
        key: np.ravel(value)[0]
        for key, value in constants.items()
        if np.size(value) == 1 and np.asarray(value).dtype.kind in "fiu" and "energ" not in key
    }
    block_size = count_block_frames(atom_count)
    for start in range(0, frame_count, block_size):
        stop = min(start + block_size, frame_count)
        fields: dict[str, Any] = {
            key: _LazyRows(dataset, start, stop)
            for key, dataset in datasets.items()
            if dataset.shape[:1] == (frame_count,)
        }
        fields |= {key: np.full(stop - start, value) for key, value in scalars.items()}
        if "smiles" in datasets:
            charge = compute_smiles_charge(decode_text(datasets["smiles"][()]))
            fields.setdefault("charge", np.full(stop - start, charge))
        numbers = species[start:stop] if species.ndim == 2 else species[()]
        if numbers.dtype.kind in "SO":
            symbols = [decode_text(symbol) for symbol in numbers.ravel()]
            numbers = np.reshape(symbols2numbers(symbols), numbers.shape)
        yield Block(
            numbers=numbers,
            positions=positions[start:stop],
            fields=fields,
            default_energy_unit="hartree",
            default_length_unit=POSITION_KEYS[position_key],
            declared_units=units,
        )
