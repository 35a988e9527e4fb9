"""The arguments and terminal output that `relax`, `md` and `vibrations` share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from ase import Atoms

from zoo.cli.config_arguments import add_config_arguments, build_config, format_flag
from zoo.data.electronic_state import read_state
from zoo.data.structure import StructureConfig
from zoo.errors import use_option_formatter
from zoo.integrations.ase import Calculator
from zoo.reports import terminal
from zoo.simulation.recording import get_sibling_path
from zoo.simulation.relaxation import RelaxationResult
from zoo.utils.config import Config
from zoo.utils.files import generate_run_path
from zoo.utils.outputs import lock_output, validate_output_path

# The title and the text template of each stage's progress bar.
STAGE_LABELS = {
    "relaxation": ("Relaxing", "step {:,}"),
    "structures": ("Relaxing", "structure {:,}"),
    "dynamics": ("Dynamics", "step {:,}"),
    "hessian": ("Hessian", ""),
}


class ProgressDisplay:
    """A progress callback that shows one terminal bar per stage."""

    def __init__(self) -> None:
        self.bars: dict[str, terminal.ProgressBar] = {}  # At most one, for the current stage.
        self.completed = 0

    def __call__(self, stage: str, completed: int, total: int) -> None:
        self.completed = completed
        title, template = STAGE_LABELS[stage]
        if stage not in self.bars:
            self.close()
            self.bars[stage] = terminal.ProgressBar(title)
        self.bars[stage].update(completed / total, template.format(completed))

    def close(self) -> None:
        if self.bars:
            self.bars.popitem()[1].close()


def _parse_frame(text: str) -> int | str:
    if text != "all" and not text.removeprefix("-").isdecimal():
        raise ArgumentTypeError(f"expected a frame number or all, not {text!r}")
    return text if text == "all" else int(text)


@contextmanager
def start_command[ConfigType: Config](
    arguments: list[str], description: str, config_type: type[ConfigType]
) -> Iterator[tuple[Namespace, ConfigType]]:
    """Yield the parsed options and config, with the output locked and errors naming CLI flags."""
    parser = ArgumentParser(f"zoo {arguments[0]}", description=description, allow_abbrev=False)
    add_argument = parser.add_argument
    add_argument("model", nargs="+", help="A checkpoint, a pretrained model, or .offxml files.")
    add_argument("structure", help="A structure file or a SMILES.")
    add_config_arguments(parser, StructureConfig, frame=_parse_frame)
    add_config_arguments(parser, config_type)
    add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    add_argument("--output", help="The .xyz file to write. By default, in a new directory in runs.")
    add_argument("--overwrite", action="store_true", help="Replace existing output files.")
    options = parser.parse_intermixed_args(arguments[1:])
    with use_option_formatter(format_flag):
        config = build_config(config_type, options)
        with lock_output(options.output):
            yield options, config


def resolve_output_paths(options: Namespace, default_stem: str, *suffixes: str) -> list[Path]:
    """Return the validated path of the main output, and of its sibling for each suffix."""
    name = options.output or str(generate_run_path("runs") / f"{default_stem}.xyz")
    output = validate_output_path(name, (".xyz", ".extxyz"), options.overwrite)
    siblings = [get_sibling_path(output, suffix) for suffix in suffixes]
    for path in siblings:
        validate_output_path(str(path), (path.suffix,), options.overwrite)
    return [output, *siblings]


def load_input[Loaded](
    options: Namespace, loader: Callable[..., Loaded], dtype: str | None = None
) -> Loaded:
    """Call `loader`, which is `load_structure` or `load_structures`, as `options` specify."""
    config = build_config(StructureConfig, options)
    model = options.model[0] if len(options.model) == 1 else options.model
    calculator = Calculator(model, dtype, options.device, compile=dtype is None)
    return loader(options.structure, calculator, config)


def describe_input(options: Namespace, atoms: Atoms) -> list[tuple[str, str]]:
    state = read_state(atoms)
    charge = state.charge or 0
    properties = [atoms.get_chemical_formula(), f"charge {charge:g}"]
    if state.is_multiplicity:
        properties.append(f"multiplicity {state.spin:g}")
    if atoms.pbc.any():
        properties.append("periodic")
    elif (atoms.numbers.sum() - charge) % 2:
        properties.append("an odd number of electrons")
    structure = f"{options.structure} ({', '.join(properties)})"
    return [("Model", ", ".join(options.model)), ("Structure", structure)]


def describe_uncertainty(atoms: Atoms, max_uncertainty: float) -> list[tuple[str, str]]:
    if not np.isnan(max_uncertainty):
        return [("Uncertainty", f"up to {max_uncertainty:.2g} eV/Å")]
    if atoms.calc.potential.capabilities.uncertainty:
        return [("Unwatched", "the checkpoint has no uncertainty estimate to detect extrapolation")]
    return []


def describe_relaxation(result: RelaxationResult | None) -> list[tuple[str, str]]:
    if result is None:
        return []
    text = f"{result.step_count:,} steps, to a maximum force of {result.max_force:.2g} eV/Å"
    return [("Relaxed", text if result.is_converged else f"{text} (not converged)")]
