"""`zoo collect`: a table of transition-state guesses from Gaussian and ORCA logs."""

from argparse import ArgumentParser
from pathlib import Path

from zoo.errors import ZooError
from zoo.screening.data.collection import collect_guesses
from zoo.screening.data.table_format import LABEL_COLUMN
from zoo.utils.outputs import validate_output_path


def _parse_directory(name: str) -> Path:
    return Path(name).expanduser()


def run_command(arguments: list[str]) -> int:
    parser = ArgumentParser("zoo collect", description="Pair the logs in two directories by name.")
    parser.add_argument(
        "--dft",
        type=_parse_directory,
        help="Directory of the DFT saddle search logs, which provide the labels.",
    )
    parser.add_argument(
        "--cheap",
        type=_parse_directory,
        help="Directory of the logs of the jobs that generated the guesses.",
    )
    parser.add_argument("--output", required=True, help="The CSV file to write.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the output file.")
    options = parser.parse_args(arguments[1:])
    if not (options.dft or options.cheap):
        raise ZooError("`zoo collect` requires --dft, --cheap or both.")
    output = validate_output_path(options.output, (".csv",), options.overwrite)

    collection = collect_guesses(options.cheap, options.dft)
    for error in collection.exclusions:
        print(f"Excluded {error}")
    collection.write_csv(output)
    table = collection.table
    failures = (
        f", of which {(~table[LABEL_COLUMN]).sum():,} failed" if LABEL_COLUMN in table else ""
    )
    print(f"Wrote {len(table):,} guesses to {output}{failures}.")
    if names := collection.find_incomplete_rows():
        print(
            f"{len(names):,} rows have missing descriptor values, starting with {names[0]}. "
            "Remove those rows, or train with --data.standard_descriptors false."
        )
    return 0
