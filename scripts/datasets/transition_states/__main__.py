"""Generate the bundled table of hydrogen-abstraction guesses, labeled by GFN2-xTB saddle searches.

Requires the `labelling` extra.
"""

import argparse
import csv
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from rich.progress import track

from scripts.datasets.transition_states.guesses import sample_reactions
from scripts.datasets.transition_states.rows import compute_row

DEFAULT_OUTPUT = Path(__file__).parents[3] / "zoo" / "data" / "bundled" / "ts_xtb.csv"


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m scripts.datasets.transition_states", description=__doc__
    )
    parser.add_argument("--substrates", type=int, default=680)
    parser.add_argument("--guesses", type=int, default=6, help="Maximum count per substrate.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=DEFAULT_OUTPUT)
    options = parser.parse_args()

    reactions = sample_reactions(options.substrates, options.guesses, options.seed)
    # For small molecules, one process per core is faster than OpenMP threads.
    os.environ["OMP_NUM_THREADS"] = "1"
    outcomes: Counter[str] = Counter()
    with (
        ProcessPoolExecutor(mp_context=get_context("spawn")) as pool,
        options.output.open("w", buffering=1, newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        rows = filter(None, track(pool.map(compute_row, reactions), "Calculating", len(reactions)))
        for index, row in enumerate(rows):
            if index == 0:
                writer.writerow(["rxn_id", *row])
            writer.writerow([index, *row.values()])
            outcomes[row["outcome"]] += 1
    print(
        f"Wrote {outcomes.total()} of {len(reactions)} guesses to {options.output}: "
        f"{dict(outcomes)}"
    )


if __name__ == "__main__":
    main()
