"""XYZ and extended XYZ. ASE parses each frame, and this module locates the frames.

ASE's scan ends silently at an empty line, and its errors have no line number.
"""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from io import StringIO
from itertools import islice
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io.extxyz import key_val_str_to_dict, read_extxyz

from zoo.data.readers.block import UNIT_KEYS, ParseError, TruncatedFileError, find_unit_quantity
from zoo.data.readers.text import open_text
from zoo.errors import summarize_error

MAX_ATOMS = 10_000_000
MIN_FIXED_DECIMALS = 4  # A column with this many decimals in every row has a fixed format.
# ASE would parse `lattice=` as metadata, and read a periodic structure as a molecule.
STRUCTURE_KEYS = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}
TENSOR_KEYS = ("stress", "virial")
BOOLEAN = r"\.?(?:true|false|t|f|0|1)\.?"
UNQUOTED_PBC = re.compile(rf"(?<!\S)pbc\s*=\s*((?i:{BOOLEAN}(?:[\s,]+{BOOLEAN}){{2}}))(?!\S)")


def _parse_pbc(value: object) -> list[bool]:
    """Parse `value` as three flags. ASE treats unparsable text, such as FFF, as true."""
    text = " ".join(map(str, np.ravel(value))).lower()  # type: ignore[call-overload]
    flags = [token.strip(".")[0] in "t1" for token in re.findall(BOOLEAN, text)]
    if len(flags) not in (1, 3) or re.sub(rf"{BOOLEAN}|[\s,]", "", text):
        raise ParseError(f'pbc is {text!r}: expected three flags, such as "T T F"')
    return flags * (3 // len(flags))


def _normalize_key(key: str) -> str:
    if quantity := find_unit_quantity(key):
        return UNIT_KEYS[quantity][0]
    return key.lower() if key.lower() in TENSOR_KEYS else key


def _parse_comment(comment: str) -> dict:
    keys = "|".join([*STRUCTURE_KEYS, *TENSOR_KEYS])
    comment = re.sub(
        rf"(?i)(?<!\S)({keys})(?=\s*=)",
        # ASE rejects a `stress` of six numbers, but does not validate `Stress`.
        lambda key: STRUCTURE_KEYS.get(key[0].lower(), key[0].title()),
        comment,
    )
    comment = UNQUOTED_PBC.sub(r'pbc="\1"', comment)
    # After an unpaired apostrophe, as in 2'-deoxy, ASE would quote the rest of the line.
    if re.sub('"[^"]*"', "", comment).count("'") % 2:
        comment = comment.replace("'", "\\'")
    info = key_val_str_to_dict(comment)
    if "pbc" in info:
        info["pbc"] = _parse_pbc(info["pbc"])
    if "Properties" in info:
        columns = re.sub(
            r"(?i)\b(species|pos)(?=:)", lambda name: name[0].lower(), info["Properties"]
        )
        info["Properties"] = re.sub(r":[rils]:\d", lambda kind: kind[0].upper(), columns)
    return info


def _read_lines(path: Path) -> Generator[str]:
    with open_text(path) as file:
        try:
            yield from file
        except EOFError:
            raise TruncatedFileError("the compressed stream is truncated") from None


def _is_last_row_truncated(rows: list[str], previous_rows: list[str]) -> bool:
    """Return True if the file ends inside the last of `rows`, which might still parse."""
    if not rows or rows[-1].endswith("\n"):
        return False
    *other_rows, last_row = (
        row.split() for row in (rows if len(rows) > 2 else previous_rows + rows)
    )
    if not other_rows or len({len(tokens) for tokens in other_rows}) > 1:
        return False
    if len(last_row) != len(other_rows[0]):
        return len(last_row) < len(other_rows[0])
    widths = {len(tokens[-1].partition(".")[2]) for tokens in other_rows}
    return (
        len(widths) == 1 and len(last_row[-1].partition(".")[2]) < min(widths) >= MIN_FIXED_DECIMALS
    )


def read_xyz(path: Path) -> Iterator[Atoms]:
    """Yield the complete frames, and then raise `TruncatedFileError` if the last is incomplete."""
    rows: list[str] = []
    with closing(_read_lines(path)) as file:
        lines = enumerate(file, start=1)
        for line_number, line in lines:
            if not line.strip() or line.startswith("#"):
                continue
            location = f"line {line_number}"
            if not line.strip().isdecimal() or int(line) > MAX_ATOMS:
                raise ParseError(
                    f"expected a frame's atom count, got {line.strip()[:60]!r}", location
                )
            atom_count = int(line)
            comment = next(lines, (0, ""))[1]
            previous_rows = rows
            rows = list(islice((row for _, row in lines if row.strip()), atom_count))
            row_count = len(rows) - _is_last_row_truncated(rows, previous_rows)
            if row_count < atom_count:
                # A wrong atom count in the middle of a file consumes the frames after it.
                has_next_frame = any(row.strip().isdecimal() for row in rows[:-1])
                raise (ParseError if has_next_frame else TruncatedFileError)(
                    f"the frame is truncated: it has {row_count} of its {atom_count} atoms",
                    location,
                )
            if "properties" not in comment.lower() and rows:
                comment = f"Properties={_infer_properties(rows[0])} {comment}"
            yield _parse_frame("".join([line, comment, *rows]), location)


def _infer_properties(row: str) -> str:
    """Return the `Properties` for `row` of a plain xyz file. ASE would read only four columns."""
    tokens = row.split()
    element = "Z:I:1" if tokens[0].isdecimal() else "species:S:1"
    extra_columns = ":columns_5_to_7:R:3" if len(tokens) == 7 else ""
    return f"{element}:pos:R:3{extra_columns}"


def _parse_frame(text: str, location: str) -> Atoms:
    try:
        atoms = next(read_extxyz(StringIO(text), 0, properties_parser=_parse_comment))
    except KeyError as error:
        raise ParseError(f"the frame has the unknown element {error}", location) from None
    except Exception as error:
        raise ParseError(f"the frame is malformed: {summarize_error(error)}", location) from None
    atoms.info = {_normalize_key(key): value for key, value in atoms.info.items()}
    return atoms
