"""Held-out errors of an energy target: parity plots, errors by element and largest errors."""

from typing import NamedTuple

import numpy as np
import torch
from ase.data import chemical_symbols

from zoo.data.frames import Frames
from zoo.potentials.potential import Potential
from zoo.reports.page import STAGES, Section, create_figure
from zoo.targets.energy import EnergyTarget

MAX_ATOMS = 50_000  # Larger splits are subsampled to this atom count.
WORST_FRAMES = 10


class SplitComparison(NamedTuple):
    """The predictions (row 0) and labels (row 1, NaN if missing) in the target's unit."""

    frames: Frames
    indices: np.ndarray  # [frames]
    energies: np.ndarray  # [2, frames]
    forces: np.ndarray  # [2, atoms, 3]

    @property
    def sizes(self) -> np.ndarray:
        return self.frames.columns.sizes[self.indices]

    @property
    def force_errors(self) -> np.ndarray:
        return self.forces[0] - self.forces[1]


@torch.no_grad()
def compare_split(target: EnergyTarget, potential: Potential, stage: str) -> SplitComparison:
    subset, parts = target.splits[stage].sample_frames(MAX_ATOMS), []
    target.start_evaluation(potential, stage)
    for batch in target.iterate_batches(subset, potential):
        comparison = target.compare_batch(potential, batch, is_evaluation=True)
        pairs = comparison["energy"], comparison.get("forces", [batch.forces * torch.nan] * 2)
        parts.append(
            [batch.frame_indices, *(torch.stack(list(pair)).cpu().numpy() for pair in pairs)]
        )
    indices, *values = zip(*parts, strict=True)
    energies, forces = (np.concatenate(array, axis=1) / target.unit_size for array in values)
    return SplitComparison(subset.frames, np.concatenate(indices), energies, forces)


def _plot_parity(comparison: SplitComparison, unit: str) -> Section:
    frames, indices, energies, forces = comparison
    is_labeled = ~np.isnan(energies[1])
    # Subtract the reference energies, whose magnitude would dominate the errors.
    counts = frames.compositions[frames.formula_ids[indices[is_labeled]]]
    counts = counts[:, counts.any(axis=0)]
    references = counts @ np.linalg.lstsq(counts, energies[1, is_labeled])[0]
    quantities = {
        f"energy [{unit}]": energies[:, is_labeled] - references,
        f"force [{unit}/Å]": forces[:, ~np.isnan(forces[1])],
    }
    quantities = {name: values for name, values in quantities.items() if values.size}
    figure, panels = create_figure(len(quantities))
    for axes, (name, (predicted, labels)) in zip(panels, quantities.items(), strict=True):
        axes.plot(labels, predicted, ".", markersize=2, rasterized=True)
        axes.locator_params(nbins=5)
        axes.axline((0, 0), slope=1, color="black", linewidth=0.5)
        axes.set(xlabel=f"Reference {name}", ylabel=f"Predicted {name}")
    return Section("parity", "Fitted reference energies (E0) are subtracted.", figure=figure)


def tabulate_errors_by_element(comparison: SplitComparison, unit: str) -> Section:
    frames, errors = comparison.frames, comparison.force_errors
    numbers = np.concatenate(
        [frames.columns.numbers[frames.get_atom_slice(i)] for i in comparison.indices]
    )
    is_labeled = ~np.isnan(errors).any(axis=1)
    rows = [["Element", "Atoms", "MAE", "RMSE"]]
    for number in np.unique(numbers[is_labeled]):
        array = errors[is_labeled & (numbers == number)]
        metrics = np.abs(array).mean(), np.square(array).mean() ** 0.5
        rows.append([chemical_symbols[number], f"{len(array):,}", *(f"{s:.3g}" for s in metrics)])
    return Section(f"force errors by element, in {unit}/Å", table=rows)


def _tabulate_worst_frames(comparison: SplitComparison, unit: str) -> Section:
    frames, indices, sizes = comparison.frames, comparison.indices, comparison.sizes
    squares = np.square(comparison.force_errors).mean(axis=1)
    forces = np.sqrt(np.add.reduceat(squares, sizes.cumsum() - sizes) / sizes)
    energies = comparison.energies[0] - comparison.energies[1]
    order = np.lexsort((-np.abs(energies), -forces))[:WORST_FRAMES]
    rows = [["Frame", "Formula", f"Force RMSE, {unit}/Å", f"Energy error, {unit}"]]
    for row in order:
        errors = (
            "" if np.isnan(array[row]) else f"{array[row]:.3g}" for array in (forces, energies)
        )
        formula = frames.get_atoms(indices[row]).get_chemical_formula()
        rows.append([frames.format_location(indices[row]), formula, *errors])
    return Section("the largest errors", table=rows)


def create_held_out_sections(
    prefix: str, target: EnergyTarget, potential: Potential
) -> list[Section]:
    stage = "test" if len(target.splits["test"]) else "val"
    comparison = compare_split(target, potential, stage)
    has_forces = not np.isnan(comparison.forces[1]).all()
    if np.isnan(comparison.energies[1]).all() and not has_forces:
        return []
    builders = (
        [_plot_parity, tabulate_errors_by_element, _tabulate_worst_frames]
        if has_forces
        else [_plot_parity, _tabulate_worst_frames]
    )
    sections = (build(comparison, target.unit) for build in builders)
    name = f"{prefix}{len(comparison.indices):,} {STAGES[stage].lower()} frames"
    return [section._replace(title=f"{name}: {section.title}") for section in sections]
