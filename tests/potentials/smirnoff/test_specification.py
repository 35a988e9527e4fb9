"""Conformance to the SMIRNOFF specification."""

import pickle
import re

import ase.io
import pytest

import zoo
from tests.helpers import find_case
from tests.potentials.smirnoff.helpers import (
    KCAL,
    SMALL_TEXT,
    compute_energies,
    generate_rattled_conformers,
    load_small_force_field,
)
from zoo.potentials.smirnoff.nagl import MODEL_FILE

ELECTROSTATICS_SECTION = re.search(r"<Electrostatics.*?/>", SMALL_TEXT)[0]
NONBONDED_TEMPLATE = """<SMIRNOFF version="0.3"><vdW version="0.4"/>
<Electrostatics version="0.4" scale14="{}"/></SMIRNOFF>"""


def load_edited_force_field(directory, old, new):
    assert old in SMALL_TEXT
    (path := directory / "edited.offxml").write_text(SMALL_TEXT.replace(old, new, 1))
    return zoo.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            'scale14="0.5"',
            'scale_14="0.5"',
            "unknown attribute scale_14. The closest match is scale14",
        ),
        (" sigma=", ' rmin_half="1 * angstrom" sigma=', "both sigma and rmin_half"),
        ("<Improper ", '<Improper periodicity2="3" ', "periodicity2 without k2"),
        ("<Improper ", '<Improper idivf="3" ', "unknown attribute idivf"),
        ('periodicity1="3"', 'periodicity1="2.5"', "periodicity1 must be an integer"),
        ("<LibraryCharge ", '<LibraryCharge charge9="0" ', "charge9 without a tagged atom 9"),
        ('<Bonds version="0.4"', '<Bonds version="9.9"', "version='9.9' is not supported"),
        (
            ELECTROSTATICS_SECTION,
            "",
            "LibraryCharges assigns charges, but there is no Electrostatics",
        ),
        ("<vdW ", '<vdW long_range_dispersion="none" ', "long_range_dispersion='none' is not"),
        ("<Constraint ", '<Constraint length="1 * angstrom" ', "unknown attribute length"),
        ("<Constraint ", "<Bond ", "Constraints contains Bond, expected Constraint"),
        ("aromaticity_model", "aromaticity", "unknown attribute aromaticity"),
        ("<vdW ", '<NAGLCharges model_file_hash="0"/><vdW ', "model_file_hash is not"),
    ],
)
def test_load_rejects_ignored_content(tmp_path, old, new, message):
    with pytest.raises(zoo.ZooError, match=rf"edited.offxml, line \d+: .*{re.escape(message)}"):
        load_edited_force_field(tmp_path, old, new)


def test_load_accepts_cosmetic_attributes(tmp_path):
    cosmetic = '<Bond parameterize="k,length" comment="refitted" parent_id="b1" '
    frames = generate_rattled_conformers("CCO")
    assert compute_energies(
        load_edited_force_field(tmp_path, "<Bond ", cosmetic), frames
    ) == compute_energies(load_small_force_field(), frames)


def test_constructor_skips_schema_validation():
    potential = load_small_force_field([], SMALL_TEXT.replace("<Bond ", '<Bond author="A" '))
    frames = generate_rattled_conformers("CCO")
    assert compute_energies(potential, frames) == compute_energies(load_small_force_field(), frames)


def test_load_compares_scale_factors_with_toolkit_tolerance(tmp_path):
    paths = [tmp_path / f"{index}.offxml" for index in range(3)]
    for path, scale in zip(paths, ("0.833333", "0.8333333333", "0.8333"), strict=True):
        path.write_text(NONBONDED_TEMPLATE.format(scale))
    assert zoo.load(paths[:2]).force_field.nonbonded["Electrostatics"].scales == (0, 0, 0.833333)
    with pytest.raises(zoo.ZooError, match=r"2.offxml, line 2: .*scale14=0.8333, but an earlier"):
        zoo.load(paths)


def test_perceived_sulfoxide_energy_matches_reference_after_pickling(real_data):
    calculator = zoo.Calculator(real_data("openff-2.2.1.offxml"))
    calculator.get_potential_energy(generate_rattled_conformers("CO")[0])
    atoms = ase.io.read(find_case("sulfoxide.xyz"))
    for evaluator in (pickle.loads(pickle.dumps(calculator)), calculator):
        assert evaluator.get_potential_energy(atoms) / KCAL == pytest.approx(6.880, abs=1e-3)


def test_calculator_supports_pickling():
    (atoms,) = generate_rattled_conformers("CCO")
    (displaced,) = generate_rattled_conformers("CCO", seed=1)
    calculator = zoo.Calculator(load_small_force_field())
    calculator.get_potential_energy(atoms)
    restored = pickle.loads(pickle.dumps(calculator))
    assert restored.get_potential_energy(displaced) == calculator.get_potential_energy(displaced)


@pytest.mark.parametrize(
    "section", ["<ToolkitAM1BCC/>", '<ToolkitAM1BCC version="0.3">\n</ToolkitAM1BCC>']
)
def test_export_files_records_nagl_charge_model(tmp_path, section):
    potential = load_edited_force_field(
        tmp_path, "</SMIRNOFF>", f"<!-- {section} -->{section}</SMIRNOFF>"
    )
    original = potential.spec["files"]["edited.offxml"]
    compute_energies(potential, generate_rattled_conformers("CCO"))  # It has library charges.
    assert potential.export_files() == {"edited.offxml": original}
    frames = generate_rattled_conformers("CC(C)C")
    expected = compute_energies(potential, frames)
    exported = potential.export_files()["edited.offxml"]
    assert re.sub("<NAGLCharges .*?/>", section, exported) == original != exported
    (tmp_path / "fitted.offxml").write_text(exported)
    reloaded = zoo.load(tmp_path / "fitted.offxml")
    assert reloaded.force_field.charge_model.attributes["model_file"] == MODEL_FILE
    assert compute_energies(reloaded, frames) == expected
