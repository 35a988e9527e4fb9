"""`zoo relax`: geometry optimization."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path

from ase import Atoms

from zoo.cli import simulating
from zoo.errors import ZooError
from zoo.reports import terminal
from zoo.simulation.loading import load_structures
from zoo.simulation.model_features import get_max_uncertainty
from zoo.simulation.relaxation import CONVERGED, RelaxationConfig, relax_structure, relax_structures


def _run_single(options: Namespace, atoms: Atoms, config: RelaxationConfig, output: Path) -> None:
    try:
        with closing(simulating.ProgressDisplay()) as progress:
            result = relax_structure(atoms, config, output, progress)
    except KeyboardInterrupt:
        terminal.print_lines([("Wrote", f"{output}, the geometry at the interruption")])
        raise
    energy_change = result.energy - result.initial_energy
    terminal.print_lines(
        [
            *simulating.describe_input(options, atoms),
            *simulating.describe_relaxation(result),
            ("Energy", f"{result.energy:.6f} eV, a change of {energy_change:.6f} eV"),
            *simulating.describe_uncertainty(atoms, get_max_uncertainty(atoms)),
            ("Wrote", str(output)),
        ]
    )
    if result.extrapolation:
        raise ZooError(f"The relaxed structure is unreliable: {result.extrapolation}.")
    if not result.is_converged:
        raise ZooError(
            f"The relaxation did not converge to --fmax {config.fmax:g}. "
            f"Continue from {output}, or increase --steps."
        )


def _run_batch(
    options: Namespace, structures: list[Atoms], config: RelaxationConfig, output: Path
) -> None:
    def print_summary() -> None:
        text = f"{output}, {progress.completed:,} of {len(structures):,} structures"
        terminal.print_lines([("Model", ", ".join(options.model)), ("Wrote", text)])

    try:
        with closing(simulating.ProgressDisplay()) as progress:
            frames = relax_structures(structures, config, output, progress)
    except KeyboardInterrupt:
        print_summary()
        raise
    print_summary()
    statuses = enumerate((frame.info["relax_status"] for frame in frames), start=1)
    if failures := [f"frame {n}, is {status!r}" for n, status in statuses if status != CONVERGED]:
        raise ZooError(
            f"{len(failures):,} of {len(frames):,} structures have no reliable minimum. "
            f"The relax_status of the first, {failures[0]}."
        )


def run_command(arguments: list[str]) -> int:
    description = "Optimize a geometry to the nearest local minimum."
    with simulating.start_command(arguments, description, RelaxationConfig) as (options, config):
        (output,) = simulating.resolve_output_paths(options, "relaxed")
        structures = simulating.load_input(options, load_structures)
        if len(structures) == 1:
            _run_single(options, structures[0], config, output)
        else:
            _run_batch(options, structures, config, output)
    return 0
