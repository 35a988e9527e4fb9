"""Parsing of unit names, and conversion factors to eV and Å."""

from dataclasses import dataclass

from ase import units

from zoo.errors import ZooError

ENERGY_UNITS = {
    "eV": 1.0,
    "kcal/mol": units.kcal / units.mol,
    "hartree": units.Hartree,
    "kJ/mol": units.kJ / units.mol,
    "rydberg": units.Rydberg,
    "meV": 1e-3,
}
LENGTH_UNITS = {"Å": 1.0, "bohr": units.Bohr, "nm": 10.0}
PRESSURE_UNITS = {"GPa": units.GPa, "kbar": 1e3 * units.bar, "bar": units.bar}
ATM = 101325 * units.Pascal
COULOMB = units.Hartree * units.Bohr  # eV Å / e²
UNIT_ALIASES = {
    "hartree": ("ha", "eh", "hartrees", "au", "a.u."),
    "rydberg": ("ry",),
    "kcal/mol": ("kcal", "kcal/mole", "kcalmol-1", "kilocalorie_per_mole"),
    "kJ/mol": ("kj", "kj/mole", "kjmol-1", "kilojoule_per_mole"),
    "Å": ("a", "ang", "angstrom", "angstroms", "ångström"),
    "bohr": ("a0", "bohrs", "au", "a.u."),
    "nm": ("nanometer", "nanometre"),
}


def _parse_unit(text: str, factors: dict[str, float], quantity: str) -> str:
    """Return the canonical name in `factors` of the unit `text`."""
    normalized = text.casefold().replace(" ", "")
    for name in factors:
        if normalized == name.casefold() or normalized in UNIT_ALIASES.get(name, ()):
            return name
    raise ZooError(f"{text!r} is not a unit of {quantity}. Use one of {', '.join(factors)}.")


def parse_energy_unit(text: str) -> str:
    return _parse_unit(text, ENERGY_UNITS, "energy")


def parse_length_unit(text: str) -> str:
    return _parse_unit(text, LENGTH_UNITS, "length")


def parse_force_unit(text: str) -> str:
    energy, _, length = text.rpartition("/")
    if not energy:
        raise ZooError(f"{text!r} is not a unit of force. Use ENERGY/LENGTH, such as hartree/bohr.")
    return f"{parse_energy_unit(energy)}/{parse_length_unit(length)}"


def parse_stress_unit(text: str) -> str:
    energy, separator, length = text.rpartition("/")
    if separator and length.endswith(("3", "³")):
        return f"{parse_energy_unit(energy)}/{parse_length_unit(length[:-1].rstrip('^*'))}³"
    return _parse_unit(text, PRESSURE_UNITS, "pressure or energy density (such as eV/A3)")


@dataclass(frozen=True)
class Units:
    """The units of one file, by their canonical names."""

    energy: str
    length: str
    force: str
    stress: str

    @property
    def to_ev(self) -> float:
        return ENERGY_UNITS[self.energy]

    @property
    def to_angstrom(self) -> float:
        return LENGTH_UNITS[self.length]

    @property
    def to_ev_per_angstrom(self) -> float:
        energy, _, length = self.force.rpartition("/")
        return ENERGY_UNITS[energy] / LENGTH_UNITS[length]

    @property
    def to_ev_per_cubic_angstrom(self) -> float:
        if self.stress in PRESSURE_UNITS:
            return PRESSURE_UNITS[self.stress]
        energy, _, length = self.stress.removesuffix("³").rpartition("/")
        return ENERGY_UNITS[energy] / LENGTH_UNITS[length] ** 3
