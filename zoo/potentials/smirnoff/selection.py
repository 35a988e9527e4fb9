"""The selection of trained parameter values, with their prior scales and bounds."""

import math
from string import digits
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from zoo.data.units import ENERGY_UNITS
from zoo.errors import ConfigError, ZooError
from zoo.potentials.smirnoff.force_field import (
    SIGMA_PER_RMIN_HALF,
    TABLE_ATTRIBUTES,
    ParameterValue,
    SmirnoffForceField,
)
from zoo.utils.config import Range, check_choice, check_value

KCAL, DEGREE = ENERGY_UNITS["kcal/mol"], math.pi / 180


class TrainableAttribute(NamedTuple):
    """The display `unit` of an attribute, and its default `scale` and `bounds` in that unit."""

    unit: str
    size: float  # Of `unit`, in eV, Å and radians.
    scale: float  # The width of the prior: a typical change in a fit.
    bounds: tuple[float, float]


TORSION_K = TrainableAttribute("kcal/mol", KCAL, 0.3, (-100, 100))
TORSION_PHASE = TrainableAttribute("°", DEGREE, 20.0, (-360, 360))
TRAINABLE_ATTRIBUTES = {
    "Bonds.k": TrainableAttribute("kcal/mol/Å²", KCAL, 50.0, (10, 5000)),
    "Bonds.length": TrainableAttribute("Å", 1.0, 0.01, (0.5, 3.5)),
    "Angles.k": TrainableAttribute("kcal/mol/rad²", KCAL, 20.0, (1, 2000)),
    "Angles.angle": TrainableAttribute("°", DEGREE, 3.0, (30, 180)),
    "ProperTorsions.k": TORSION_K,
    "ProperTorsions.phase": TORSION_PHASE,
    "ImproperTorsions.k": TORSION_K,
    "ImproperTorsions.phase": TORSION_PHASE,
    "vdW.epsilon": TrainableAttribute("kcal/mol", KCAL, 0.05, (1e-6, 5)),
    "vdW.sigma": TrainableAttribute("Å", 1.0, 0.2, (0.1, 12)),
    "vdW.rmin_half": TrainableAttribute(
        "Å", SIGMA_PER_RMIN_HALF, 0.2 / SIGMA_PER_RMIN_HALF, (0.05, 7)
    ),
}
SELECTOR_KEYS = ("section", "attribute", "ids", "scale", "bounds")

RowPriors = dict[str, dict[int, list[float]]]  # By table and row: the fields of `ParameterPriors`.


class TableSelection(NamedTuple):
    """The trained `rows` of one table. The other fields are [rows] in eV, Å and radians."""

    rows: Tensor
    initial: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor


class ParameterPriors(NamedTuple):
    """The priors and bounds of all trained values, as float64 [parameters] in eV, Å and radians."""

    initial: Tensor  # The values in the files, which may lie outside user-specified bounds.
    scale: Tensor
    lower: Tensor
    upper: Tensor


def get_display_attribute(table: str, value: ParameterValue) -> TrainableAttribute:
    return TRAINABLE_ATTRIBUTES["vdW.rmin_half" if value.attribute == "rmin_half" else table]


def _convert_to_list(value: Any) -> list:
    return list(value) if isinstance(value, list | tuple) else [value]


def _parse_scale_and_bounds(selector: dict[str, Any], defaults: TrainableAttribute) -> list[float]:
    """Return the scale, the lower bound and the upper bound in eV, Å and radians."""
    scale, bounds = selector.get("scale", defaults.scale), selector.get("bounds", defaults.bounds)
    check_value("scale", scale, Annotated[float, Range(1e-12)])
    if len(_convert_to_list(bounds)) != 2:
        raise ConfigError("bounds", f"must be a list [lower, upper], not {bounds!r}.")
    low, high = (
        default if bound is None else bound
        for bound, default in zip(bounds, defaults.bounds, strict=True)
    )
    minimum = 0 if defaults.bounds[0] > 0 else -math.inf
    if not low == minimum == -math.inf:
        check_value("bounds[0]", low, Annotated[float, Range(minimum)])
    check_value("bounds[1]", high, Annotated[float, Range(low)])
    return [value * defaults.size for value in (scale, low, high)]


def _apply_selector(force_field: SmirnoffForceField, selector: Any, priors: RowPriors) -> None:
    """Add the rows that `selector`, one item of `train`, matches to `priors`."""
    if not isinstance(selector, dict) or selector.keys() - SELECTOR_KEYS:
        raise ZooError(
            f"expected a mapping with keys among {', '.join(SELECTOR_KEYS)}, got {selector!r}."
        )
    section = selector.get("section")
    check_choice("section", section, TABLE_ATTRIBUTES)
    default_names = [name for name in TABLE_ATTRIBUTES[str(section)] if name != "phase"]
    stems = [key.partition(".")[2] for key in TRAINABLE_ATTRIBUTES if key.startswith(f"{section}.")]
    for name in _convert_to_list(selector.get("attribute", default_names)):
        stem = str(name).rstrip(digits)  # A suffix, as in k2, selects one torsion term.
        check_choice("attribute", stem, stems)
        key = f"{section}.{stem}"
        table = key.replace("rmin_half", "sigma")
        table_ids = [value.id for value in force_field.tables[table]]
        ids = _convert_to_list(selector.get("ids", table_ids))
        for identifier in ids:
            if identifier not in table_ids:
                raise ZooError(f"{section} has no parameter with the id {identifier!r}.")
        initial_values = {
            row: value.value
            for row, value in enumerate(force_field.tables[table])
            if value.id in ids and name in (stem, value.attribute)
        }
        if name != stem and not initial_values:
            raise ZooError(f"no selected {section} parameter has the attribute {name}.")
        scale, low, high = _parse_scale_and_bounds(selector, TRAINABLE_ATTRIBUTES[key])
        for row, initial in initial_values.items():
            # The default bounds are extended to include the initial value.
            bounds = (
                (low, high) if "bounds" in selector else (min(low, initial), max(high, initial))
            )
            priors.setdefault(table, {})[row] = [initial, scale, *bounds]


def select_rows(
    force_field: SmirnoffForceField, train: list[dict[str, Any]]
) -> dict[str, TableSelection]:
    """Return the selection of each table. Later items of `train` override scales and bounds."""
    priors: RowPriors = {}
    for number, selector in enumerate(train, start=1):
        try:
            _apply_selector(force_field, selector, priors)
        except ZooError as error:
            raise ConfigError("model.train", f"item {number}: {error}") from None
    return {
        table: TableSelection(
            torch.tensor(list(rows)), *torch.tensor(list(rows.values()), dtype=torch.float64).T
        )
        for table, rows in priors.items()
    }
