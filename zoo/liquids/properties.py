"""The measurable properties of liquids, with the aliases of their names and units."""

import re
from typing import Any, NamedTuple


class Property(NamedTuple):
    unit: str
    valid_range: tuple[float, float]  # A value outside it is assumed to have a different unit.
    relative_uncertainty: float  # The default uncertainty is the larger of this and the next.
    min_uncertainty: float
    aliases: tuple[str, ...] = ()


PROPERTIES = {
    "density": Property("g/cm³", (0.05, 25.0), 0.005, 0.0, ("rho",)),
    "hvap": Property(
        "kJ/mol", (0.05, 500.0), 0.015, 0.0, ("enthalpyofvaporization", "heatofvaporization")
    ),
    "dielectric": Property("", (1.0, 1000.0), 0.1, 0.0, ("dielectricconstant", "epsilon")),
    "heat_capacity": Property("J/(mol·K)", (5.0, 5000.0), 0.05, 0.0, ("cp",)),
    "thermal_expansion": Property("1/K", (-0.01, 0.1), 0.1, 2e-5, ("alpha", "expansion")),
    "compressibility": Property("1/atm", (1e-7, 0.1), 0.1, 0.0, ("kappa",)),
    "enthalpy_of_mixing": Property("kJ/mol", (-50.0, 50.0), 0.0, 0.2, ("hmix",)),
}
UNIT_ALIASES = {
    "g/ml": "g/cm3",
    "k-1": "1/k",
    "atm-1": "1/atm",
    "j/mol/k": "j/molk",
    "j/k/mol": "j/molk",
    "g/cc": "g/cm3",
    "kelvin": "k",
} | dict.fromkeys(("1", "-", "none", "dimensionless", "unitless"), "")
CONDITION_UNITS = {"temperature": "K", "pressure": "atm"}
PROPERTY_ALIASES = {
    alias: name
    for name, definition in PROPERTIES.items()
    for alias in (name.replace("_", ""), *definition.aliases)
}


def normalize_name(name: Any) -> str:
    return re.sub(r"[\s_-]", "", str(name).lower()).replace("isation", "ization")


def find_property_name(alias: Any) -> str | None:
    """Return the key of `PROPERTIES` that `alias` refers to, or None."""
    return PROPERTY_ALIASES.get(normalize_name(alias))


def normalize_unit(unit: Any) -> str:
    text = re.sub(r"[\s()·*^.]", "", str(unit).lower()).translate(str.maketrans("³⁻¹", "3-1"))
    return UNIT_ALIASES.get(text, text)


def describe_unit(unit: str) -> str:
    return f"in {unit}" if unit else "dimensionless"
