import re
from pathlib import Path

import pytest
import torch
from ase.build import molecule

import zoo
from zoo.checkpoint.io import read_checkpoint
from zoo.checkpoint.schema import SCREENER_RECIPE
from zoo.screening.module import Screening

STORED_HERON = Path(__file__).parents[1] / "stored" / "1" / "heron.ckpt"


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("recipe", "prior", "x", "`zoo.recipe.prior`: expected a number, got 'x'"),
        ("potential", "type", None, "`zoo.potential.type`: expected a string, got None"),
        ("trainer", "max_steps", [], "`zoo.trainer.max_steps`: expected an integer"),
        ("uncertainty", "means", 0, "`zoo.uncertainty.means`: expected a Tensor"),
    ],
)
def test_invalid_entry_is_named(tmp_path, section, key, value, message):
    checkpoint = read_checkpoint(STORED_HERON)
    checkpoint["zoo"][section][key] = value
    torch.save(checkpoint, tmp_path / "a.ckpt")
    with pytest.raises(zoo.ZooError, match=rf"a\.ckpt.*{re.escape(message)}"):
        read_checkpoint(tmp_path / "a.ckpt", needs_run=True)


def test_format_1_model_loads_without_data_and_recipe(tmp_path):
    checkpoint, atoms = torch.load(STORED_HERON, weights_only=True), molecule("CH3CH2OH")
    del checkpoint["zoo"]["data"], checkpoint["zoo"]["recipe"]
    torch.save(checkpoint, path := tmp_path / "a.ckpt")
    energies = [zoo.load(source, False).predict(atoms).energy for source in (path, STORED_HERON)]
    assert energies[0] == energies[1]
    with pytest.raises(zoo.ZooError, match=r"`zoo\.recipe`: expected a mapping"):
        read_checkpoint(path, needs_run=True)


def test_screener_recipe_has_schema_keys():
    assert Screening().recipe.keys() == SCREENER_RECIPE.keys()
