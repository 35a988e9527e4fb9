"""Train the accurate preset within a time budget, from an empty compile cache, and test it."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.validation.timing import measure_process

OVERHEAD_SECONDS = 40  # Includes the test and the report.
DATASETS = {
    "ethanol": ("rmd17_ethanol_train_01", "rmd17_ethanol_test_01"),
    "aspirin": ("rmd17_aspirin_train_01", "rmd17_aspirin_test_01"),
    "acetylacetone": ("train_300K.xyz", "test_MD_600K.xyz"),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.validation.accurate", description=__doc__)
    parser.add_argument("name", choices=DATASETS)
    parser.add_argument("--minutes", type=float, default=30)
    arguments = parser.parse_args()
    train_path, test_path = DATASETS[arguments.name]
    options = [
        "--config=force_field_accurate",
        f"--data.path={train_path}",
        f"--data.test_path={test_path}",
    ]
    time_limit = f"--trainer.max_time={60 * arguments.minutes - OVERHEAD_SECONDS}s"
    with TemporaryDirectory() as cache:
        os.environ["ZOO_CACHE"] = cache
        print(measure_process(Path(), "-m", "zoo", "fit", *options, time_limit, show_output=True))


if __name__ == "__main__":
    main()
