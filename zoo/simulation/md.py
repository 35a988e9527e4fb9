"""Molecular dynamics (MD) that stops on extrapolation or numerical instability."""

from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from ase import Atoms, units
from ase.md.velocitydistribution import thermalize_momenta

from zoo.errors import ConfigError, ZooError, format_option
from zoo.simulation.dynamics import (
    Ensemble,
    count_degrees_of_freedom,
    create_integrator,
    remove_rigid_motion,
)
from zoo.simulation.model_features import (
    describe_extrapolation,
    get_max_uncertainty,
    set_model_constraints,
)
from zoo.simulation.progress import ProgressCallback, ignore_progress
from zoo.simulation.recording import (
    Observables,
    copy_frame,
    get_sibling_path,
    open_trajectory,
    write_frames,
)
from zoo.simulation.relaxation import (
    ForceTolerance,
    RelaxationConfig,
    RelaxationResult,
    minimize_energy,
)
from zoo.utils.config import Config, NonNegativeInt, PositiveInt, Range, check_value
from zoo.utils.outputs import validate_output_path

DEFAULT_FRAME_COUNT = 2000
MAX_RELAXATION_STEPS = 500
INSTABILITY_TEMPERATURE = 20_000.0  # K
MAX_STABLE_TIME_STEP = 1.0  # fs
RECENT_FRAME_COUNT, RECENT_FRAME_INTERVAL = 10, 5
MAX_SAMPLED_FRAMES, MAX_SAMPLED_ATOMS = 200, 40_000
EXTRAPOLATION_SUFFIX = "_unfamiliar.xyz"


@dataclass(frozen=True)
class MDConfig(Config):
    """Options of an MD run.

    Args:
        ensemble: The thermodynamic ensemble.
        steps: The number of time steps.
        time_step: The time step in fs.
        temperature: The temperature in K, 300 by default. In nve, setting it resamples the momenta.
        pressure: The pressure for npt in atm, 1 by default.
        interval: The number of steps between saved frames. The default saves about 2,000 frames.
        seed: The random seed of the momenta and the thermostat.
        relax: Optimize the geometry first. By default, only without a periodic cell or momenta.
        fmax: The convergence threshold of that optimization, in eV/Å.
        watch: Stop at the first frame that is out of distribution.
    """

    ensemble: Ensemble = "nve"
    steps: PositiveInt = 2000
    time_step: Annotated[float, Range(1e-3, 100)] = 0.5
    temperature: Annotated[float, Range(0, 1e5)] | None = None
    pressure: Annotated[float, Range(-1e7, 1e7)] | None = None
    interval: PositiveInt | None = None
    seed: NonNegativeInt = 0
    relax: bool | None = None
    fmax: ForceTolerance = 0.05
    watch: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ensemble == "npt":
            check_value("temperature", self.target_temperature, Annotated[float, Range(1, 1e5)])
        elif self.pressure is not None:
            option = format_option("ensemble")
            raise ConfigError("pressure", f"requires {option} npt, not {self.ensemble}.")

    @property
    def target_temperature(self) -> float:
        return 300.0 if self.temperature is None else self.temperature

    @property
    def target_pressure(self) -> float:
        return 1.0 if self.pressure is None else self.pressure


@dataclass
class MDResult:
    """The record of an MD run, which is updated at every step.

    Args:
        relaxation: The result of the initial geometry optimization, if there was one.
        reuses_momenta: True if the run continues with the momenta of the input structure.
        rows: The observables of each saved frame, as in the CSV file.
        sampled_frames: Evenly spaced saved frames, at most 200 frames or 40,000 atoms in total.
        max_uncertainty: The maximum over all atoms and steps in eV/Å, or NaN without uncertainties.
    """

    relaxation: RelaxationResult | None
    reuses_momenta: bool
    rows: list[Observables] = field(default_factory=list, repr=False)
    sampled_frames: list[Atoms] = field(default_factory=list, repr=False)
    max_uncertainty: float = np.nan


@dataclass(eq=False)
class MDStoppedError(ZooError):
    """An MD run stopped before its last step.

    Args:
        step: The step at which it stopped.
        recent_frames: Every fifth frame of the last 50 steps, without labels.
        result: The record of the run up to `step`.
    """

    message: str
    step: int
    recent_frames: list[Atoms]
    result: MDResult

    def __str__(self) -> str:
        return self.message


class ExtrapolationError(MDStoppedError):
    """A frame is out of distribution. It is the last of `recent_frames`."""


class InstabilityError(MDStoppedError):
    """The temperature diverged, or the model or a constraint solver failed."""


def _prepare_structure(
    atoms: Atoms, config: MDConfig, rng: np.random.Generator, on_progress: ProgressCallback
) -> MDResult:
    """Constrain and optionally relax `atoms`, and initialize their momenta."""
    is_npt = config.ensemble == "npt"
    set_model_constraints(atoms, enabled=not is_npt)
    if is_npt and (atoms.constraints or not atoms.pbc.all()):
        raise ConfigError(
            "ensemble",
            "npt requires a 3D periodic cell and no constraints, got "
            f"pbc={atoms.pbc.tolist()} and {len(atoms.constraints)} constraints.",
        )
    atoms.get_potential_energy()  # Report invalid input here, and not as an instability.
    must_resample = config.relax or (config.ensemble == "nve" and config.temperature is not None)
    reuses_momenta = not must_resample and bool(atoms.get_momenta().any())
    relaxation = None
    if config.relax or (config.relax is None and not (atoms.pbc.any() or reuses_momenta)):
        relaxation_config = RelaxationConfig(config.fmax, MAX_RELAXATION_STEPS, watch=config.watch)
        relaxation = minimize_energy(atoms, relaxation_config, on_progress)
    if not reuses_momenta:
        thermalize_momenta(atoms, config.target_temperature, rng=rng)
    remove_rigid_motion(atoms)
    return MDResult(relaxation, reuses_momenta)


def _compute_observables(atoms: Atoms, time: float, temperature: float) -> Observables:
    potential_energy, kinetic_energy = atoms.get_potential_energy(), atoms.get_kinetic_energy()
    row = {
        "time [fs]": time,
        "potential [eV]": potential_energy,
        "kinetic [eV]": kinetic_energy,
        "total [eV]": potential_energy + kinetic_energy,
        "temperature [K]": temperature,
    }
    if atoms.pbc.all():
        row["density [g/cm³]"] = atoms.get_masses().sum() / units.mol / (1e-24 * atoms.get_volume())
    if "uncertainty" in atoms.calc.results:
        row["uncertainty [eV/Å]"] = np.max(atoms.calc.results["uncertainty"])
    return row


def run_md(
    atoms: Atoms,
    config: MDConfig = MDConfig(),
    output: str | Path | None = None,
    on_progress: ProgressCallback = ignore_progress,
    on_start: Callable[[MDResult], None] = ignore_progress,
) -> MDResult:
    """Run MD on `atoms` in place, with their calculator and, except in npt, its constraints.

    Args:
        output: The extxyz trajectory `STEM.xyz`. Observables go to `STEM.csv`, and the recent
            frames of an ExtrapolationError to `STEM_unfamiliar.xyz`. All three are overwritten.
        on_start: Receives the result before the first step. Use it to access the record during
            the run or after a KeyboardInterrupt.

    Raises:
        ExtrapolationError: If `config.watch` is set and a frame is out of distribution.
        InstabilityError: If an evaluation fails, or the temperature exceeds both 20,000 K and 10
            times the target.
    """
    if output is not None:
        validate_output_path(str(output), (".xyz", ".extxyz"), overwrite=True)
    rng = np.random.default_rng(config.seed)
    result = _prepare_structure(atoms, config, rng, on_progress)
    on_start(result)
    integrator = create_integrator(
        atoms,
        config.ensemble,
        config.time_step,
        config.target_temperature,
        config.target_pressure,
        rng,
    )
    degrees_of_freedom = count_degrees_of_freedom(atoms, config.ensemble)
    max_temperature = max(INSTABILITY_TEMPERATURE, 10 * config.target_temperature)
    interval = config.interval or max(1, config.steps // DEFAULT_FRAME_COUNT)
    sample_count = max(1, min(MAX_SAMPLED_FRAMES, MAX_SAMPLED_ATOMS // len(atoms)))
    sample_stride = config.steps // interval // sample_count + 1
    recent_frames: deque[Atoms] = deque(maxlen=RECENT_FRAME_COUNT)
    recent_path = get_sibling_path(output, EXTRAPOLATION_SUFFIX) if output else None

    def create_stop_error(error_type: type[MDStoppedError], cause: str) -> MDStoppedError:
        message = f"MD stopped at step {step:,}: {cause}."
        if config.time_step > MAX_STABLE_TIME_STEP:
            message += f" Try a {format_option('time_step')} below {config.time_step:g} fs."
        return error_type(message, step, list(recent_frames), result)

    with open_trajectory(output) if output else nullcontext() as append_frame:
        if recent_path:
            recent_path.unlink(missing_ok=True)  # It is from the run that is being overwritten.
        for step in range(config.steps + 1):
            try:
                if step:
                    integrator.step()
                atoms.get_potential_energy()
                temperature = 2 * atoms.get_kinetic_energy() / (degrees_of_freedom * units.kB)
                if temperature > max_temperature:
                    raise ZooError(
                        f"the temperature reached {temperature:.2g} K, "
                        f"above the limit of {max_temperature:,.0f} K"
                    )
            except (ZooError, RuntimeError) as error:  # ASE's constraints raise RuntimeError.
                cause = f"the integration diverged ({str(error).rstrip('.')})"
                raise create_stop_error(InstabilityError, cause) from None
            result.max_uncertainty = np.fmax(result.max_uncertainty, get_max_uncertainty(atoms))
            time = step * config.time_step
            extrapolation = describe_extrapolation(atoms, config.watch)
            if extrapolation or step % interval == 0 or step == config.steps:
                frame = copy_frame(atoms, time_fs=time)
                row = _compute_observables(atoms, time, temperature)
                if append_frame:
                    append_frame(frame, row)
                if len(result.rows) % sample_stride == 0:
                    result.sampled_frames.append(frame)
                result.rows.append(row)
            if extrapolation or step % RECENT_FRAME_INTERVAL == 0:
                recent_frames.append(copy_frame(atoms, labels=False, time_fs=time))
            if extrapolation:
                write_frames(recent_path, list(recent_frames))
                raise create_stop_error(
                    ExtrapolationError,
                    f"{extrapolation}. Label the frames in {recent_path or '`recent_frames`'} and "
                    f"add them to the training data, or set {format_option('watch=False')}",
                )
            on_progress("dynamics", step, config.steps)
    return result
