"""Calibration of a network's uncertainty on training and validation frames."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from zoo.data.frames import Subset
from zoo.potentials.uncertainty import AtomFeatureSample, Uncertainty, fit_uncertainty

SAMPLE_ATOMS = 10_000  # The sample size, in atoms, of the frames that contain each element.


def _iterate_samples(potential: Any, subset: Subset) -> Iterator[AtomFeatureSample]:
    frames = subset.frames
    has_element = frames.compositions.astype(bool)
    samples = [
        subset.filter_frames(has_element[frames.formula_ids, z]).sample_frames(SAMPLE_ATOMS).indices
        for z in subset.elements
    ]
    sample = Subset(frames, np.unique(np.concatenate(samples)))
    for indices in sample.split_batches(potential.inference_batch_atoms):
        systems = potential.create_device_batch([frames.get_atoms(index) for index in indices])
        prediction, features = potential.predict_with_features(systems)
        errors = np.linalg.norm(
            prediction.forces.cpu().numpy() - frames.get_forces(indices), axis=1
        )
        yield AtomFeatureSample(systems.z.cpu().numpy(), features.cpu(), errors)


def _sample_features(potential: Any, subsets: Sequence[Subset]) -> AtomFeatureSample:
    parts = (part for subset in subsets for part in _iterate_samples(potential, subset))
    numbers, features, errors = zip(*parts, strict=True)
    return AtomFeatureSample(np.concatenate(numbers), torch.cat(features), np.concatenate(errors))


def find_single_formula(subsets: Sequence[Subset]) -> str | None:
    """Return the formula of the frames, if they have only one and are not periodic."""
    formulas = set()
    for subset in subsets:
        frames, indices = subset.frames, subset.indices
        if frames.columns.pbc[indices].any() or np.ptp(frames.formula_ids[indices]):
            return None
        formulas.add(frames.get_atoms(indices[0]).get_chemical_formula())
    return formulas.pop() if len(formulas) == 1 else None


@torch.no_grad()
def calibrate_uncertainty(
    potential: Any, train: Sequence[Subset], validation: Sequence[Subset]
) -> Uncertainty | None:
    """Fit the `Uncertainty` of a `potential` that has `capabilities.uncertainty`.

    Return None if no `validation` frame has forces, or if a feature is not finite.
    """
    samples = [_sample_features(potential, subsets) for subsets in (train, validation)]
    if np.isnan(samples[1].errors).all() or not all(x.features.isfinite().all() for x in samples):
        return None
    return fit_uncertainty(potential.elements, *samples)
