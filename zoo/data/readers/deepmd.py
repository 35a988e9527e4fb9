"""DeePMD-kit's system directories, in the npy, raw and mixed-type layouts. Units are eV and Å."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from zoo.data.readers.block import ParseError
from zoo.data.readers.programs.steps import attach_results
from zoo.data.readers.text import log_warning_once
from zoo.errors import summarize_error

TYPE_FILE = "type.raw"
IGNORED_INPUTS = ("fparam", "aparam", "spin", "atom_pref")


def is_deepmd_system(path: Path) -> bool:
    return (path / TYPE_FILE).is_file()


def _read_type_map(system: Path) -> np.ndarray:
    path = system / "type_map.raw"
    if not path.is_file():
        raise ParseError(
            "has no type_map.raw. Write the element of each atom type to it, one per line"
        )
    names = path.read_text(encoding="utf-8-sig").split()
    try:
        return np.array([atomic_numbers[name] for name in names])
    except KeyError as error:
        raise ParseError(f"{error} is not an element symbol", path.name) from None


def _load_array(path: Path, *shape: int) -> np.ndarray | None:
    """Return the values in `path` as [frames, *shape], or None if it does not exist."""
    if not path.is_file():
        return None
    try:
        values = np.load(path, mmap_mode="r") if path.suffix == ".npy" else np.loadtxt(path)
        return values.reshape(-1, *shape)
    except (ValueError, EOFError) as error:
        raise ParseError(summarize_error(error), f"{path.parent.name}/{path.name}") from None


def _read_frame_set(system: Path, directory: Path, suffix: str) -> Iterator[Atoms]:
    type_map, types = _read_type_map(system), _load_array(system / TYPE_FILE)
    assert types is not None
    shapes = {
        "coord": (len(types), 3),
        "box": (3, 3),
        "energy": (),
        "force": (len(types), 3),
        "virial": (3, 3),
        "real_atom_types": (len(types),),
    }
    arrays = {
        name: array
        for name, shape in shapes.items()
        if (array := _load_array(directory / f"{name}{suffix}", *shape)) is not None
    }
    is_periodic = not (system / "nopbc").exists()
    if "coord" not in arrays:
        raise ParseError(f"{directory.name} has no coord{suffix}")
    if is_periodic and "box" not in arrays:
        raise ParseError(f"{directory.name} has no box{suffix}")
    if len({len(array) for array in arrays.values()}) > 1:
        counts = ", ".join(f"{name}{suffix} has {len(array)}" for name, array in arrays.items())
        raise ParseError(f"the frame counts in {directory.name} differ: {counts}")
    for name in IGNORED_INPUTS:
        if (directory / f"{name}{suffix}").exists():
            log_warning_once(system, f"{name}{suffix} is not read")
    for index in range(len(arrays["coord"])):
        frame = {name: np.array(array[index], dtype=float) for name, array in arrays.items()}
        frame_types = frame.get("real_atom_types", types).astype(int)
        if frame_types.max() >= len(type_map):
            raise ParseError(f"type_map.raw has no element for atom type {frame_types.max()}")
        is_atom = frame_types >= 0  # The mixed-type layout pads with -1.
        atoms = Atoms(type_map[frame_types[is_atom]], frame["coord"][is_atom])
        if is_periodic:
            atoms.cell, atoms.pbc = frame["box"], True
            if "virial" in frame:
                atoms.info["virial"] = frame["virial"]
        yield attach_results(
            atoms,
            energy=float(frame["energy"]) if "energy" in frame else None,
            forces=frame["force"][is_atom] if "force" in frame else None,
        )


def read_deepmd(system: Path) -> Iterator[Atoms]:
    directories = sorted(path for path in system.glob("set.*") if path.is_dir())
    for directory in directories or [system]:
        yield from _read_frame_set(system, directory, ".npy" if directories else ".raw")
