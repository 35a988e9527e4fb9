"""Filtering of frames for training or evaluation, with the reason for each exclusion."""

from dataclasses import dataclass, field

import numpy as np

from zoo.data.audit import (
    Finding,
    audit_labels,
    find_first_occurrence_indices,
    find_recomputed_frames,
)
from zoo.data.entries import EntryFrames
from zoo.data.frames import Frames, Subset
from zoo.data.selection import (
    ANY,
    StateFilter,
    mask_isolated_atoms,
    select_all_frames,
    select_state,
)
from zoo.errors import FileError, format_option

MAX_LISTED_FRAMES = 5


@dataclass(frozen=True)
class Selection:
    """The selected frames, and the indices of the excluded frames by reason."""

    subset: Subset
    excluded: dict[str, np.ndarray] = field(default_factory=dict)

    def exclude(self, indices: np.ndarray, reason: str) -> "Selection":
        is_excluded = np.isin(self.subset.indices, indices)
        if not is_excluded.any():
            return self
        return Selection(
            Subset(self.subset.frames, self.subset.indices[~is_excluded]),
            self.excluded | {reason: self.subset.indices[is_excluded]},
        )


def join_locations(locations: list[str], total_count: int) -> str:
    """Join `locations`, such as "a.xyz, frame 2", by file. They are the first of `total_count`."""
    numbers: dict[str, list[str]] = {}
    for location in locations:
        prefix, _, number = location.rpartition(" ")
        numbers.setdefault(prefix, []).append(number)
    text = "; ".join(f"{prefix} {', '.join(values)}" for prefix, values in numbers.items())
    remaining_count = total_count - len(locations)
    return f"{text} and {remaining_count:,} more" if remaining_count else text


def format_frame_list(frames: Frames, indices: np.ndarray) -> str:
    locations = list(map(frames.format_location, indices[:MAX_LISTED_FRAMES]))
    return join_locations(locations, len(indices))


def _create_audit_error(frames: Frames, findings: list[Finding]) -> FileError:
    """Return an error at the first suspect frame, with one line per finding."""
    errors = []
    for finding in findings:
        cause = f"{finding.description}."
        if len(others := finding.indices[1:]):
            cause += f" Also affected: {format_frame_list(frames, others)}."
        errors.append(frames.create_error(finding.indices[0], cause))
    option = format_option("data.suspect_labels")
    hint = f"Set {option} exclude to exclude these frames, or {option} keep if they are correct."
    cause = "\n".join([errors[0].cause, *map(str, errors[1:]), hint])
    return frames.create_error(findings[0].indices[0], cause)


def check_spin_filter(frames: Frames, spin: StateFilter) -> None:
    """Raise FileError if no frame has a spin, but `spin` is set or the key `S` may store one."""
    if spin == ANY or not np.isnan(frames.columns.spin).all():
        return
    option = format_option("data.spin")
    values = sorted({value for source in frames.sources for value in source.s_values})
    if len(values) > 1 and all((2 * value).is_integer() and value >= 0 for value in values):
        raise FileError(
            frames.name,
            f"the key S has the values {', '.join(f'{v:g}' for v in values)}, so the frames may "
            "differ in spin, which is not a model input. Store `multiplicity` in each frame and "
            f"select one value with {option}, or set {option} {ANY} to use all frames.",
        )
    if spin is not None:
        raise FileError(
            frames.name,
            f"no frame specifies a spin, so {option} {spin} matches no frame. "
            "Store `multiplicity` in each frame, or omit the option.",
        )


def select_samples(
    subset: Subset, states: dict[str, StateFilter], suspect_labels: str
) -> Selection:
    """Exclude unlabeled frames, other electronic states and duplicates, and audit the labels.

    Args:
        states: The requested charge and spin.
        suspect_labels: One of `SUSPECT_ACTIONS`.
    """
    frames = subset.frames
    is_unlabeled = ~frames.columns.has_labels.any(axis=1)
    has_zero_weight = is_unlabeled & (frames.weights == 0).any(axis=1)
    selection = Selection(subset).exclude(np.flatnonzero(has_zero_weight), "weight 0")
    if subset and not selection.subset:
        raise FileError(frames.name, "every frame has a weight, such as config_weight, of 0.")
    selection = selection.exclude(np.flatnonzero(is_unlabeled), "no label")
    if not selection.subset:
        raise FileError(frames.name, "has no labeled frames other than isolated atoms.")
    for quantity, state in states.items():
        matching_indices = select_state(selection.subset, quantity, state).indices
        other_indices = np.setdiff1d(selection.subset.indices, matching_indices, assume_unique=True)
        selection = selection.exclude(other_indices, f"another {quantity}")
    recomputed_indices = find_recomputed_frames(selection.subset)
    selection = selection.exclude(recomputed_indices, "recomputed by the next step")

    findings = [] if suspect_labels == "keep" else audit_labels(selection.subset)
    if findings and suspect_labels == "error":
        raise _create_audit_error(frames, findings)
    for finding in findings:
        selection = selection.exclude(finding.indices, finding.reason)
    if not selection.subset:
        raise FileError(frames.name, f"every frame is excluded: {', '.join(selection.excluded)}.")
    if isinstance(frames, EntryFrames):  # Scans may repeat a geometry, with other energy offsets.
        return selection
    indices = selection.subset.indices
    return selection.exclude(
        indices[find_first_occurrence_indices(selection.subset) != indices], "duplicate"
    )


def select_format_1_samples(
    frames: Frames, states: dict[str, StateFilter], includes_isolated_atoms: bool
) -> Selection:
    """Return the frames that the splits of a format-1 checkpoint were sampled from."""
    columns = frames.columns._replace(has_labels=frames.columns.has_labels | (frames.weights == 0))
    is_sample = columns.has_labels.any(axis=1)
    if not includes_isolated_atoms:
        is_sample &= ~(mask_isolated_atoms(frames) & columns.has_energy)
    subset = select_all_frames(frames).filter_frames(is_sample)
    for quantity, state in states.items():
        subset = select_state(subset, quantity, state, fills_spins=False)
    return Selection(subset)
