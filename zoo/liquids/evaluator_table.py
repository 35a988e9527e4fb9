"""Conversion of the rows of OpenFF Evaluator's CSV format to JSON entries."""

import re
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from zoo.data.json_keys import find_similar_key, is_annotation, split_words
from zoo.errors import ZooError
from zoo.liquids.properties import (
    CONDITION_UNITS,
    PROPERTIES,
    PROPERTY_ALIASES,
    describe_unit,
    find_property_name,
    normalize_name,
    normalize_unit,
)

KPA_PER_ATM = 101.325
# A column's name and its unit, in parentheses or square brackets.
COLUMN_WITH_UNIT = re.compile(r"(.*?)\s*(?:[(\[](.*)[)\]])?", re.DOTALL)
PROPERTY_COLUMN = re.compile(r"(.+) (value|uncertainty)")
COMPONENT_COLUMN = re.compile(r"(component|mole fraction) \d+")
CONDITION_SYMBOLS = {"t": "temperature", "temp": "temperature", "p": "pressure"}


@cache
def _is_possible_data_column(name: str, missing_conditions: tuple[str, ...]) -> bool:
    """Return True if the column `name` resembles a property or one of `missing_conditions`."""
    words = split_words(name)
    if words in (["uncertainty"], ["std"], ["error"]):
        return True
    if words and CONDITION_SYMBOLS.get(words[0]) in missing_conditions:
        return True
    data_names = [*PROPERTY_ALIASES, *([] if "uncertainty" in words else missing_conditions)]
    phrases = ("".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
    return any(find_similar_key(phrase, data_names) for phrase in phrases)


def convert_row(row: dict[str, str]) -> dict[str, Any]:
    """Convert a row of OpenFF Evaluator's CSV to the layout of a JSON entry."""
    entry: dict[str, Any] = {"properties": {}}
    component_fields: dict[str, Any] = {}
    extra_columns = {}
    for column, text in row.items():
        if not (text := text.strip()):
            continue
        header: Any = COLUMN_WITH_UNIT.fullmatch(column)
        name, unit = " ".join(header[1].lower().replace("_", " ").split()), header[2] or ""
        if name == "phase":
            entry[name] = text
        elif name in CONDITION_UNITS:
            expected_unit, divisor = ("kPa", KPA_PER_ATM) if name == "pressure" else ("K", 1)
            _check_column_unit(column, unit, expected_unit)
            _set_unique_field(entry, name, _parse_number(column, text) / divisor, column)
        elif match := COMPONENT_COLUMN.fullmatch(name):
            component_fields[name] = (
                text if match[1] == "component" else _parse_number(column, text)
            )
        elif (match := PROPERTY_COLUMN.fullmatch(name)) and match[1] not in CONDITION_UNITS:
            number = _parse_number(column, text)
            if match[2] == "uncertainty" and (number == 0 or np.isnan(number)):
                continue  # Both values denote a missing uncertainty.
            key = "cp_ideal_gas" if normalize_name(match[1]) == "cpidealgas" else match[1]
            if property_name := find_property_name(key.removesuffix("_ideal_gas")):
                _check_column_unit(column, unit, PROPERTIES[property_name].unit)
            _set_unique_field(entry["properties"].setdefault(key, {}), match[2], number, column)
        elif not is_annotation(name, text):
            extra_columns[column] = name
    missing_conditions = tuple(name for name in CONDITION_UNITS if name not in entry)
    for column, name in extra_columns.items():
        if _is_possible_data_column(name, missing_conditions):
            raise ZooError(
                f"the column {column!r} is unknown. Expected names such as 'Temperature (K)', "
                "'Pressure (kPa)', 'Density Value (g / ml)' and 'Density Uncertainty (g / ml)'"
            )
    indices = [name.split()[-1] for name in component_fields if name.startswith("component")]
    for index in indices:
        if f"mole fraction {index}" not in component_fields:
            raise ZooError(f"the column 'Mole Fraction {index}' is missing or empty")
    entry["smiles"] = [component_fields[f"component {index}"] for index in indices]
    entry["mole_fractions"] = [component_fields[f"mole fraction {index}"] for index in indices]
    return entry


def _parse_number(column: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ZooError(f"the column {column!r} must contain a number, not {text[:40]!r}") from None


def _check_column_unit(column: str, unit: str, expected_unit: str) -> None:
    if normalize_unit(unit) != normalize_unit(expected_unit):
        raise ZooError(
            f"the column {column!r} must be {describe_unit(expected_unit)}, "
            "with the unit in its header"
        )


def _set_unique_field(fields: dict[str, Any], key: str, value: float, column: str) -> None:
    if key in fields:
        raise ZooError(f"the column {column!r} duplicates the {key} of another column")
    fields[key] = value
