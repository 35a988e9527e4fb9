"""Grouped, stratified splits and class balancing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Splits(NamedTuple):
    """The row indices of each split."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @property
    def train_val(self) -> np.ndarray:
        return np.concatenate([self.train, self.val])


def split_stratified_groups(
    labels: np.ndarray, groups: np.ndarray, fractions: Sequence[float], seed: int
) -> np.ndarray:
    """Return each row's split as an index [rows] into `fractions`.

    Each group is assigned greedily to the split with the largest deficit of the group's classes.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    counts = np.stack([np.bincount(groups, labels == label) for label in (False, True)], axis=1)
    class_fractions = counts / np.maximum(counts.sum(axis=0), 1)
    # The random order is biased toward large groups, so that small ones balance the splits last.
    order = np.argsort(-counts.sum(axis=1) * np.random.RandomState(seed).rand(len(counts)))
    totals = {split: [0.0, 0.0] for split, fraction in enumerate(fractions) if fraction}
    group_splits = np.empty(len(counts), dtype=int)
    for group, (failed, converged) in zip(order, class_fractions[order].tolist(), strict=True):
        costs = {
            split: (
                failed * (total_failed + failed / 2) + converged * (total_converged + converged / 2)
            )
            / fractions[split]
            for split, (total_failed, total_converged) in totals.items()
        }
        group_splits[group] = split = min(costs, key=costs.__getitem__)
        totals[split] = [totals[split][0] + failed, totals[split][1] + converged]
    return group_splits[groups]


def downsample_majority(rows: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return all `rows` of the minority class and an equal random sample of the majority class."""
    shuffled = np.random.RandomState(seed).permutation(rows)
    failed, converged = shuffled[~labels[shuffled]], shuffled[labels[shuffled]]
    return np.sort(np.concatenate([failed[: len(converged)], converged[: len(failed)]]))
