"""Text summaries of a screener's input data and output table."""

from pathlib import Path

import numpy as np
import pandas as pd

from zoo.data.frames import format_elements
from zoo.screening.data.guesses import Guesses
from zoo.screening.datamodule import ScreeningData

Summary = list[tuple[str, str]]  # Pairs of heading and text.


def summarize_guesses(guesses: Guesses, split_description: str) -> Summary:
    atom_counts, converged = guesses.atom_counts, guesses.converged
    return [
        ("Data", guesses.name),
        ("Guesses", f"{len(guesses):,} of {atom_counts.min()} to {atom_counts.max()} atoms"),
        ("Elements", format_elements(guesses.elements)),
        ("Labels", f"{converged.sum():,} converged, {(~converged).sum():,} failed"),
        ("Descriptors", ", ".join(guesses.descriptors) or "none"),
        ("Split", split_description),
    ]


def describe_splits(splits: dict[str, np.ndarray]) -> str:
    """Format the sizes of the non-empty `splits`, whose keys are verbs such as "train"."""
    return ", ".join(f"{len(rows):,} to {verb}" for verb, rows in splits.items() if len(rows))


def summarize_training_data(data: ScreeningData) -> Summary:
    train, val, test = data.splits
    splits = {"train": data.balance_rows(train), "validate": data.balance_rows(val), "test": test}
    summary = summarize_guesses(data.guesses, describe_splits(splits))
    return [*summary, ("Groups", data.describe_groups())]


def describe_verdicts(table: pd.DataFrame, threshold: float, output_path: Path) -> str:
    """Format the verdict counts of a `table` from `Screener.screen`, saved at `output_path`."""
    text = (
        f"Wrote {len(table):,} guesses to {output_path}. {(table.verdict == 'skip').sum():,} have "
        f"a probability below {threshold:.3f}, and the verdict skip."
    )
    if count := table.unfamiliar.sum():
        text += (
            f"\n{count:,} are outside the model's applicability domain and have no verdict. "
            "See the column unfamiliar_reason."
        )
    return text
