"""The input.data files of n2p2 and RuNNer, which have no fixed units."""

from collections.abc import Iterator
from io import StringIO
from pathlib import Path

from ase import Atoms
from ase.io.runner.reader import read_runnerdata
from ase.io.runner.runneratoms import Units

from zoo.data.readers.block import ParseError
from zoo.data.readers.programs.steps import INCOMPLETE, Step
from zoo.data.readers.text import open_text
from zoo.errors import summarize_error

KEYWORDS = {"atom", "lattice", "energy", "charge"}


def _parse_structure(lines: list[str], line_number: int) -> Atoms:
    try:
        # Equal units disable ASE's conversion.
        (atoms,) = read_runnerdata(StringIO("".join(lines)), slice(None), Units.ASE, Units.ASE)
    except (ValueError, IndexError) as error:
        raise ParseError(
            f"the structure is malformed: {summarize_error(error)}", f"line {line_number}"
        ) from None
    # These columns are reference data, or zeros. They do not define the total charge.
    if (charges := atoms.arrays.pop("initial_charges", None)) is not None and charges.any():
        atoms.calc.results["charges"] = charges
    atoms.arrays.pop("atom_energy", None)
    atoms.info["charge"] = atoms.info.pop("total_charge")
    return atoms


def read_runner(path: Path) -> Iterator[Step]:
    """Yield each structure of `path`, without unit conversion."""
    lines: list[str] = []
    start_line = 0
    with open_text(path) as file:
        for line_number, line in enumerate(file, start=1):
            words = line.partition("#")[0].split()
            keyword = words[0].lower() if words else "comment"
            if keyword == "begin" and not lines:
                # n2p2 allows `set=train` here. RuNNer 2 lists the columns.
                lines = [" ".join(["begin", *(w for w in words[1:] if "=" not in w)]) + "\n"]
                start_line = line_number
            elif keyword == "end" and lines:
                yield _parse_structure(lines, start_line)
                lines = []
            elif keyword in KEYWORDS and lines:
                lines.append(" ".join([keyword, *words[1:]]) + "\n")
            elif keyword not in ("comment", "c") and (line.endswith("\n") or not lines):
                expected = "atom, lattice, energy, charge or end" if lines else "begin"
                raise ParseError(
                    f"expected `{expected}` in an n2p2 or RuNNer file, got {line.strip()[:60]!r}",
                    f"line {line_number}",
                )
    if lines:
        yield INCOMPLETE
