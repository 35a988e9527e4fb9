"""The command-line entry point. It imports a command's module only to run that command."""

import atexit
import io
import os
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

from zoo.cli.imports import pause_garbage_collection
from zoo.errors import ZooError


class Command(NamedTuple):
    module: str  # The module of `zoo.cli` whose `run_command` implements the command.
    description: str


COMMANDS = {
    "fit": Command("training", "Train a force field or transition-state screener, or resume a run"),
    "validate": Command("training", "Evaluate a checkpoint on its validation set"),
    "test": Command("training", "Evaluate a checkpoint on its test set, or on a file"),
    "predict": Command("training", "Write a checkpoint's predictions for the structures in a file"),
    "cross-validate": Command(
        "training", "Cross-validate a screener's config on a table of guesses"
    ),
    "convert": Command("convert", "Write the frames that a fit would read, as extxyz in eV and Å"),
    "collect": Command("collect", "Build a table of guesses from Gaussian and ORCA logs"),
    "relax": Command("relax", "Optimize the geometry of a structure or a SMILES"),
    "md": Command("md", "Run molecular dynamics"),
    "vibrations": Command("vibrations", "Compute harmonic frequencies and normal modes"),
    "models": Command("models", "List the shipped models, or print a model card"),
}
USAGE = "\n".join(
    [
        "usage: zoo COMMAND [options]\n",
        *(f"  {name:<16}{command.description}" for name, command in COMMANDS.items()),
        "\nStart with `zoo md ethanol CCO` or `zoo fit --config force_field`.",
        "`zoo COMMAND --help` lists the options.",
    ]
)


def main(arguments: list[str]) -> int:
    """Run the command in `arguments`, and return its exit status."""
    if arguments[:1] in ([], ["-h"], ["--help"]):
        print(USAGE)
        return 0 if arguments else 2
    try:
        if arguments[0] not in COMMANDS:
            raise ZooError(f"{arguments[0]!r} is not a command.\n{USAGE}")
        with pause_garbage_collection():
            module = import_module(f"zoo.cli.{COMMANDS[arguments[0]].module}")
        return module.run_command(arguments)
    except ZooError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def run() -> None:
    """Run the command in `sys.argv`, and exit the process."""
    status = 1

    # Handlers run in reverse order of registration, so this one runs after the libraries'.
    @atexit.register
    def exit_without_finalization() -> None:
        """Skip the interpreter's finalization, which takes a second with torch imported."""
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
        os._exit(status)

    if isinstance(sys.stdout, io.TextIOWrapper):  # File names need not be valid in its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.warnoptions:  # FutureWarnings come from calls between third-party libraries.
        warnings.simplefilter("ignore", FutureWarning)
    try:
        status = main(sys.argv[1:])
    except SystemExit as error:  # The argument parsers raise it with an integer or None.
        status = int(error.code or 0)
