"""Conversion of one `Block` to validated `Columns` in eV and Å."""

from typing import Any

import numpy as np
from ase.data import chemical_symbols
from ase.stress import voigt_6_to_full_3x3_stress

from zoo.data.electronic_state import CHARGE_KEYS, SPIN_KEYS
from zoo.data.frames import Columns
from zoo.data.label_keys import Fields, is_scalar_field
from zoo.data.readers.block import Block
from zoo.data.units import Units
from zoo.errors import ZooError

CELL_KEYS = ("cell", "cells", "box", "lattice")
ALL_SPIN_KEYS = (*SPIN_KEYS, "uhf")  # `uhf` is xTB's number of unpaired electrons.
FRAME_WEIGHT_KEYS = ("config_weight", "weight")  # MACE, then GPUMD
LABEL_WEIGHT_KEYS = {
    "energy": ("config_energy_weight", "energy_weight"),
    "forces": ("config_forces_weight", "config_force_weight"),
    "stress": ("config_stress_weight",),
    "virial": ("config_virials_weight", "config_virial_weight"),
}
WEIGHT_KEYS = frozenset(FRAME_WEIGHT_KEYS).union(*LABEL_WEIGHT_KEYS.values())
# A net force above this fraction of the norm of a frame's forces implies missing forces.
MIN_NET_FORCE_RATIO = 0.02


class InvalidFrameError(ZooError):
    """An invalid value in the frame with `index` in its block."""

    def __init__(self, cause: str, index: int) -> None:
        super().__init__(cause)
        self.index = index


def _reject_frames(is_invalid: Any, cause: str, values: np.ndarray | None = None) -> None:
    """Raise `InvalidFrameError` for the first frame where `is_invalid` [frames, ...] is True.

    The message includes the first invalid item of `values`, which has the same shape.
    """
    if is_invalid.any():
        index = tuple(np.argwhere(is_invalid)[0])
        suffix = "" if values is None else f", got {values[index]:g}"
        raise InvalidFrameError(cause + suffix, int(index[0]))


def build_columns(
    block: Block,
    keys: dict[str, str],
    units: Units,
    *,
    is_gradient: bool,
    is_virial: bool,
    masks_zeroed_forces: bool,
) -> tuple[Columns, int]:
    """Return the columns of `block`, and the number of atoms with masked force components.

    Args:
        keys: The field of each label that `block` has.
        units: The units of `block`.
        is_gradient: Whether the forces field has the energy gradient.
        is_virial: Whether the stress field has the virial, -stress * volume.
        masks_zeroed_forces: Whether to replace the zeroed forces of fixed atoms by NaN.
    """
    frame_count, atom_count, dimension_count = block.positions.shape
    if dimension_count != 3 or block.numbers.shape[-1] != atom_count:
        raise ZooError(
            f"the positions have shape {block.positions.shape[1:]}: expected "
            f"({block.numbers.shape[-1]}, 3), to match the atomic numbers"
        )
    numbers = np.broadcast_to(block.numbers, (frame_count, atom_count))
    is_atom = numbers > 0  # False for padding.
    is_unknown = (numbers < -1) | (numbers >= len(chemical_symbols)) | (numbers % 1 != 0)
    _reject_frames(
        is_unknown, "an atomic number is invalid: expected an integer from 1 to 118", numbers
    )
    _reject_frames(~is_atom.any(axis=1), "has no atoms")
    positions = block.positions.astype(float) * units.to_angstrom
    _reject_frames(
        ~np.isfinite(positions) & is_atom[..., None], "a coordinate is not finite", positions
    )
    cell, pbc = _read_cell(block, units)

    def read_label(label: str, *shape: int) -> np.ndarray:
        if label not in keys:
            return np.full((frame_count, *shape), np.nan)
        values = np.asarray(block.fields[keys[label]], dtype=float).reshape(frame_count, -1)
        _reject_frames(np.isinf(values), f"{keys[label]} is infinite")
        if label == "stress" and values.shape[1] == 6:
            return voigt_6_to_full_3x3_stress(values)
        return values.reshape(frame_count, *shape)

    energy = read_label("energy") * units.to_ev
    sign = -1 if is_gradient else 1
    forces = read_label("forces", atom_count, 3) * (sign * units.to_ev_per_angstrom)
    stress = read_label("stress", 3, 3)
    if "stress" in keys:
        volume = (np.abs(np.linalg.det(cell)) * pbc.any(axis=1))[:, None, None]
        stress = np.where(volume > 0, stress, np.nan)
        if is_virial:
            stress *= -units.to_ev / np.where(volume > 0, volume, 1)
        else:
            stress *= units.to_ev_per_cubic_angstrom
    fields = block.lowercase_fields
    masked_atom_count = 0
    if masks_zeroed_forces and not forces.all():
        is_masked = _find_zeroed_forces(forces, is_atom, fields.get("is_fixed"))
        masked_atom_count = int(is_masked.any(axis=2).sum())
        forces[is_masked] = np.nan
    has_energy = ~np.isnan(energy)
    has_forces = (is_atom & ~np.isnan(forces).all(axis=2)).any(axis=1)
    has_stress = ~np.isnan(stress).any(axis=(1, 2))
    has_labels = np.column_stack([has_energy, has_forces, has_stress])
    charge = read_scalar(fields, CHARGE_KEYS, frame_count)
    spin = read_scalar(fields, ALL_SPIN_KEYS, frame_count)
    weights = _read_weights(fields if keys else {}, frame_count, is_virial)
    columns = Columns(
        sizes=is_atom.sum(axis=1),
        numbers=numbers[is_atom].astype(np.uint8),
        positions=positions[is_atom],
        cell=cell,
        pbc=pbc,
        energy=energy,
        forces=forces[is_atom],
        stress=stress,
        charge=np.where(np.isnan(charge), 0.0, charge).round(2),
        spin=spin + 1 if find_spin_key(block) == "uhf" else spin,
        weight=np.where(has_labels, weights, 1.0),
        has_labels=has_labels,
    )
    return columns, masked_atom_count


def _read_cell(block: Block, units: Units) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells [frames, 3, 3] in Å and the periodicity flags [frames, 3]."""
    cell = np.zeros((len(block.positions), 3, 3))
    if block.cell is not None:
        cell[:] = block.cell * units.to_angstrom
    has_vector = cell.any(axis=2)
    pbc = has_vector.copy()
    if block.pbc is not None:
        pbc[:] = block.pbc
    for key, values in block.fields.items():
        if key.lower() in CELL_KEYS and values.dtype.kind == "f":
            _reject_frames(
                ~has_vector.any(axis=1),
                f"{key} is not read as a cell in this format. In extxyz, use the key Lattice",
            )
    _reject_frames(~np.isfinite(cell), "the cell is not finite", cell)
    _reject_frames(pbc & ~has_vector, "pbc is true for an axis that has no cell vector")
    return cell, pbc


def _find_zeroed_forces(forces: np.ndarray, is_atom: np.ndarray, is_fixed: Any) -> np.ndarray:
    """Return a mask [frames, atoms, 3] of the force components that a constraint has zeroed.

    If any fixed component of a frame is nonzero, the frame has the unconstrained forces. Without
    `is_fixed`, atoms with zero force count as fixed if the net force of the frame is nonzero.
    """
    is_zero = (forces == 0) & is_atom[..., None]
    if np.shape(is_fixed) == forces.shape and (is_fixed := np.asarray(is_fixed, dtype=bool)).any():
        return is_fixed & (is_zero | ~is_fixed).all(axis=(1, 2), keepdims=True)
    forces = np.where(is_atom[..., None], forces, 0.0)
    net_force = np.linalg.norm(forces.sum(axis=1), axis=1)
    is_unbalanced = net_force > MIN_NET_FORCE_RATIO * np.linalg.norm(forces, axis=(1, 2))
    return is_zero & is_zero.all(axis=2, keepdims=True) & is_unbalanced[:, None, None]


def _read_weights(fields: Fields, frame_count: int, is_virial: bool) -> np.ndarray:
    """Return the loss weights [frames, 3] of the energy, the forces and the stress."""
    present_keys = WEIGHT_KEYS.intersection(fields)
    if not present_keys:
        return np.ones((frame_count, 3))
    for key in present_keys:
        if key.startswith("config_") and not is_scalar_field(fields[key]):
            raise ZooError(f"{key} is not a number, got {np.asarray(fields[key])!s:.40}")
        weight = read_scalar(fields, (key,), frame_count)
        _reject_frames((weight < 0) | np.isinf(weight), f"{key} is negative or infinite", weight)
    labels = ("energy", "forces", "virial" if is_virial else "stress")
    frame_weight, *label_weights = (
        np.nan_to_num(read_scalar(fields, keys, frame_count), nan=1.0)
        for keys in (FRAME_WEIGHT_KEYS, *(LABEL_WEIGHT_KEYS[label] for label in labels))
    )
    return frame_weight[:, None] * np.column_stack(label_weights)


def _find_scalar_key(fields: Fields, keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if key in fields and is_scalar_field(fields[key])), None)


def find_spin_key(block: Block) -> str | None:
    return _find_scalar_key(block.lowercase_fields, ALL_SPIN_KEYS)


def read_scalar(fields: Fields, keys: tuple[str, ...], frame_count: int) -> np.ndarray:
    """Return the values [frames] of the first of `keys` with one number per frame, or NaN."""
    if key := _find_scalar_key(fields, keys):
        return np.asarray(fields[key], dtype=float).reshape(frame_count)
    return np.full(frame_count, np.nan)
