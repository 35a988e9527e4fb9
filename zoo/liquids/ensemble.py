"""Weighted frames and property estimators. Internal values are float64, in eV and Å."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from ase import units
from torch import Tensor

from zoo.data.units import ATM, COULOMB, ENERGY_UNITS
from zoo.liquids.time_series import compute_statistical_inefficiency

KJ_PER_MOL = ENERGY_UNITS["kJ/mol"]
G_PER_CM3 = 1e-3 * units.kg / (1e-2 * units.m) ** 3
FLUCTUATION_PROPERTIES = ("dielectric", "heat_capacity", "thermal_expansion", "compressibility")
MIN_MEAN_SAMPLES, MIN_FLUCTUATION_SAMPLES = 20, 50  # Independent samples, for convergence.
MAX_NET_DIPOLE_RATIO = 0.1  # |<M>|² / <M²>, which is 0 for a fully decorrelated run.


class Ensemble(NamedTuple):
    """Weighted frames of a liquid, or of one gas molecule, whose volume is zero."""

    counts: tuple[int, ...]  # The number of molecules of each component.
    mass: float  # amu
    degrees_of_freedom: int  # Three per atom, minus the constraints.
    temperature: float  # K
    pressure: float  # atm
    volume: Tensor  # [frames] Å³
    energy: Tensor  # [frames] eV, potential energy at the current parameters
    dipole: Tensor  # [frames, 3] e Å
    log_weights: Tensor  # [frames]
    is_equilibrated: bool = True

    @property
    def kt(self) -> float:
        return units.kB * self.temperature

    @property
    def enthalpy(self) -> Tensor:
        """The enthalpy [frames] in eV, without the kinetic energy."""
        return self.energy + self.pressure * ATM * self.volume

    @property
    def effective_sample_fraction(self) -> float:
        """Kish's effective sample size (ESS), divided by the number of frames."""
        return float(1 / self.log_weights.detach().softmax(0).square().sum()) / len(self.volume)

    def compute_mean(self, values: Tensor) -> Tensor:
        return self.log_weights.softmax(0) @ values

    def compute_covariance(self, x: Tensor, y: Tensor) -> Tensor:
        return self.compute_mean((x - self.compute_mean(x)) * (y - self.compute_mean(y)))


def _compute_excess(
    liquid: Ensemble, components: Sequence[Ensemble], compute_quantity: Callable[[Ensemble], Tensor]
) -> Tensor:
    """Return an extensive quantity of `liquid` minus that of its `components`, per molecule."""
    component_values = (
        count * compute_quantity(component) / sum(component.counts)
        for count, component in zip(liquid.counts, components, strict=True)
    )
    return (compute_quantity(liquid) - sum(component_values)) / sum(liquid.counts)


def _compute_mean_enthalpy(ensemble: Ensemble) -> Tensor:
    return ensemble.compute_mean(ensemble.enthalpy)


def _compute_total_heat_capacity(ensemble: Ensemble) -> Tensor:
    variance = ensemble.compute_covariance(ensemble.enthalpy, ensemble.enthalpy)
    kinetic_part = units.kB * ensemble.degrees_of_freedom / 2
    return variance / ensemble.kt / ensemble.temperature + kinetic_part


def compute_density(liquid: Ensemble) -> Tensor:
    """Return the mass density in g/cm³."""
    return liquid.mass / liquid.compute_mean(liquid.volume) / G_PER_CM3


def compute_hvap(liquid: Ensemble, *gases: Ensemble) -> Tensor:
    """Return the enthalpy of vaporization in kJ/mol.

    The kinetic energies of the two phases cancel, and pV of the ideal gas is kT.
    """
    return (liquid.kt - _compute_excess(liquid, gases, _compute_mean_enthalpy)) / KJ_PER_MOL


def compute_enthalpy_of_mixing(liquid: Ensemble, *pure_liquids: Ensemble) -> Tensor:
    """Return the excess enthalpy of `liquid` over `pure_liquids` in kJ/mol."""
    return _compute_excess(liquid, pure_liquids, _compute_mean_enthalpy) / KJ_PER_MOL


def compute_heat_capacity(liquid: Ensemble, *gases: Ensemble) -> Tensor:
    """Return the classical Cp in J/(mol·K), or with `gases` its excess over the ideal gas."""
    if gases:
        excess = _compute_excess(liquid, gases, _compute_total_heat_capacity)
        return (excess - units.kB) * 1000 / KJ_PER_MOL
    return _compute_total_heat_capacity(liquid) / sum(liquid.counts) * 1000 / KJ_PER_MOL


def compute_dielectric_constant(liquid: Ensemble) -> Tensor:
    """Return the static dielectric constant for conducting boundary conditions.

    The mean dipole is zero by symmetry, so it is not subtracted.
    """
    mean_square = liquid.compute_mean(liquid.dipole.square().sum(1)) * COULOMB
    return 1 + 4 * math.pi / 3 * mean_square / liquid.compute_mean(liquid.volume) / liquid.kt


def _compute_volume_response(liquid: Ensemble, values: Tensor) -> Tensor:
    """Return cov(V, `values`) / (<V> kT) for `values` [frames]."""
    covariance = liquid.compute_covariance(liquid.volume, values)
    return covariance / liquid.compute_mean(liquid.volume) / liquid.kt


def compute_thermal_expansion(liquid: Ensemble) -> Tensor:
    """Return the isobaric thermal expansion coefficient in 1/K."""
    return _compute_volume_response(liquid, liquid.enthalpy) / liquid.temperature


def compute_compressibility(liquid: Ensemble) -> Tensor:
    """Return the isothermal compressibility in 1/atm."""
    return _compute_volume_response(liquid, liquid.volume) * ATM


# Each takes the liquid, followed by its components as gases or pure liquids where required.
ESTIMATORS: dict[str, Callable[..., Tensor]] = {
    "density": compute_density,
    "hvap": compute_hvap,
    "dielectric": compute_dielectric_constant,
    "heat_capacity": compute_heat_capacity,
    "thermal_expansion": compute_thermal_expansion,
    "compressibility": compute_compressibility,
    "enthalpy_of_mixing": compute_enthalpy_of_mixing,
}


class Estimate(NamedTuple):
    value: float
    error: float  # The standard error.
    is_converged: bool


def _copy_as_leaf(field: object) -> object:
    return field.detach().clone().requires_grad_() if isinstance(field, Tensor) else field


def estimate_property(name: str, ensembles: Sequence[Ensemble]) -> Estimate:
    """Estimate the property `name` from `ensembles`, with its standard error.

    A frame's influence is the derivative of the value with respect to its log weight. To first
    order, the error of the value is that of the sum of the influences, a correlated time series.
    """
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [Ensemble._make(map(_copy_as_leaf, ensemble)) for ensemble in ensembles]
        value = ESTIMATORS[name](*leaves)
        influences = torch.autograd.grad(value, [ensemble.log_weights for ensemble in leaves])
    variance, is_converged = 0.0, True
    for ensemble, influence in zip(ensembles, influences, strict=True):
        inefficiency = compute_statistical_inefficiency(influence.numpy())
        variance += inefficiency * float(influence.square().sum())
        min_samples = MIN_MEAN_SAMPLES
        if name in FLUCTUATION_PROPERTIES:
            min_samples = MIN_FLUCTUATION_SAMPLES
            # A squared series decorrelates faster than the series, and would converge too early.
            for series in (ensemble.volume, ensemble.enthalpy.detach()):
                inefficiency = max(inefficiency, compute_statistical_inefficiency(series.numpy()))
        sample_count = len(influence) * ensemble.effective_sample_fraction / inefficiency
        is_converged &= ensemble.is_equilibrated and sample_count >= min_samples
    if name == "dielectric":
        dipole = ensembles[0].dipole
        is_converged &= bool(
            dipole.mean(0).square().sum() <= MAX_NET_DIPOLE_RATIO * dipole.square().mean() * 3
        )
    return Estimate(value.item(), variance**0.5, is_converged)
