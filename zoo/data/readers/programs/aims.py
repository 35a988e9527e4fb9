"""The output of FHI-aims. ASE's reader is deprecated, and rejects unfinished runs."""

import re
from collections.abc import Iterator
from pathlib import Path

from ase import Atoms
from ase.constraints import FixCartesian
from ase.io.espresso import label_to_symbol
from ase.stress import full_3x3_to_voigt_6_stress

from zoo.data.readers.block import ParseError
from zoo.data.readers.programs.steps import (
    INCOMPLETE,
    NO_GEOMETRY,
    UNCONVERGED,
    Step,
    attach_results,
    complete_step,
)
from zoo.data.readers.text import NUMBER, find_last_match, parse_vectors, read_text

RUN_START = re.compile(r"^(?= *Invoking FHI-aims)", re.MULTILINE)
# A relaxation prints the geometry before its SCF. MD and the socket driver print it afterward.
GEOMETRY = re.compile(
    r"^ *(?:Updated atomic structure|Atomic structure.*(?P<is_preceding>preceding) time step).*\n"
    r".*\n(?P<rows>(?: *(?:(?:lattice_vector|atom|velocity|constrain_relax)\w* .*)?\n)+)",
    re.MULTILINE,
)
SCF_FAILURE = re.compile(r"SELF-CONSISTENCY CYCLE DID NOT CONVERGE|SCF cycle not converged")
SCF_STATUS = re.compile(r"Self-consistency cycle (not yet )?converged")
STRESS = r"(?:stress tensor - Symmetrized|Numerical stress tensor).*\n(?:.*\n){4}((?:.*\d.*\n){3})"


def _parse_input_geometry(text: str) -> Atoms | None:
    table = re.search(r"\| Atomic structure:.*\n.*\n((?:.*: Species.*\n)+)", text)
    if not table:
        return None
    symbols = [label_to_symbol(name) for name in re.findall(r"Species +(\S+)", table[1])]
    atoms = Atoms(symbols, parse_vectors(table[1]))
    if cell := re.search(r"\| Unit cell: *\n((?:.*\n){3})", text):
        atoms.cell, atoms.pbc = parse_vectors(cell[1]), True
    constraints = re.findall(r"constraint for atom +(\d+): +(All|[xyz]) coordinates? fixed", text)
    atoms.constraints = [
        FixCartesian(int(number) - 1, [axes in ("All", axis) for axis in "xyz"])
        for number, axes in constraints
    ]
    charge = re.search(rf"Charged system requested: Charge = *({NUMBER})", text)
    atoms.info["charge"] = float(charge[1]) if charge else 0.0
    if moment := re.search(r"^ *fixed_spin_moment +(-?[\d.]+)", text, re.MULTILINE):
        atoms.info["multiplicity"] = abs(float(moment[1])) + 1
    return atoms


def _update_geometry(previous: Atoms, rows: str) -> Atoms | None:
    """Return a copy of `previous` with the geometry in `rows`, or None if `rows` is truncated."""
    positions, cell = (
        parse_vectors("".join(re.findall(rf"^ *{keyword} .*\n", rows, re.MULTILINE)))
        for keyword in ("atom", "lattice_vector")
    )
    if len(positions) != len(previous):
        return None
    atoms = previous.copy()
    atoms.positions = positions
    if len(cell) == 3:
        atoms.cell = cell
    return atoms


def _parse_step(atoms: Atoms | None, text: str, is_finished: bool) -> Step:
    if SCF_FAILURE.search(text):
        return UNCONVERGED
    # The last block: earlier ones belong to a restart of the mixer or to a numerical stress.
    scf_text, title, summary = text.rpartition("| Total energy uncorrected")
    energy = re.search(rf"Electronic free energy *: *({NUMBER}) eV", summary)
    statuses = SCF_STATUS.findall(scf_text)
    if not title or not energy or (statuses and statuses[-1]):
        return INCOMPLETE
    if atoms is None:
        return NO_GEOMETRY if is_finished else INCOMPLETE
    table = re.search(rf"Total atomic forces.*\n((?: *\| +\d+ .*\n){{{len(atoms)}}})", summary)
    if not table and not is_finished:
        return INCOMPLETE
    atoms = atoms.copy()
    if correlated_energy := re.search(
        rf"post-s\.c\.f\. correlation calculation *: *({NUMBER})", summary
    ):
        # The printed forces are those of the SCF, so they are omitted.
        return attach_results(atoms, energy=float(correlated_energy[1]))
    if corrected_energy := re.search(rf"Total energy corrected *: *({NUMBER})", summary):
        atoms.info["energy_sigma_0"] = float(corrected_energy[1])
    stress = find_last_match(STRESS, text)
    return attach_results(
        atoms,
        energy=float(energy[1]),
        forces=parse_vectors(table[1]) if table else None,
        stress=full_3x3_to_voigt_6_stress(parse_vectors(stress[1])) if stress else None,
    )


def _read_run(text: str) -> Iterator[Step]:
    initial_atoms = _parse_input_geometry(text)
    if initial_atoms is None:
        if "Total energy uncorrected" in text:
            raise ParseError("the FHI-aims output does not print its input geometry")
        return
    atoms: Atoms | None = initial_atoms
    start = 0
    for geometry in [*GEOMETRY.finditer(text), None]:
        section = text[start : geometry.start() if geometry else None]
        updated_atoms = _update_geometry(initial_atoms, geometry["rows"]) if geometry else None
        if geometry and geometry["is_preceding"]:
            atoms, updated_atoms = updated_atoms, None
        if re.search("Begin self-consistency|Total energy uncorrected", section):
            step = _parse_step(atoms, section, bool(geometry) or "Have a nice day" in section)
            yield complete_step(step, atoms, {})
        atoms, start = updated_atoms, geometry.end() if geometry else len(text)


def read_aims(path: Path) -> Iterator[Step]:
    """Yield each step, with the electronic free energy as `energy`."""
    for run in RUN_START.split(read_text(path)):
        yield from _read_run(run)
