"""Parsers for the Gaussian and ORCA logs of saddle searches."""

import re
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ase import Atoms

from zoo.data.readers.programs.gaussian import (
    ORIENTATION,
    find_route,
    parse_input_geometry,
    parse_orientation,
)
from zoo.data.readers.programs.orca import COORDINATES_TITLE, parse_coordinates
from zoo.errors import FileError, ZooError

MAX_BYTES = 2**30


class Outcome(StrEnum):
    """The result of a saddle search. Each value is the cause that follows a log's path."""

    CONVERGED = "converged"
    FAILED = "failed"
    UNFINISHED = "is unfinished"
    CRASHED = "terminated with an error unrelated to the search, such as input, memory or disk"
    NO_SEARCH = "contains no saddle search"


class SearchLog(NamedTuple):
    outcome: Outcome  # Of the last saddle search in the log.
    initial_atoms: Atoms | None  # The input geometry, before any computation.
    final_atoms: Atoms | None
    descriptors: dict[str, list[float]]  # One value per optimization. Energies are in hartree.


def read_log(path: Path) -> SearchLog:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ZooError(f"exceeds the size limit of {MAX_BYTES // 2**30} GB")
        text = path.read_text(encoding="utf-8", errors="replace")
        if "* O   R   C   A *" in text:
            return _parse_orca_log(text)
        if re.search(r"Entering (Gaussian System|Link 1)|Gaussian, Inc\.", text):
            return _parse_gaussian_log(text)
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}.") from None
    except ZooError as error:
        raise FileError(path, f"{error}.") from None
    raise FileError(path, "is neither a Gaussian nor an ORCA log." if text else "is empty.")


def _classify_stationary_point(frequencies: list[str]) -> Outcome:
    """Return CONVERGED if `frequencies` is empty or has exactly one imaginary (negative) value."""
    imaginary_count = sum(float(frequency) < 0 for frequency in frequencies)
    return Outcome.FAILED if frequencies and imaginary_count != 1 else Outcome.CONVERGED


# cclib is unsuitable for Gaussian: it merges chained jobs, reports an unfinished job as failed,
# and returns the final geometry as the initial one under IOp(2/9=2000), which leaks the label.
JOB_END = re.compile(r" Normal termination of Gaussian.*\n(?!(?:.*\n){0,2}.*internal job step)")
SADDLE_ROUTE = re.compile(r"\b[fp]?opt\w*\s*=?\s*(\([^)]*?)?\b(ts|qst[23]|saddle\s*=\s*1)\b")
FIRST_ENERGY = re.compile(r"SCF Done|^ Energy=|Step number|\(Enter \S*l9999", re.MULTILINE)
# The links of the optimizer, the coordinates, the SCF and the final convergence check. An error
# in any other link is unrelated to the search.
SEARCH_ERROR = re.compile(r"Error termination via Lnk1e in \S*l(103|202|502|508|716|9999)\.exe")
RESOURCE_ERROR = re.compile(r"galloc:|Erroneous (write|read)|Out-of-memory|Not enough memory")


def _parse_gaussian_input(job: str) -> Atoms | None:
    preamble = FIRST_ENERGY.split(job, maxsplit=1)[0]
    if atoms := parse_input_geometry(preamble):
        return atoms
    # The input is a Z-matrix. Only an orientation table before the first optimizer step is valid.
    table = re.search(ORIENTATION, preamble.partition("Predicted change")[0])
    return parse_orientation(table[1]) if table and "2/9=2000" not in preamble else None


def _classify_gaussian_jobs(jobs: list[str]) -> Outcome:
    search_indices = [i for i, job in enumerate(jobs) if SADDLE_ROUTE.search(find_route(job))]
    has_error = "Error termination" in jobs[-1]
    if not has_error and "Normal termination" not in jobs[-1].rstrip().rpartition("\n")[2]:
        return Outcome.UNFINISHED
    if not search_indices:
        return Outcome.CRASHED if has_error else Outcome.NO_SEARCH
    search_job = jobs[search_indices[-1]]
    if "Normal termination" not in search_job:
        is_search_error = SEARCH_ERROR.search(search_job) and not RESOURCE_ERROR.search(search_job)
        return Outcome.FAILED if is_search_error else Outcome.CRASHED
    spectrum = "".join(jobs[search_indices[-1] :]).rpartition("Harmonic frequencies")[2]
    lines = re.findall(r"(?m)^ Frequencies -- (.*)", spectrum)
    if has_error and not lines and "freq" in find_route(search_job):
        return Outcome.CRASHED
    return _classify_stationary_point(re.findall(r"-?\d+\.\d+", " ".join(lines)))


def _parse_gaussian_log(text: str) -> SearchLog:
    boundaries = [0, *(match.end() for match in JOB_END.finditer(text)), len(text)]
    first_job, *segments = (text[start:end] for start, end in pairwise(boundaries))
    # The last segment may be the epilogue of a batch scheduler.
    jobs = [first_job, *(job for job in segments if re.search("(?m)Entering Link|^ #", job))]
    outcome = _classify_gaussian_jobs(jobs)
    descriptors: dict[str, list[float]] = {"gibbs": [], "steps": [], "e0_zpe": []}
    for job in jobs:
        step_count = job.partition("Normal termination")[0].count("Step number")
        if step_count and re.search(r"\b[fp]?opt", find_route(job)):
            descriptors["steps"].append(step_count)
        for name, title in (("gibbs", "thermal Free"), ("e0_zpe", "zero-point")):
            energies = re.findall(rf"Sum of electronic and {title} Energies= *(-?\d+\.\d+)", job)
            descriptors[name] += map(float, energies[-1:])
    final_atoms = None
    if outcome != Outcome.UNFINISHED and (tables := re.findall(ORIENTATION, text)):
        final_atoms = parse_orientation(tables[-1])
    return SearchLog(outcome, _parse_gaussian_input(first_job), final_atoms, descriptors)


ORCA_ENERGY_TITLES = ("Electronic energy", "Zero point energy", "Final Gibbs free")
ORCA_ENERGY = re.compile(rf"(?m)^({'|'.join(ORCA_ENERGY_TITLES)})[a-z ]*\.{{3}} +(-?\d+\.\d+) Eh")


def _parse_orca_log(text: str) -> SearchLog:
    is_normal_exit = "ORCA TERMINATED NORMALLY" in text
    if not is_normal_exit and not re.search(r"(?i)error termination|aborting the run", text):
        return SearchLog(Outcome.UNFINISHED, None, None, {})
    sections = text.split(COORDINATES_TITLE)[1:]
    geometries = [atoms for section in sections if (atoms := parse_coordinates(section))]
    if not geometries:
        if is_normal_exit:
            raise ZooError(f"contains no {COORDINATES_TITLE} table")
        return SearchLog(Outcome.CRASHED, None, None, {})
    initial_atoms, final_atoms = (x[x.numbers > 0] for x in (geometries[0], geometries[-1]))

    _, converged, tail = text.rpartition("THE OPTIMIZATION HAS CONVERGED")
    if not re.search(r"(?im)^\| *\d+> *(![^#\n]*\b(optts|scants|neb-ts)\b|[^#\n]*ts_search)", text):
        outcome = Outcome.NO_SEARCH
    elif re.search(r"optimization did not converge|SCF NOT CONVERGED", tail):
        outcome = Outcome.FAILED
    elif converged and "VIBRATIONAL FREQUENCIES" in tail:
        spectrum = tail.rpartition("VIBRATIONAL FREQUENCIES")[2].partition("NORMAL MODES")[0]
        frequencies = re.findall(r"(?m)^ *\d+: +(-?\d+\.\d+) cm\*\*-1", spectrum)
        outcome = _classify_stationary_point(frequencies)
    else:
        outcome = Outcome.CONVERGED if converged and is_normal_exit else Outcome.CRASHED
    cycles = re.findall(r"GEOMETRY OPTIMIZATION CYCLE +(\d+)", text)
    descriptors: dict[str, list[float]] = {"steps": list(map(int, cycles[-1:]))}
    energies = dict(ORCA_ENERGY.findall(tail))  # Earlier Hessians belong to other geometries.
    if converged and len(energies) == len(ORCA_ENERGY_TITLES):
        electronic, zero_point, gibbs = (float(energies[title]) for title in ORCA_ENERGY_TITLES)
        descriptors |= {"gibbs": [round(gibbs, 6)], "e0_zpe": [round(electronic + zero_point, 6)]}
    return SearchLog(outcome, initial_atoms, final_atoms, descriptors)
