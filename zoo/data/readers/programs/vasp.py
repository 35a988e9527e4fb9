"""VASP's OUTCAR and vasprun.xml. ASE parses each ionic step; this module selects the steps."""

import re
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from ase import Atoms
from ase.io.formats import open_with_compression
from ase.io.vasp import atoms_from_step, read_vasp, read_vasp_xml
from ase.io.vasp_parsers import vasp_outcar_parsers as parsers

from zoo.data.readers.block import ExcludedFrame, ParseError
from zoo.data.readers.programs.steps import (
    INCOMPLETE,
    NO_GEOMETRY,
    OVERFLOW,
    UNCONVERGED,
    Step,
    complete_step,
)
from zoo.data.readers.text import NUMBER, find_last_match, log_warning_once, open_text
from zoo.errors import summarize_error

MACHINE_LEARNED = ExcludedFrame("predicted by VASP's machine-learned force field")
FIXED_DENSITY = ExcludedFrame("not self-consistent (ICHARG of 10 or more)")

ENERGY_TITLE = "FREE ENERGIE OF THE ION-ELECTRON SYSTEM"
ENERGY_LINE_COUNT = 4  # After the title.
ITERATION = re.compile(r"-+ *Iteration *[\d*]+\( *(\d+)\)")
FINAL_ENERGY = re.compile(r"sigma->0\) *= *(-?\d+\.(\d{8}|\d+\s)|\*)")
OVERFLOWED_LABEL = re.compile(r"TOTAL-FORCE.*\n.*\n(?: +[-\d].*\n)*? +[-\d. ]*\*|TOTEN *= *\*")
STEP_PARSERS = (
    parsers.Cell,
    parsers.PositionsAndForces,
    parsers.Stress,
    parsers.Magmom,
    parsers.Magmoms,
    parsers.Energy,
)


class RunSettings(NamedTuple):
    """The INCAR tags that determine the state and the validity of a step. None if not printed."""

    nelm: float | None
    icharg: float | None
    ispin: float | None
    nupdown: float | None
    nelect: float | None
    valence: float | None  # The sum of ZVAL over the atoms.

    def find_exclusion(self, iteration_count: int) -> ExcludedFrame | None:
        if (self.icharg or 0) >= 10:
            return FIXED_DENSITY
        # VASP 5 prints "EDIFF is reached" also when it stops at NELM.
        return UNCONVERGED if self.nelm and iteration_count >= self.nelm else None

    def get_state(self) -> dict[str, float]:
        state = {}
        if self.nelect is not None and self.valence is not None:
            state["charge"] = round(float(self.valence - self.nelect), 3)
        if self.ispin == 2 and self.nupdown is not None and self.nupdown >= 0:
            state["multiplicity"] = self.nupdown + 1
        return state


def list_structure_files(outcar: Path) -> list[Path]:
    """Return the files in the directory of `outcar` that have its selective dynamics flags."""
    paths = [outcar.with_name(name) for name in ("CONTCAR", "POSCAR")]
    return [path for path in paths if path.is_file() and path.stat().st_size]


def _read_constraints(outcar: Path, symbols: list[str]) -> list[Any]:
    for path in list_structure_files(outcar):
        try:
            structure = read_vasp(path)
        except Exception as error:  # ASE raises many types for a malformed POSCAR.
            log_warning_once(path, f"its constraints cannot be read ({summarize_error(error)})")
            continue
        if list(structure.symbols) == symbols:
            return structure.constraints
    return []


def _parse_outcar_header(path: Path, lines: list[str]) -> tuple[dict[str, Any], RunSettings]:
    text = "".join(lines)
    species_parser = parsers.OutcarHeaderParser([parsers.SpeciesTypes(), parsers.IonsPerSpecies()])
    header = species_parser.build(lines)
    header["constraint"] = _read_constraints(path, header["symbols"])

    def find_value(pattern: str) -> float | None:
        # The last match, because VASP 6 first echoes the INCAR.
        return float(match[1]) if (match := find_last_match(pattern, text)) else None

    ion_counts = parsers.IonsPerSpecies().parse(0, re.findall("ions per type.*", text))["ion_types"]
    valences = re.findall(rf"ZVAL *= *({NUMBER}) +mass and valenz", text)
    if len(valences) != len(ion_counts) and (summary := find_last_match(r"^ *ZVAL *=(.*)", text)):
        valences = re.findall(r"\d+\.\d\d", summary[1])
    return header, RunSettings(
        nelm=find_value(r"NELM *= *(\d+); *NELMIN"),
        icharg=find_value(r"ICHARG *= *(\d+) +charge"),
        ispin=find_value(r"ISPIN *= *(\d) +spin"),
        nupdown=find_value(rf"NUPDOWN *= *({NUMBER}) +fix"),
        nelect=find_value(rf"NELECT *= *({NUMBER}) +total"),
        valence=np.array(valences, float) @ ion_counts
        if len(valences) == len(ion_counts)
        else None,
    )


def _split_outcar(path: Path) -> Iterator[list[str]]:
    """Yield the lines of each ionic step, and those after the last step of each run.

    A step ends with its energy, even in VASP 4 and early 5.2, which print the forces after it.
    """
    lines: list[str] = []
    energy_lines: list[str] = []  # Deferred until the end of a step that has no forces yet.
    remaining_count = None
    with open_text(path) as file:
        for line in file:
            is_new_run = line.startswith(" vasp.")  # Restarts are often concatenated.
            if energy_lines and ("LOOP+" in line or ENERGY_TITLE in line or ITERATION.search(line)):
                yield lines + energy_lines
                lines, energy_lines = [], []
            if is_new_run and lines:
                yield lines
                lines, energy_lines, remaining_count = [], [], None
            lines.append(line)
            if remaining_count is not None:
                remaining_count -= 1
            elif ENERGY_TITLE in line:
                remaining_count = ENERGY_LINE_COUNT
            if remaining_count == 0:
                remaining_count = None
                if any("TOTAL-FORCE" in previous for previous in reversed(lines)):
                    yield lines
                    lines = []
                else:
                    lines, energy_lines = (
                        lines[: -ENERGY_LINE_COUNT - 1],
                        lines[-ENERGY_LINE_COUNT - 1 :],
                    )
    yield lines


def _get_printed_positions(text: str) -> list[list[str]]:
    table = find_last_match(r"TOTAL-FORCE.*\n.*\n((?: +-?\d.*\n)+)", text)
    return [re.findall(NUMBER, row)[:3] for row in table[1].splitlines()] if table else []


def _build_outcar_geometry(
    header: dict[str, Any], cell_lines: list[str], positions: list[list[str]]
) -> Atoms | None:
    """Build a step's geometry, or return None if the cell or any coordinate is not printed."""
    if not cell_lines or [len(row) for row in positions] != [3] * len(header["symbols"]):
        return None
    return Atoms(
        header["symbols"],
        np.array(positions, dtype=float),
        cell=parsers.Cell().parse(0, cell_lines)["cell"],
        pbc=True,
        constraint=header["constraint"],
    )


def read_outcar(path: Path) -> Iterator[Step]:
    """Yield each ionic step, with `free_energy` (TOTEN) and `energy` (sigma -> 0)."""
    header: dict[str, Any] = {}
    cell_lines: list[str] = []
    last_positions: list[list[str]] = []
    # A prediction is a separate step unless an adjacent DFT step has the same positions.
    predicted_positions = None
    predicted_step: Step = MACHINE_LEARNED
    for lines in _split_outcar(path):
        text = "".join(lines)
        if "ions per type" in text and ENERGY_TITLE in text:
            header, settings = _parse_outcar_header(path, lines)
        iterations = ITERATION.findall(text)
        if ENERGY_TITLE not in text or not FINAL_ENERGY.search(lines[-1]):
            # After its last step, a finished run may iterate for linear response.
            if iterations and "General timing and accounting" not in text:
                yield INCOMPLETE
            continue
        if not header:
            raise ParseError("the OUTCAR header with `ions per type` is missing")
        if cell_table := find_last_match(r"direct lattice vectors.*\n(?:.*\n){3}", text):
            cell_lines = cell_table[0].splitlines()
        positions = _get_printed_positions(text)
        geometry = _build_outcar_geometry(header, cell_lines, positions)
        if predicted_positions not in (None, positions):
            yield predicted_step
        predicted_positions = None
        if f"ML {ENERGY_TITLE}" in text:
            predicted_positions = None if positions and positions == last_positions else positions
            predicted_step = complete_step(MACHINE_LEARNED, geometry, settings.get_state())
            continue
        last_positions = positions
        step: Step
        if "EDIFF was not reached" in text:
            step = UNCONVERGED
        elif exclusion := settings.find_exclusion(int(iterations[-1]) if iterations else 0):
            step = exclusion
        elif "TOTAL-FORCE" not in text:
            step = NO_GEOMETRY
        elif OVERFLOWED_LABEL.search(text[text.rindex("TOTAL-FORCE") :]):
            step = OVERFLOW
        else:
            parser = parsers.OutcarChunkParser(header, [parser() for parser in STEP_PARSERS])
            step = parser.build(cell_lines + lines)
        yield complete_step(step, geometry, settings.get_state())
    if predicted_positions is not None:
        yield predicted_step


def _parse_vasprun_settings(header: ElementTree.Element) -> RunSettings:
    def find_value(name: str) -> float | None:
        # The first match, because the GW section has another NELM.
        text = header.findtext(f"parameters//i[@name='{name}']", "")
        return float(text) if text.strip(" *") else None

    rows = header.findall("atominfo/array[@name='atomtypes']/set/rc")
    valences = [float(row[0].text or 0) * float(row[3].text or 0) for row in rows if len(row) > 3]
    tags = {name: find_value(name.upper()) for name in RunSettings._fields if name != "valence"}
    return RunSettings(**tags, valence=sum(valences) if valences else None)


def _count_scf_iterations(calculation: ElementTree.Element, has_linear_response: bool) -> int:
    iterations = calculation.findall("scstep")
    if has_linear_response:
        # Its iterations follow those of the SCF, of which the first and last list all terms.
        for index, iteration in enumerate(iterations[1:], start=2):
            if iteration.find("energy/i[@name='alphaZ']") is not None:
                return index
    return len(iterations)


def _iterate_root_children(path: Path) -> Iterator[ElementTree.Element | ExcludedFrame]:
    """Yield each complete child of the root, and then INCOMPLETE if the file ends in a step."""
    open_elements: list[ElementTree.Element] = []
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(("start", "end"))
    with open_with_compression(str(path), "rb") as file:
        # Without `parser.close()`, the missing end tags of an unfinished run are no error.
        while data := file.read(2**16):
            parser.feed(data)
            for event, element in parser.read_events():  # type: ignore[misc]
                assert isinstance(element, ElementTree.Element)
                if event == "start":
                    open_elements.append(element)
                    continue
                open_elements.pop()
                if len(open_elements) == 1:
                    open_elements[0].remove(element)
                    yield element
    if len(open_elements) > 1 and open_elements[1].tag == "calculation":
        # The eigenvalues and the density of states follow the labels.
        calculation = open_elements[1]
        if len(open_elements) > 2:
            calculation.remove(open_elements[2])
        yield INCOMPLETE if calculation.find("energy") is None else calculation


def _build_vasprun_geometry(
    initial_atoms: Atoms, structure: ElementTree.Element | None
) -> Atoms | None:
    """Build the geometry in `structure`, or return None if that is missing or incomplete."""
    if structure is None or "*" in "".join(structure.itertext()):
        return None
    cell, scaled_positions = (
        [(row.text or "").split() for row in structure.findall(f".//*[@name='{name}']/v")]
        for name in ("basis", "positions")
    )
    if [len(row) for row in cell + scaled_positions] != [3] * (3 + len(initial_atoms)):
        return None
    atoms = initial_atoms.copy()
    atoms.cell = np.array(cell, dtype=float)
    atoms.set_scaled_positions(np.array(scaled_positions, dtype=float))
    return atoms


def read_vasprun(path: Path) -> Iterator[Step]:
    """Yield each ionic step, with `free_energy` and `energy` (sigma -> 0)."""
    header = ElementTree.Element("modeling")
    initial_atoms: Atoms | None = None
    last_structure = None
    for element in _iterate_root_children(path):
        if isinstance(element, ExcludedFrame):
            yield element
        elif initial_atoms is None:
            header.append(element)
            for entry in element.findall("array/set/rc/c"):
                if entry.text == "X ":  # VASP truncates the symbol of xenon.
                    entry.text = "Xe"
            if element.get("name") == "initialpos":
                initial_atoms = next(read_vasp_xml(BytesIO(ElementTree.tostring(header))))
                settings = _parse_vasprun_settings(header)
                parameters = {"pstress": float(header.findtext(".//i[@name='PSTRESS']", "0"))}
                has_linear_response = "T" in header.findtext(
                    ".//i[@name='LEPSILON']", ""
                ) or header.findtext(".//i[@name='IBRION']", "").strip() in ("7", "8")
        elif element.tag == "structure":
            last_structure = element
        elif element.tag == "energy":  # Machine-learned steps have no <calculation>.
            geometry = _build_vasprun_geometry(initial_atoms, last_structure)
            yield complete_step(MACHINE_LEARNED, geometry, settings.get_state())
        elif element.tag == "calculation":
            iteration_count = _count_scf_iterations(element, has_linear_response)
            labels = [*element.findall("varray/v"), *element.findall("energy/i")]
            step: Step
            if not iteration_count:
                step = ExcludedFrame("step without SCF iterations")
            elif exclusion := settings.find_exclusion(iteration_count):
                step = exclusion
            elif any("*" in (label.text or "") for label in labels):
                step = OVERFLOW
            else:
                step = atoms_from_step(
                    element, np.empty((0, 3)), [], parameters, initial_atoms.copy()
                )
            geometry = _build_vasprun_geometry(initial_atoms, element.find("structure"))
            yield complete_step(step, geometry, settings.get_state())
