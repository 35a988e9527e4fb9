"""The summary of the data that a command has read."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from zoo.data.dataset import FrameDataset
from zoo.data.filtering import MAX_LISTED_FRAMES, format_frame_list, join_locations
from zoo.data.frames import LABELS, Frames, Source, Subset, format_elements
from zoo.data.selection import get_isolated_atom_energies, select_all_frames
from zoo.potentials.potential import Potential
from zoo.reports.thermo import describe_measurements
from zoo.targets.base import NamedTarget
from zoo.targets.composite import CompositeLoss
from zoo.targets.frames import FrameTarget
from zoo.targets.thermo import ThermoTarget

PURPOSES = {"train": "train", "val": "validate", "test": "test"}
GROUPINGS = {
    "frame": "by frame, so one molecule or material can be in several splits",
    "formula": "by formula, so no molecule is in two splits",
    "molecule": "by molecule",
}


def format_frame_count(count: int) -> str:
    return "1 frame" if count == 1 else f"{count:,} frames"


def _describe_source(source: Source) -> str:
    if source.has_fixed_units:
        parts = [f"{label} from '{key}'" for label, key in source.keys.items()]
        return "; ".join([*parts, "the format fixes the units, so no unit option applies"])
    units = source.units
    label_units = {
        "energy": units.energy,
        "forces": f"{units.force}, negated" if source.negated_forces else units.force,
        "stress": units.energy if "virial" in source.keys.get("stress", "") else units.stress,
    }
    parts = [f"{label} from '{key}' in {label_units[label]}" for label, key in source.keys.items()]
    return "; ".join([f"lengths in {units.length}", *parts])


def _describe_exclusions(
    frames: Frames, exclusions: Iterable[tuple[str, np.ndarray]]
) -> list[tuple[str, str]]:
    """Return one summary line per exclusion reason, from the readers and from `exclusions`."""
    locations: dict[str, list[str]] = defaultdict(list)
    for source in frames.sources:
        for reason, numbers in source.excluded.items():
            locations[reason] += [f"{source.name}, frame {number}" for number in numbers]
    rows = [
        (len(names), reason, join_locations(names[:MAX_LISTED_FRAMES], len(names)))
        for reason, names in locations.items()
    ]
    rows += [
        (len(indices), reason, format_frame_list(frames, indices)) for reason, indices in exclusions
    ]
    return [
        ("Left out", f"{format_frame_count(count)}: {reason} ({names})")
        for count, reason, names in rows
    ]


def describe_frames(
    frames: Frames,
    subsets_by_purpose: dict[str, Subset],
    exclusions: Iterable[tuple[str, np.ndarray]] = (),
    grouping: str | None = None,
) -> list[tuple[str, str]]:
    """Return summary lines about a dataset, and the splits of it that a run uses.

    Args:
        exclusions: The reasons and indices of frames that were read and are not used.
        grouping: The `split_by` of the subsets, if they are splits.
    """
    columns = frames.columns
    smallest, largest = columns.sizes.min(), columns.sizes.max()
    sizes = f"{smallest}" if smallest == largest else f"{smallest} to {largest}"
    sizes += " atoms"
    if periodic_count := columns.is_periodic.sum():
        sizes += f", {periodic_count:,} periodic"
    lines = [
        ("Data", frames.name),
        ("Frames", f"{len(frames):,} of {sizes}"),
        ("Elements", format_elements(select_all_frames(frames).elements)),
    ]
    descriptions = Counter(
        _describe_source(source) for source in frames.sources if source.frame_count
    )
    for text, file_count in descriptions.items():
        lines.append(("Read as", f"{text} ({file_count} files)" if len(descriptions) > 1 else text))
    if columns.has_labels.any():
        counts = zip(LABELS, columns.has_labels.sum(axis=0), strict=True)
        lines.append(("Labels", ", ".join(f"{label} in {count:,}" for label, count in counts)))
    if (is_weighted := ((frames.weights != 1).any(axis=1))).any():
        lines.append(("Weights", f"other than 1 in {format_frame_count(is_weighted.sum())}"))
    if masked_count := sum(source.masked_atom_count for source in frames.sources):
        lines.append(("Masked", f"the zero forces of {masked_count:,} fixed atoms"))
    lines += _describe_exclusions(frames, exclusions)
    if energies := get_isolated_atom_energies(frames):
        lines.append(("Isolated", format_elements(sorted(energies)) + " as single atoms"))
    if not subsets_by_purpose:
        return lines
    parts = [
        f"{len(subset):,} to {purpose}"
        for purpose, subset in subsets_by_purpose.items()
        if len(subset)
    ]
    unused = len(frames) - len(
        np.unique(np.concatenate([subset.indices for subset in subsets_by_purpose.values()]))
    )
    if unused:
        parts.append(f"{unused:,} others")
    text = ", ".join(parts)
    lines.append(("Split", f"{text}; {GROUPINGS[grouping]}" if grouping else text))
    return lines


def _describe_dataset(
    data: FrameDataset, frames: Frames, subsets_by_purpose: dict[str, Subset], is_split: bool
) -> list[tuple[str, str]]:
    grouping = data.grouping if is_split else None
    lines = describe_frames(frames, subsets_by_purpose, data.list_exclusions(frames), grouping)
    if not is_split and (
        seen_count := sum(map(data.count_seen_frames, subsets_by_purpose.values()))
    ):
        lines.append(("Overlap", f"{seen_count:,} of these frames trained or selected the model"))
    return lines


def describe_targets(
    composite: CompositeLoss, potential: Potential, stages: tuple[str, ...]
) -> list[tuple[str, str]]:
    """Read every target's data, and describe the splits that `stages` use."""
    lines = []
    for number, target in enumerate(composite.targets, start=1):
        if len(composite.targets) > 1:
            kind = target.kind if isinstance(target, NamedTarget) else type(target).__name__
            lines.append((f"Target {number}", f"{kind}, with the weight {target.weight:g}"))
        if isinstance(target, ThermoTarget):
            with composite.name_errors(target):
                target.attach(potential)
                lines += describe_measurements(target, stages)
        if not isinstance(target, FrameTarget):
            continue
        with composite.name_errors(target):
            subsets_by_purpose: dict[Frames, dict[str, Subset]] = defaultdict(dict)
            is_split = {}
            for stage in stages:
                subset = target.splits[stage]
                is_split[subset.frames] = target.splits.is_split(stage)
                subsets_by_purpose[subset.frames][PURPOSES[stage]] = subset
            for frames, subsets in subsets_by_purpose.items():
                lines += _describe_dataset(target.splits.dataset, frames, subsets, is_split[frames])
                lines += target.describe_exclusions(potential, frames)
    return lines
