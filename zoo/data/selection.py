"""Selection of frames by electronic state, and detection of isolated atoms."""

import numpy as np

from zoo.data.frames import Frames, Subset
from zoo.errors import FileError, format_option

ANY = "any"
MIN_ISOLATED_CELL_LENGTH = 7.0  # Å, between the periodic images of an isolated atom

StateFilter = float | str | None  # The value to select, ANY, or None to require a single value.


def select_all_frames(frames: Frames) -> Subset:
    return Subset(frames, np.arange(len(frames)))


def mask_isolated_atoms(frames: Frames) -> np.ndarray:
    """Return a mask [frames] of the frames that consist of one isolated neutral atom."""
    columns = frames.columns
    mask = (columns.sizes == 1) & (columns.charge == 0)
    lengths = np.linalg.norm(columns.cell[mask], axis=2)
    mask[mask] = ((lengths > MIN_ISOLATED_CELL_LENGTH) | ~columns.pbc[mask]).all(axis=1)
    return mask


def mask_isolated_atom_references(frames: Frames) -> np.ndarray:
    """Return a mask [frames] of the isolated neutral atoms that have an energy label."""
    return mask_isolated_atoms(frames) & frames.columns.has_energy


def get_isolated_atom_energies(frames: Frames) -> dict[int, float]:
    """Return the lowest isolated-atom energy in eV, by atomic number."""
    energies: dict[int, float] = {}
    for index in np.flatnonzero(mask_isolated_atom_references(frames)):
        number = frames.get_atomic_numbers(index).item()
        energies[number] = min(float(frames.columns.energy[index]), energies.get(number, np.inf))
    return energies


def _get_state_values(subset: Subset, quantity: str) -> np.ndarray:
    """Return the charges or spins [frames], with NaN if unspecified and for isolated atoms."""
    values = getattr(subset.frames.columns, quantity)
    return np.where(mask_isolated_atoms(subset.frames), np.nan, values)[subset.indices]


def fill_unspecified_spins(subset: Subset, spins: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Replace NaN in `spins` [frames] by the lowest spin, in the notation of `examples`."""
    frames, indices = subset.frames, subset.indices
    proton_counts = frames.compositions @ np.arange(frames.compositions.shape[1])
    electron_counts = proton_counts[frames.formula_ids[indices]] - frames.columns.charge[indices]
    is_doublet = (electron_counts.round() % 2 == 1) & ~frames.columns.is_periodic[indices]
    min_spins = np.where(is_doublet, 0.5 if 0.5 in examples else 2, 0 if 0 in examples else 1)
    return np.where(np.isnan(spins) & ~mask_isolated_atoms(frames)[indices], min_spins, spins)


def find_common_state(subset: Subset, quantity: str) -> float | None:
    """Return the charge or spin of `subset`, or None unless exactly one value is specified."""
    values = _get_state_values(subset, quantity)
    unique_values = np.unique(values[~np.isnan(values)])
    return float(unique_values[0]) if len(unique_values) == 1 else None


def select_state(
    subset: Subset, quantity: str, requested: StateFilter, fills_spins: bool = True
) -> Subset:
    """Select the frames with the `requested` total charge or spin, which is not a model input.

    Args:
        quantity: "charge" or "spin".
        fills_spins: If True, a frame without a spin has the lowest spin, provided that other
            frames specify one. If False, it matches every spin.
    """
    values = _get_state_values(subset, quantity)
    if requested == ANY or np.isnan(values).all():
        return subset
    if quantity == "spin" and fills_spins:
        values = fill_unspecified_spins(subset, values, values)
    is_specified = ~np.isnan(values)
    # Adding 0.0 converts -0.0 to 0.0.
    unique_values, counts = np.unique(values[is_specified] + 0.0, return_counts=True)
    histogram = ", ".join(f"{v:g} in {n}" for v, n in zip(unique_values, counts, strict=True))
    if requested is None:
        if len(unique_values) == 1:
            return subset
        option = format_option(f"data.{quantity}")
        raise subset.frames.create_error(
            subset.indices[is_specified & (values != values[is_specified][0])][0],
            f"the {quantity} differs from that of the preceding frames (frame counts: "
            f"{histogram}), but it is not a model input. Select one value with "
            f"{option} {unique_values[counts.argmax()]:g}, or set {option} {ANY} if the "
            f"structure determines the {quantity}.",
        )
    if requested not in unique_values:
        raise FileError(
            subset.frames.name,
            f"no frame has {quantity} {requested:g} (frame counts: {histogram}).",
        )
    return Subset(subset.frames, subset.indices[~is_specified | (values == requested)])


def check_state(subset: Subset, quantity: str, training_value: float | None) -> None:
    """Raise FileError for the first frame whose charge or spin differs from `training_value`."""
    values = _get_state_values(subset, quantity)
    expected = np.full(len(subset), np.nan if training_value is None else training_value)
    if quantity == "spin" and training_value is None:  # Training used the lowest spin.
        expected = fill_unspecified_spins(subset, expected, values)
    elif quantity == "spin" and subset.frames.columns.has_labels.any():
        values = fill_unspecified_spins(subset, values, expected)
    if (is_mismatch := ~np.isnan(values) & ~np.isnan(expected) & (values != expected)).any():
        row = is_mismatch.argmax()
        raise subset.frames.create_error(
            subset.indices[row],
            f"has {quantity} {values[row]:g}, but the training frames have {quantity} "
            f"{expected[row]:g}. Set {format_option(f'data.{quantity}')} {ANY} to skip this check.",
        )
