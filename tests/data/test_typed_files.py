"""Keys, columns and units of liquid tables, and of liquid, dimer and energy JSON."""

import json
import re

import numpy as np
import pytest

from tests.helpers import find_case
from tests.potentials.smirnoff.helpers import (
    KCAL,
    create_entry,
    generate_rattled_conformers,
    write_entries,
)
from zoo.data.entries import read_entries
from zoo.data.paths import BUNDLED_DIRECTORY
from zoo.data.read_options import ReadOptions
from zoo.errors import ZooError
from zoo.liquids.measurements import read_measurements

LIQUID = {"smiles": "CCO", "temperature": 298.15, "properties": {"density": 0.785}}
DIMER = json.loads((BUNDLED_DIRECTORY / "s22x5_sample.json").read_text())["entries"][0]
ANNOTATIONS = {
    "id": 7,
    "doi": "10.1/x",
    "solvent": "none",
    "metadata": {"runs": 3},
    "_scratch": [1],
}


def read_liquids(path, properties=()):
    return read_measurements([str(path)], {"pressure": 1.0}, properties)


def write_table(directory, columns):
    row = {"Temperature (K)": 298.15, "Component 1": "CCO", "Mole Fraction 1": 1} | columns
    row.setdefault("Density Value (g / ml)", 0.785)
    (path := directory / "table.csv").write_text(
        f"{','.join(row)}\n{','.join(map(str, row.values()))}\n"
    )
    return path


def read_dimer(directory, entry_fields, file_fields, **options):
    path = write_entries(directory / "dimers.json", DIMER | entry_fields, **file_fields)
    return read_entries([path], ReadOptions(**options))


@pytest.mark.parametrize("name", ["no_unit.csv", "square_brackets.csv"])
def test_liquid_table_accepts_bracketed_or_missing_units(name):
    values = {item.name: item.value for item in read_liquids(find_case(f"liquids/{name}"))}
    assert values == {"density": 0.785, "hvap": 42.3, "dielectric": 24.3}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("uncertainty_unit.csv", "line 2: the column 'Density Uncertainty (kg / m ** 3)' must be"),
        (
            "uncertainty_percent.csv",
            "line 2: the column 'Density Uncertainty (%)' must be in g/cm³",
        ),
        ("misspelled_key.json", 'entry 1: has the unknown key "presure"'),
    ],
)
def test_liquid_file_errors_identify_column_or_key(name, message):
    with pytest.raises(ZooError, match=re.escape(f"{name}, {message}")):
        read_liquids(find_case(f"liquids/{name}"))


@pytest.mark.parametrize(
    "column",
    [
        "Presure (kPa)",
        "P (kPa)",
        "Pressure (atm)",
        "Pressure Value (kPa)",
        "Density Std (g / ml)",
        "Applied Pressure",
        "Molar Heat Capacity",
        "Hvap (kJ / mol)",
        "Hvap Value",
        "Dielectric Constant",
        "Dielectric Value (%)",
    ],
)
def test_liquid_table_rejects_unsupported_column(tmp_path, column):
    with pytest.raises(ZooError, match=f"line 2: the column '{re.escape(column)}'"):
        read_liquids(write_table(tmp_path, {column: 20}))


def test_liquid_table_rejects_header_without_rows(tmp_path):
    (path := tmp_path / "table.csv").write_text("Temperature (K),Component 1\n")
    with pytest.raises(ZooError, match="has no rows"):
        read_liquids(path)


def test_liquid_table_accepts_extra_columns(tmp_path):
    columns = {
        "Molar Mass (g / mol)": 46.07,
        "Vapor Pressure (kPa)": 8,
        "Density Method": "pycnometer",
    }
    columns |= {"Temperature Uncertainty (K)": 0.1, "Pressure [kPa]": 202.65}
    (measurement,) = read_liquids(write_table(tmp_path, columns))
    assert (measurement.value, measurement.liquid.pressure) == (0.785, 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"properties": {"density": {"value": 0.785, "std": 1}}}, '"std"'),
        ({"properties": {"density": {"value": 0.8, "uncertainty_unit": "%"}}}, "not in %"),
        ({"properties": {"density": {"value": 0.8, "uncertainty": 1, "t": 350}}}, 'key "t"'),
        ({"properties": {"densty": 0.785}}, "'densty' is not a property"),
        ({"units": {"pressure": "kPa"}}, "states the unit kPa"),
        ({"metadata": {"pressure_unit": "bar"}}, "states the unit bar"),
        ({"applied": "500 atm"}, 'unknown key "applied"'),
        ({"hvap": 42.3}, 'unknown key "hvap"'),
        ({"smiles": "**CO**"}, "has a wildcard atom"),
        ({"phase": "gas"}, "the phase is gas"),
        ({"Temperature": 350}, 'duplicate key "temperature"'),
    ],
)
def test_liquid_json_rejects_unsupported_key(tmp_path, fields, message):
    path = write_entries(tmp_path / "liquids.json", LIQUID | fields)
    with pytest.raises(ZooError, match=f"entry 1: .*{re.escape(message)}"):
        read_liquids(path, ["density"])


def test_liquid_json_rejects_top_level_pressure_and_duplicate_key(tmp_path):
    path = write_entries(tmp_path / "liquids.json", LIQUID, pressure=500)
    with pytest.raises(ZooError, match='unknown key "pressure"'):
        read_liquids(path)
    path.write_text(path.read_text().replace('"pressure"', '"entries"'))
    with pytest.raises(ZooError, match=r'liquids\.json: has the duplicate key "entries"'):
        read_liquids(path)


def test_json_readers_accept_annotations(tmp_path):
    liquid = LIQUID | ANNOTATIONS | {"properties": {"density": {"value": 0.785} | ANNOTATIONS}}
    (measurement,) = read_liquids(write_entries(tmp_path / "liquids.json", liquid, **ANNOTATIONS))
    assert measurement.value == 0.785
    frames = read_dimer(tmp_path, ANNOTATIONS | {"energies_mp2": [0] * 5, "charge": 0}, ANNOTATIONS)
    np.testing.assert_allclose(frames.columns.energy / KCAL, DIMER["energies"])


@pytest.mark.parametrize("scope", ["entry", "file"])
@pytest.mark.parametrize(
    "declaration",
    [
        {"units": {"energy": "kJ/mol", "distance": "angstrom", "angles": "degrees"}},
        {"units": "kJ/mol"},
        {"energy_units": "kJ/mol"},
        {"metadata": {"units": {"energy": "kJ/mol"}}},
        {"metadata": {"Energy_Unit": "kJ/mol"}},
    ],
)
def test_dimer_json_converts_declared_units(tmp_path, scope, declaration):
    frames = read_dimer(tmp_path, *((declaration, {}) if scope == "entry" else ({}, declaration)))
    np.testing.assert_allclose(frames.columns.energy / KCAL * 4.184, DIMER["energies"])
    assert frames.sources[0].units.energy == "kJ/mol"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"info": {"units": "kJ per mol"}}, 'a unit under the unknown key "info"'),
        ({"energies_in": "kJ/mol"}, 'a unit under the unknown key "energies_in"'),
        ({"units": {"enrgy": "kJ/mol"}}, "the unit 'kJ/mol' for \"enrgy\""),
        ({"units": "eV", "energy_unit": "kJ/mol"}, "two units of energy: eV and kJ/mol"),
        ({"wieghts": [1] * 5}, 'misspelling of "weights"'),
        ({"charges_a": [0] * 12}, 'unknown key "charges_a"'),
        ({"dft_forces": [[0] * 72] * 5}, "--data.forces_key"),
        ({"charge": 1}, '"charge" is 1, but the SMILES has 0'),
        ({"n_atoms_a": 11}, '"n_atoms_a" is 11, but the SMILES has 3'),
    ],
)
def test_dimer_json_rejects_unsupported_key(tmp_path, fields, message):
    with pytest.raises(ZooError, match=f"dimers.json, entry 1: .*{re.escape(message)}"):
        read_dimer(tmp_path, fields, {})


def test_entry_error_has_path_and_location(tmp_path):
    frames = read_entries([write_entries(tmp_path / "a.json", DIMER, DIMER)], ReadOptions())
    error = frames.create_error(6, "is invalid.")
    assert (error.path, error.location) == (tmp_path / "a.json", "entry 2, geometry 2")
    assert str(error) == f"{frames.format_location(6)}: is invalid."


def test_read_entries_parses_multiplicity(tmp_path):
    path = write_entries(
        tmp_path / "qm.json",
        create_entry(generate_rattled_conformers("C=C"), [0.0], multiplicity=3),
    )
    assert read_entries([path], ReadOptions()).columns.spin.tolist() == [3]


@pytest.mark.parametrize(
    ("name", "frame_count"), [("s66x8.json", 528), ("torsions_ccsdt.json", 1416)]
)
def test_read_entries_accepts_extra_keys_in_public_files(real_data, name, frame_count):
    assert len(read_entries([real_data(name)], ReadOptions())) == frame_count
