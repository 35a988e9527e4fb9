"""Selection of measurements by temperature and pressure, and their train/validation split."""

import math

import numpy as np

from zoo.liquids.measurements import Measurement

CONDITION_TOLERANCES = {"temperature": 0.2, "pressure": 0.02}  # K and atm

# The requested values of "temperature" and "pressure". A missing key accepts every value.
Conditions = dict[str, list[float]]


def matches_condition(measurement: Measurement, name: str, value: float) -> bool:
    """Return True if the condition `name` of `measurement` equals `value` within its tolerance."""
    return abs(getattr(measurement.liquid, name) - value) <= CONDITION_TOLERANCES[name]


def filter_measurements(
    measurements: list[Measurement], conditions: Conditions
) -> list[Measurement]:
    """Return the `measurements` that match one of the values of every condition."""
    for name, values in conditions.items():
        measurements = [
            m for m in measurements if any(matches_condition(m, name, value) for value in values)
        ]
    return measurements


def list_unmatched_filters(
    measurements: list[Measurement], property_names: list[str], conditions: Conditions
) -> list[str]:
    """List the `property_names` and the values of `conditions` that no measurement matches."""
    return [name for name in property_names if all(m.name != name for m in measurements)] + [
        f"{name} {value:g}"
        for name, values in conditions.items()
        for value in values
        if not any(matches_condition(m, name, value) for m in measurements)
    ]


def split_measurements(
    measurements: list[Measurement], val_size: float, seed: int
) -> dict[str, list[Measurement]]:
    """Return the "train" and "val" splits. All measurements of the same molecules share a split.

    Args:
        val_size: The fraction of the liquids to validate on. At least one is left for training.
    """
    liquids = sorted({m.liquid.molecules for m in measurements})
    val_count = min(len(liquids) - 1, math.ceil(val_size * len(liquids)))
    order = np.random.RandomState(seed).permutation(len(liquids))
    val_liquids = {liquids[index] for index in order[:val_count]}
    return {
        "train": [m for m in measurements if m.liquid.molecules not in val_liquids],
        "val": [m for m in measurements if m.liquid.molecules in val_liquids],
    }
