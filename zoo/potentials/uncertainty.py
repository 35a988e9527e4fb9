"""Per-atom uncertainty, calibrated as an expected force error.

It is proportional to the Mahalanobis distance of an atom's network features from the features of
the training atoms of the same element.
"""

from typing import NamedTuple

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

RIDGE = 1e-5  # Relative to the mean variance.
# The weight, in atoms, of the statistics pooled over all elements. It regularizes the covariance
# and the scale of a rare element.
PRIOR_ATOM_COUNT = 2
# An element's extrapolation limit is `MAX_FORCE_UNCERTAINTY`, clipped to between 1 and
# `MAX_LIMIT_RATIO` times the largest uncertainty of its training and validation atoms.
MAX_LIMIT_RATIO = 3.0
MAX_FORCE_UNCERTAINTY = 1.0  # eV/Å


class AtomFeatureSample(NamedTuple):
    """The network's features and force errors for a sample of atoms."""

    numbers: np.ndarray  # [atoms]
    features: Tensor  # [atoms, features]
    errors: np.ndarray  # [atoms] eV/Å, the norm of the force error, or NaN without a label


class DeviceUncertainty(NamedTuple):
    """The rows of an `Uncertainty` for one structure's elements, on the network's device."""

    elements: Tensor  # [elements, 1]
    means: Tensor  # [elements, 1, features]
    whitening: Tensor  # [elements, features, features]

    def estimate_errors(self, numbers: Tensor, features: Tensor) -> Tensor:
        """Compute `Uncertainty.estimate_errors` with static shapes."""
        norms = torch.linalg.vector_norm((features.float() - self.means) @ self.whitening, dim=2)
        return torch.where(numbers == self.elements, norms, torch.inf).amin(0)


class Uncertainty(NamedTuple):
    """A calibrated uncertainty model. Checkpoints store the field names."""

    elements: list[int]  # Atomic numbers in ascending order.
    means: Tensor  # [elements, features]
    whitening: Tensor  # [elements, features, features] maps centered features to eV/Å
    limits: Tensor  # [elements] eV/Å, the extrapolation thresholds
    formula: str = ""  # Set if all training frames were the same non-periodic molecule.

    def estimate_errors(self, numbers: np.ndarray, features: Tensor) -> np.ndarray:
        """Return the expected force errors [atoms] in eV/Å for `features` [atoms, features]."""
        rows, squared_errors = features.cpu().float().numpy(), np.full(len(numbers), np.inf)
        for number, mean, whitening in zip(
            self.elements, self.means.numpy(), self.whitening.numpy(), strict=True
        ):
            mask = numbers == number
            # One small product per atom, since one large product would start NumPy's BLAS threads.
            whitened = ((rows[mask] - mean)[:, None] @ whitening)[:, 0]
            squared_errors[mask] = np.vecdot(whitened, whitened)
        return np.sqrt(squared_errors)

    def select_elements(self, elements: list[int], device: torch.device) -> DeviceUncertainty:
        rows = [self.elements.index(number) for number in elements]
        tensors = torch.tensor(elements)[:, None], self.means[rows, None], self.whitening[rows]
        return DeviceUncertainty(*(tensor.to(device) for tensor in tensors))

    def describe_extrapolation(self, atoms: Atoms, uncertainties: np.ndarray) -> str | None:
        """Return why `atoms` is out of distribution, or None. `uncertainties` is [atoms] eV/Å."""
        if self.formula and (atoms.pbc.any() or atoms.get_chemical_formula() != self.formula):
            return f"the model was trained only on a single {self.formula} without a periodic cell"
        limits = self.limits.numpy()[np.searchsorted(self.elements, atoms.numbers)]
        index = (uncertainties / limits).argmax()
        if uncertainties[index] <= limits[index]:
            return None
        return (
            f"atom {index + 1} ({atoms.symbols[index]}) is far outside the training distribution, "
            f"with an uncertainty of {uncertainties[index]:.3g} eV/Å and a limit of "
            f"{limits[index]:.3g} eV/Å"
        )


def _fit_whitening(elements: list[int], train: AtomFeatureSample) -> Uncertainty:
    """Return a model whose `estimate_errors` is the unscaled Mahalanobis distance."""
    groups = [train.features[train.numbers == number].double() for number in elements]
    means = torch.stack([group.mean(0).nan_to_num() for group in groups])
    centered = [group - mean for group, mean in zip(groups, means, strict=True)]
    scatters = torch.stack([group.T @ group for group in centered])
    counts = torch.tensor([len(group) for group in groups])[:, None, None]
    pooled = scatters.sum(0) / counts.sum()
    identity = torch.eye(len(pooled))
    ridge = (RIDGE * pooled.diagonal().mean() + 1e-12) * identity
    covariances = (scatters + PRIOR_ATOM_COUNT * pooled) / (counts + PRIOR_ATOM_COUNT) + ridge
    # `inverse` is avoided: MKL's batched LU of large matrices fails after `set_num_threads`.
    factors = torch.linalg.cholesky(covariances)
    whitening = torch.linalg.solve_triangular(factors, identity.double(), upper=False).mT
    return Uncertainty(elements, means.float(), whitening.contiguous().float(), torch.empty(0))


def fit_uncertainty(
    elements: list[int], train: AtomFeatureSample, validation: AtomFeatureSample
) -> Uncertainty:
    """Fit the whitening to `train`, and scale it to each element's mean error on `validation`."""
    unscaled = _fit_whitening(elements, train)
    train_distances = unscaled.estimate_errors(train.numbers, train.features)
    val_distances = unscaled.estimate_errors(validation.numbers, validation.features)
    is_labeled = ~np.isnan(validation.errors)
    pairs = np.stack([validation.errors, val_distances])
    prior, scales, limits = PRIOR_ATOM_COUNT * pairs[:, is_labeled].mean(axis=1), [], []
    for number in elements:
        mask = validation.numbers == number
        error_sum, distance_sum = pairs[:, mask & is_labeled].sum(axis=1) + prior + 1e-12
        distances = [*train_distances[train.numbers == number], *val_distances[mask]]
        scales.append(error_sum / distance_sum)
        maximum = max([*distances, np.median(val_distances)]) * scales[-1]
        limits.append(np.clip(MAX_FORCE_UNCERTAINTY, maximum, MAX_LIMIT_RATIO * maximum))
    whitening = unscaled.whitening * torch.tensor(scales).float()[:, None, None]
    return unscaled._replace(whitening=whitening, limits=torch.tensor(limits))
