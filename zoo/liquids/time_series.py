"""Statistical inefficiency and equilibration detection for correlated time series."""

import logging

import numpy as np

MIN_TREND_FRAMES = 15

logging.getLogger("pymbar").setLevel(logging.ERROR)  # It logs warnings on import.


def compute_statistical_inefficiency(series: np.ndarray) -> float:
    """Return the number of frames of `series` per independent sample."""
    from pymbar.timeseries import statistical_inefficiency

    if np.ptp(series) <= 1e-12 * np.abs(series).max():
        return 1.0
    return float(statistical_inefficiency(series, fast=len(series) > 2000))


def detect_equilibration(series: np.ndarray) -> int:
    """Return the start index that maximizes the number of independent samples (Chodera 2016)."""
    starts = np.arange(0, 3 * len(series) // 4, max(1, len(series) // 40))
    sample_counts = np.array(
        [(len(series) - i) / compute_statistical_inefficiency(series[i:]) for i in starts]
    )
    # Statistical noise alone can favor a late start by a factor of 2.
    start = int(starts[np.argmax(sample_counts >= 0.5 * max(sample_counts))])
    while len(series) - start >= MIN_TREND_FRAMES and _has_trend(series[start:]):
        start = (start + len(series)) // 2
    return start


def _has_trend(series: np.ndarray) -> bool:
    """Return True for a constant drift, whose sample count is equally low for every start index."""
    first, _, last = np.array_split(series, 3)
    return bool(
        abs(last.mean() - first.mean()) > 3 * np.sqrt((first.var() + last.var()) / 2) + 1e-9
    )
