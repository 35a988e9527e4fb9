"""The output of ORCA 4 to 6.

ASE omits numerical and MP2 gradients and the steps of scans, and cclib 1.8 fails on ORCA 6.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from ase import Atoms
from ase.data import atomic_numbers
from ase.units import Bohr, Hartree

from zoo.data.readers.block import ExcludedFrame, ParseError
from zoo.data.readers.programs.steps import (
    INCOMPLETE,
    NO_GEOMETRY,
    UNCONVERGED,
    JobStep,
    Step,
    attach_results,
    complete_step,
    merge_jobs,
    parse_state,
)
from zoo.data.readers.text import (
    NUMBER,
    find_last_match,
    log_warning_once,
    parse_vectors,
    read_text,
)

GHOST_ATOMS = ExcludedFrame("ghost atoms or point charges")
COORDINATES_TITLE = "CARTESIAN COORDINATES (ANGSTROEM)"
COORDINATES = re.compile(rf".*\n-+ *\n((?: *\S+(?: +{NUMBER}){{3}} *\n)+)(?= *\n|-)")
ENERGY = re.compile(rf"^ *FINAL SINGLE POINT ENERGY +({NUMBER})(.*)\n", re.MULTILINE)
GRADIENT_ROWS = r".*\n[-\s]*?^((?: *\d+ *\w* *:.*\n)+)"
STATE = re.compile(r"Charge +\.{4} +(-?\d+)\s+Multiplicity +Mult +\.{4} +(\d+)")
SCF_STATUS = r"SCF (NOT )?CONVERGED AFTER"
OTHER_FAILURE = re.compile(
    r"POINT ENERGY.*not fully converged|iterations have NOT converged"
    r"|wavefunction IS NOT (YET|FULLY) CONVERGED"
)
# ORCA prints its settings only for the first step of a job.
LEVEL_SETTINGS = (
    r"^ *(?:Density Functional|Ab initio Hamiltonian) +Method +\.{4} +([\w-]+)",
    r"^ *Exchange Functional +Exchange +\.{4} +(\S+)",
    r"^ *Correlation Functional +Correlation +\.{4} +(\S+)",
    r"^ *Basis Dimension +Dim +\.{4} +(\d+)",
)
CORRELATION = r"^ *(MP2 TOTAL ENERGY|E\(CCSD\(T\)\)|COUPLED CLUSTER ENERGY)"


def parse_coordinates(section: str) -> Atoms | None:
    """Parse `section`, the text after `COORDINATES_TITLE`. Return None if it is truncated."""
    table = COORDINATES.match(section)
    if not table:
        return None
    symbols = [row.split()[0].rstrip(">") for row in table[1].splitlines()]  # ">" marks an ECP.
    return Atoms([atomic_numbers.get(symbol, 0) for symbol in symbols], parse_vectors(table[1]))


def _find_gradient(path: Path, section: str) -> re.Match[str] | None:
    if gradient := find_last_match(rf"^ *CARTESIAN GRADIENT{GRADIENT_ROWS}", section):
        return gradient
    gradient = find_last_match(rf"^ *The final MP2 gradient{GRADIENT_ROWS}", section)
    if gradient and re.search(rf"^Dispersion correction +{NUMBER}", section, re.MULTILINE):
        log_warning_once(
            path, "the MP2 gradient is not read, because it may lack the dispersion term"
        )
        return None
    return gradient


def _has_ghost_atoms(atoms: Atoms, section: str) -> bool:
    # The table in atomic units lists the nuclear charges.
    has_zero_charge = re.search(r"^ *\d+ \w+ +0\.0000 +\d+ ", section, re.MULTILINE)
    return bool(has_zero_charge) or not atoms.numbers.all()


def _parse_step(path: Path, section: str, is_finished: bool, is_excited: bool) -> Step:
    status = find_last_match(SCF_STATUS, section)
    if (status and status[1]) or OTHER_FAILURE.search(section):
        return UNCONVERGED
    atoms, energy_line = parse_coordinates(section), ENERGY.search(section)
    if atoms is None or not energy_line:
        return INCOMPLETE
    if _has_ghost_atoms(atoms, section):
        return GHOST_ATOMS
    gradient = _find_gradient(path, section)
    forces = -parse_vectors(gradient[1]) * Hartree / Bohr if gradient else None
    if len(atoms) != (0 if forces is None else len(forces)) and (gradient or not is_finished):
        return INCOMPLETE
    energy = float(energy_line[1])
    # The final energy of a TD-DFT spectrum includes the excitation energy of the first root.
    if not is_excited and (excitation := re.search(rf"DE\(CIS\) *= *({NUMBER})", section)):
        energy -= float(excitation[1])
    return attach_results(atoms, energy=energy * Hartree, forces=forces)


def read_orca(path: Path) -> Iterator[Step]:
    """Yield the steps of all jobs, optimizations and scans."""
    text = read_text(path)
    if re.search(r"FINAL SINGLE POINT ENERGY \((QM|MM|L-QM)", text):
        raise ParseError("ORCA's multiscale (QM/MM, ONIOM) outputs are not supported")
    has_gradient = "CARTESIAN GRADIENT" in text
    header, *sections = text.split(COORDINATES_TITLE)
    state: dict[str, int] = {}
    if match := re.search(r"(?im)^\| *\d+> *\* *(?:xyz|int|gzmt)\w* +(-?\d+) +(\d+)", header):
        state = parse_state(match)
    settings = [""] * len(LEVEL_SETTINGS)
    job_steps = []
    for index, section in enumerate(sections, start=1):
        if match := STATE.search(section):
            state = parse_state(match)
        matches = [re.search(pattern, section, re.MULTILINE) for pattern in LEVEL_SETTINGS]
        if matches[0]:
            settings = [match[1] if match else "" for match in matches]
        is_finished = index < len(sections) or "ORCA TERMINATED NORMALLY" in section
        energies = list(ENERGY.finditer(section))
        if is_finished and not energies and not re.search(SCF_STATUS, section):
            continue  # The geometry is printed again without a calculation.
        # Later energies without a table of coordinates may belong to other geometries.
        end = energies[1].start() if len(energies) > 1 else None
        step = _parse_step(path, section[:end], is_finished, is_excited=has_gradient)
        geometry = parse_coordinates(section)
        if geometry is not None and _has_ghost_atoms(geometry, section):
            geometry = None
        correlation = find_last_match(CORRELATION, section)
        method = " ".join(filter(None, [*settings[:-1], correlation and correlation[1]]))
        job_steps.append(JobStep(complete_step(step, geometry, state), f"{method}/{settings[-1]}"))
        job_steps += [
            JobStep(NO_GEOMETRY, "") for energy in energies if energy[1] != energies[0][1]
        ]
    return merge_jobs(job_steps)
