"""Plausibility checks of the units and the force sign that a file was read with.

Each check raises FileError only if the data is conclusive. `docs/data.md` lists the thresholds.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii
from ase.units import GPa, Hartree

from zoo.data.contacts import BOND_STRETCH, CLASH_STRETCH, Edges, find_edges
from zoo.data.frames import Frames, Source, Subset, format_source_names
from zoo.data.graph import MIN_VOLUME_PER_ATOM
from zoo.data.read_options import ReadOptions
from zoo.data.units import ENERGY_UNITS, LENGTH_UNITS
from zoo.errors import FileError, format_option

SAMPLE_ATOMS = 2000
MIN_FILE_ATOMS = 30  # A smaller file among several is checked only in the pooled sample.
MIN_FRAME_ATOMS = 3  # A smaller frame may be a point on a dissociation curve.
MIN_BONDS = 12
# Without hydrogens, few or symmetric frames measure the length differences between inequivalent
# bonds instead of the response of a bond to stretching.
MIN_FRAMES_WITHOUT_HYDROGEN = 6
MIN_DISTINCT_EXTENSIONS = 100
# Fewer frames suffice with this many distinct bond lengths, and this standard deviation in Å.
MIN_DISORDERED_BONDS, MIN_EXTENSION_STD = 200, 0.05
NOBLE_GASES = (2, 10, 18, 36, 54, 86)
HYDROGEN_PARTNERS = (6, 7, 8)
HYDROGEN_STIFFNESS = 35.0  # eV/Å², within a factor of 1.5 for C-H, N-H and O-H bonds
HYDROGEN_RATIO_RANGE = (1 / 3, 3)
GENERIC_STIFFNESS = 100.0  # eV Å², times length⁻⁴. H2 has about 10, copper 100 and iodine 550.
GENERIC_RATIO_RANGE = (1 / 25, 15)
MAX_STRESS = 3.0  # eV/Å³, above the pressure at the center of the Earth
MAX_STIFFNESS_PER_ATOM = 100.0  # eV, the bulk modulus times the atomic volume. Osmium has about 40.
MAX_GRUNEISEN_PARAMETER = 10.0  # Solids have 1 to 3.
VIRIAL_NOISE = 1.0  # eV/atom
MIN_VIRIAL_FRAMES = 5


class HarmonicFit(NamedTuple):
    """A linear regression of the forces on the bond extensions."""

    stiffness_ratio: float  # The fitted force constant divided by the typical one.
    uses_hydrogen: bool  # True if only bonds of hydrogen atoms were fitted.
    correlation: float  # Negative if the forces point away from equilibrium.


def check_pooled_units(frames: Frames, options: ReadOptions) -> None:
    """Run `check_units` on each group of files with equal units and keys.

    A file with multiple frames and at least `MIN_FILE_ATOMS` atoms is also checked separately.
    """
    pools: dict[tuple, list[tuple[Source, np.ndarray]]] = defaultdict(list)
    for source, start in zip(frames.sources, frames.source_starts, strict=False):
        if source.frame_count and not source.has_fixed_units:
            convention = source.units, source.negated_forces, *source.keys.items()
            pools[convention].append((source, np.arange(start, start + source.frame_count)))
    for pool in pools.values():
        # Check the files first, because an error about one file is more specific.
        for source, indices in pool:
            is_large = len(indices) > 1 and frames.columns.sizes[indices].sum() >= MIN_FILE_ATOMS
            if is_large and len(pool) > 1:
                check_units(Subset(frames, indices), source, options)
        sources, index_arrays = zip(*pool, strict=True)
        pooled_source = replace(sources[0], name=format_source_names(sources))
        check_units(Subset(frames, np.concatenate(index_arrays)), pooled_source, options)


def check_units(subset: Subset, source: Source, options: ReadOptions) -> None:
    """Raise FileError if `subset` contradicts a unit or sign that `options` does not set."""
    sample = subset.filter_frames(subset.frames.columns.sizes >= 2).sample_frames(SAMPLE_ATOMS)
    if not sample:
        return
    if not options.is_explicit("length_unit"):
        _check_density(sample, source)
    edges = find_edges(sample, min(4.8 * covalent_radii[sample.elements].max(), 7.0))
    if not options.is_explicit("length_unit"):
        _check_length_unit(sample, edges, source)
    fit = _fit_harmonic_bonds(edges, sample.frames.get_forces(sample.indices), len(sample))
    if not options.is_explicit("energy_unit"):
        # Forces with an explicit unit carry no information about the energy unit.
        _check_energy_unit(sample, None if options.is_explicit("force_unit") else fit, source)
    if fit and not options.is_explicit("forces_are_gradients"):
        _check_force_sign(fit, source)
    is_virial = "virial" in source.keys.get("stress", "").lower()
    if not (is_virial or options.is_explicit("stress_unit") or options.is_explicit("energy_unit")):
        _check_stress_magnitude(sample, source)
        if not options.is_format_1:
            _check_pressure_range(sample, source)


def _format_hint(field: str, suggested: str | None, assumed: str) -> str:
    option = format_option(f"data.{field}")
    return f"Set {option} {suggested or 'UNIT'} if so, or {option} {assumed} to skip this check."


def _find_nearest_unit(units: dict[str, float], factor: float, max_ratio: float) -> str | None:
    """Return the unit whose conversion factor is within `max_ratio` of `factor`, or None."""
    distance, name = min((abs(np.log(size / factor)), name) for name, size in units.items())
    return name if distance < np.log(max_ratio) else None


def _check_density(sample: Subset, source: Source) -> None:
    columns = sample.frames.columns
    indices = sample.indices[columns.pbc[sample.indices].all(axis=1)]
    volumes = np.abs(np.linalg.det(columns.cell[indices])) / columns.sizes[indices]
    if len(indices) and 0 < (volume := np.median(volumes)) < MIN_VOLUME_PER_ATOM:
        raise FileError(
            source.name,
            f"read in {source.units.length}, the median volume is {volume:.2g} Å³/atom (diamond: "
            f"5.7). The lengths may be in nm. Set {format_option('data.length_unit')} nm if so.",
        )


def _check_length_unit(sample: Subset, edges: Edges, source: Source) -> None:
    min_stretches = edges.compute_minima(edges.stretches, 10.0)[
        ~np.isin(edges.numbers, NOBLE_GASES)
    ]
    is_periodic = sample.frames.columns.pbc[sample.indices].all()
    if not len(min_stretches) or (sample.mean_atom_count < MIN_FRAME_ATOMS and not is_periodic):
        return
    low, median = np.quantile(min_stretches, [0.05, 0.5])
    if median < 0.62 or (low > 1.35 and 1.45 < median < 2.35):
        suggested = _find_nearest_unit(LENGTH_UNITS, source.units.to_angstrom / median, 1.4)
        raise FileError(
            source.name,
            f"read in {source.units.length}, the median nearest-neighbor distance is {median:.2f} "
            f"covalent bond lengths. The lengths may be in {suggested or 'another unit'}. "
            + _format_hint("length_unit", suggested, source.units.length),
        )


def _estimate_all_electron_energy(numbers: np.ndarray) -> float:
    """Estimate the total energy in eV of `numbers` (Thomas, Fermi, Scott and Schwinger).

    The relative error is a few percent.
    """
    z = numbers.astype(float)
    return -Hartree * np.sum(0.7687 * z ** (7 / 3) - 0.5 * z**2 + 0.2699 * z ** (5 / 3))


def _compute_energy_ratio(sample: Subset) -> float | None:
    """Return the ratio of the energies to the all-electron estimate, or None if it varies."""
    frames = sample.frames
    ratios = [
        frames.columns.energy[i] / _estimate_all_electron_energy(frames.get_atomic_numbers(i))
        for i in sample.filter_frames(frames.columns.has_energy).indices
    ]
    if not ratios:
        return None
    low, median, high = np.quantile(ratios, [0.1, 0.5, 0.9])
    return float(median) if low > 0 and high < 1.1 * low else None


def _fit_harmonic_bonds(edges: Edges, forces: np.ndarray, frame_count: int) -> HarmonicFit | None:
    """Regress `forces` [atoms, 3] in eV/Å on the bond extensions. Return None if inconclusive."""
    center_numbers, neighbor_numbers = edges.pair_numbers.T
    is_bond = (edges.stretches < BOND_STRETCH) & ~np.isnan(forces[edges.centers]).any(axis=1)
    # Exclude clashes, because the repulsion in a few compressed structures would dominate the fit.
    is_bond &= ~np.isin(edges.centers, edges.centers[edges.stretches < CLASH_STRETCH])
    # A hydrogen atom has one bond with a known force constant, so it gives the most accurate fit.
    is_hydrogen = is_bond & (center_numbers == 1) & np.isin(neighbor_numbers, HYDROGEN_PARTNERS)
    uses_hydrogen = bool(is_hydrogen.sum() >= MIN_BONDS)
    bonds = np.flatnonzero(is_hydrogen if uses_hydrogen else is_bond)
    if len(bonds) < MIN_BONDS:
        return None

    centers, lengths = edges.centers[bonds], edges.lengths[bonds]
    directions = edges.vectors[bonds] / lengths[:, None]
    type_ids = np.unique(edges.pair_codes[bonds], return_inverse=True)[1]
    extensions = lengths - (np.bincount(type_ids, lengths) / np.bincount(type_ids))[type_ids]
    distinct_count = len(np.unique(extensions.round(5)))
    if distinct_count < (MIN_BONDS if uses_hydrogen else MIN_DISTINCT_EXTENSIONS):
        return None
    is_disordered = distinct_count >= MIN_DISORDERED_BONDS and extensions.std() > MIN_EXTENSION_STD
    if not (uses_hydrogen or is_disordered or frame_count >= MIN_FRAMES_WITHOUT_HYDROGEN):
        return None
    if uses_hydrogen:
        predictor, response = extensions, (forces[centers] * directions).sum(axis=1)
    else:
        net_extensions, atom_indices = np.zeros_like(forces), np.unique(centers)
        np.add.at(net_extensions, centers, directions * extensions[:, None])
        predictor, response = net_extensions[atom_indices].ravel(), forces[atom_indices].ravel()
    # Relaxed, rigid or steered structures are inconclusive, because their bonds do not vibrate.
    if extensions.std() < 0.005 or predictor.std() < 1e-4 or not 0.1 < np.mean(response > 0) < 0.9:
        return None
    stiffness = abs(np.mean(predictor * response) / np.mean(predictor * predictor))
    expected = HYDROGEN_STIFFNESS if uses_hydrogen else GENERIC_STIFFNESS / lengths.mean() ** 4
    return HarmonicFit(stiffness / expected, uses_hydrogen, np.corrcoef(predictor, response)[0, 1])


def _check_energy_unit(sample: Subset, fit: HarmonicFit | None, source: Source) -> None:
    assumed, stiffness_ratio = source.units, None
    if fit and abs(fit.correlation) > 0.7:
        low, high = HYDROGEN_RATIO_RANGE if fit.uses_hydrogen else GENERIC_RATIO_RANGE
        if not low < fit.stiffness_ratio < high:
            stiffness_ratio = fit.stiffness_ratio
        elif fit.uses_hydrogen:
            return
    suggested, anomalies = None, []
    if energy_ratio := _compute_energy_ratio(sample):
        # A small ratio may be the valence fraction of the energy instead of a unit conversion.
        can_be_valence = (0.046 if max(sample.elements) <= 10 else 0) < energy_ratio < 0.9
        if stiffness_ratio or not can_be_valence:
            suggested = _find_nearest_unit(ENERGY_UNITS, assumed.to_ev / energy_ratio, 1.04)
    if suggested not in (None, assumed.energy):
        anomalies.append(f"the energies are {energy_ratio:.3g} times the all-electron estimate")
    if stiffness_ratio:
        anomalies.append(f"the bond force constants are {stiffness_ratio:.3g} times typical values")
    if not anomalies:
        return

    cause = f"read in {assumed.energy}, {' and '.join(anomalies)}."
    if suggested == assumed.energy:
        raise FileError(
            source.name,
            f"{cause} The total energies match {suggested}, so the forces may have a different "
            "unit, such as hartree/bohr. " + _format_hint("force_unit", None, assumed.force),
        )
    force_hint = ""
    if stiffness_ratio and not suggested:
        suggested = _find_nearest_unit(ENERGY_UNITS, assumed.to_ev / stiffness_ratio, 1.6)
    elif stiffness_ratio and energy_ratio and 0.35 < stiffness_ratio / energy_ratio < 0.62:
        force_hint = f" The forces may require {format_option('data.force_unit')} {suggested}/bohr."
    raise FileError(
        source.name,
        f"{cause} The labels may be in {suggested or 'another unit'}. "
        f"{_format_hint('energy_unit', suggested, assumed.energy)}{force_hint}",
    )


def _check_stress_magnitude(sample: Subset, source: Source) -> None:
    columns = sample.frames.columns
    indices = sample.filter_frames(columns.has_stress).indices
    magnitudes = np.abs(columns.stress[indices]).max(axis=(1, 2))
    if len(indices) and (median := np.median(magnitudes)) >= MAX_STRESS:
        raise FileError(
            source.name,
            f"read in {source.units.stress}, the median stress is {median / GPa:.0f} GPa. "
            "It may be in GPa or kbar. " + _format_hint("stress_unit", None, source.units.stress),
        )


def _check_pressure_range(sample: Subset, source: Source) -> None:
    """Raise FileError if a formula's pressure range exceeds the elastic bound for its energies."""
    frames, columns = sample.frames, sample.frames.columns
    indices = sample.filter_frames(columns.has_energy & columns.has_stress).indices
    if len(indices) < MIN_VIRIAL_FRAMES:
        return
    for formula_id in np.unique(frames.formula_ids[indices]):
        group = indices[frames.formula_ids[indices] == formula_id]
        pressures = -np.trace(columns.stress[group], axis1=1, axis2=2) / 3
        virials = pressures * np.abs(np.linalg.det(columns.cell[group])) / columns.sizes[group]
        energy_range = np.ptp(columns.energy[group] / columns.sizes[group])
        limit = np.sqrt(2 * MAX_STIFFNESS_PER_ATOM * energy_range)
        limit += MAX_GRUNEISEN_PARAMETER * energy_range + VIRIAL_NOISE
        if len(group) >= MIN_VIRIAL_FRAMES and np.ptp(virials) > limit:
            raise FileError(
                source.name,
                f"read in {source.units.stress}, the pressures of one formula span "
                f"{np.ptp(pressures) / GPa:.0f} GPa, but its energies span only {energy_range:.2g} "
                "eV/atom. The stress may be in GPa or kbar. "
                + _format_hint("stress_unit", None, source.units.stress),
            )


def _check_force_sign(fit: HarmonicFit, source: Source) -> None:
    if fit.correlation <= -0.6:
        suggested, assumed = ("false", "true") if source.negated_forces else ("true", "false")
        raise FileError(
            source.name,
            f"the forces from the key {source.keys['forces']} lengthen stretched bonds "
            f"(correlation {fit.correlation:.2f}). Forces and gradients may be swapped. "
            + _format_hint("forces_are_gradients", suggested, assumed),
        )
