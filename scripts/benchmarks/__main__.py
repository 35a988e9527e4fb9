"""Train zoo and the baselines with the same frames, cores and wall time, and compare them.

Run it on an otherwise idle machine. The data files are searched for under ZOO_DATA.
"""

import argparse
from pathlib import Path

from scripts.benchmarks import results
from scripts.benchmarks.datasets import DATASETS, write_splits
from scripts.benchmarks.runner import BenchmarkRun, time_calls

STAGES = ("training", "calls")


def list_runs(name: str, options: argparse.Namespace) -> list[BenchmarkRun]:
    dataset = DATASETS[name]
    seconds = dataset.minutes and (options.seconds or 60 * dataset.minutes)
    budgets = [("zoo", seconds)]
    # zoo's learning-rate schedule depends on the budget, so a smaller budget needs a separate run.
    if dataset.has_short_run:
        budgets.append(("zoo", seconds / 10))
    budgets += [(baseline, seconds) for baseline in dataset.baselines]
    return [
        BenchmarkRun(program, options.output.absolute() / name, budget, "cpu")
        for program, budget in budgets
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.benchmarks", description=__doc__)
    parser.add_argument("datasets", nargs="+", choices=DATASETS)
    parser.add_argument(
        "--programs", nargs="+", choices=results.PROGRAM_NAMES, default=results.PROGRAM_NAMES
    )
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--seconds", type=float, help="Override each dataset's time budget.")
    parser.add_argument("--output", type=Path, default=Path("runs/benchmark"))
    options = parser.parse_args()

    selected_runs = {
        name: [run for run in list_runs(name, options) if run.program in options.programs]
        for name in options.datasets
    }
    if "training" in options.stages:
        for name, runs in selected_runs.items():
            write_splits(DATASETS[name], options.output / name)
            for run in runs:
                print(f"{name}: {run.output_directory.name}", flush=True)
                run.train_model()
                run.test_model()
    if "calls" in options.stages:
        full_budget_runs = [
            run
            for runs in selected_runs.values()
            for run in runs
            if run.budget_seconds == runs[0].budget_seconds
        ]
        time_calls(full_budget_runs)

    recorded = {name: [run.read_metrics() for run in list_runs(name, options)] for name in DATASETS}
    metrics = {name: list(filter(None, rows)) for name, rows in recorded.items() if any(rows)}
    table = results.format_table(metrics)
    (options.output / "table.md").write_text(table + "\n", encoding="utf-8")
    results.plot_learning_curves(metrics, options.output / "error_against_time.png")
    print(table)


if __name__ == "__main__":
    main()
