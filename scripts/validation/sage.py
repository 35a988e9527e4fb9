"""Refit Sage 2.0.0 to CCSD(T) torsions and S66x8 on five splits, and score held-out molecules."""

import time

import numpy as np

import zoo
from zoo.targets import DimerTarget, EnergyTarget

SAGE_FILES = ["openff-2.0.0.offxml", "tip3p.offxml"]


def main() -> None:
    rows = []
    for seed in range(5):
        split_options = {"val_size": 0.2, "test_size": 0.2, "seed": seed}
        targets = [
            EnergyTarget("torsions_ccsdt.json", energy_type="relative", **split_options),
            DimerTarget("s66x8.json", **split_options),
        ]
        start_time = time.perf_counter()
        run = zoo.TrainingConfig(SAGE_FILES, targets).fit()
        rows.append([time.perf_counter() - start_time])
        for target in targets:
            for potential in map(zoo.load, (SAGE_FILES, run.checkpoint)):
                errors = np.subtract(*target.compare_energies(potential, target.splits["test"]))
                rows[-1].append(np.nanmean(np.square(errors / target.unit_size)) ** 0.5)
    print("Fit time in s, and test RMSE in kcal/mol before and after the fit: torsions, dimers")
    print(np.round(rows, 2), np.sqrt(np.square(rows).mean(axis=0)).round(2), sep="\n")


if __name__ == "__main__":
    main()
