"""The pretrained checkpoints and their model cards."""

import re
import shlex

import numpy as np
import pytest

import zoo
from scripts.release.checkpoints.cards import format_card
from scripts.release.checkpoints.recipes import RECIPES, write_qm7x
from tests.helpers import load_ethanol_frames, run_cli
from zoo.checkpoint.io import read_checkpoint
from zoo.utils.files import list_shipped_files

CHECKPOINT_PATHS = list_shipped_files("checkpoints", ".ckpt")
NUMBER_PATTERN = r"\d+\.?\d*"
REQUIRED_DATA_FILES = {
    "ethanol": "rmd17_ethanol_test_01.npz",
    "aspirin": "rmd17_aspirin_test_01.npz",
    "acetylacetone": "test_MD_600K.xyz",
    "qm7x": "qm7x_250_small.npz",
}


@pytest.mark.parametrize("name", RECIPES)
def test_checkpoint_is_small_listed_and_contains_no_paths(name, capsys):
    assert CHECKPOINT_PATHS[name].stat().st_size < 2e6
    assert "/" not in str(read_checkpoint(name)["zoo"]["data"])
    assert run_cli("models") == run_cli("models", name) == 0
    assert capsys.readouterr().out.count(RECIPES[name].summary) == 2


@pytest.mark.parametrize("name", RECIPES)
def test_model_card_matches_recomputed_errors(name, real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-compiler")
    if name in REQUIRED_DATA_FILES:
        monkeypatch.setenv("ZOO_DATA", str(real_data(REQUIRED_DATA_FILES[name]).parent))
    monkeypatch.chdir(write_qm7x(tmp_path).parent if name == "qm7x" else tmp_path)
    stored_card = CHECKPOINT_PATHS[name].with_suffix(".md").read_text()
    generated_card = format_card(CHECKPOINT_PATHS[name], RECIPES[name])
    assert re.sub(NUMBER_PATTERN, "", generated_card) == re.sub(NUMBER_PATTERN, "", stored_card)
    numbers = (
        list(map(float, re.findall(NUMBER_PATTERN, text))) for text in (generated_card, stored_card)
    )
    assert next(numbers) == pytest.approx(next(numbers), rel=0.02, abs=0.002)


@pytest.mark.parametrize("name", REQUIRED_DATA_FILES)
def test_model_card_example_command_succeeds(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-compiler")
    _, *arguments = shlex.split(RECIPES[name].summary.split("`")[1])
    assert run_cli(*arguments, "--steps", 100, "--output", tmp_path / "a.xyz") == 0


def test_ethanol_model_matches_pyscf_forces():
    """Compare the model, trained on ORCA forces, with the bundled frames' PySCF forces."""
    frames = load_ethanol_frames(100)
    forces = zoo.load("ethanol", compile=False).predict(frames).forces.detach().numpy()
    assert np.abs(forces - np.concatenate([atoms.get_forces() for atoms in frames])).mean() < 0.01
