"""Gaussian logs.

ASE stops at the first archive entry and ignores convergence and axes. cclib keeps geometries,
energies and gradients in separate lists, which do not align across chained or failed jobs.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.units import Bohr, Hartree

from zoo.data.readers.block import ParseError
from zoo.data.readers.programs.steps import (
    INCOMPLETE,
    NO_GEOMETRY,
    OVERFLOW,
    UNCONVERGED,
    JobStep,
    Step,
    attach_results,
    complete_step,
    merge_jobs,
    parse_state,
)
from zoo.data.readers.text import NUMBER, log_warning_once, parse_number, parse_vectors, read_text

ROUTE = re.compile(r"^ -{3,}\n( #.*?)\n -{3,}$", re.MULTILINE | re.DOTALL)
ORIENTATION = r"(?:Standard|Input|Z-Matrix) orientation: *\n(?:.*\n){4}(?P<atoms>(?: +\d.*\n)+)"
INPUT_ATOM_ROW = re.compile(
    r" *([A-Za-z]{1,2}|\d{1,3})\S*?[ ,]+(?:-?\d[ ,]+)?"
    + r"[ ,]+".join([r"(-?\d*\.\d*)"] * 3)
    + " *"
)
JOB_START = re.compile(r"^(?= Entering Gaussian System)|(?<=\n Normal termination)", re.MULTILINE)
STATE = re.compile(r"Charge = *(-?\d+) Multiplicity = *(\d+)(?! in fragment)")
TRANSLATION_VECTOR = -2  # Its atomic number in the tables. Dummy and ghost atoms have -1 and 0.
UNSUPPORTED_METHOD = re.compile(
    r"[ #](?:r|u|ro)?(cas(?:scf)?|eom[\w-]*|sac-?ci|bd|gvb|mp5|cis\(d\))(?=[ (/=]|$)"
)
ARCHIVED_METHOD = re.compile(r"[\\|](MP[2-5]\w*|CC\w+|Q?CI\w+)=-\d")
# The text before each total energy. Within a step, the last one is that of the requested method.
ENERGY_PREFIXES = (
    r"SCF Done: +E\(\S+\) =",
    r"Energy=(?= *\S+ +NIter)",  # Molecular mechanics, external programs, old semiempirical code.
    r"Recovered energy=",
    r"E2\(\S+\) =.* E\(\S+\) =",  # Double hybrids.
    r"E[23] ?=.* EUMP[23] ?=",
    r"E\(2\)=.* E\(MP2\)=",  # ROMP2.
    r"E4\(S?DT?Q\)=.* UMP4\(S?DT?Q\)=",
    r"DE\((?:Corr|CORR|CI|Z)\)=.*? E\((?:CORR|CI|Z)\)=",
    r"Wavefunction amplitudes converged\. E\((?:Corr|CI)\)=",
    r"(?:CCSD|QCISD)\(T\)=",
    r"ONIOM: extrapolated energy =",
    r"Counterpoise:? corrected energy =",
)
EVENT = re.compile(
    rf"^ +(?:{ORIENTATION}(?= -)"
    rf"|(?P<method>{'|'.join(ENERGY_PREFIXES)}) *(?P<energy>{NUMBER})(?=\s)"
    rf"|Total Energy, E\((?:TD|CIS)\S*\) = *(?P<excited_energy>{NUMBER})(?=\s)"
    r"|(?P<is_standard>Forces in standard orientation:\s+-+\s+)?"
    r"Center +Atomic +Forces \(Hartrees/Bohr\).*\n.*\n.*\n(?P<forces>(?: +-?\d.*\n)+)(?= -)"
    r"|(?P<unconverged>>+ Convergence criterion not met)"
    r"|(?P<failure>Convergence failure|\*MAX\. CYCLES\*))",
    re.MULTILINE,
)
INPUT_AXES, STANDARD_AXES = "input", "standard"  # `min` selects the input axes.
DISTANCE_TOLERANCE = 1e-4  # Å. The echo of the input has five decimals.


def find_route(job: str) -> str:
    return route[1].replace("\n ", "").lower() if (route := ROUTE.search(job)) else ""


def parse_orientation(table: str) -> Atoms:
    """Return the atoms of an orientation table, without dummy and ghost atoms."""
    numbers = np.array([row.split()[1] for row in table.splitlines()], dtype=int)
    vectors = parse_vectors(table)
    atoms = Atoms(numbers[numbers > 0], vectors[numbers > 0])
    for axis, vector in enumerate(vectors[numbers == TRANSLATION_VECTOR]):
        atoms.cell[axis], atoms.pbc[axis] = vector, True
    return atoms


def parse_input_geometry(text: str) -> Atoms | None:
    """Return the geometry from the echo of the input, if that is in Cartesian coordinates."""
    state = re.search(r"(?: Charge = .*Multiplicity.*\n)+(?:.*found in file.*\n)?", text)
    if not state:
        return None
    lines = re.split(r"\n *\n| Recover", text[state.end() :], maxsplit=1)[0].splitlines()
    rows = [match.groups() for line in lines if (match := INPUT_ATOM_ROW.fullmatch(line))]
    numbers = [
        int(name) if name.isdigit() else atomic_numbers.get(name.title()) for name, *_ in rows
    ]
    if not rows or len(rows) != len(lines) or not all(numbers):
        return None
    return Atoms(numbers, np.array([row[1:] for row in rows], dtype=float))


@dataclass
class StepRecord:
    """The output for one geometry. Tables are keyed by their axes: INPUT_AXES or STANDARD_AXES."""

    geometries: dict[str, Atoms] = field(default_factory=dict)
    force_tables: dict[str, str] = field(default_factory=dict)
    energy: float | None = None  # hartree
    excited_energy: float | None = None  # hartree
    method: str = ""
    is_converged: bool = True

    @property
    def geometry(self) -> Atoms | None:
        """The geometry in the input axes if printed, and otherwise in standard orientation."""
        return self.geometries.get(INPUT_AXES, self.geometries.get(STANDARD_AXES))

    @property
    def is_excited(self) -> bool:
        """Whether the step has forces, and they are those of an excited state."""
        return bool(self.force_tables) and self.excited_energy is not None


def _parse_records(job: str, route: str) -> list[StepRecord]:
    is_numerical = re.search(r"\bnumer|enonly", route) or "Numerically differentiating" in job
    has_subsystems = re.search(r"^ (ONIOM|Counterpoise): ", job, re.MULTILINE)
    records = [StepRecord()]
    has_scf_failed = False
    for event in EVENT.finditer(job):
        record = records[-1]
        if event["atoms"]:
            if record.energy is not None:
                records.append(record := StepRecord())
            axes = STANDARD_AXES if "Standard" in event[0] else INPUT_AXES
            record.geometries[axes] = parse_orientation(event["atoms"])
        elif event["energy"]:
            method = re.sub(rf"{NUMBER}|\s|(?<=E\()(RO|R|U)", "", event["method"])
            is_scf = method.startswith("SCFDone")
            if has_subsystems:
                if not method.startswith(("ONIOM", "Counterpoise")):
                    continue
                record.force_tables.clear()
            # Microiterations and numerical derivatives move atoms without an orientation table.
            elif method == record.method == "Recoveredenergy=" or (
                is_scf and (record.force_tables or (is_numerical and record.method))
            ):
                records.append(record := StepRecord())
            if is_scf:  # With SCF=XQC, a second SCF follows one that failed.
                record.is_converged, has_scf_failed = not has_scf_failed, False
            record.energy, record.method = parse_number(event["energy"]), method
        elif event["excited_energy"]:
            record.excited_energy = parse_number(event["excited_energy"])
        elif event["forces"]:
            axes = STANDARD_AXES if event["is_standard"] else INPUT_AXES
            record.force_tables[axes] = event["forces"]
        elif event["unconverged"]:
            has_scf_failed = True
        else:
            record.is_converged = False
    return records


def _has_same_distances(first: Atoms, second: Atoms) -> bool:
    return np.array_equal(first.numbers, second.numbers) and np.allclose(
        first.get_all_distances(), second.get_all_distances(), rtol=0, atol=DISTANCE_TOLERANCE
    )


def _build_step(path: Path, record: StepRecord, is_finished: bool) -> Step:
    if not record.is_converged:
        return UNCONVERGED
    if record.energy is None or not (record.force_tables or is_finished):
        return INCOMPLETE
    if not record.geometries:
        return NO_GEOMETRY
    energy = (record.excited_energy if record.is_excited else record.energy) * Hartree
    if shared_axes := record.geometries.keys() & record.force_tables.keys():
        atoms, table = record.geometries[min(shared_axes)], record.force_tables[min(shared_axes)]
        if "*" in table:
            return OVERFLOW
        rows = [row for row in table.splitlines() if re.match(r" +\d+ +[1-9]\d*[ -]", row)]
        forces = parse_vectors("\n".join(rows)) * Hartree / Bohr
        return attach_results(atoms, energy=energy, forces=forces)
    if record.force_tables:
        log_warning_once(
            path,
            "the forces of some steps are not read, because the positions are printed only in "
            "other axes (standard orientation). Run Gaussian with Geom=PrintInputOrient or NoSymm",
        )
    return attach_results(record.geometry, energy=energy)


def _read_job(
    path: Path, job: str, is_finished: bool, state: dict[str, int], basis: str
) -> Iterator[JobStep]:
    """Yield each step of `job` with its level of theory."""
    route = find_route(job)
    records = _parse_records(job, route)
    unsupported = UNSUPPORTED_METHOD.search(route)
    if {record.method[:7] for record in records if record.method} == {"SCFDone"}:
        # The archive entry reveals a correlated method that ENERGY_PREFIXES lacks.
        unsupported = unsupported or ARCHIVED_METHOD.search(job.replace("\n ", ""))
    if unsupported:
        raise ParseError(
            f"the energies of Gaussian's {unsupported[1].upper()} method are not supported. "
            "Write its geometries and energies as extxyz"
        )
    first_record = records[0]
    if INPUT_AXES not in first_record.geometries and (input_atoms := parse_input_geometry(job)):
        # Above 50 atoms there is no input orientation, but the input has the axes of the forces.
        standard_atoms = first_record.geometries.get(STANDARD_AXES)
        if standard_atoms and _has_same_distances(input_atoms, standard_atoms):
            first_record.geometries[INPUT_AXES] = input_atoms
    last_record = records[-1]
    has_no_result = last_record.energy is None and last_record.is_converged
    if has_no_result and (is_finished or not last_record.geometries):
        records.pop()  # An optimization ends by printing its last geometry again.
        if not records and last_record.geometries:
            yield JobStep(complete_step(last_record.geometry, None, state), f"/{basis}")
    for record in records:
        step = _build_step(path, record, is_finished or record is not last_record)
        method = re.sub(r"^SCFDone:E\((.*)\)=", r"\1", record.method)
        if record.is_excited:
            method += " excited"
        yield JobStep(complete_step(step, record.geometry, state), f"{method}/{basis}")


def read_gaussian(path: Path) -> Iterator[Step]:
    """Yield the steps of all jobs, with the positions in the axes of the forces."""
    job_steps: list[JobStep] = []
    state: dict[str, int] = {}
    basis = ""
    for job in JOB_START.split(read_text(path)):
        # A job that reads a checkpoint file may not repeat these.
        if match := STATE.search(job):
            state = parse_state(match)
        if match := re.search(r"Standard basis: +(\S+)|General basis read", job):
            basis = match[1] or "general"
        # Link 9999 ends an optimization that has exceeded its number of steps.
        is_finished = job.endswith("Normal termination") or "processed by link 9999" in job
        job_steps += _read_job(path, job, is_finished, state, basis)
    return merge_jobs(job_steps)
