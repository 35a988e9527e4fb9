"""`zoo md`: molecular dynamics."""

from contextlib import closing

from zoo.cli import simulating
from zoo.reports import terminal
from zoo.reports.dynamics import describe_md_statistics, write_md_report
from zoo.simulation.loading import load_structure
from zoo.simulation.md import EXTRAPOLATION_SUFFIX, MDConfig, MDResult, MDStoppedError, run_md
from zoo.simulation.recording import TABLE_SUFFIX


def _describe_setup(config: MDConfig, result: MDResult) -> list[tuple[str, str]]:
    temperature, ensemble = f"{config.target_temperature:g} K", config.ensemble.upper()
    if config.ensemble != "nve":
        ensemble += f" at {temperature}"
    if config.ensemble == "npt":
        ensemble += f" and {config.target_pressure:g} atm"
    return [
        *simulating.describe_relaxation(result.relaxation),
        ("Momenta", "read from the file" if result.reuses_momenta else f"sampled at {temperature}"),
        ("Dynamics", f"{ensemble}, {config.steps:,} steps of {config.time_step:g} fs"),
    ]


def run_command(arguments: list[str]) -> int:
    description = "Run molecular dynamics."
    with simulating.start_command(arguments, description, MDConfig) as (options, config):
        output, table_path, report_path, _ = simulating.resolve_output_paths(
            options, "trajectory", TABLE_SUFFIX, ".html", EXTRAPOLATION_SUFFIX
        )
        atoms = simulating.load_input(options, load_structure)
        summary = simulating.describe_input(options, atoms)
        result: MDResult | None = None
        stop_error: BaseException | None = None

        def print_setup(initial_result: MDResult) -> None:
            nonlocal result
            result = initial_result
            progress.close()
            summary.extend(_describe_setup(config, result))
            terminal.print_lines(summary)

        try:
            with closing(simulating.ProgressDisplay()) as progress:
                run_md(atoms, config, output, progress, print_setup)
        except (MDStoppedError, KeyboardInterrupt) as error:
            stop_error = error
        if result and result.rows:
            reason = (str(stop_error) or "The run was interrupted.") if stop_error else None
            uncertainty = simulating.describe_uncertainty(atoms, result.max_uncertainty)
            title = options.output and output.name
            write_md_report(report_path, result, summary + uncertainty, reason, title)
            terminal.print_lines(
                [
                    *describe_md_statistics(result, config.ensemble),
                    *uncertainty,
                    ("Trajectory", f"{output}, {len(result.rows):,} frames"),
                    ("Energies", str(table_path)),
                    ("Report", str(report_path)),
                ]
            )
        if stop_error:
            raise stop_error
    return 0
