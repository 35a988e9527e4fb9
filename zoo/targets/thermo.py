"""A target that compares measured properties of liquids with simulations of the potential."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.data.paths import resolve_patterns
from zoo.errors import ConfigError, FileError
from zoo.liquids.ensemble import ESTIMATORS, Ensemble, estimate_property
from zoo.liquids.measurements import Measurement, read_measurements
from zoo.liquids.properties import PROPERTIES, find_property_name
from zoo.liquids.selection import Conditions, filter_measurements, split_measurements
from zoo.potentials.potential import Potential, call_with_parameters
from zoo.targets.base import DatasetSource, NamedTarget, Parameters, Score
from zoo.utils.config import (
    Config,
    NonNegativeFloat,
    Range,
    check_choice,
    check_option_names,
)

if TYPE_CHECKING:
    from zoo.liquids.sampler import Sampler
    from zoo.liquids.state import State

MAX_MOLE_FRACTION_ERROR = 0.005  # A box with a larger error is marked in the report.


def _resolve_property_name(option: str, alias: Any) -> str:
    name = find_property_name(alias) or alias
    check_choice(option, name, PROPERTIES)
    return name


@dataclass(frozen=True)
class ThermoConfig(Config):
    """The options of a thermo target. A list option also accepts a single value.

    Args:
        dataset: The JSON or CSV files with the measurements. It is required.
        weight: The multiplier of this target's loss in the total loss.
        properties: The properties to use. By default, all in the files.
        temperatures: Use only the entries at these temperatures, in K.
        pressures: Use only the entries at these pressures, in atm.
        property_weights: The loss weight of each property. The default is 1.
        statistical_error: Add the simulation's standard error to the uncertainty, in quadrature.
        floor: An uncertainty to add in quadrature, for each property and in its unit.
        picoseconds: The equilibrated run length of a liquid. By default 200, or 1,000 for a
            fluctuation property.
        molecules: The number of molecules in a box. The default gives a box length of twice
            the cutoff plus 3 Å.
        max_step: The trust radius of Levenberg-Marquardt between simulations, in kT √N.
        val_size: The fraction of the liquids in the validation set.
        test_path: Files with measurements that are simulated only after the fit.
        seed: The seed of the split and of the simulations.
    """

    dataset: DatasetSource = None
    weight: NonNegativeFloat = 1.0
    properties: list[str] = field(default_factory=list)
    temperatures: list[NonNegativeFloat] | None = None
    pressures: list[NonNegativeFloat] | None = None
    property_weights: dict[str, NonNegativeFloat] = field(default_factory=dict)
    statistical_error: bool = False
    floor: dict[str, NonNegativeFloat] = field(default_factory=dict)
    picoseconds: Annotated[float, Range(0.1, 1e6)] | None = None
    molecules: Annotated[int, Range(2, 20_000)] | None = None
    max_step: Annotated[float, Range(0.01, 100)] = 1.0
    val_size: Annotated[float, Range(0, 0.9)] = 0.0
    test_path: DatasetSource = None
    seed: Annotated[int, Range(0, 2**31)] = 0

    def __post_init__(self) -> None:
        """Normalize scalars, property aliases and paths, and then validate the values."""
        if not self.dataset:
            raise ConfigError("dataset", "is required for a thermo target.")
        values = vars(self)  # Attribute assignment is frozen.
        for option in ("dataset", "test_path"):
            values[option] = resolve_patterns(values[option])
        for option in ("properties", "temperatures", "pressures"):
            if not isinstance(values[option], list | tuple | None):
                values[option] = [values[option]]
        values["properties"] = [
            _resolve_property_name("properties", alias) for alias in self.properties or ()
        ]
        for option in ("property_weights", "floor"):
            if isinstance(mapping := values[option] or {}, Mapping):
                values[option] = {_resolve_property_name(option, k): v for k, v in mapping.items()}
        values["statistical_error"] = bool(self.statistical_error)
        super().__post_init__()

    @property
    def conditions(self) -> Conditions:
        conditions = {"temperature": self.temperatures, "pressure": self.pressures}
        return {name: values for name, values in conditions.items() if values}


class Result(NamedTuple):
    """The simulated value of a measurement, which is NaN if a simulation failed."""

    measurement: Measurement
    state: "State"
    value: float = math.nan
    error: float = math.nan  # The standard error.
    note: str = ""


class ThermoTarget(NamedTarget):
    """A loss on liquid properties, with the options of `ThermoConfig`.

    `docs/liquids.md` has the formulas.
    """

    kind = "thermo"
    config_class = ThermoConfig

    def __init__(self, *args: Any, **options: Any) -> None:
        check_option_names("The thermo target", options, self.list_option_names())
        config = self.config_class(*args, **options)
        super().__init__(config.weight)
        self.config, self.spec = config, {"type": self.kind, **config.to_dict()}
        self.is_fitting = False
        self.is_external = False  # If True, testing uses `dataset` when there is no `test_path`.
        self.results: dict[str, list[Result]] = {}  # The latest results of each stage.
        # The value and standard error before the fit, by `Measurement.checkpoint_key`.
        self.initial_estimates: dict[str, list[float]] = {}
        self.samplers: dict[str, Sampler] = {}
        self._stored_sampler_state: dict | None = None

    def _read_measurements(self, patterns: list[str], conditions: Conditions) -> list[Measurement]:
        config = self.config
        defaults = {
            name: values[0] for name, values in config.conditions.items() if len(values) == 1
        }
        measurements = read_measurements(patterns, {"pressure": 1.0} | defaults, config.properties)
        if not (measurements := filter_measurements(measurements, conditions)):
            raise FileError(
                patterns[0],
                "has no measurement that matches `properties`, `temperatures` and `pressures`: "
                f"{config.properties or 'any'}, {conditions.get('temperature', 'any')} K and "
                f"{conditions.get('pressure', 'any')} atm.",
            )
        return measurements

    @cached_property
    def splits(self) -> dict[str, list[Measurement]]:
        """The measurements of each stage. `temperatures` and `pressures` do not filter "test"."""
        measurements = self._read_measurements(self.spec["dataset"], self.config.conditions)
        splits = split_measurements(measurements, self.config.val_size, self.config.seed)
        test_path = self.spec["test_path"]
        return splits | {"test": self._read_measurements(test_path, {}) if test_path else []}

    @property
    def dataset_measurements(self) -> list[Measurement]:
        """The training and validation measurements."""
        return self.splits["train"] + self.splits["val"]

    def get_measurements(self, stage: str) -> list[Measurement]:
        """Return the measurements of `stage`. An empty "val" split falls back to "train"."""
        if stage == "test" and self.is_external:
            return self.splits["test"] or self.dataset_measurements
        return self.splits[stage] or (self.splits["train"] if stage == "val" else [])

    def attach(self, potential: Potential) -> None:
        """Plan the simulations. Raise ZooError for a property that `potential` cannot compute."""
        from zoo.liquids.plan import compute_run_lengths, plan_simulations
        from zoo.liquids.sampler import Sampler

        if self.samplers:
            return
        all_measurements = self.dataset_measurements + self.splits["test"]
        self.required_states = plan_simulations(all_measurements, potential, self.config.molecules)
        fitted_measurements = list(filter(self._get_weight, self.dataset_measurements))
        for purpose, measurements in (("fit", fitted_measurements), ("score", all_measurements)):
            lengths = compute_run_lengths(
                self.required_states, measurements, self.config.picoseconds
            )
            self.samplers[purpose] = Sampler(lengths, f"{purpose} {self.config.seed}")

    @property
    def sampler(self) -> "Sampler":
        """The active sampler. Outside a fit, its runs are independent of those used for fitting."""
        return self.samplers["fit" if self.is_fitting else "score"]

    def list_states(self, stage: str = "train") -> list["State"]:
        """List the distinct states that the measurements of `stage` require."""
        measurements = self.get_measurements(stage)
        return list({state: None for m in measurements for state in self.required_states[m]})

    def start_fit(self, potential: Potential) -> None:
        from zoo.liquids.plan import check_trainable_bond_lengths

        self.attach(potential)
        check_trainable_bond_lengths(potential, self.list_states() + self.list_states("val"))
        if not any(map(self._get_weight, self.splits["train"])):
            raise FileError(
                self.spec["dataset"][0],
                'has no measurement to fit. A heat capacity requires the key "cp_ideal_gas", and '
                "a property requires a positive value in `property_weights`.",
            )
        self.is_fitting = self.sampler.uses_short_runs = True
        if self._stored_sampler_state:
            self.sampler.restore_state(self._stored_sampler_state, potential)
        self.initial_estimates = self.initial_estimates or {
            result.measurement.checkpoint_key: [result.value, result.error]
            for result in self.estimate_properties(potential)
        }

    def get_extra_state(self) -> dict[str, Any]:
        sampler_state = self.samplers["fit"].serialize_state() if self.samplers else None
        return {"runs": sampler_state, "first_values": self.initial_estimates}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._stored_sampler_state, self.initial_estimates = state["runs"], state["first_values"]

    def _create_ensembles(
        self, potential: Potential, stage: str, reweight: bool
    ) -> dict["State", Ensemble]:
        """Return the ensembles of `stage`. Without `reweight`, simulate at the exact parameters."""
        self.attach(potential)
        sampler, states = self.sampler, self.list_states(stage)
        if not reweight:
            fit_trajectories = self.samplers["fit"].start_trajectories
            sampler.start_trajectories = fit_trajectories | sampler.start_trajectories
            sampler.stale_states, sampler.failures = set(states), {}
        sampler.update_samples(potential, states)
        return {
            state: sampler.samples[state].create_ensemble(potential if reweight else None)
            for state in states
            if state in sampler.samples
        }

    def _compute_result(
        self, measurement: Measurement, ensembles: dict["State", Ensemble]
    ) -> Result:
        states = self.required_states[measurement]
        box = states[0]
        for state in states:
            if state not in ensembles:
                return Result(measurement, box, note=f"{state} {self.sampler.failures[state]}")
        estimate = estimate_property(measurement.name, [ensembles[state] for state in states])
        errors = np.divide(box.counts, box.molecule_count) - measurement.liquid.mole_fractions
        flags = {
            "classical": not measurement.is_comparable,
            "unconverged": not estimate.is_converged,
            "composition rounded": abs(errors).max() > MAX_MOLE_FRACTION_ERROR,
        }
        note = ", ".join(compress(flags, flags.values()))
        value = estimate.value + measurement.ideal_gas_term
        return Result(measurement, box, value, estimate.error, note)

    @torch.no_grad()
    def estimate_properties(self, potential: Potential, stage: str = "train") -> list[Result]:
        """Return the result of each measurement of `stage`. Only a fit uses reweighting."""
        ensembles = self._create_ensembles(potential, stage, reweight=self.is_fitting)
        return [self._compute_result(m, ensembles) for m in self.get_measurements(stage)]

    def _get_weight(self, measurement: Measurement) -> float:
        if not measurement.is_comparable:
            return 0.0
        return self.config.property_weights.get(measurement.name, 1.0)

    def _compute_residual_scales(self, results: list[Result]) -> np.ndarray:
        """Return the factors [results] from errors to residuals, with 0 for excluded results."""
        weights = [
            self._get_weight(r.measurement) if math.isfinite(r.value) else 0 for r in results
        ]
        counts = Counter(result.measurement.name for result in compress(results, weights))
        scales = np.zeros(len(results))
        for index in np.flatnonzero(weights):
            measurement = results[index].measurement
            error = results[index].error if self.config.statistical_error else 0.0
            floor = self.config.floor.get(measurement.name, 0.0)
            sigma = math.hypot(measurement.uncertainty, floor, error)
            scales[index] = math.sqrt(weights[index] / counts[measurement.name]) / sigma
        return scales

    def compute_noise(self, potential: Potential) -> Tensor:
        """Return the expected squared residuals [measurements] due to statistical errors."""
        results = self.estimate_properties(potential)
        errors = self._compute_residual_scales(results) * [result.error for result in results]
        return torch.from_numpy(errors).square().nan_to_num()

    def _compute_residuals(self, potential: Potential) -> Tensor:
        ensembles = self._create_ensembles(potential, "train", reweight=True)
        results = [self._compute_result(m, ensembles) for m in self.splits["train"]]
        if not (scales := self._compute_residual_scales(results)).any():
            failure = next(result.note for result in results if math.isnan(result.value))
            raise FileError(self.spec["dataset"][0], f"has no measurement to fit: {failure}.")
        residuals = [torch.zeros((), dtype=torch.float64)] * len(results)
        for index in np.flatnonzero(scales):
            measurement = results[index].measurement
            states = self.required_states[measurement]
            value = ESTIMATORS[measurement.name](*map(ensembles.get, states))
            residuals[index] = scales[index] * (
                value + measurement.ideal_gas_term - measurement.value
            )
        return torch.stack(residuals).to(potential.device)

    def residuals(self, system: Potential, parameters: Parameters | None = None) -> Tensor:
        return call_with_parameters(system, parameters, lambda: self._compute_residuals(system))

    def start_evaluation(self, potential: Potential, stage: str) -> None:
        is_final_validation = stage == "val" and not self.is_fitting
        if is_final_validation:  # The report also lists the training measurements.
            self.results["train"] = self.estimate_properties(potential)
        if is_final_validation and not self.splits["val"]:
            results = self.results["train"]
        else:
            results = self.estimate_properties(potential, stage)
        self.results[stage] = self.scored_results = results
        if self.is_fitting and not self._compute_residual_scales(results).any():
            # Every validation result is excluded, so score the training measurements.
            self.scored_results = self.estimate_properties(potential)

    def evaluate_batch(self, potential: Potential, batch: Any) -> None:
        """Ignore `batch`, because `start_evaluation` computes all results."""

    def finish_evaluation(self) -> tuple[float, list[Score]]:
        results = self.scored_results
        errors = np.array([result.value - result.measurement.value for result in results])
        names = np.array([result.measurement.name for result in results])
        is_scored = np.isfinite(errors) & [result.measurement.is_comparable for result in results]
        scores = [
            Score(name, definition.unit, float(abs(x).mean()), float(np.mean(x**2) ** 0.5))
            for name, definition in PROPERTIES.items()
            if (x := errors[(names == name) & is_scored]).size
        ]
        return float(np.nansum(np.square(self._compute_residual_scales(results) * errors))), scores
