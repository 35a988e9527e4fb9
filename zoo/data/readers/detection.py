"""Detection of a file's format from its name and content."""

import re
from pathlib import Path

from ase.io.formats import PEEK_BYTES, UnknownFileTypeError, filetype, get_compression, get_ioformat

from zoo.data.readers.block import ParseError
from zoo.data.readers.text import open_text, read_text

# Outputs have arbitrary names, so their content identifies them. Keys are ASE's format names.
SIGNATURES = {
    "vasp-out": r"^ vasp\.\d",
    "vasp-xml": r"^<modeling>",
    "espresso-out": r"^ *Program PWSCF",
    "aims-output": r"^ *Invoking FHI-aims",
    "orca-output": r"^ *\* O   R   C   A \*",
    "gaussian-out": r"^ (Entering (Gaussian System|Link 1)|Copyright .*Gaussian, Inc\.)",
    "cp2k-log": r"^ *(CP2K\| version string|GLOBAL\| Project name)",
    "runnerdata": r"^ *begin\b.*\n(?: *(?:#|comment|lattice).*\n)* *atom +[-+.\d]",
}
# For excerpts, and for logs that start with more than PEEK_BYTES of other output.
BODY_SIGNATURES = {
    "espresso-out": r"^!+ +total energy",
    "aims-output": r"\| Total energy uncorrected",
    "orca-output": r"FINAL SINGLE POINT ENERGY",
    "gaussian-out": r"(Input|Standard|Z-Matrix) orientation:",
    "cp2k-log": r"ENERGY\| Total FORCE_EVAL",
}


def _match_signature(signatures: dict[str, str], text: str) -> str | None:
    matches = (name for name, pattern in signatures.items() if re.search(pattern, text, re.M))
    return next(matches, None)


def detect_format(path: Path) -> str:
    """Return ASE's name for the format of `path`, or "deepmd" or "cp2k-log"."""
    if path.is_dir():
        return "deepmd"
    name = str(path.absolute())  # ASE parses a name that starts with "postgres" as a URL.
    # By name alone, ASE would detect OUTCAR_frames.xyz as an OUTCAR.
    if get_compression(name.lower())[0].endswith((".xyz", ".extxyz")):
        return "extxyz"
    with open_text(path) as file:
        header = file.read(PEEK_BYTES)
    if "\0" not in header and (format_name := _match_signature(SIGNATURES, header)):
        return format_name
    try:
        format_name = filetype(name)
        get_ioformat(format_name)
    except UnknownFileTypeError:
        raise ParseError("has an unknown format: expected npz, HDF5 or an ASE format") from None
    if format_name in ("espresso-out", "gaussian-out"):  # ASE's default for any .out or .log file.
        if format_name := _match_signature(BODY_SIGNATURES, read_text(path)):
            return format_name
        raise ParseError(
            "has no geometry in the output format of VASP, Quantum ESPRESSO, FHI-aims, Gaussian "
            "or ORCA, nor of another program that ASE supports"
        )
    return "extxyz" if format_name == "xyz" else format_name
