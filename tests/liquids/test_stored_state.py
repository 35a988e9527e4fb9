"""The thermo state in the stored checkpoints of every format version."""

from pathlib import Path

import pytest

import zoo
from scripts.release.store_format import THERMO_TARGET
from tests.helpers import run_fit
from zoo.checkpoint.io import read_checkpoint
from zoo.checkpoint.migrations.thermo_1 import migrate_thermo_targets
from zoo.targets.registry import build_target

CHECKPOINT_PATHS = sorted(Path(__file__).parents[1].glob("stored/*/resumable/thermo.ckpt"))
each_version = pytest.mark.parametrize("path", CHECKPOINT_PATHS, ids=lambda path: path.parts[-3])


def get_thermo_state(checkpoint):
    states = checkpoint["state_dict"].values()
    (state,) = (state for state in states if isinstance(state, dict) and "first_values" in state)
    return state


def migrate_estimate_key(key):
    checkpoint = {"state_dict": {"target": {"runs": None, "first_values": {key: [1.0, 0.1]}}}}
    migrate_thermo_targets(checkpoint)
    (migrated_key,) = get_thermo_state(checkpoint)["first_values"]
    return migrated_key


@each_version
def test_migrated_keys_match_computed_keys(path):
    state, target = get_thermo_state(read_checkpoint(path)), build_target(THERMO_TARGET)
    target.attach(zoo.load("small.offxml"))
    run_keys = set(map(target.samplers["fit"].format_checkpoint_key, target.list_states()))
    assert set(state["runs"]["runs"]) == run_keys
    assert set(state["first_values"]) == {
        m.checkpoint_key for m in target.get_measurements("train")
    }


@pytest.mark.usefixtures("skip_reports")
def test_resumed_format_1_fit_preserves_initial_estimates(tmp_path):
    """`test_thermo.py` resumes a fit of the current format."""
    stored = read_checkpoint(path := CHECKPOINT_PATHS[0])
    resumed = read_checkpoint(run_fit(tmp_path, "--ckpt_path", path) / "last.ckpt")
    assert (stored["global_step"], resumed["global_step"]) == (1, 2)
    assert get_thermo_state(resumed)["first_values"] == get_thermo_state(stored)["first_values"]


def test_migration_preserves_smiles_with_branches_and_double_bonds():
    key = (
        "(Liquid(molecules=(Molecule(smiles='ClC(Cl)=O', charges=(0, -0.5)),), fractions=(1.0,), "
        "temperature=300.0, pressure=1.0), 'hvap')"
    )
    assert migrate_estimate_key(key) == '[[[["ClC(Cl)=O", [0, -0.5]]], [1.0], 300.0, 1.0], "hvap"]'


@pytest.mark.parametrize("key", ["(Liquid(molecules=", "(name, 'hvap')"])
def test_migration_rejects_non_literal_key(key):
    with pytest.raises(KeyError):
        migrate_estimate_key(key)
