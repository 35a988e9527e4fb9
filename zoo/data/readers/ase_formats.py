"""Formats that are read as `ase.Atoms`: extxyz, trajectories, databases and program outputs."""

import re
import warnings
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import get_compression

from zoo.data.readers.atoms_block import build_block
from zoo.data.readers.block import UNIT_KEYS, Block, ExcludedFrame, ParseError, find_declared_units
from zoo.data.readers.deepmd import read_deepmd
from zoo.data.readers.detection import detect_format
from zoo.data.readers.molecule_files import read_pdb, read_sdf
from zoo.data.readers.programs import aims, cp2k, espresso, gaussian, orca, vasp
from zoo.data.readers.programs.steps import Step, get_geometry, parse_state
from zoo.data.readers.runner import read_runner
from zoo.data.readers.text import log_warning_once, read_text
from zoo.data.readers.xyz import read_xyz
from zoo.errors import summarize_error

PROGRAM_READERS: dict[str, Callable[[Path], Iterator[Step]]] = {
    "vasp-out": vasp.read_outcar,
    "vasp-xml": vasp.read_vasprun,
    "espresso-out": espresso.read_espresso,
    "aims-output": aims.read_aims,
    "orca-output": orca.read_orca,
    "gaussian-out": gaussian.read_gaussian,
    "deepmd": read_deepmd,
}
OTHER_READERS: dict[str, Callable[[Path], Iterator[Step]]] = {
    "runnerdata": read_runner,
    "sdf": read_sdf,
    "mol": read_sdf,
    "proteindatabank": read_pdb,
}
FIXED_UNIT_FORMATS = {
    *PROGRAM_READERS,
    "cp2k-xyz",
    *("abinit-out", "castep-castep", "castep-geom", "castep-md", "gpaw-out", "nwchem-out"),
}
DEFAULT_UNITS = {
    "runnerdata": {"default_energy_unit": "hartree", "default_length_unit": "bohr"},
    "cp2k-extxyz": {"default_energy_unit": "hartree"},
}
# ASE reads neither the charge nor the multiplicity from these formats.
STATE_PATTERNS = {
    "gaussian-in": r"\n[ \t]*\n[ \t]*([-+]?\d+)[ ,\t]+(\d+)\s",
    "gaussian-out": gaussian.STATE.pattern,
    "orca-output": orca.STATE.pattern,
}


def read_ase_blocks(path: Path, labels: bool) -> Iterator[Block | ExcludedFrame]:
    """Yield one block per step. With `labels=False`, include excluded steps with a geometry."""
    format_name, steps = _open_steps(path)
    has_fixed_units = format_name in FIXED_UNIT_FORMATS
    for step in steps:
        if not labels and (geometry := get_geometry(step)) is not None:
            step = geometry
        if isinstance(step, ExcludedFrame):
            yield step
        else:
            yield build_block(
                step, has_fixed_units=has_fixed_units, **DEFAULT_UNITS.get(format_name, {})
            )


def read_format_1_blocks(path: Path) -> Iterator[Block]:
    """Yield the frames of a format-1 run: ASE parses program outputs, and no step is excluded."""
    format_name = detect_format(path)
    reader = {"extxyz": read_xyz, "db": _read_database}.get(format_name)
    for atoms in reader(path) if reader else _read_other_format(path, format_name):
        is_cp2k = atoms.info.keys() >= {"i", "time", "E"}
        yield build_block(atoms, default_energy_unit="hartree" if is_cp2k else "eV")


def read_structures(path: Path) -> Iterator[Atoms]:
    """Yield the frames of `read_ase_blocks(path, labels=False)` as `Atoms`, with their metadata."""
    _, steps = _open_steps(path)
    return (atoms for atoms in map(get_geometry, steps) if atoms is not None)


def list_companion_files(path: Path) -> list[Path]:
    """Return the existing files that are read together with `path`."""
    try:
        format_name = detect_format(path)
    except (ParseError, OSError, EOFError):  # Reading `path` reports the error.
        return []
    if format_name == "vasp-out":
        return vasp.list_structure_files(path)
    if format_name == "extxyz":
        *files, logs = cp2k.find_companion_files(path)
        return [file for file in (*files, *logs) if file != path and file.is_file()]
    return []


def _open_steps(path: Path) -> tuple[str, Iterator[Step]]:
    """Return the format name of `path` and an iterator over its steps."""
    format_name = detect_format(path)
    if format_name == "extxyz":
        frames = read_xyz(path)
        first_frame = next(frames, None)
        if first_frame is None:
            return format_name, frames
        frames = chain([first_frame], frames)
        if not cp2k.is_cp2k_frame(first_frame):
            return format_name, frames
        if first_frame.cell.any() or first_frame.calc:  # Another tool added the cell or forces.
            return "cp2k-extxyz", frames
        return "cp2k-xyz", cp2k.read_cp2k_trajectory(path, frames)
    if format_name == "cp2k-log":
        raise ParseError(
            "is a CP2K log, which is not supported. Pass the run's PROJECT-pos-1.xyz, written with "
            "FORCES and CELL in &MOTION/&PRINT. Or convert the log to a DeePMD directory: "
            f"dpdata {path.name} -i cp2k/output -o deepmd/npy -O DIRECTORY"
        )
    if format_name == "db":
        return format_name, _read_database(path)
    reader = (PROGRAM_READERS | OTHER_READERS).get(format_name)
    steps = reader(path) if reader else _read_other_format(path, format_name)
    steps = _log_warnings(path, steps)
    if format_name in PROGRAM_READERS:  # One failed job must not abort the reading of a glob.
        steps = chain([next(steps, ExcludedFrame("no SCF result in the file"))], steps)
    return format_name, steps


def _log_warnings(path: Path, steps: Iterator[Step]) -> Iterator[Step]:
    """Yield `steps` and log their parser's warnings, which the command line would suppress."""
    while True:
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            step = next(steps, None)
        for warning in caught_warnings:
            if issubclass(warning.category, UserWarning | RuntimeWarning):
                log_warning_once(path, summarize_error(Warning(warning.message)))
        if step is None:
            return
        yield step


def _read_other_format(path: Path, format_name: str) -> Iterator[Atoms]:
    state: dict[str, int] = {}
    if pattern := STATE_PATTERNS.get(format_name):
        for job_state in map(parse_state, re.finditer(pattern, read_text(path))):
            if state and job_state != state:
                raise ParseError(f"its jobs differ in charge or multiplicity: {state}, {job_state}")
            state = job_state
    name = str(path.absolute())
    for atoms in ase.io.iread(name, ":", format_name, parallel=False, do_not_split_by_at_sign=True):
        atoms.info |= state
        yield _sanitize_lammps_frame(atoms) if format_name.startswith("lammps-dump") else atoms


def _read_database(path: Path) -> Iterator[Atoms]:
    name = str(path.absolute())
    if get_compression(name)[1]:
        raise ParseError("is a compressed database. Decompress it first")
    database = ase.db.connect(name, use_lock_file=False)
    if not database.count():
        return
    # SchNetPack declares units in `_property_unit_dict`.
    units = find_declared_units(database.metadata)
    units |= database.metadata.get("_property_unit_dict", {})
    unit_info = {UNIT_KEYS[key][0]: units[key] for key in UNIT_KEYS if key in units}
    for row in database.select():
        atoms = row.toatoms()
        atoms.info |= {**unit_info, **row.key_value_pairs, **row.data}
        yield atoms


def _sanitize_lammps_frame(atoms: Atoms) -> Atoms:
    """Remove ASE's placeholder energy of zero, and reject atom types read as atomic numbers."""
    if np.array_equal(atoms.numbers, atoms.arrays.get("type", ())):
        raise ParseError("has atom types but no elements. Add the `element` column to the dump")
    if atoms.calc:
        atoms.calc.results.pop("energy", None)
    return atoms
