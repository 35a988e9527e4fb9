"""Readers of measured liquid properties, from JSON entries or OpenFF Evaluator's CSV format."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from zoo.data.json_files import list_entries, lowercase_keys, read_json
from zoo.data.json_keys import (
    find_similar_key,
    is_annotation,
    pop_units,
    reject_unknown_keys,
)
from zoo.data.paths import find_files
from zoo.errors import FileError, ZooError
from zoo.liquids.evaluator_table import convert_row
from zoo.liquids.properties import (
    CONDITION_UNITS,
    PROPERTIES,
    PROPERTY_ALIASES,
    describe_unit,
    find_property_name,
    normalize_name,
    normalize_unit,
)
from zoo.utils.config import Range, describe_annotation, matches_annotation

ENTRY_KEYS = (
    *("smiles", "mapped_smiles", "charges", "mole_fractions", "temperature", "pressure"),
    *("phase", "properties", "cp_ideal_gas", "units"),
)


# Checkpoint keys and seeds contain the field values of `Molecule` and `Liquid`, in this order.
class Molecule(NamedTuple):
    smiles: str
    charges: tuple[float, ...] = ()  # e, partial charges from the entry


class Liquid(NamedTuple):
    molecules: tuple[Molecule, ...]
    mole_fractions: tuple[float, ...]
    temperature: float  # K
    pressure: float  # atm


class Measurement(NamedTuple):
    path: Path
    location: str  # Such as "entry 2" or "line 7".
    liquid: Liquid
    name: str  # A key of `PROPERTIES`.
    value: float  # `value` and `uncertainty` are in the property's unit.
    uncertainty: float
    cp_ideal_gas: float | None  # J/(mol·K)

    @property
    def checkpoint_key(self) -> str:
        """The liquid and the property as JSON, independent of the location in the file."""
        return json.dumps([self.liquid, self.name])

    @property
    def is_comparable(self) -> bool:
        """False for a heat capacity without `cp_ideal_gas`, which corrects for quantum effects."""
        return self.name != "heat_capacity" or self.cp_ideal_gas is not None

    @property
    def ideal_gas_term(self) -> float:
        """The offset of the simulated value: `cp_ideal_gas` for a heat capacity, otherwise 0."""
        return (self.cp_ideal_gas or 0.0) if self.name == "heat_capacity" else 0.0


def _check_number(subject: str, value: Any, low: float, high: float = math.inf) -> None:
    annotation: Any = Annotated[float, Range(low, high)]
    if not matches_annotation(value, annotation):
        raise ZooError(f"{subject} must be {describe_annotation(annotation)}, not {value!r}")


def _parse_molecule(smiles: Any, charges: Any) -> Molecule:
    from rdkit import Chem

    from zoo.data.molecules import parse_smiles

    molecule = parse_smiles(smiles := str(smiles).strip())
    if Chem.GetFormalCharge(molecule) or len(Chem.GetMolFrags(molecule)) > 1:
        raise ZooError(
            f'"smiles" {smiles} is not one neutral molecule. A mixture requires a list of SMILES'
        )
    if charges is None:  # Entries with the same canonical SMILES share their simulations.
        return Molecule(Chem.MolToSmiles(Chem.RemoveHs(molecule)))
    if not isinstance(charges, list) or len(charges) != molecule.GetNumAtoms():
        raise ZooError(
            f'"charges" of {smiles} must list {molecule.GetNumAtoms()} values, '
            f"including hydrogens, got {charges!r:.40}"
        )
    for charge in charges:
        _check_number('each value of "charges"', charge, -10, 10)
    return Molecule(smiles, tuple(charges))


def _parse_liquid(entry: dict[str, Any]) -> Liquid:
    if not (smiles := entry.get("mapped_smiles") or entry.get("smiles")):
        raise ZooError(f'the key "smiles" is missing. The keys are: {", ".join(entry)}')
    for key in entry:
        if re.fullmatch(r"p|t|temp|(pressure|temperature)[\W_]+(?!uncertainty).*", key):
            raise ZooError(
                f'the key "{key}" is invalid. Specify the "temperature" in K and the "pressure" '
                "in atm"
            )
    reject_unknown_keys(entry, ENTRY_KEYS)
    if str(entry.get("phase", "liquid")).lower() not in ("liquid", "liquid + gas"):
        raise ZooError(f'the phase is {entry["phase"]}, but must be "liquid" or "liquid + gas"')
    charges, fractions = entry.get("charges"), entry.get("mole_fractions", [1.0])
    if not isinstance(smiles, list):
        smiles, charges = [smiles], [charges]
    charges = charges or [None] * len(smiles)
    for key, values in (("mole_fractions", fractions), ("charges", charges)):
        if not isinstance(values, list) or len(values) != len(smiles):
            raise ZooError(
                f'"{key}" must be a list of {len(smiles)} items, one per SMILES, got {values!r:.40}'
            )
    for fraction in fractions:
        _check_number('each value of "mole_fractions"', fraction, 0, 1)
    if abs(sum(fractions) - 1) > 0.005:
        raise ZooError(f'"mole_fractions" must sum to 1, not {sum(fractions):g}')
    _check_number('the "temperature" in K', entry.get("temperature"), 1, 5000)
    _check_number('the "pressure" in atm', entry.get("pressure"), 0, 20000)
    components = sorted(zip(map(_parse_molecule, smiles, charges), fractions, strict=True))
    molecules, fractions = zip(
        *((molecule, float(x)) for molecule, x in components if x), strict=True
    )
    return Liquid(molecules, fractions, float(entry["temperature"]), float(entry["pressure"]))


def _parse_value(name: str, item: Any) -> tuple[float, float]:
    """Return the value and uncertainty of the property `name`, from a number or a JSON object."""
    fields = lowercase_keys(item, name) if isinstance(item, dict) else {"value": item}
    definition, value = PROPERTIES[name], fields.get("value", math.nan)
    expected_unit = describe_unit(definition.unit)
    for quantity, unit in pop_units(fields):
        if normalize_unit(unit) != normalize_unit(definition.unit):
            subject = f"uncertainty of the {name}" if quantity == "uncertainty" else name
            raise ZooError(f"the {subject} must be {expected_unit}, not in {unit}")
    for key, field in fields.items():
        if key != "value" and not is_annotation(key, field) and "uncertainty" not in fields:
            raise ZooError(f'the {name} has the unknown key "{key}". Expected "uncertainty"')
    reject_unknown_keys(fields, ["value", "uncertainty", "unit"])
    _check_number(f"the {name} ({expected_unit})", value, *definition.valid_range)
    default = max(definition.relative_uncertainty * abs(value), definition.min_uncertainty)
    uncertainty = fields.get("uncertainty", default)
    _check_number(f"the uncertainty of the {name}", uncertainty, 1e-15)
    return value, uncertainty


def _parse_entry(
    path: Path, location: str, entry: dict[str, Any], requested_names: Sequence[str]
) -> Iterator[Measurement]:
    _check_declared_units(entry)
    liquid = _parse_liquid(entry)
    if not (properties := lowercase_keys(entry.get("properties"), '"properties"')):
        raise ZooError('"properties" must not be empty')
    cp_ideal_gas = properties.pop("cp_ideal_gas", entry.get("cp_ideal_gas"))
    if cp_ideal_gas is not None:
        cp_ideal_gas, _ = _parse_value("heat_capacity", cp_ideal_gas)
    for key, item in properties.items():
        if not (name := find_property_name(key)):
            is_misspelled = find_similar_key(normalize_name(key), [*PROPERTY_ALIASES, "cpidealgas"])
            if is_misspelled or not requested_names:
                raise ZooError(
                    f"{key[:40]!r} is not a property. Set the target's `properties` to a subset "
                    f"of {', '.join(PROPERTIES)}"
                )
        elif name in (requested_names or PROPERTIES):
            if name == "enthalpy_of_mixing" and len(liquid.molecules) < 2:
                if len(entry.get("mole_fractions", ())) > 1:
                    continue  # The pure endpoint of a composition series, where the value is 0.
                raise ZooError(
                    "enthalpy_of_mixing requires a mixture of at least 2 molecules, got 1"
                )
            yield Measurement(path, location, liquid, name, *_parse_value(name, item), cp_ideal_gas)


def _check_declared_units(fields: dict[str, Any]) -> None:
    """Remove the unit declarations from `fields`, and check that they equal the fixed units."""
    fixed_units = CONDITION_UNITS | {name: item.unit for name, item in PROPERTIES.items()}
    for quantity, unit in pop_units(fields):
        name = find_property_name(quantity) or quantity
        allowed_units = [fixed_units[name]] if name in fixed_units else fixed_units.values()
        if normalize_unit(unit) not in map(normalize_unit, allowed_units):
            raise ZooError(
                f"states the unit {unit}, but unit conversion is not supported. "
                f"Expected {' or '.join(dict.fromkeys(filter(None, allowed_units))) or 'no unit'}"
            )


def _read_file(
    path: Path, defaults: dict[str, float], requested_names: Sequence[str]
) -> Iterator[Measurement]:
    is_table = path.suffix.lower() in (".csv", ".tsv")
    if is_table:
        from zoo.data.table import read_rows  # pandas is slow to import.

        rows = read_rows(path, "component 1", lambda _: True)
        items = {source.removeprefix(f"{path}, "): row for source, row in rows}
        if not items:
            raise FileError(path, "has no rows below its header.")
    else:
        document = read_json(path)
    location = None
    try:
        if not is_table:
            file_fields = lowercase_keys(document, "the file")
            _check_declared_units(file_fields)
            reject_unknown_keys(file_fields, ["entries", "units"])
            items = {f"entry {n}": item for n, item in enumerate(list_entries(document), start=1)}
        for location, item in items.items():
            entry = convert_row(item) if is_table else lowercase_keys(item, "the entry")
            yield from _parse_entry(path, location, defaults | entry, requested_names)
    except ZooError as error:
        raise FileError(path, f"{str(error).rstrip('.')}.", location) from None


def read_measurements(
    patterns: list[str], defaults: dict[str, float], requested_names: Sequence[str] = ()
) -> list[Measurement]:
    """Read the measurements of the files that match `patterns`.

    Args:
        defaults: The `temperature` in K and `pressure` in atm of entries that omit them.
        requested_names: The properties to read. If empty, all are read.
    """
    return [m for path in find_files(patterns) for m in _read_file(path, defaults, requested_names)]
