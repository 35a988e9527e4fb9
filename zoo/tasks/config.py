"""The options of `--model` for a force field, and the potential and targets that they describe."""

from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, Literal

from zoo.backends.protocol import CompileMode
from zoo.checkpoint.potentials import is_offxml_source, load_potential
from zoo.data.config import Paths
from zoo.errors import ConfigError, FileError, ZooError, format_option
from zoo.potentials.neural import NeuralPotential
from zoo.potentials.potential import Potential
from zoo.targets.composite import CompositeLoss, attribute_errors
from zoo.utils.config import Config, NonNegativeFloat, NonNegativeInt, Range, Spec, convert_to_plain

LEAST_SQUARES_TARGET = {"type": "energy", "loss": "squared", "unit": "kcal/mol"}


@dataclass(frozen=True)
class ForceFieldConfig(Config):
    """The potential, its targets and the training hyperparameters.

    Args:
        potential: The network's `type` (heron or mpnn) and its options, such as
            --model.potential.channels.
        targets: Each target's `type` (energy, thermo, dimer or a class path), `dataset`, `weight`
            and options. By default, the energies and forces of --data.path.
        start_from: A checkpoint to fine-tune. Its potential replaces `potential`.
        force_field: One or more .offxml files, by path or name, to fit in place of a network.
        train: For SMIRNOFF, the `section`, `attribute`, `ids`, `scale` and `bounds` of the fitted
            parameters. By default, the sections that the targets' types depend on.
        prior: For SMIRNOFF, the loss penalty for changing one parameter by its `scale`.
        weighting: With equal, each target's weight is divided by its initial loss.
        optimizer: By default soap for a network, and levenberg-marquardt for SMIRNOFF.
        learning_rate: The peak rate. By default 0.005, or 0.05 scales for SMIRNOFF.
        scale_learning_rate: Whether the linear schedule lowers the learning rate for runs of over
            4,000 steps and 100 epochs. By default, true for a network without a `learning_rate`.
        weight_decay: Decoupled decay of the weight matrices.
        warmup_steps: The number of steps over which the learning rate rises from zero.
        schedule: With linear, the learning rate decays to zero at the Trainer's time or step limit.
        clip_ratio: Clip the gradient norm to this multiple of its exponential moving average.
            Null disables gradient clipping.
        refit_offsets: Whether to refit the reference energies (E0) before each validation.
        compile: True compiles in the background and runs eagerly meanwhile, wait blocks until the
            compiler has finished, and false always runs eagerly.
    """

    section = "model."

    potential: Spec | None = None
    targets: list[Any] | None = None
    start_from: str | PathLike | None = None
    force_field: Paths | None = None
    train: list[dict[str, Any]] | None = None
    prior: NonNegativeFloat = 0.005
    weighting: Literal["fixed", "equal"] = "fixed"
    optimizer: Literal["soap", "adam", "levenberg-marquardt"] | None = None
    learning_rate: NonNegativeFloat | None = None
    weight_decay: NonNegativeFloat = 0.01
    warmup_steps: NonNegativeInt = 100
    schedule: Literal["linear", "constant"] = "linear"
    clip_ratio: Annotated[float, Range(1)] | None = 1.5
    refit_offsets: bool = True
    compile: CompileMode = True
    scale_learning_rate: bool | None = None


def build_model(config: ForceFieldConfig) -> tuple[Potential, CompositeLoss]:
    force_field, start_from = format_option("model.force_field"), format_option("model.start_from")
    if config.start_from and config.force_field:
        raise ConfigError(
            "model.force_field",
            f"and {start_from} are mutually exclusive, got {config.force_field} and "
            f"{config.start_from}.",
        )
    if config.force_field and not is_offxml_source(config.force_field):
        cause = f"is not an .offxml file. Use {start_from} for a checkpoint."
        raise FileError(str(config.force_field), cause)
    potential: Any
    if source := config.force_field or config.start_from:
        potential = load_potential(source, config.compile)
        potential.check_spec(config.potential)
    else:
        potential = NeuralPotential(config.potential or {}, config.compile)
    has_priors = potential.capabilities.parameter_priors
    if config.train is not None and not has_priors:
        raise ConfigError(
            "model.train",
            f"requires {force_field}, but the potential is the network {potential.spec['type']}.",
        )
    default_targets = [LEAST_SQUARES_TARGET if has_priors else {}]
    composite = CompositeLoss(default_targets if config.targets is None else config.targets)
    if has_priors:
        train = _choose_trained_sections(composite) if config.train is None else config.train
        potential = potential.select_parameters(
            convert_to_plain(train), is_new_fit=config.train is None
        )
    return potential.train(), composite


def _choose_trained_sections(composite: CompositeLoss) -> list[dict[str, Any]]:
    names = (name for target in composite.targets for name in target.trained_sections)
    selection = {name: {"section": name} for name in names}
    if composite.thermo_targets and "Bonds" in selection:
        selection["Bonds"]["attribute"] = "k"  # Reweighting cannot train a constrained length.
    return list(selection.values())


def choose_optimizer(requested: str | None, potential: Potential, composite: CompositeLoss) -> str:
    has_priors = potential.capabilities.parameter_priors
    supports_residuals = [target.supports_residuals for target in composite.targets]
    choices = ["levenberg-marquardt" if has_priors else "soap", "adam"]
    if requested is None:
        return "adam" if has_priors and not all(supports_residuals) else choices[0]
    if requested not in choices:
        cause = f"must be {' or '.join(choices)} for this potential, not {requested}."
        raise ConfigError("model.optimizer", cause)
    if requested == "levenberg-marquardt" and not all(supports_residuals):
        with attribute_errors(supports_residuals.index(False) + 1):
            raise ZooError(
                f"{format_option('model.optimizer')} levenberg-marquardt requires `loss: squared` "
                "or a `residuals` method, but this target has neither. Use adam."
            )
    return requested
