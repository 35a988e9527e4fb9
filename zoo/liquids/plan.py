"""The states and run lengths that a list of measurements requires."""

import math
from collections.abc import Iterable
from typing import Any

from zoo.errors import FileError, MissingExtraError, ZooError, format_option
from zoo.liquids.ensemble import FLUCTUATION_PROPERTIES
from zoo.liquids.measurements import Liquid, Measurement
from zoo.liquids.packing import pack_molecules
from zoo.liquids.state import State, create_liquid_state
from zoo.potentials.potential import Potential
from zoo.utils.extras import require_extra

MEAN_PICOSECONDS, FLUCTUATION_PICOSECONDS = 200.0, 1000.0  # The default run lengths.
GAS_PHASE_PROPERTIES = ("hvap", "heat_capacity")


def _list_required_states(
    measurement: Measurement, potential: Potential, molecule_count: int | None
) -> list[State]:
    """Return the liquid state of `measurement`, followed by its reference states."""
    liquid, cutoff = measurement.liquid, potential.cutoff
    state = create_liquid_state(liquid, cutoff, molecule_count)
    if len({bool(molecule.charges) for molecule in state.molecules}) > 1:
        missing = ", ".join(m.smiles for m in state.molecules if not m.charges)
        raise ZooError(
            f'"charges" must be set for all molecules of a mixture or for none: '
            f"missing for {missing}"
        )
    systems = [potential.prepare_structure(pack_molecules(gas, 0)) for gas in state.gas_states]
    has_charges = potential.capabilities.topology and any(s.charges.any() for s in systems)
    if measurement.name == "dielectric" and not has_charges:
        raise ZooError(
            "the property dielectric requires partial charges, but the potential has none. "
            "Exclude it from the target's `properties`"
        )
    if potential.capabilities.openmm and state.estimated_volume ** (1 / 3) < 2 * cutoff:
        min_count = math.ceil(state.molecule_count * (2 * cutoff) ** 3 / state.estimated_volume)
        raise ZooError(
            f"{state.molecule_count} molecules are too few for a box length of twice the cutoff "
            f"({2 * cutoff:g} Å). Increase `molecules` to at least {min_count}"
        )
    if measurement.name == "enthalpy_of_mixing":
        pure = (Liquid((m,), (1.0,), liquid.temperature, liquid.pressure) for m in state.molecules)
        return [state, *(create_liquid_state(item, cutoff, molecule_count) for item in pure)]
    if measurement.name in GAS_PHASE_PROPERTIES and measurement.is_comparable:
        return [state, *state.gas_states]
    return [state]


def plan_simulations(
    measurements: Iterable[Measurement], potential: Potential, molecule_count: int | None
) -> dict[Measurement, list[State]]:
    """Return the states that each of `measurements` requires, with its liquid first."""
    for module in ("openmm", "packmol", "pymbar", "loky"):
        require_extra("liquids", module, "A thermo target")
    states = {}
    for measurement in measurements:
        try:
            states[measurement] = _list_required_states(measurement, potential, molecule_count)
        except MissingExtraError:
            raise
        except ZooError as error:
            raise FileError(measurement.path, f"{error}.", measurement.location) from None
    return states


def compute_run_lengths(
    required_states: dict[Measurement, list[State]],
    measurements: Iterable[Measurement],
    picoseconds: float | None,
) -> dict[State, float]:
    """Return the run length of each state in ps, which is `picoseconds` if that is set.

    The default is `FLUCTUATION_PICOSECONDS` if a fluctuation property among `measurements` requires
    it, and otherwise `MEAN_PICOSECONDS`.
    """
    lengths = {
        state: picoseconds or MEAN_PICOSECONDS
        for states in required_states.values()
        for state in states
    }
    for measurement in measurements:
        if measurement.name in FLUCTUATION_PROPERTIES and not picoseconds:
            lengths |= dict.fromkeys(required_states[measurement], FLUCTUATION_PICOSECONDS)
    return lengths


def check_trainable_bond_lengths(potential: Any, states: Iterable[State]) -> None:
    """Raise ZooError if a trainable bond length is constrained in one of `states`.

    A constrained length is equal in all frames, so reweighting cannot estimate its effect.
    """
    if not potential.capabilities.topology or "Bonds.length" not in potential.selections:
        return
    trainable_rows = set(potential.selections["Bonds.length"].rows.tolist())
    for smiles in sorted({molecule.smiles for state in states for molecule in state.molecules}):
        if rows := trainable_rows & set(potential.get_topology((smiles,)).constraint_rows.tolist()):
            bond = potential.force_field.tables["Bonds.length"][min(rows)]
            raise ZooError(
                f"The length of the bond {bond.id} is "
                f"constrained in {smiles}, so reweighting cannot train it. Exclude it from "
                f"{format_option('model.train')}, or use an unconstrained force field."
            )
