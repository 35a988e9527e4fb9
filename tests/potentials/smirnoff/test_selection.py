"""The selection of trained values, and their priors."""

import math
import re

import pytest
import torch

from tests.potentials.smirnoff.helpers import KCAL, load_small_force_field
from zoo.errors import ConfigError

TRAIN = [
    {"section": "vdW", "attribute": "sigma", "scale": 0.1},
    {"section": "Bonds", "attribute": "k", "ids": ["b-CC"], "bounds": [100, 900]},
]


def test_priors_match_order_of_trained_parameters():
    potential = load_small_force_field(TRAIN)
    priors, parameters = potential.get_parameter_priors(), potential.list_trained_parameters()
    torch.testing.assert_close(priors.initial, torch.cat(parameters), rtol=0, atol=0)
    assert priors.scale[0] == 0.1
    assert (priors.lower[-1], priors.upper[-1]) == (100 * KCAL, 900 * KCAL)


def test_priors_are_empty_without_selection():
    assert [len(values) for values in load_small_force_field([]).get_parameter_priors()] == [0] * 4


def test_select_parameters_starts_from_current_values():
    potential = load_small_force_field(TRAIN)
    potential.trained_parameters["Bonds.k"].data[0] = 300 * KCAL
    assert potential.select_parameters(TRAIN) is potential
    priors = potential.select_parameters(TRAIN[1:]).get_parameter_priors()
    assert priors.initial.tolist() == pytest.approx([300 * KCAL])


def test_copy_initial_restores_file_values():
    potential = load_small_force_field(TRAIN)
    potential.trained_parameters["Bonds.k"].data[0] = 300 * KCAL
    expected = load_small_force_field(TRAIN).state_dict()
    torch.testing.assert_close(potential.copy_initial().state_dict(), expected, rtol=0, atol=0)


def test_torsion_bounds_accept_negative_infinity():
    potential = load_small_force_field([{"section": "ProperTorsions", "bounds": [-math.inf, None]}])
    assert potential.get_parameter_priors().lower.isneginf().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": "b-CC"}, "expected a mapping with keys among"),
        ({"section": "Bond"}, "`section` must be one of Bonds"),
        ({"attribute": "angle"}, "`attribute` must be one of k, length"),
        ({"attribute": "k2"}, "no selected Bonds parameter has the attribute k2"),
        ({"ids": ["b0"]}, "no parameter with the id 'b0'"),
        ({"scale": 0}, "`scale` must be a number of at least 1e-12"),
        ({"bounds": 1}, "`bounds` must be a list [lower, upper]"),
        ({"bounds": [-1, 1]}, "`bounds[0]` must be a number of at least 0"),
        ({"bounds": [2, 1]}, "`bounds[1]` must be a number of at least 2"),
    ],
)
def test_invalid_selector_raises_config_error(options, message):
    with pytest.raises(ConfigError, match=f"item 2: .*{re.escape(message)}") as error:
        load_small_force_field([TRAIN[0], {"section": "Bonds"} | options])
    assert error.value.field == "model.train"
