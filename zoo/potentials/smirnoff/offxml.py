"""Reading and parsing of .offxml files: XML elements, and quantities with units."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

import numpy as np
from ase import units

from zoo.data.paths import find_files, normalize_patterns
from zoo.errors import FileError

MAX_FILE_BYTES = 32 * 2**20
# Each unit's size in eV, Å and radians, and its exponents of energy, amount and length.
UNITS = {
    "kilocalorie": (units.kcal, (1, 0, 0)),
    "kilojoule": (units.kJ, (1, 0, 0)),
    "mole": (units.mol, (0, 1, 0)),
    "kilocalorie_per_mole": (units.kcal / units.mol, (1, -1, 0)),
    "kilojoule_per_mole": (units.kJ / units.mol, (1, -1, 0)),
    "angstrom": (1.0, (0, 0, 1)),
    "nanometer": (10.0, (0, 0, 1)),
    "radian": (1.0, (0, 0, 0)),
    "degree": (math.pi / 180, (0, 0, 0)),
    "elementary_charge": (1.0, (0, 0, 0)),
}
UNIT_ALIASES = {f"{name}s": name for name in UNITS} | {
    "kilocalories_per_mole": "kilocalorie_per_mole",
    "kilojoules_per_mole": "kilojoule_per_mole",
}
NUMBER_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
UNIT_FACTOR_PATTERN = r"\s*([*/])\s*([a-z_]+)(?:\s*\*\*\s*(-?\d))?"


class Dimension(NamedTuple):
    description: str
    exponents: tuple[int, int, int] | None  # None for a number without a unit.


ENERGY = Dimension("a molar energy", (1, -1, 0))
FORCE_CONSTANT = Dimension("a molar energy per length squared", (1, -1, -2))
LENGTH = Dimension("a length", (0, 0, 1))
ANGLE = Dimension("an angle", (0, 0, 0))
CHARGE = Dimension("a charge", (0, 0, 0))
UNITLESS = Dimension("a number without a unit", None)


@dataclass
class Element:
    """An XML element and its source location."""

    tag: str
    attributes: dict[str, str]
    file_name: str
    line_number: int
    byte_offset: int  # Of the start tag.
    children: list["Element"] = field(default_factory=list)

    def create_error(self, cause: str) -> FileError:
        return FileError(self.file_name, f"{cause}.", f"line {self.line_number}")

    def get_attribute(self, attribute: str) -> str:
        if attribute not in self.attributes:
            raise self.create_error(f"{self.tag} is missing the attribute {attribute}")
        return self.attributes[attribute]

    def parse_quantity(self, attribute: str, dimension: Dimension) -> tuple[float, float]:
        """Return the magnitude of `attribute`, and the size of its unit in eV, Å and radians."""
        text = self.get_attribute(attribute).strip()
        if match := re.fullmatch(rf"({NUMBER_PATTERN})((?:{UNIT_FACTOR_PATTERN})*)", text):
            magnitude, unit_size, exponents = float(match[1]), 1.0, np.zeros(3, dtype=int)
            for operator, name, exponent in re.findall(UNIT_FACTOR_PATTERN, match[2]):
                if (unit := UNITS.get(UNIT_ALIASES.get(name, name))) is None:
                    raise self.create_error(f"{attribute} has the unknown unit {name}")
                factor_size, factor_exponents = unit
                power = int(exponent or 1) * (1 if operator == "*" else -1)
                unit_size *= factor_size**power
                exponents += power * np.array(factor_exponents)
            has_dimension = dimension.exponents == (tuple(exponents) if match[2] else None)
            if has_dimension and math.isfinite(magnitude):
                return magnitude, unit_size
        raise self.create_error(f"{attribute} must be {dimension.description}, not {text[:60]!r}")

    def parse_value(self, attribute: str, dimension: Dimension) -> float:
        """Return the value of `attribute` in eV, Å and radians."""
        return math.prod(self.parse_quantity(attribute, dimension))


def read_files(names: str | list[str]) -> dict[str, str]:
    """Return the text of each file by file name. `names` are paths or names of public files."""
    texts: dict[str, str] = {}
    for path in find_files(normalize_patterns(names)):
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise FileError(path, f"exceeds the size limit of {MAX_FILE_BYTES // 2**20} MB.")
            if path.name in texts:
                raise FileError(
                    path, f"has the same file name as another force field file: {path.name}."
                )
            texts[path.name] = path.read_bytes().decode("utf-8")
        except OSError as error:
            raise FileError(path, f"cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise FileError(path, "is not UTF-8 text.") from None
    return texts


def parse_xml(file_name: str, text: str) -> Element:
    """Return the root element of `text`. Unlike ElementTree, Expat reports source locations."""
    parser, stack = expat.ParserCreate("utf-8"), [Element("", {}, file_name, 0, 0)]

    def push_element(tag: str, attributes: dict[str, str]) -> None:
        element = Element(
            tag, attributes, file_name, parser.CurrentLineNumber, parser.CurrentByteIndex
        )
        stack[-1].children.append(element)
        stack.append(element)
        if len(stack) > 4:
            raise element.create_error(
                f"{tag} is nested too deeply (the limit is 3 levels). A closing tag may be missing"
            )

    def reject_doctype(*_: object) -> None:
        raise FileError(file_name, "has a DOCTYPE declaration, which SMIRNOFF does not allow.")

    parser.StartElementHandler, parser.EndElementHandler = push_element, lambda _: stack.pop()
    parser.StartDoctypeDeclHandler = reject_doctype
    try:
        parser.Parse(text.encode(), True)
    except expat.ExpatError as error:
        raise FileError(file_name, f"is not valid XML: {error}.") from None
    return stack[0].children[0]
