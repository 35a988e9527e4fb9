"""Statistics and the HTML report of a molecular dynamics run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from zoo.reports.page import Section, create_figure, write_report
from zoo.simulation.md import MDResult
from zoo.simulation.recording import Observables

TIME_COLUMN = "time [fs]"
ENERGY_COLUMNS = ("potential [eV]", "kinetic [eV]", "total [eV]")
MAX_PLOT_POINTS = 4000


def _convert_to_columns(rows: list[Observables]) -> dict[str, np.ndarray]:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def describe_md_statistics(result: MDResult, ensemble: str) -> list[tuple[str, str]]:
    """Return (heading, text) lines with second-half means and, for nve, the energy drift."""
    row_count = len(result.rows)
    if row_count < 2:
        return []
    columns = _convert_to_columns(result.rows)
    means = [
        f"{columns[name][row_count // 2 :].mean():.4g} {unit}"
        for name, unit in (("temperature [K]", "K"), ("density [g/cm³]", "g/cm³"))
        if name in columns
    ]
    lines = [("Second half", ", ".join(means))]
    if ensemble == "nve":
        energies, window = 1e3 * columns["total [eV]"], -(-row_count // 10)
        drift = energies[-window:].mean() - energies[:window].mean()
        text = f"{drift:.3g} meV, with a standard deviation of {energies.std():.3g} meV"
        lines.append(("Drift", f"the total energy changed by {text}"))
    return lines


def _plot_observables(rows: list[Observables]) -> Section:
    columns = _convert_to_columns(rows[:: -(-len(rows) // MAX_PLOT_POINTS)] + rows[-1:])
    times, initial_energy = columns.pop(TIME_COLUMN), rows[0]["potential [eV]"]
    figure, (energy_axes, *other_axes) = create_figure(1 + len(columns) - len(ENERGY_COLUMNS))
    for name in ENERGY_COLUMNS:
        offset = 0 if name.startswith("kinetic") else initial_energy
        energy_axes.plot(times, columns.pop(name) - offset, lw=0.8, label=name.split()[0])
    energy_axes.set(xlabel=TIME_COLUMN, ylabel="energy [eV]")
    energy_axes.legend(fontsize=8)
    for axes, name in zip(other_axes, columns, strict=True):
        axes.plot(times, columns[name], lw=0.8)
        axes.set(xlabel=TIME_COLUMN, ylabel=name)
    text = f"Energies are relative to the initial potential energy, {initial_energy:.6f} eV."
    return Section("Energies", text, figure=figure)


def _convert_to_chemiscope(atoms: Atoms) -> dict[str, Any]:
    positions = atoms.get_positions(wrap=True) if atoms.pbc.any() else atoms.positions
    coordinates = dict(zip("xyz", positions.round(3).T.tolist(), strict=True))
    cell = {"cell": atoms.cell.array.ravel().tolist()} if atoms.cell.rank == 3 else {}
    return {"size": len(atoms), "names": atoms.get_chemical_symbols(), **coordinates, **cell}


def _build_viewer_section(frames: list[Atoms]) -> Section:
    times = [atoms.info["time_fs"] for atoms in frames]
    view = {"keepOrientation": True, "playbackDelay": 50, "unitCell": bool(frames[0].pbc.any())}
    dataset = {
        "meta": {"name": "trajectory"},
        "structures": [_convert_to_chemiscope(atoms) for atoms in frames],
        "properties": {"time": {"target": "structure", "values": times, "units": "fs"}},
        "settings": {"structure": [view]},
    }
    return Section("Motion", f"{len(frames)} sampled frames. Drag to rotate.", trajectory=dataset)


def write_md_report(
    path: str | Path,
    result: MDResult,
    summary: Sequence[tuple[str, str]] = (),
    stop_reason: str | None = None,
    title: str | None = None,
) -> None:
    """Write an HTML page with plots of the observables and a 3D viewer of the sampled frames.

    Args:
        summary: (heading, text) lines for the top of the page.
        stop_reason: The cause of an early termination, or None for a complete run.
    """
    sections = [_plot_observables(result.rows), _build_viewer_section(result.sampled_frames)]
    if stop_reason:
        sections.insert(0, Section("The run ended early", stop_reason))
    write_report(Path(path), sections, list(summary), title=title)
