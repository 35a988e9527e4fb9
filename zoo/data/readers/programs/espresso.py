"""The output of Quantum ESPRESSO's pw.x.

ASE parses the geometries. Its reader is not used for the labels: for a hybrid functional it reads
the first, semilocal energy, and it does not check convergence.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io import espresso
from ase.stress import full_3x3_to_voigt_6_stress

from zoo.data.readers.block import ExcludedFrame
from zoo.data.readers.programs.steps import (
    INCOMPLETE,
    OVERFLOW,
    UNCONVERGED,
    Step,
    attach_results,
    complete_step,
)
from zoo.data.readers.text import NUMBER, find_last_match, parse_vectors, read_text

RYDBERG, BOHR = espresso.units["Ry"], espresso.units["Bohr"]
RUN_START = re.compile(r"^(?= *Program PWSCF)", re.MULTILINE)
# The header, which vc-relax repeats for its final SCF, or an update of the geometry.
STEP_START = re.compile(r"^(?= *bravais-lattice index|CELL_PARAMETERS|ATOMIC_POSITIONS)", re.M)
FORCE_ROW = re.compile(r"^ *atom +\d+ +type +\d+ +force =(.*)\n", re.MULTILINE)
ACCURACY_RESOLUTION = 1e-8  # Ry
# Version 6.2 prints the input cards between these lines of the header.
HEADER_CARDS = re.compile(r"(celldm\(4\).*\n)(?:.*\n)*?(?= *crystal axes)")
RUN_END = re.compile(r"JOB DONE|^ *PWSCF +:.*CPU", re.MULTILINE)
CHARGE_UPDATE = re.compile(r"^ *FCP(?: Optimisation| Dynamics)? *:", re.MULTILINE)
VARIABLE_CHARGE = ExcludedFrame("charge changed by a constant-potential (FCP) run")


def _parse_header_state(header: str) -> dict[str, float]:
    state = {}
    electrons = re.search(
        rf"number of electrons *= *({NUMBER})(?: *\(up: *({NUMBER}), down: *({NUMBER}))?", header
    )
    table = re.search(r"atomic species +valence.*\n((?:.*\S.*\n)+)", header)
    sites = re.search(r"positions \(alat units\).*\n((?:.*tau\(.*\n)+)", header)
    if electrons and table and sites:
        valences = {row.split()[0]: float(row.split()[1]) for row in table[1].splitlines()}
        valence = sum(valences[row.split()[1]] for row in sites[1].splitlines())
        state["charge"] = round(valence - float(electrons[1]), 2)
    if electrons and electrons[2]:  # Printed if tot_magnetization is set.
        state["multiplicity"] = round(abs(float(electrons[2]) - float(electrons[3])) + 1, 2)
    return state


def _is_converged(text: str, threshold: float) -> bool:
    # With scf_must_converge=.false., pw.x reports convergence at electron_maxstep.
    accuracy = find_last_match(rf"estimated scf accuracy *< *({NUMBER})", text)
    # The threshold is printed with two digits.
    return not accuracy or float(accuracy[1]) <= 1.05 * threshold + ACCURACY_RESOLUTION


def _parse_step(atoms: Atoms, text: str, threshold: float, is_finished: bool) -> Step:
    if "convergence NOT achieved" in text:
        return UNCONVERGED
    energy = find_last_match(rf"^!+ +total energy *= *({NUMBER}) Ry", text)
    # The contributions to the forces follow the total.
    force_rows = FORCE_ROW.findall(text.partition("Forces acting on atoms")[2])[: len(atoms)]
    has_forces = len(force_rows) == len(atoms)
    if not energy or not (has_forces or is_finished):
        return INCOMPLETE
    if not _is_converged(text, threshold):
        return UNCONVERGED
    if any("*" in row for row in force_rows):
        return OVERFLOW
    forces = parse_vectors("\n".join(force_rows)) * RYDBERG / BOHR if has_forces else None
    stress = None
    if table := re.search(r"total +stress.*\n((?:.*\d.*\n){3})", text):
        pressure = np.array([re.findall(NUMBER, row)[:3] for row in table[1].splitlines()], float)
        stress = full_3x3_to_voigt_6_stress(-pressure * RYDBERG / BOHR**3)
    # With smearing, the total energy is the free energy.
    return attach_results(atoms, energy=float(energy[1]) * RYDBERG, forces=forces, stress=stress)


def _read_run(text: str) -> Iterator[Step]:
    text = HEADER_CARDS.sub(r"\1", text).replace("(a_0 units)", "(alat units)")  # As in version 4.
    has_charge_changed = False
    # An echo of the input file may precede the header.
    sections = STEP_START.split("".join(text.partition("bravais-lattice index")[1:]))[1:]
    header: dict[str, Any] = {}
    for index, section in enumerate(sections, start=1):
        is_last = index == len(sections)
        has_scf = re.search("Self-consistent Calculation|total energy +=", section)
        if is_last and not has_scf:
            return
        lines = section.splitlines()
        if section.startswith("CELL_PARAMETERS"):
            # A card without a unit refers to the alat of the run.
            has_unit = re.search("bohr|angstrom", lines[0])
            cell = espresso.get_cell_parameters(lines[:4], None if has_unit else header["alat"])[0]
        elif section.startswith("ATOMIC_POSITIONS"):
            atom_count = len(header["atoms"])
            rows = espresso.get_atomic_positions(
                lines[: atom_count + 1], atom_count, cell, header["alat"]
            )
            atoms = Atoms(header["symbols"], [row[1] for row in rows], cell=cell, pbc=True)
            atoms.constraints = espresso.convert_constraint_flags([row[2] for row in rows])
        else:
            header = espresso.parse_pwo_start(lines)
            atoms, cell, state = header["atoms"], header["cell"], _parse_header_state(section)
            threshold_match = re.search(rf"convergence threshold *= *({NUMBER})", section)
            threshold = float(threshold_match[1]) if threshold_match else np.inf
        if has_scf and has_charge_changed:
            yield VARIABLE_CHARGE
        elif has_scf:
            has_charge_changed = bool(CHARGE_UPDATE.search(section))
            step = _parse_step(
                atoms, section, threshold, not is_last or bool(RUN_END.search(section))
            )
            yield complete_step(step, atoms, state)


def read_espresso(path: Path) -> Iterator[Step]:
    for run in RUN_START.split(read_text(path)):
        yield from _read_run(run)
