"""Seeded, disjoint training, validation and test splits."""

from numbers import Integral
from typing import NamedTuple

import numpy as np

from zoo.data.compositions import find_spanning_rows
from zoo.data.frames import Subset
from zoo.errors import ConfigError, FileError, format_option

Size = int | float | None  # A frame count, a fraction of the frames, or None for the default.
DEFAULT_VAL_FRACTION, MAX_DEFAULT_VAL_FRAMES = 0.05, 500
DEFAULT_TEST_FRACTION, MAX_DEFAULT_TEST_FRAMES = 0.1, 2000
MIN_GROUP_COUNT = 10
MAX_GROUP_FRACTION = 0.25  # A group with more of the frames disables grouping by default.
MOLECULE_SAMPLE_ATOMS = 5000


class Splits(NamedTuple):
    train: Subset
    val: Subset
    test: Subset


def _resolve_size(split: str, size: Size, total: int) -> int | None:
    """Convert `size` to a count out of `total` frames, or to None for the default."""
    if isinstance(size, float) and 0 < size < 1:
        return max(1, round(size * total))
    if size is None or (split == "train" and isinstance(size, float) and size == 1):
        return None
    is_count = isinstance(size, Integral) or (
        isinstance(size, float) and size % 1 == 0 and size != 1
    )
    if is_count and size >= (0 if split == "test" else 1):
        return int(size)
    raise ConfigError(f"data.{split}_size", f"must be a frame count or a fraction, not {size}.")


def resolve_split_sizes(subset: Subset, train: Size, val: Size, test: Size) -> tuple[int, int, int]:
    """Convert the sizes `train`, `val` and `test` from fractions and defaults to frame counts."""
    total = len(subset)
    train_count = _resolve_size("train", train, total)
    val_count = _resolve_size("val", val, total)
    test_count = _resolve_size("test", test, total)
    available = total - (train_count or 1)
    if val_count is None:
        default = min(round(DEFAULT_VAL_FRACTION * total), MAX_DEFAULT_VAL_FRAMES)
        val_count = max(1, min(default, available - (test_count or 0)))
    if test_count is None:
        default = min(round(DEFAULT_TEST_FRACTION * total), MAX_DEFAULT_TEST_FRAMES)
        test_count = max(0, min(default, available - val_count))
    remainder = max(1, total - val_count - test_count)
    if train_count is None or (train and train < 1 and 0 < train_count - remainder <= 2):
        train_count = remainder  # Fractions that sum to 1 may exceed `total` after rounding.
    if train_count + val_count + test_count > total:
        options = ", ".join(format_option(f"data.{split}_size") for split in Splits._fields)
        raise FileError(
            subset.frames.name,
            f"has {total} usable frames, but {train_count} are required for training, "
            f"{val_count} for validation and {test_count} for testing. Adjust {options}.",
        )
    return train_count, val_count, test_count


def _supports_group_split(group_ids: np.ndarray) -> bool:
    sizes = np.unique(group_ids, return_counts=True)[1]
    is_balanced = bool(sizes.max() <= MAX_GROUP_FRACTION * len(group_ids))
    return len(sizes) >= MIN_GROUP_COUNT and is_balanced


def choose_grouping(subset: Subset) -> str:
    """Return the default `split_by`, which depends on the periodicity and molecules of `subset`."""
    frames = subset.frames
    if frames.columns.is_periodic[subset.indices].mean() >= 0.5:
        return "frame"
    # Grouping by formula needs no bond perception, and also keeps each molecule in one split.
    if _supports_group_split(frames.formula_ids[subset.indices]):
        return "formula"
    if frames.columns.sizes.max() > MOLECULE_SAMPLE_ATOMS / MIN_GROUP_COUNT:
        return "frame"
    # Detect isomers. The sample is random because a strided one can alias with the file order.
    sample = np.random.RandomState(0).permutation(subset.indices)
    sample = sample[: subset.count_frames_per_batch(MOLECULE_SAMPLE_ATOMS)]
    return "molecule" if _supports_group_split(frames.compute_molecule_ids(sample)) else "frame"


def draw_splits(
    subset: Subset,
    sizes: tuple[int, int, int],
    seed: int,
    split_by: str,
    spans_formulas: bool = False,
) -> Splits:
    """Sample the splits. The training split contains every element, if its size permits.

    Args:
        sizes: The training, validation and test frame counts.
        split_by: "frame", "formula" or "molecule": the unit that is assigned to a split.
        spans_formulas: If True, the training formulas must also determine the reference energy of
            every held-out formula.
    """
    frames, (train_count, val_count, test_count) = subset.frames, sizes
    # NumPy guarantees that the stream of `RandomState` is stable across versions.
    rng = np.random.RandomState(seed)
    order = subset.indices[rng.permutation(len(subset))]
    is_grouped = split_by != "frame"
    group_ids = (frames.molecule_ids if split_by == "molecule" else frames.formula_ids)[order]
    unique_ids, first_rows = np.unique(group_ids, return_index=True)
    ranks = rng.permutation(len(unique_ids)) if is_grouped else first_rows
    compositions = frames.compositions[frames.formula_ids[order[first_rows]]][:, subset.elements]
    if spans_formulas:
        required_groups = find_spanning_rows(compositions, np.argsort(ranks))
    else:
        required_groups = np.where(compositions > 0, ranks[:, None], len(order)).argmin(axis=0)
    is_required = np.isin(np.arange(len(order)), first_rows[required_groups])

    ranks_by_frame = ~is_required
    if is_grouped:
        ranks[required_groups] = -1
        ranks_by_frame = ranks[np.searchsorted(unique_ids, group_ids)]
    permutation = np.argsort(ranks_by_frame, kind="stable")
    order, is_required = order[permutation], is_required[permutation]

    def find_split_start(end: int, count: int) -> int:
        """Return the group boundary that is nearest to `count` frames before `end`."""
        if not is_grouped or not count:
            return end - count
        boundaries = np.flatnonzero(np.diff(ranks_by_frame[permutation[:end]])) + 1
        if not len(boundaries):
            raise FileError(
                frames.name,
                f"has too few {split_by}s for disjoint training, validation and test splits: "
                f"got {len(unique_ids)}. "
                f"Set {format_option('data.split_by')} frame.",
            )
        return int(boundaries[np.abs(end - boundaries - count).argmin()])

    test_start = find_split_start(len(order), test_count)
    val_start = find_split_start(test_start, val_count)
    if sum(sizes) == len(order):
        train_count = val_start
    train_rows = rng.permutation(val_start) if is_grouped else np.arange(val_start)
    train_rows = train_rows[np.argsort(~is_required[train_rows], kind="stable")]
    parts = order[train_rows[:train_count]], order[val_start:test_start], order[test_start:]
    return Splits(*(Subset(frames, np.sort(part)) for part in parts))
