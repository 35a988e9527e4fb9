"""`zoo vibrations`: harmonic frequencies and normal modes."""

from contextlib import closing

from zoo.cli import simulating
from zoo.reports import terminal
from zoo.simulation.loading import load_structure
from zoo.simulation.model_features import get_max_uncertainty
from zoo.simulation.recording import TABLE_SUFFIX
from zoo.simulation.vibrations import VibrationConfig, compute_vibrations, write_modes


def run_command(arguments: list[str]) -> int:
    description = "Compute harmonic frequencies and normal modes."
    with simulating.start_command(arguments, description, VibrationConfig) as (options, config):
        output, table_path = simulating.resolve_output_paths(options, "modes", TABLE_SUFFIX)
        atoms = simulating.load_input(options, load_structure, "float64")
        with closing(simulating.ProgressDisplay()) as progress:
            result = compute_vibrations(atoms, config, progress)
        write_modes(output, result)

    lines = simulating.describe_input(options, atoms)
    lines += simulating.describe_relaxation(result.relaxation)
    if not (config.relax or result.is_stationary):
        warning = f"not a stationary point: the maximum force is {result.max_force:.2g} eV/Å"
        lines.append(("Warning", warning))
    terminal.print_lines(lines + simulating.describe_uncertainty(atoms, get_max_uncertainty(atoms)))
    rows = [[str(n), f"{frequency:.2f}"] for n, frequency in enumerate(result.frequencies, start=1)]
    terminal.print_table([["Mode", "cm⁻¹"], *rows])
    imaginary_count = (result.frequencies < 0).sum()
    imaginary_text = f"{imaginary_count}, shown as negative. The structure is not a minimum"
    terminal.print_lines(
        [
            ("Imaginary", imaginary_text if imaginary_count else "none"),
            ("Zero point", f"{result.zero_point_energy:.6f} eV"),
            ("Wrote", f"{output} and {table_path}"),
        ]
    )
    return 0
