"""Hashes of structures and datasets. Checkpoints store them, so their values must not change."""

from hashlib import sha256
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from zoo.data.frames import Frames

HASH_RESOLUTION = 1e-4  # Å
CHUNK_ROWS = 200_000


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """Hash `rows` [rows, columns] to [rows] uint64, quantized to `HASH_RESOLUTION`."""
    # The offset moves values with few decimals away from the bin boundaries.
    bins = np.floor(rows / HASH_RESOLUTION + 0.4142).astype(np.int64).view(np.uint64)
    hashes = np.ones(len(rows), dtype=np.uint64)
    for column in bins.T:  # One round of the SplitMix64 finalizer per column.
        hashes = (hashes + column) * np.uint64(0xBF58476D1CE4E5B9)
        hashes ^= hashes >> np.uint64(27)
        hashes *= np.uint64(0x94D049BB133111EB)
        hashes ^= hashes >> np.uint64(31)
    return hashes


def hash_structures(frames: "Frames") -> np.ndarray:
    """Hash the atoms, cell and electronic state of each frame to [frames] uint64.

    The hash is invariant to permutations of the atoms.
    """
    columns = frames.columns
    # An unspecified spin and both notations of a singlet, 0 and 1, have the same hash.
    hashes = hash_rows(np.column_stack([columns.charge, np.fmax(columns.spin, 1)]))
    is_periodic = columns.is_periodic
    hashes[is_periodic] += hash_rows(columns.cell[is_periodic].reshape(-1, 9))
    return hashes + frames.reduce_atoms(
        lambda starts, *arrays: np.add.reduceat(hash_rows(np.column_stack(arrays)), starts),
        columns.numbers,
        columns.positions,
    )


def hash_geometries(frames: "Frames") -> str:
    """Return a digest that changes when frames are added, removed, displaced or reordered."""
    sums = frames.reduce_atoms(
        lambda starts, positions: np.add.reduceat(np.abs(positions), starts),
        frames.columns.positions,
    )
    # Single precision makes the digest independent of the last digit of a unit conversion factor.
    return sha256(frames.columns.sizes.tobytes() + sums.astype("f4").tobytes()).hexdigest()[:16]


def hash_labels(frames: "Frames") -> str:
    """Return a digest of the labels, weights, elements, cells and electronic states."""
    columns, digest = frames.columns, sha256()
    arrays = [columns.numbers, columns.forces, columns.stress, columns.cell, columns.pbc]
    arrays += [frames.weights, columns.charge, columns.spin]
    # Single precision cannot resolve a total energy, so its fractional part is hashed too.
    for array in (*arrays, columns.energy, columns.energy.round(6) % 1):
        for start in range(0, len(array), CHUNK_ROWS):
            chunk = array[start : start + CHUNK_ROWS].astype(np.float32)
            # NaN and zero each have several bit patterns.
            digest.update(np.where(np.isnan(chunk), np.inf, chunk + 0).tobytes())
    return digest.hexdigest()[:16]
