"""Errors for invalid JSON datasets and target options."""

import pytest

import zoo
from tests.helpers import SMALL_NETWORK, create_random_potential
from tests.potentials.smirnoff.helpers import (
    create_entry,
    generate_rattled_conformers,
    load_small_force_field,
    write_entries,
)
from zoo.targets import EnergyTarget
from zoo.targets.composite import CompositeLoss

ETHANOL = generate_rattled_conformers("CCO", 3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"smiles": "C(C"}, "is not a valid SMILES"),
        ({"energies": [0, 1]}, '"energies" has 2 items, expected 3'),
        ({"energies": [0, "high", 1]}, 'item 2 of "energies" is not a finite number'),
        ({"weights": [1, -1, 1]}, 'item 2 of "weights" is negative'),
        ({"smiles": "OCC"}, "contradicts the SMILES"),
        ({"smiles": "CO"}, "not 6 atoms by 3"),
        ({"dihedral": [3, 4, 5, 6]}, "are not bonded in a chain"),
        ({"weight": 2}, 'should be a list "weights"'),
        ({"conformers": []}, 'requires a non-empty list "conformers"'),
    ],
)
def test_invalid_entry_error_reports_entry_number(tmp_path, overrides, message):
    valid_entry = create_entry(ETHANOL, [1.5, 0.3, 2.3])
    path = write_entries(tmp_path / "qm.json", valid_entry, valid_entry | overrides)
    with pytest.raises(zoo.ZooError, match=f"qm.json, entry 2: .*{message}"):
        EnergyTarget(path).compute_loss(load_small_force_field())


def test_invalid_files_and_options_are_rejected(tmp_path):
    (tmp_path / "truncated.json").write_text('{"entries": [\n{"smiles": "O",')
    constant_path = write_entries(tmp_path / "constant.json", create_entry(ETHANOL, [1, 1, 1]))
    for spec, message in (
        (
            {"dataset": tmp_path / "truncated.json"},
            "truncated.json, line 2, column 16: is not valid JSON",
        ),
        ({"dataset": write_entries(tmp_path / "empty.json")}, "requires a non-empty list"),
        ({"dataset": constant_path}, 'the denominator "std" is zero'),
        ({"dataset": constant_path, "denominator": 0}, "Target 1: `denominator`"),
        (
            {"dataset": constant_path, "weight": -1},
            "Target 1: `weight` must be a number of at least 0",
        ),
        ({"dataset": "s22x5_sample.json"}, "contains dimers"),
        ({"type": "dimer", "dataset": "s22x5_sample.json", "distance_range": [20, 30]}, "empty"),
        ({"type": "dimer", "range": 3}, "has no option 'range'"),
    ):
        with pytest.raises(zoo.ZooError, match=message):
            CompositeLoss([spec]).targets[0].compute_loss(load_small_force_field())


def test_network_rejects_relative_energies_declared_as_absolute(tmp_path):
    scans = [
        create_entry(generate_rattled_conformers(smiles, 2), [0.0, 1.0])
        for smiles in ("CCO", "COC")
    ]
    path = write_entries(tmp_path / "a.json", *scans)
    with pytest.raises(zoo.ZooError, match="energy_type: relative"):
        EnergyTarget(path).compute_loss(create_random_potential(SMALL_NETWORK))


def test_hartree_energies_read_as_kcal_are_rejected(tmp_path):
    path = write_entries(
        tmp_path / "a.json",
        create_entry(generate_rattled_conformers("CCO", 3), [-154.91, -154.92, -154.90]),
    )
    with pytest.raises(zoo.ZooError, match="may be in hartree"):
        EnergyTarget(path).compute_loss(load_small_force_field())
