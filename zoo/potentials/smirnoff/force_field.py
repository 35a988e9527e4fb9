"""The contents of .offxml files: SMIRKS patterns by section, and tables of parameter values."""

import re
from collections import defaultdict
from itertools import count, takewhile
from typing import NamedTuple

from rdkit import Chem, rdBase

from zoo.errors import FileError
from zoo.potentials.smirnoff.offxml import (
    ANGLE,
    CHARGE,
    ENERGY,
    FORCE_CONSTANT,
    LENGTH,
    UNITLESS,
    Dimension,
    Element,
    parse_xml,
)

SIGMA_PER_RMIN_HALF = 2 ** (5 / 6)
COMPATIBILITY_TOLERANCE = 1e-5  # As in the OpenFF Toolkit, for scale factors and lengths in Å.
BONDED_ATOM_COUNTS = {"Bonds": 2, "Angles": 3, "ProperTorsions": 4, "ImproperTorsions": 4}
TAGGED_ATOM_COUNTS = {**BONDED_ATOM_COUNTS, "Constraints": 2, "vdW": 1}

Choices = dict[str, tuple[str, ...]]  # The supported values of each XML attribute.

ROOT_CHOICES: Choices = {"aromaticity_model": ("OEAroModel_MDL",), "version": ("0.3",)}
TORSION_CHOICES: Choices = {"potential": ("k*(1+cos(periodicity*theta-phase))",)}
SECTION_CHOICES: dict[str, Choices] = {
    "Constraints": {},
    "Bonds": {"potential": ("harmonic", "(k/2)*(r-length)^2")},
    "Angles": {"potential": ("harmonic", "(k/2)*(theta-angle)^2")},
    "ProperTorsions": TORSION_CHOICES,
    "ImproperTorsions": TORSION_CHOICES,
    "vdW": {
        "potential": ("Lennard-Jones-12-6",),
        "combining_rules": ("Lorentz-Berthelot",),
        "method": ("cutoff",),
        "periodic_method": ("cutoff",),
        "nonperiodic_method": ("no-cutoff",),
    },
    "Electrostatics": {
        "method": ("PME",),
        "periodic_potential": ("Ewald3D-ConductingBoundary", "PME"),
        "nonperiodic_potential": ("Coulomb",),
        "exception_potential": ("Coulomb",),
    },
    "LibraryCharges": {},
    "ToolkitAM1BCC": {},
    "NAGLCharges": {},
}
# Each of these attributes has a table, which is named like "Bonds.k".
TABLE_ATTRIBUTES = {
    "Bonds": {"k": FORCE_CONSTANT, "length": LENGTH},
    "Angles": {"k": ENERGY, "angle": ANGLE},
    "ProperTorsions": {"k": ENERGY, "phase": ANGLE},
    "ImproperTorsions": {"k": ENERGY, "phase": ANGLE},
    "vdW": {"epsilon": ENERGY, "sigma": LENGTH},
}


class ParameterValue(NamedTuple):
    """One row of a parameter table, and the XML attribute that defines it."""

    id: str
    element: Element
    attribute: str  # Such as k2 or rmin_half.
    value: float  # In eV, Å and radians.
    unit_size: float  # The ratio of `value` to the magnitude in the file.


class SmirksParameter(NamedTuple):
    id: str
    pattern: Chem.Mol
    tagged_atoms: list[int]  # Atom indices in `pattern`, ordered by tag.
    rows: range  # In the tables of its section. A torsion has one row per Fourier term.
    values: list[float]  # Library charges in e, or a constraint distance in Å.


class NonbondedSettings(NamedTuple):
    scales: tuple[float, ...]  # Of 1-2, 1-3 and 1-4 pairs.
    cutoff: float  # Å
    switch_width: float  # Å


class SmirnoffForceField:
    """The merged contents of `files`, which maps names to text. Later parameters take priority."""

    def __init__(self, files: dict[str, str]) -> None:
        self.parameters: dict[str, list[SmirksParameter]] = defaultdict(list)
        self.tables: dict[str, list[ParameterValue]] = {
            f"{section}.{name}": [] for section, names in TABLE_ATTRIBUTES.items() for name in names
        }
        # By torsion section and row. A divisor of 0 is idivf="auto", which depends on the molecule.
        self.periodicities: dict[str, list[float]] = defaultdict(list)
        self.divisors: dict[str, list[float]] = defaultdict(list)
        self.nonbonded: dict[str, NonbondedSettings] = {}
        self.charge_model: Element | None = None
        for name, text in files.items():
            root = parse_xml(name, text)
            if root.tag != "SMIRNOFF":
                raise root.create_error(f"the root element is {root.tag}, expected SMIRNOFF")
            _check_choices(root, ROOT_CHOICES)
            for section in root.children:
                if section.tag not in ("Author", "Date"):
                    self._add_section(section)
        if "vdW" not in self.nonbonded:
            raise FileError(", ".join(files), "has no vdW section.")

    def _add_section(self, section: Element) -> None:
        tag = section.tag
        if tag not in SECTION_CHOICES:
            raise section.create_error(
                f"the section {tag} is not supported. Expected one of {', '.join(SECTION_CHOICES)}"
            )
        _check_choices(section, SECTION_CHOICES[tag])
        if tag in ("vdW", "Electrostatics"):
            settings = _parse_nonbonded_settings(section)
            _check_compatibility(section, settings, self.nonbonded.setdefault(tag, settings))
        if tag == "NAGLCharges" or (tag == "ToolkitAM1BCC" and not self.charge_model):
            self.charge_model = section
        for element in section.children:
            self._add_parameter(section, element)

    def _add_parameter(self, section: Element, element: Element) -> None:
        smirks, attributes, tag = element.get_attribute("smirks"), element.attributes, section.tag
        with rdBase.BlockLogs():
            pattern = Chem.MolFromSmarts(smirks)
        if pattern is None:
            raise element.create_error(f"{smirks!r} is not a valid SMIRKS")
        atom_map = {a.GetAtomMapNum(): a.GetIdx() for a in pattern.GetAtoms() if a.GetAtomMapNum()}
        map_numbers = list(range(1, TAGGED_ATOM_COUNTS.get(tag, len(atom_map) or 1) + 1))
        if sorted(atom_map) != map_numbers:
            raise element.create_error(f"{smirks!r} must have the atom tags {map_numbers}")
        if names := [name for name in attributes if "bondorder" in name]:
            raise element.create_error(
                f"parameters that depend on the bond order are not supported: got {names[0]}"
            )
        identifier = attributes.get("id") or attributes.get("name") or smirks
        rows, values = range(0), []
        if tag in TABLE_ATTRIBUTES:
            rows = self._add_rows(section, element, identifier)
        elif tag == "LibraryCharges":
            values = [element.parse_value(f"charge{number}", CHARGE) for number in map_numbers]
        elif tag == "Constraints" and "distance" in attributes:
            values = [element.parse_value("distance", LENGTH)]
        atoms = [atom_map[number] for number in map_numbers]
        self.parameters[tag].append(SmirksParameter(identifier, pattern, atoms, rows, values))

    def _add_rows(self, section: Element, element: Element, identifier: str) -> range:
        """Append the values of `element` to the tables of `section`, and return their rows."""
        suffixes, tag, attributes = [""], section.tag, element.attributes
        if tag.endswith("Torsions"):
            suffixes = ["1", *takewhile(lambda n: f"k{n}" in attributes, map(str, count(2)))]
            if count_torsion_terms(element) > len(suffixes):
                raise element.create_error(f"the attribute k{len(suffixes) + 1} is missing")
            for suffix in suffixes:
                periodicity = element.parse_value(f"periodicity{suffix}", UNITLESS)
                self.periodicities[tag].append(periodicity)
                self.divisors[tag].append(_parse_divisor(section, element, suffix))
        for name, dimension in TABLE_ATTRIBUTES[tag].items():
            table = self.tables[f"{tag}.{name}"]
            table += [_parse_row(identifier, element, name + n, dimension) for n in suffixes]
        return range(len(table) - len(suffixes), len(table))


def count_torsion_terms(element: Element) -> int:
    return sum(bool(re.fullmatch(r"k\d+", name)) for name in element.attributes)


def _check_choices(element: Element, choices: Choices) -> None:
    for attribute, supported in choices.items():
        value = element.attributes.get(attribute, supported[0])
        if value.replace(" ", "").casefold() not in map(str.casefold, supported):
            raise element.create_error(
                f"{element.tag} with {attribute}={value!r} is not supported. "
                f"Expected {' or '.join(supported)}"
            )


def _check_compatibility(
    section: Element, settings: NonbondedSettings, previous: NonbondedSettings
) -> None:
    names = ("scale12", "scale13", "scale14", "cutoff", "switch_width")
    values = [(*scales, *lengths) for scales, *lengths in (settings, previous)]
    for name, value, expected in zip(names, *values, strict=True):
        if abs(value - expected) > COMPATIBILITY_TOLERANCE:
            raise section.create_error(
                f"{section.tag} has {name}={value:g}, but an earlier section has {expected:g}"
            )


def _parse_row(
    identifier: str, element: Element, attribute: str, dimension: Dimension
) -> ParameterValue:
    factor = 1.0
    if attribute == "sigma" and "rmin_half" in element.attributes:
        attribute, factor = "rmin_half", SIGMA_PER_RMIN_HALF
    magnitude, unit_size = element.parse_quantity(attribute, dimension)
    if magnitude < 0 and (dimension == LENGTH or attribute == "epsilon"):
        raise element.create_error(f"{attribute} must be non-negative, not {magnitude:g}")
    value = magnitude * unit_size * factor
    return ParameterValue(identifier, element, attribute, value, unit_size * factor)


def _parse_divisor(section: Element, element: Element, suffix: str) -> float:
    """Return the `idivf` of the torsion term `suffix`, or 0 for "auto"."""
    for source, attribute in ((element, f"idivf{suffix}"), (section, "default_idivf")):
        if source.attributes.get(attribute, "auto") != "auto":
            if (divisor := source.parse_value(attribute, UNITLESS)) <= 0:
                raise source.create_error(f"{attribute} must be positive, not {divisor:g}")
            return divisor
    return 0.0


def _parse_nonbonded_settings(section: Element) -> NonbondedSettings:
    is_vdw = section.tag == "vdW"

    def parse_setting(attribute: str, default: float, dimension: Dimension = UNITLESS) -> float:
        if attribute not in section.attributes:
            return default
        return round(section.parse_value(attribute, dimension), 10)

    defaults = {"scale12": 0.0, "scale13": 0.0, "scale14": 0.5 if is_vdw else 0.8333333333}
    scales = tuple(map(parse_setting, defaults, defaults.values()))
    cutoff = parse_setting("cutoff", 9, LENGTH)
    switch_width = parse_setting("switch_width", int(is_vdw), LENGTH)
    if (scale15 := parse_setting("scale15", 1)) != 1 or (switch_width and not is_vdw):
        raise section.create_error(
            "scale15 must be 1, and switch_width must be 0 in Electrostatics, "
            f"got {scale15=:g} and {switch_width=:g}"
        )
    if not 0 <= switch_width < cutoff <= 30:
        raise section.create_error(
            f"expected 0 <= switch_width < cutoff <= 30 Å, got {switch_width=:g} and {cutoff=:g}"
        )
    return NonbondedSettings(scales, cutoff, switch_width)
