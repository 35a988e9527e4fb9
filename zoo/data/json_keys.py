"""Validation of non-data JSON keys: unit declarations, annotations and misspellings."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from zoo.data.json_files import lowercase_keys
from zoo.data.units import ENERGY_UNITS, LENGTH_UNITS
from zoo.errors import ZooError

UNIT_KEY = re.compile(r"(?:(\w+?)[_ -]?)??units?")  # Such as units or energy_unit.
# A key with one of these words is an annotation, even if its value is a number.
ANNOTATION_WORD = re.compile(
    r"(metadata|meta|comment|note|description|name|title|label|tag|id|cid|index|number|count|n|num"
    r"|natom|source|citation|doi|cas|year|date|version|method|basis|level|reference|ref)s?"
)
ANNOTATION_KEYS = ("scales", "scale_factors", "molar_mass", "molecular_weight")
NUMERIC_TEXT = re.compile(r"\s*[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*[^\W\d]*\s*")  # Such as "500 atm".
UNIT_NAMES = {name.casefold() for name in (*ENERGY_UNITS, *LENGTH_UNITS, "kpa", "mpa", "bar")}


def split_words(key: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", key.lower())


def find_similar_key(key: str, valid_keys: Collection[str]) -> str | None:
    """Return the item of `valid_keys` that `key` probably misspells, or None."""
    return next(iter(get_close_matches(key, valid_keys, n=1, cutoff=0.8)), None)


def _walk_items(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each scalar in `value` with its innermost key, and each object with its key."""
    stack = [(key, value)]
    while stack:
        key, value = stack.pop()
        if isinstance(value, list):
            stack += [(key, item) for item in value]
            continue
        yield key, value
        if isinstance(value, dict):
            stack += [(name.lower(), item) for name, item in value.items()]


def _contains_number(value: Any) -> bool:
    return any(
        NUMERIC_TEXT.fullmatch(item) if isinstance(item, str) else type(item) in (int, float)
        for _, item in _walk_items("", value)
    )


def is_annotation(key: str, value: Any) -> bool:
    """Return True if `value` contains no number, or if `key` denotes metadata or an identifier."""
    return (
        key.startswith(("_", "#", "$"))
        or key in ANNOTATION_KEYS
        or any(map(ANNOTATION_WORD.fullmatch, split_words(key)))
        or not _contains_number(value)
    )


def pop_units(fields: dict[str, Any]) -> list[tuple[str, str]]:
    """Remove the unit declarations from `fields` and its `metadata`.

    Returns:
        Pairs of a quantity and its unit. The quantity is empty for a bare `"units": "eV"`.
    """
    scopes = [fields]
    if isinstance(fields.get("metadata"), dict):
        fields["metadata"] = lowercase_keys(fields["metadata"], '"metadata"')
        scopes.append(fields["metadata"])
    declarations: list[tuple[str, str]] = []
    for scope in scopes:
        for match in filter(None, map(UNIT_KEY.fullmatch, list(scope))):
            value = scope.pop(match[0])
            is_mapping = isinstance(value, dict) and not match[1]
            units = (
                lowercase_keys(value, f'"{match[0]}"') if is_mapping else {match[1] or "": value}
            )
            if not all(isinstance(unit, str) for unit in units.values()):
                raise ZooError(f'"{match[0]}" must specify units as strings, not {value!r}')
            declarations += units.items()
    return declarations


def reject_unknown_keys(fields: dict[str, Any], valid_keys: Collection[str]) -> None:
    """Raise ZooError for a key that is neither in `valid_keys` nor an annotation.

    An annotation must not resemble a valid key, nor declare a unit: call `pop_units` first.
    """
    for key, value in fields.items():
        if key in valid_keys:
            continue
        if suggestion := find_similar_key(key, [name for name in valid_keys if name not in fields]):
            raise ZooError(
                f'has the unknown key "{key}". It may be a misspelling of "{suggestion}"'
            )
        for name, item in _walk_items(key, value):
            is_unit_name = isinstance(item, str) and item.strip().casefold() in UNIT_NAMES
            if is_unit_name or {"unit", "units"} & set(split_words(name)):
                raise ZooError(f'has a unit under the unknown key "{key}". Move it to "units"')
        if not is_annotation(key, value):
            raise ZooError(
                f'has the unknown key "{key}". Valid keys are: {", ".join(valid_keys)}. '
                'Move other numeric values to "metadata"'
            )
