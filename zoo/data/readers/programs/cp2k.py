"""CP2K's xyz trajectories, with the forces, cells, settings and log from the same directory."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.io.formats import get_compression
from ase.neighborlist import natural_cutoffs, neighbor_list
from ase.units import Bohr, Hartree
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from zoo.data.readers.block import ExcludedFrame, ParseError, TruncatedFileError
from zoo.data.readers.programs.steps import UNCONVERGED, Step, attach_results, has_result
from zoo.data.readers.text import NUMBER, log_warning_once, open_text, parse_vectors, read_text
from zoo.data.readers.xyz import read_xyz

NO_CELL = ExcludedFrame("step missing from the .cell file")
TRAJECTORY_NAME = re.compile(r"(?P<project>.+)-(?P<content>pos|frc|vel)-(?P<run>.+)\.xyz")
LOG_HEADER_SIZE = 50_000  # characters
ENERGY_DECIMALS = 10  # Of the comment line.
MOLECULAR_ELEMENTS = {1, 5, 6, 7, 8, 9, 14, 15, 16, 17, 34, 35, 53}
MAX_CLUSTER_MOLECULES = 3
BOND_TOLERANCE = 1.25  # Times the sum of the covalent radii.


class CompanionFiles(NamedTuple):
    """The paths of a run's optional force, cell, restart and log files."""

    forces: Path
    cell: Path
    restart: Path
    logs: list[Path]


def is_cp2k_frame(frame: Atoms) -> bool:
    """Return True for a comment line such as `i = 1, time = 0.5, E = -34.4`."""
    return frame.info.keys() >= {"i", "E"} and not has_result(frame, "energy")


def _find_sibling(path: Path, name: str) -> Path:
    """Return the file `name` in the directory of `path`, compressed if only that version exists."""
    candidates = [path.with_name(name + suffix) for suffix in ("", ".gz", ".bz2", ".xz")]
    return next(filter(Path.is_file, candidates), candidates[0])


def _read_optional_text(path: Path) -> str:
    return read_text(path) if path.is_file() else ""


def _is_project_log(project: str, path: Path) -> bool:
    with open_text(path) as file:
        header = file.read(LOG_HEADER_SIZE)
    return bool(re.search(rf"GLOBAL\| Project name +(\S*/)?{re.escape(project)}\s", header))


def find_companion_files(path: Path) -> CompanionFiles:
    name = get_compression(path.name)[0]
    prefix = Path(name).stem
    forces_name, logs = f"{prefix}-frc.xyz", []
    if parts := TRAJECTORY_NAME.fullmatch(name):
        project, run = parts.group("project", "run")
        prefix, forces_name = f"{project}-{run}", f"{project}-frc-{run}.xyz"
        outputs = sorted([*path.parent.glob("*.out"), *path.parent.glob("*.log")])
        logs = [log for log in outputs if log.is_file() and _is_project_log(project, log)]
    return CompanionFiles(
        forces=_find_sibling(path, forces_name),
        cell=_find_sibling(path, f"{prefix}.cell"),
        restart=_find_sibling(path, f"{prefix}.restart"),
        logs=logs,
    )


def _get_step_key(atoms: Atoms) -> tuple[int, float]:
    """Return the step number and the energy. The number alone repeats after a restart."""
    return int(np.ravel(atoms.info["i"])[0]), float(np.ravel(atoms.info["E"])[0])


def _read_forces(path: Path) -> dict[tuple[int, float], np.ndarray]:
    """Return the forces [atoms, 3] in eV/Å of each complete step."""
    if not path.is_file():
        return {}
    forces = {}
    try:
        for frame in read_xyz(path):
            if not is_cp2k_frame(frame):
                raise ParseError("expected `i = ..., E = ...` in each comment line")
            forces[_get_step_key(frame)] = frame.positions * Hartree / Bohr
    except TruncatedFileError:
        pass  # The run is unfinished.
    except ParseError as error:
        raise ParseError(str(error), f"forces file {path.name}") from None
    if not forces:
        log_warning_once(path, "has no complete step, so no forces are read")
    return forces


def _read_cells(path: Path) -> dict[int, list[np.ndarray]]:
    """Return the cells [3, 3] in Å of each step number, which a restart may repeat."""
    cells = defaultdict(list)
    lines = _read_optional_text(path).splitlines(keepends=True)
    for line_number, line in enumerate(lines, start=1):
        values, location = line.split(), f"{path.name}, line {line_number}"
        if not values or line.lstrip().startswith("#"):
            if re.search(r"Ax \[(?!Angstrom)", line):
                raise ParseError(
                    f"the cell must be in Angstrom, got the header {line.strip()[:60]!r}", location
                )
        elif len(values) == 12 and re.fullmatch(r"[-+\d.Ee\s]+", line):
            cells[int(values[0])].append(np.array(values[2:11], dtype=float).reshape(3, 3))
        elif line.endswith("\n"):  # Otherwise the run is still writing it.
            raise ParseError(
                "expected 12 numbers (step, time, three cell vectors, volume), "
                f"got {line.strip()[:60]!r}",
                location,
            )
    return cells


def _find_unconverged_energies(logs: list[Path]) -> set[float]:
    energies = set()
    for log in logs:
        for section in read_text(log).split("SCF run NOT converged")[1:]:
            energy = re.search(rf"ENERGY\| Total FORCE_EVAL.* ({NUMBER})", section)
            # An outer SCF loop may converge after an inner one has not.
            if energy and "SCF run converged" not in section[: energy.start()]:
                energies.add(round(float(energy[1]), ENERGY_DECIMALS))
    return energies


class RunSettings(NamedTuple):
    """The settings in the restart file, which omits keywords that have their default value."""

    state: dict[str, int]
    pbc: list[bool]
    constant_cell: np.ndarray | None  # [3, 3] in Å


def _read_settings(path: Path) -> RunSettings:
    text = _read_optional_text(path)
    # &KIND and &MM have a separate CHARGE keyword.
    dft_section = re.search(r"(?ms)^ *&DFT\b(.*?)^ *&", text)
    state = {
        name: int(match[1])
        for name in ("charge", "multiplicity")
        if dft_section and (match := re.search(rf"(?m)^ *{name.upper()} +(-?\d+)", dft_section[1]))
    }
    if state.get("multiplicity") == 0:  # CP2K's value for "lowest".
        del state["multiplicity"]
    cell_section = re.search(r"(?ms)^ *&SUBSYS\b.*?^ *&CELL\b(.*?)^ *&", text)
    cell_text = cell_section[1] if cell_section else text
    periodic = re.search(r"(?m)^ *PERIODIC +(\w+)", cell_text)
    vectors = re.findall(rf"(?m)^ *[ABC]((?: +{NUMBER}){{3}})", cell_text)
    is_variable = re.search(r"RUN_TYPE +CELL_OPT|ENSEMBLE +(NP|MSST|HYDROSTATIC|REFTRAJ)", text)
    return RunSettings(
        state,
        [axis in (periodic[1] if periodic else "XYZ") for axis in "XYZ"],
        parse_vectors("\n".join(vectors)) if len(vectors) == 3 and not is_variable else None,
    )


def _is_isolated(atoms: Atoms) -> bool:
    """Return True if `atoms` consists of `MOLECULAR_ELEMENTS`, has hydrogen and is isolated.

    The limit is one molecule in MD, and `MAX_CLUSTER_MOLECULES` in an optimization.
    """
    if 1 not in atoms.numbers or not MOLECULAR_ELEMENTS.issuperset(atoms.numbers):
        return False
    bonds = neighbor_list("ij", atoms, natural_cutoffs(atoms, BOND_TOLERANCE))
    graph = coo_array((np.ones(len(bonds[0])), bonds), shape=(len(atoms), len(atoms)))
    return connected_components(graph)[0] <= (1 if "time" in atoms.info else MAX_CLUSTER_MOLECULES)


def read_cp2k_trajectory(path: Path, frames: Iterable[Atoms]) -> Iterator[Step]:
    """Add the companion files' data to the `frames` of `path`."""
    parts = TRAJECTORY_NAME.fullmatch(get_compression(path.name)[0])
    if parts and parts["content"] != "pos":
        raise ParseError(
            f"is CP2K's -{parts['content']}- file, which has no positions. Pass only "
            f"{parts['project']}-pos-{parts['run']}.xyz: the forces file is read automatically"
        )
    companions = find_companion_files(path)
    forces, cells = _read_forces(companions.forces), _read_cells(companions.cell)
    settings = _read_settings(companions.restart)
    unconverged_energies = _find_unconverged_energies(companions.logs)
    constant_cell = settings.constant_cell
    if cells:
        all_cells = np.concatenate(list(cells.values()))
        if len(all_cells) > 1 and (all_cells == all_cells[0]).all():
            constant_cell = all_cells[0]
    is_periodic = any(settings.pbc)
    occurrences: Counter[int] = Counter()
    for index, atoms in enumerate(frames):
        if not is_cp2k_frame(atoms):
            raise ParseError(
                "expected `i = ..., E = ...`, as in the first frame", f"frame {index + 1}"
            )
        if index == 0 and is_periodic and not cells and constant_cell is None:
            if not _is_isolated(atoms):
                raise ParseError(
                    "is a CP2K trajectory, which does not include its cell. Add "
                    f"{companions.cell.name} or {companions.restart.name} to its directory. "
                    "For an isolated system, write the line `PERIODIC NONE` to "
                    f"{companions.restart.name}"
                )
            is_periodic = False
        step_number, energy = key = _get_step_key(atoms)
        step_cells = cells.get(step_number, [])[occurrences[step_number] :]
        occurrences[step_number] += 1
        cell = step_cells[0] if step_cells else constant_cell
        if is_periodic:
            if cell is None:
                yield NO_CELL
                continue
            atoms.cell, atoms.pbc = cell, settings.pbc
        del atoms.info["E"]
        atoms.info = settings.state | atoms.info
        if round(energy, ENERGY_DECIMALS) in unconverged_energies:
            yield UNCONVERGED.attach_geometry(atoms)
        else:
            yield attach_results(atoms, energy=energy * Hartree, forces=forces.get(key))
