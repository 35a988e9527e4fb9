"""Format-independent consistency checks of labels. `docs/data.md` lists the thresholds."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii

from zoo.data.compositions import compute_row_basis, is_in_row_span
from zoo.data.contacts import BOND_STRETCH, CLASH_STRETCH, find_edges
from zoo.data.entries import EntryFrames
from zoo.data.frames import Frames, Subset
from zoo.data.hashing import hash_rows
from zoo.data.selection import mask_isolated_atom_references

# A net force or torque is suspect above both a multiple of the RMS force and a noise level in eV/Å.
# `ForceStatistics` scales them so that forces in random directions give a multiple of about 1.
NET_FORCE_LIMITS = (0.25, 0.05)
TORQUE_LIMITS = (0.1, 0.04)
MAX_RESIDUAL = 15.0  # eV/atom, above any cohesive energy
MIN_PLACEHOLDER_GAP = 1.0  # eV/atom, between an energy of exactly 0 and all other residuals
MIN_OUTLIER_ENERGY = 3.0  # eV
MIN_OUTLIER_PER_ATOM = 0.3  # eV/atom
MIN_OUTLIER_SIGMAS = 15.0
MIN_PEER_FRAMES = 10
MAX_PEER_FRAMES = 30
MAX_FORCE_RATIO = 2.0  # Between a frame and its peers.
MAX_VOLUME_RATIO = 1.05  # Between a periodic frame and its peers.
MAX_DISTANCE_RATIO = 1.15  # Between their sorted nearest-neighbor distances.
NEIGHBOR_CUTOFF = 5.0  # Å
# The numerical noise between two calculations of one structure.
DUPLICATE_ENERGY_TOLERANCE = 0.005  # eV/atom
DUPLICATE_FORCE_TOLERANCE = 0.05  # eV/Å, on each component
COMPRESSED_STRETCH = 0.85  # A periodic frame clashes below this median nearest-neighbor stretch.
MAD_TO_SIGMA = 1.4826


class Finding(NamedTuple):
    """The frames that failed one label check."""

    reason: str
    indices: np.ndarray  # [frames] into the dataset
    description: str  # The measured values of the first frame, and the probable causes.


class ForceStatistics(NamedTuple):
    """Per-frame statistics [all frames] in eV/Å, with NaN if any force is missing."""

    rms: np.ndarray  # Of the force vectors.
    net_force: np.ndarray  # Divided by the square root of the atom count.
    torque: np.ndarray  # Divided by the norm of the positions relative to the centroid.


class BondSummary(NamedTuple):
    element_pairs: list[int]  # The sorted `Edges.pair_codes` of the bonds.
    has_clash: bool
    neighbor_distances: np.ndarray  # [atoms] Å to the nearest neighbor, sorted


def _compute_force_statistics(
    starts: np.ndarray, positions: np.ndarray, forces: np.ndarray
) -> np.ndarray:
    """Return the fields of `ForceStatistics` as [frames, 3], for the atom offsets `starts`."""
    sizes = np.diff(starts, append=len(positions))
    centroids = np.add.reduceat(positions, starts) / sizes[:, None]
    arms = positions - centroids.repeat(sizes, axis=0)
    rms = np.sqrt(np.add.reduceat(np.vecdot(forces, forces), starts) / sizes)
    net_force = np.linalg.norm(np.add.reduceat(forces, starts), axis=1) / np.sqrt(sizes)
    torque = np.linalg.norm(np.add.reduceat(np.cross(arms, forces), starts), axis=1)
    arm_norms = np.sqrt(np.add.reduceat(np.vecdot(arms, arms), starts))
    return np.column_stack([rms, net_force, torque / arm_norms.clip(min=1e-9)])


def _check_force_balance(subset: Subset, forces: ForceStatistics) -> Iterator[Finding]:
    force_limits, torque_limits = (
        np.maximum(ratio * forces.rms, noise) for ratio, noise in (NET_FORCE_LIMITS, TORQUE_LIMITS)
    )
    frames = subset.frames
    if len(indices := subset.filter_frames(forces.net_force > force_limits).indices):
        net_force = np.linalg.norm(frames.get_forces(indices[:1]).sum(axis=0))
        yield Finding(
            "net force",
            indices,
            f"the net force is {net_force:.3g} eV/Å, expected 0. The SCF may have failed, "
            "atoms may be missing, or there may be an external field or a restraint",
        )
    molecules = subset.filter_frames(~frames.columns.is_periodic & (forces.rms > 0)).indices
    has_torque = (forces.torque > torque_limits)[molecules]
    # A torque in most frames of a file is a systematic error: the rest are small by chance.
    source_ids = frames.find_source_indices(molecules)
    is_systematic = (2 * np.bincount(source_ids, has_torque) > np.bincount(source_ids))[source_ids]
    if len(indices := np.append(molecules[has_torque], molecules[is_systematic & ~has_torque])):
        ratio = forces.torque[indices[0]] / forces.rms[indices[0]]
        yield Finding(
            "net torque",
            indices,
            f"the net torque is {ratio:.2f} times the RMS force times the norm of the lever arms, "
            "expected 0. The forces and positions may differ in coordinate system or atom order, "
            "or the cell of a periodic structure may be missing",
        )


def _summarize_bonds(frames: Frames, index: int) -> BondSummary:
    max_radius = covalent_radii[frames.get_atomic_numbers(index)].max()
    cutoff = max(2 * BOND_STRETCH * max_radius, NEIGHBOR_CUTOFF)
    edges = find_edges(Subset(frames, np.array([index])), cutoff)
    min_stretches = edges.compute_minima(edges.stretches, np.inf)
    is_periodic = frames.columns.pbc[index].any()
    is_compressed = is_periodic and np.median(min_stretches) < COMPRESSED_STRETCH
    return BondSummary(
        sorted(edges.pair_codes[edges.stretches < BOND_STRETCH].tolist()),
        is_compressed or min_stretches.min() < CLASH_STRETCH,
        np.sort(edges.compute_minima(edges.lengths, cutoff)),
    )


def _is_within_ratio(first: np.ndarray | float, second: np.ndarray | float, ratio: float) -> bool:
    return bool(np.all(np.maximum(first, second) <= ratio * np.minimum(first, second)))


def _compute_medians(values: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return the lower median [groups] of `values`, for contiguous `group_ids`."""
    sizes = np.bincount(group_ids)
    return values[np.lexsort((values, group_ids))][np.cumsum(sizes) - sizes + (sizes - 1) // 2]


def _compute_reference_residuals(fit_subset: Subset, subset: Subset) -> np.ndarray:
    """Fit reference energies to `fit_subset` by least absolute deviations.

    Returns:
        The residuals [frames of `subset`] in eV/atom. They are NaN for formulas whose reference
        energy is underdetermined.
    """
    frames = subset.frames
    columns, compositions = frames.columns, frames.compositions[:, subset.elements]
    fractions = compositions / compositions.sum(axis=1, keepdims=True).clip(min=1)
    energies_per_atom = columns.energy / columns.sizes
    formula_ids, group_ids = np.unique(frames.formula_ids[fit_subset.indices], return_inverse=True)
    design, medians = (
        fractions[formula_ids],
        _compute_medians(energies_per_atom[fit_subset.indices], group_ids),
    )
    # A formula with more frames has more weight, but sublinearly, so that it cannot dominate.
    weights = prior_weights = np.sqrt(np.bincount(group_ids))
    for _ in range(50):  # Iteratively reweighted least squares.
        sqrt_weights = np.sqrt(weights)
        references = np.linalg.lstsq(
            design * sqrt_weights[:, None], medians * sqrt_weights, rcond=1e-10
        )[0]
        deviations = np.abs(medians - design @ references).clip(min=MIN_OUTLIER_PER_ATOM)
        weights, previous_weights = prior_weights / deviations, weights
        if np.allclose(weights, previous_weights, rtol=1e-2):
            break
    is_determined = is_in_row_span(compute_row_basis(design), fractions)
    predicted = np.where(is_determined, fractions @ references, np.nan)
    return energies_per_atom[subset.indices] - predicted[frames.formula_ids[subset.indices]]


def _find_reference_outliers(subset: Subset) -> dict[int, float]:
    """Return the residuals in eV, by frame index, that exceed any bonding or repulsion energy."""
    frames = subset.frames
    is_zero = frames.columns.energy[subset.indices] == 0
    if is_zero.all():
        return {}
    residuals = _compute_reference_residuals(Subset(frames, subset.indices[~is_zero]), subset)
    is_extreme = np.abs(residuals) > MAX_RESIDUAL
    spread = np.abs(residuals[~is_zero & ~is_extreme]).max(initial=0.0)
    is_placeholder = is_zero & (np.abs(residuals) > spread + MIN_PLACEHOLDER_GAP)
    outliers = {}
    for row in np.flatnonzero(is_extreme | is_placeholder):
        bonds = _summarize_bonds(frames, index := int(subset.indices[row]))
        if is_zero[row]:  # Separated atoms have an atomization energy of 0.
            is_suspect = is_extreme[row] or bool(bonds.element_pairs)
        else:
            is_suspect = residuals[row] < 0 or not bonds.has_clash
        if is_suspect:
            outliers[index] = residuals[row] * frames.columns.sizes[index]
    return outliers


def _find_peer_outliers(subset: Subset, force_rms: np.ndarray) -> dict[int, float]:
    """Return the energy deviations in eV, by frame index, of outliers among their peer frames.

    Peers have the same formula and bonds, a volume within `MAX_VOLUME_RATIO`, and a `force_rms`
    within `MAX_FORCE_RATIO`.
    """
    frames, indices = subset.frames, subset.indices
    if not subset:
        return {}
    energies = frames.columns.energy[indices]
    group_ids = np.unique(frames.formula_ids[indices], return_inverse=True)[1]
    deviations = energies - _compute_medians(energies, group_ids)[group_ids]
    sigmas = MAD_TO_SIGMA * _compute_medians(np.abs(deviations), group_ids)[group_ids]
    limits = np.maximum(MIN_OUTLIER_PER_ATOM * frames.columns.sizes[indices], MIN_OUTLIER_ENERGY)
    is_candidate = np.abs(deviations) > np.maximum(limits, MIN_OUTLIER_SIGMAS * sigmas)

    summarize_bonds = cache(partial(_summarize_bonds, frames))

    def compute_volume(index: int) -> float:
        """Return the cell volume in Å³, or 0 for a non-periodic frame."""
        return abs(np.linalg.det(frames.columns.cell[index])) * frames.columns.pbc[index].any()

    @cache
    def list_peers(group_id: int) -> list[int]:
        peers = indices[(group_ids == group_id) & ~is_candidate].tolist()
        return peers[:: -(-len(peers) // MAX_PEER_FRAMES)] if len(peers) >= MIN_PEER_FRAMES else []

    def compute_unexplained_gap(index: int, peer: int) -> float | None:
        """Return the energy gap minus the maximum work in eV, or None if `peer` is dissimilar."""
        if not (
            _is_within_ratio(force_rms[index], force_rms[peer], MAX_FORCE_RATIO)
            and _is_within_ratio(compute_volume(index), compute_volume(peer), MAX_VOLUME_RATIO)
        ):
            return None
        bonds, peer_bonds = summarize_bonds(index), summarize_bonds(peer)
        distances, peer_distances = bonds.neighbor_distances, peer_bonds.neighbor_distances
        if bonds.element_pairs != peer_bonds.element_pairs or not _is_within_ratio(
            distances, peer_distances, MAX_DISTANCE_RATIO
        ):
            return None
        work = force_rms[[index, peer]].max() * np.abs(distances - peer_distances).sum()
        return abs(frames.columns.energy[index] - frames.columns.energy[peer]) - work

    outliers = {}
    for row in np.flatnonzero(is_candidate):
        index = int(indices[row])
        gaps = [compute_unexplained_gap(index, peer) for peer in list_peers(group_ids[row])]
        if min((gap for gap in gaps if gap is not None), default=0.0) > limits[row]:
            outliers[index] = deviations[row]
    return outliers


def _check_energies(subset: Subset, force_rms: np.ndarray) -> Iterator[Finding]:
    frames = subset.frames
    outliers: dict[int, float] = {}
    subset = subset.filter_frames(
        frames.columns.has_energy & ~mask_isolated_atom_references(frames)
    )
    # Ionization and excitation shift the energy, so reference energies are fitted per state.
    states = frames.columns.charge + 1j * np.fmax(frames.columns.spin, 1)
    for state in np.unique(states[subset.indices]):
        group = subset.filter_frames(states == state)
        outliers |= _find_peer_outliers(group.filter_frames(force_rms > 0), force_rms)
        outliers |= _find_reference_outliers(group)
    if outliers:
        energy = frames.columns.energy[first := min(outliers)]
        yield Finding(
            "energy outlier",
            np.array(sorted(outliers)),
            f"the energy is {energy:.3f} eV, and the other frames predict "
            f"{energy - outliers[first]:.1f} eV. Possible causes are a placeholder value, a failed "
            "SCF, a different unit or a different level of theory",
        )


def find_first_occurrence_indices(subset: Subset) -> np.ndarray:
    """Return the index [frames] of the first frame with the same structure and label types."""
    frames, indices = subset.frames, subset.indices
    label_bits = frames.columns.has_labels[indices] @ np.array([1, 2, 4], dtype=np.uint64)
    keys = frames.structure_hashes[indices] + label_bits
    _, first_rows, group_ids = np.unique(keys, return_index=True, return_inverse=True)
    return indices[first_rows[group_ids]]


def _get_sorted_forces(frames: Frames, index: int) -> np.ndarray:
    """Return the forces [atoms, 3] in eV/Å, in a canonical atom order for the structure hash."""
    atom_slice = frames.get_atom_slice(index)
    order = np.argsort(hash_rows(frames.columns.positions[atom_slice]))
    return frames.columns.forces[atom_slice][order]


def _check_duplicates(subset: Subset) -> Iterator[Finding]:
    frames, indices = subset.frames, subset.indices
    first_indices = find_first_occurrence_indices(subset)
    gaps = np.abs(frames.columns.energy[indices] - frames.columns.energy[first_indices])
    force_gaps = np.zeros(len(subset))
    for row in np.flatnonzero((first_indices != indices) & frames.columns.has_forces[indices]):
        first, copy = (_get_sorted_forces(frames, i[row]) for i in (first_indices, indices))
        force_gaps[row] = np.nanmax(np.abs(first - copy), initial=0.0)
    has_energy_gap = gaps > DUPLICATE_ENERGY_TOLERANCE * frames.columns.sizes[indices]
    if (is_conflict := has_energy_gap | (force_gaps > DUPLICATE_FORCE_TOLERANCE)).any():
        row = is_conflict.argmax()
        difference = (
            f"an energy that differs by {gaps[row]:.3g} eV"
            if has_energy_gap[row]
            else f"forces that differ by up to {force_gaps[row]:.3g} eV/Å"
        )
        is_involved = np.isin(first_indices, first_indices[is_conflict])
        other_indices = indices[is_involved & (indices != indices[row])]
        yield Finding(
            "conflicting duplicate",
            np.append(indices[row], other_indices),
            f"has the structure of {frames.format_location(first_indices[row])}, but {difference}. "
            "They may differ in level of theory, charge or spin",
        )


def _check_theory_levels(subset: Subset) -> Iterator[Finding]:
    """Find frames with a minority method, or a minority basis set for their formula."""
    frames = subset.frames
    levels: dict[int, str] = {}
    for source, start in zip(frames.sources, frames.source_starts.tolist(), strict=False):
        levels |= {start + int(row): level for row, level in source.levels.items()}
    if not levels:
        return
    # A basis set may depend on the elements or the charge, so it is compared within a formula.
    groups: dict[tuple[int, float] | None, dict[int, str]] = defaultdict(dict)
    for index in filter(levels.__contains__, subset.indices.tolist()):
        method, _, basis = levels[index].partition("/")
        groups[None][index] = method
        if basis:
            groups[frames.formula_ids[index], frames.columns.charge[index]][index] = basis
    references: dict[int, int] = {}
    for group in groups.values():
        majority = Counter(group.values()).most_common(1)[0][0]
        reference = next(index for index, name in group.items() if name == majority)
        references |= {index: reference for index, name in group.items() if name != majority}
    if references:
        reference = references[first := min(references)]
        yield Finding(
            "another level of theory",
            np.array(sorted(references)),
            f"the level of theory is {levels[first]}, but that of "
            f"{frames.format_location(reference)} is {levels[reference]}",
        )


def find_recomputed_frames(subset: Subset) -> np.ndarray:
    """Return the indices of program output steps that the next step recomputes.

    Both steps have the same structure, and energies within `MIN_OUTLIER_PER_ATOM`. After a
    variable-cell relaxation, for example, a final SCF uses the basis set of the final cell.
    """
    frames, columns = subset.frames, subset.frames.columns
    indices = np.intersect1d(subset.indices, subset.indices - 1)
    indices = np.setdiff1d(indices, frames.source_starts - 1)
    is_output = np.array([source.has_fixed_units for source in frames.sources])
    indices = indices[is_output[frames.find_source_indices(indices)]]
    gaps = np.abs(columns.energy[indices] - columns.energy[indices + 1]) / columns.sizes[indices]
    return indices[
        (frames.structure_hashes[indices] == frames.structure_hashes[indices + 1])
        & (columns.has_labels[indices] <= columns.has_labels[indices + 1]).all(axis=1)
        & (gaps < MIN_OUTLIER_PER_ATOM)
    ]


def audit_labels(subset: Subset) -> list[Finding]:
    """Return the frames whose labels contradict a conservation law or the other frames."""
    frames, columns = subset.frames, subset.frames.columns
    statistics = frames.reduce_atoms(_compute_force_statistics, columns.positions, columns.forces)
    forces = ForceStatistics(*statistics.T)
    findings = list(_check_force_balance(subset, forces))
    if not isinstance(frames, EntryFrames):  # Each entry has a separate energy offset.
        findings += _check_theory_levels(subset)
        findings += _check_energies(subset, forces.rms)
        # Skip suspect frames, so that a valid duplicate of one is not reported as a conflict.
        is_valid = np.ones(len(frames), dtype=bool)
        for finding in findings:
            is_valid[finding.indices] = False
        findings += _check_duplicates(subset.filter_frames(is_valid))
    return findings
