"""Report sections with each target's initial and final errors, scans and parameter changes."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.data.entries import EntryFrames
from zoo.data.frames import Subset
from zoo.potentials.potential import Potential
from zoo.reports.page import STAGES, Section, create_figure
from zoo.targets.base import BaseTarget
from zoo.targets.frames import FrameTarget

if TYPE_CHECKING:
    from zoo.potentials.smirnoff.potential import SmirnoffPotential

MAX_ATOMS = 100_000  # Larger splits are subsampled to this atom count.
MAX_CURVES = 12
MAX_CURVE_POINTS = 100


class Comparison(NamedTuple):
    subset: Subset
    labels: np.ndarray  # [all frames] in the target's unit, and NaN outside the subset
    predicted: dict[str, np.ndarray]  # The same, under "Before" and "After"


def _compare_potentials(
    target: FrameTarget, stage: str, potentials: dict[str, Potential]
) -> Comparison:
    subset, predicted = target.splits[stage].sample_frames(MAX_ATOMS), {}
    for name, potential in potentials.items():
        target.start_evaluation(potential, stage)
        predicted[name], labels = target.compare_energies(potential, subset) / target.unit_size
    return Comparison(subset, labels, predicted)


def _tabulate_energy_errors(name: str, comparisons: dict[str, Comparison], unit: str) -> Section:
    names = list(comparisons["train"].predicted)
    rows = [
        ["", "Frames", *(f"{kind} {label.lower()}" for kind in ("RMSE", "MAE") for label in names)]
    ]
    for stage, (subset, labels, predicted) in comparisons.items():
        errors = [np.abs(predicted[label] - labels) for label in names]
        metrics = [*(np.nanmean(array**2) ** 0.5 for array in errors), *map(np.nanmean, errors)]
        rows.append([STAGES[stage], f"{len(subset):,}", *(f"{size:.3f}" for size in metrics)])
    return Section(f"{name}, in {unit}", table=rows)


def _plot_scans(name: str, comparisons: dict[str, Comparison], unit: str) -> list[Section]:
    """Plot up to `MAX_CURVES` entries that have angles or distances, held-out entries first."""
    curves = []
    for stage, comparison in reversed(comparisons.items()):
        frames = comparison.subset.frames
        if isinstance(frames, EntryFrames):
            for number in np.unique(frames.entry_ids[comparison.subset.indices]):
                if frames.entries[number].coordinate is not None:
                    curves.append((stage, comparison, frames, number))
    if not curves:
        return []
    figure, panels = create_figure(min(len(curves), MAX_CURVES))
    for axes, (stage, comparison, frames, number) in zip(panels, curves, strict=False):
        entry, indices = frames.entries[number], np.flatnonzero(frames.entry_ids == number)
        assert entry.coordinate is not None
        order = np.argsort(entry.coordinate)
        order = order[~np.isnan(comparison.labels[indices[order]])]
        x, ordered = entry.coordinate[order], indices[order]
        zero = 0 if frames.has_dimers else comparison.labels[ordered].min(initial=np.inf)
        axes.plot(x, comparison.labels[ordered] - zero, "k.", label="Reference")
        for label, values in comparison.predicted.items():
            style = "-" if len(x) <= MAX_CURVE_POINTS else "+"
            axes.plot(x, values[ordered] - zero, style, label=label)
        axes.set(xlabel="Distance [Å]" if frames.has_dimers else "Dihedral [°]", ylabel=unit)
        axes.set_title(f"{entry.name[:36]} ({STAGES[stage].lower()})", size=8, parse_math=False)
    panels[0].legend()
    plot_kind = "dimer curves" if curves[0][2].has_dimers else "torsion profiles"
    return [Section(f"{name}: {plot_kind}", f"{len(panels)} of {len(curves)}.", figure=figure)]


def create_target_sections(
    number: int, target: FrameTarget, potentials: dict[str, Potential]
) -> list[Section]:
    """Return the error table of `target`, followed by the plots of its scans, if any."""
    stages = [stage for stage in STAGES if len(target.splits[stage])]
    comparisons = {stage: _compare_potentials(target, stage, potentials) for stage in stages}
    if np.isnan(comparisons["train"].labels).all():
        return []
    name = f"Target {number}"
    errors = _tabulate_energy_errors(f"{name}: {target.kind} errors", comparisons, target.unit)
    return [errors, *_plot_scans(name, comparisons, target.unit)]


@torch.no_grad()
def create_loss_section(
    number: int, target: BaseTarget, potentials: dict[str, Potential]
) -> Section:
    """Return a table of the loss of the custom `target` under each of `potentials`."""
    losses = [
        f"{float(target.eval().compute_batch_loss(potential, None)):.5g}"
        for potential in potentials.values()
    ]
    return Section(f"Target {number}: loss", table=[list(potentials), losses])


def tabulate_parameter_changes(potential: "SmirnoffPotential") -> Section:
    from zoo.potentials.smirnoff.selection import get_display_attribute

    rows = []
    for name, values in potential.trained_parameters.items():
        selection = potential.selections[name]
        limits = zip(
            selection.scale.tolist(), selection.low.tolist(), selection.high.tolist(), strict=True
        )
        for source, value, (scale, *bounds) in zip(
            potential.list_parameter_values(name), values.tolist(), limits, strict=True
        ):
            unit, size, *_ = get_display_attribute(name, source)
            numbers = [
                f"{source.value / size:.5g}",
                f"{value / size:.5g}{' (bound)' if value in bounds else ''}",
            ]
            texts = [name.partition(".")[0], source.id, source.attribute, *numbers, unit]
            rows.append(
                (
                    abs(value - source.value) / scale,
                    [*texts, source.element.get_attribute("smirks")],
                )
            )
    changed = [texts for change, texts in sorted(rows, reverse=True) if change > 1e-9]
    return Section(
        "Changed parameters",
        f"{len(changed):,} of {len(rows):,}, with the largest change for its scale first.",
        [["Section", "Id", "Attribute", "Before", "After", "Unit", "SMIRKS"], *changed],
    )


def describe_unused_parameters(
    potential: "SmirnoffPotential", is_unused: Tensor, max_ids: int | None = None
) -> str | None:
    """Describe the parameters masked by `is_unused`, with up to `max_ids` IDs per table."""
    parts = []
    masks = is_unused.split([len(values) for values in potential.trained_parameters.values()])
    for name, mask in zip(potential.trained_parameters, masks, strict=True):
        values = potential.list_parameter_values(name)
        if ids := list({values[row].id: None for row in mask.nonzero()[:, 0].tolist()}):
            suffix = f" and {len(ids) - max_ids} more" if max_ids and len(ids) > max_ids else ""
            parts.append(f"{name} of {', '.join(ids[:max_ids])}{suffix}")
    count = f"{is_unused.sum():,} of {len(is_unused):,} values are unchanged"
    return f"{count}, since no target depends on them: {'; '.join(parts)}" if parts else None
