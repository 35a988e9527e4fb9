"""SDF, mol and PDB files. ASE reads one SDF record, and no formal charges or implicit hydrogens."""

import re
from collections.abc import Iterator
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.io.proteindatabank import read_proteindatabank

from zoo.data.electronic_state import CHARGE_KEYS
from zoo.data.readers.block import ParseError
from zoo.data.readers.text import NUMBER, log_warning_once, read_text


def _parse_tag(value: str) -> Any:
    """Parse `value` as a number, unless it is an identifier such as 007 or 1E45."""
    text = " ".join(value.split())  # extxyz cannot store line breaks.
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,14})", text):
        return int(text)
    return float(text) if re.fullmatch(NUMBER.replace("Dd", ""), text) else text


def _check_hydrogens(path: Path, molecule: Any, record_number: int) -> None:
    """Raise ParseError if `molecule` has no explicit hydrogens, or only polar ones."""
    molecule.UpdatePropertyCache(strict=False)
    missing_count = sum(atom.GetTotalNumHs() for atom in molecule.GetAtoms())
    if not missing_count:
        return
    hydrogens = [atom for atom in molecule.GetAtoms() if atom.GetAtomicNum() == 1]
    has_ch_bond = any(atom.GetAtomicNum() == 6 for h in hydrogens for atom in h.GetNeighbors())
    if missing_count >= len(hydrogens) or not has_ch_bond:
        raise ParseError(
            f"has {missing_count} implicit hydrogens. Save it with explicit hydrogens",
            f"record {record_number}",
        )
    # Bond tables of transition states and radicals are often incomplete.
    log_warning_once(path, "the bond tables of some records imply hydrogens that they do not list")


def read_sdf_records(path: Path) -> Iterator[tuple[Atoms, Any]]:
    """Yield each record as `Atoms`, with `name` and its tags as text, and as an RDKit molecule."""
    from rdkit import Chem, rdBase

    stream = BytesIO(read_text(path).rstrip().encode() + b"\n")
    # Not sanitized, because the valences of a transition state are not those of a molecule.
    supplier = Chem.ForwardSDMolSupplier(stream, sanitize=False, removeHs=False)
    with rdBase.BlockLogs():
        molecules = list(supplier)
    for record_number, molecule in enumerate(molecules, start=1):
        if molecule is None or not molecule.GetNumAtoms():
            raise ParseError(
                "is malformed or truncated: RDKit parsed no atoms", f"record {record_number}"
            )
        rdkit_atoms = list(molecule.GetAtoms())
        numbers = [atom.GetAtomicNum() for atom in rdkit_atoms]
        atoms = Atoms(numbers, molecule.GetConformer().GetPositions())
        if any(atom.GetIsotope() for atom in rdkit_atoms):
            atoms.set_masses([atom.GetMass() for atom in rdkit_atoms])
        if title := molecule.GetProp("_Name").strip():
            atoms.info["name"] = title
        atoms.info |= {key: molecule.GetProp(key) for key in molecule.GetPropNames()}
        yield atoms, molecule


def read_sdf(path: Path) -> Iterator[Atoms]:
    """Yield each record, with its title as `name`, its tags and its formal charge in `info`."""
    from rdkit import Chem

    for record_number, (atoms, molecule) in enumerate(read_sdf_records(path), start=1):
        _check_hydrogens(path, molecule, record_number)
        atoms.info |= {key: _parse_tag(atoms.info[key]) for key in molecule.GetPropNames()}
        if not any(key.lower() in CHARGE_KEYS for key in atoms.info):
            atoms.info["charge"] = Chem.GetFormalCharge(molecule)
        yield atoms


def _remove_alternate_locations(lines: list[str]) -> list[str]:
    """Return `lines` with only the first alternate location of each residue."""
    first_locations: dict[str, str] = {}
    return [
        line
        for line in lines
        if not line.startswith(("ATOM", "HETATM"))
        or line[16] == " "
        or not re.fullmatch(r" *0\.\d+", line[54:60])  # The occupancy.
        or first_locations.setdefault(line[21:27], line[16]) == line[16]
    ]


def read_pdb(path: Path) -> Iterator[Atoms]:
    """Yield each model. A CRYST1 record applies until the next one."""
    from rdkit import Chem, rdBase

    cell_record = ""
    for model in re.split(r"(?m)^END(?:MDL)?\b.*", read_text(path)):
        lines = _remove_alternate_locations(model.splitlines(keepends=True))
        cell_record = next((line for line in lines if line.startswith("CRYST1")), cell_record)
        if not any(line.startswith(("ATOM", "HETATM")) for line in lines):
            continue
        text = "".join(lines)
        atoms = read_proteindatabank(StringIO(cell_record + text))
        if atoms.cell.lengths().max() <= 1:  # The format's placeholder is a cube of 1 Å.
            atoms.cell, atoms.pbc = [0, 0, 0], False
        with rdBase.BlockLogs():
            molecule = Chem.MolFromPDBBlock(text, False, False, proximityBonding=False)
        if molecule:
            atoms.info["charge"] = Chem.GetFormalCharge(molecule)
        yield atoms
