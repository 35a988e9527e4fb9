"""The Markdown table and the learning-curve plot of the benchmark results."""

import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

PROGRAM_NAMES = {"zoo": "zoo", "mace": "MACE", "nequip": "NequIP", "e3x": "E3x"}
COLUMNS = {
    "seconds": ("Training, s", ".0f"),
    "step_ms": ("Step, ms", ".1f"),
    "forces_mae": ("Force MAE, meV/Å", ".1f"),
    "energy_mae": ("Energy MAE, meV", ".2f"),
    "call_ms": ("One call, ms", ".2f"),
    "first_energy_seconds": ("First energy, s", ".1f"),
}
PLOTS_PER_ROW = 3
Results = dict[str, list[dict[str, Any]]]  # The metrics of each run, by dataset name.


def format_table(results: Results) -> str:
    lines = [["Data", "Program", *(title for title, _ in COLUMNS.values())]]
    lines.append(["---", "---", *["--:"] * len(COLUMNS)])
    for name, rows in results.items():
        for row in rows:
            cells = [
                format(row[key], spec) if key in row else "" for key, (_, spec) in COLUMNS.items()
            ]
            lines.append([name, PROGRAM_NAMES[row["program"]], *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot_learning_curves(results: Results, path: Path) -> None:
    row_count = math.ceil(len(results) / PLOTS_PER_ROW)
    column_count = min(len(results), PLOTS_PER_ROW)
    figure = Figure(figsize=(3.8 * column_count, 3.2 * row_count), layout="constrained")
    for index, (name, rows) in enumerate(results.items(), start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        for row in rows:
            label = PROGRAM_NAMES[row["program"]]
            if row["budget"]:
                label += f", {row['budget']:g} s"
            color = f"C{list(PROGRAM_NAMES).index(row['program'])}"
            style = ".-" if row["budget"] == rows[0]["budget"] else ".:"
            axes.semilogy(*zip(*row["curve"], strict=True), style, c=color, ms=3, label=label)
        axes.set(title=name, xlabel="Wall time [s]", ylabel="Validation force MAE [meV/Å]")
        axes.grid(alpha=0.3, which="both")
        axes.legend()
    figure.savefig(path, dpi=110)
