"""Fit a new network to water2510.json, and evaluate the held-out points below +10 kcal/mol."""

import argparse

import numpy as np

import zoo
from zoo.targets import DimerTarget

MAX_INTERACTION_ENERGY = 10.0  # kcal/mol


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m scripts.validation.water_dimer", description=__doc__
    )
    parser.add_argument("--max_time", default="60s")
    target = DimerTarget("water2510.json", loss="absolute")
    max_time = parser.parse_args().max_time
    run = zoo.TrainingConfig({"cutoff": 8.0}, [target], max_time=max_time).fit()
    potential = zoo.load(run.checkpoint)
    for stage in ("val", "test"):
        predicted, labels = (
            target.compare_energies(potential, target.splits[stage]) / target.unit_size
        )
        errors = (predicted - labels)[labels < MAX_INTERACTION_ENERGY]
        print(f"{stage}: RMSE {np.mean(errors**2) ** 0.5:.3f} kcal/mol on {len(errors)} points")


if __name__ == "__main__":
    main()
