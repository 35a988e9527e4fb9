"""Tables of transition-state guesses for tests."""

from functools import cache

import pandas as pd

from zoo.data.paths import BUNDLED_DIRECTORY


@cache
def _load_bundled_table():
    return pd.read_csv(BUNDLED_DIRECTORY / "ts_xtb.csv", dtype=str)


def read_bundled_rows(count=None):
    """Return a copy of the first `count` rows of the bundled table, with string cells."""
    return _load_bundled_table()[:count].copy()


def write_csv(path, rows, **options):
    rows.to_csv(path, index=False, **options)
    return path
