"""The initial structures of a simulation, from a file or a SMILES."""

import os
from collections import deque
from contextvars import copy_context
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np
from ase import Atoms
from rdkit import Chem

from zoo.data.annotations import get_scalar_metadata
from zoo.data.electronic_state import read_state, set_state
from zoo.data.frames import Frames
from zoo.data.molecules import generate_conformer, parse_smiles
from zoo.data.paths import find_files
from zoo.data.read_options import ReadOptions
from zoo.data.reading import iterate_original_structures, read_frames
from zoo.errors import ConfigError, FileError, ZooError, format_option, use_option_formatter
from zoo.utils.config import Config, PositiveInt

MAX_SMILES_ATOMS = 500  # Summed over all candidate conformers. RDKit takes minutes to embed more.
COPIED_ARRAYS = ("masses", "momenta", "partial_charges", "tags")
IDENTITY_KEYS = ("name", "title", "smiles")  # These are constant along a trajectory.
FILE_ONLY_OPTIONS = ("frame", "length_unit", "charge", "smiles")


@dataclass(frozen=True)
class StructureConfig(Config):
    """Options that select input structures and override their electronic state.

    Args:
        frame: The frame number, from 1, or all. By default, the last frame of a trajectory and all
            structures of any other file.
        length_unit: The file's length unit: angstrom, bohr or nm.
        charge: The total charge of a structure from a file. By default the file's, or 0.
        multiplicity: The spin multiplicity 2S + 1. By default the file's, or the number of radical
            electrons in the SMILES plus 1.
        smiles: For SMIRNOFF, one SMILES for each molecule in the file.
    """

    frame: int | Literal["all"] | None = None
    length_unit: str | None = None
    charge: int | None = None
    multiplicity: PositiveInt | None = None
    smiles: list[str] | None = None


def is_smiles(text: str) -> bool:
    """Return True if `text` is a valid SMILES and not the path of an existing file."""
    try:
        return not os.path.isfile(text) and bool(parse_smiles(text))  # noqa: PTH113
    except ZooError:
        return False


def build_from_smiles(smiles: str) -> Atoms:
    """Return a conformer with the isotopes, charge and multiplicity of `smiles`."""
    molecule = parse_smiles(smiles)
    atom_count = molecule.GetNumAtoms()
    if (molecule_count := len(Chem.GetMolFrags(molecule))) > 1 or atom_count > MAX_SMILES_ATOMS:
        raise ZooError(
            f"{smiles[:80]}: a SMILES must be one molecule of up to {MAX_SMILES_ATOMS} atoms, "
            f"got {molecule_count} with {atom_count:,} atoms. Use a structure file instead."
        )
    atoms = generate_conformer(smiles, MAX_SMILES_ATOMS // atom_count).copy()
    if any(atom.GetIsotope() for atom in molecule.GetAtoms()):
        atoms.set_masses([atom.GetMass() for atom in molecule.GetAtoms()])
    atoms.info = {"smiles": smiles, "charge": Chem.GetFormalCharge(molecule)}
    if radical_count := sum(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms()):
        atoms.info["multiplicity"] = radical_count + 1  # The high-spin state.
    return atoms


def _build_structure(frames: Frames, index: int, original: Atoms | None) -> Atoms:
    atoms = frames.get_atoms(index)
    if original is not None:
        atoms.constraints = original.constraints
        atoms.arrays |= {k: original.arrays[k] for k in COPIED_ARRAYS if k in original.arrays}
        atoms.info = get_scalar_metadata(original) | atoms.info
    return atoms


def _has_constant_system(frames: Frames) -> bool:
    """Return True if all frames have the same atoms and charge, and none is an SDF record."""
    columns = frames.columns
    if any(".sdf" in Path(source.name.lower()).suffixes for source in frames.sources):
        return False
    if np.ptp(columns.sizes) or np.ptp(columns.charge):
        return False
    return not np.ptp(columns.numbers.reshape(len(frames), -1), axis=0).any()


def read_starting_structures(
    source: str, frame: int | Literal["all"] | None = None, length_unit: str | None = None
) -> list[Atoms]:
    """Return structures with their constraints, masses, momenta, titles and tags.

    Args:
        source: A path, a glob or the name of a dataset.
        frame: As in `StructureConfig`.
    """
    frames = read_frames(source, ReadOptions(length_unit=length_unit, labels=False))
    inputs = enumerate(iterate_original_structures(frames))
    if isinstance(frame, int):
        if not 1 <= frame <= len(frames):
            cause = f"has frames 1 to {len(frames):,}, but {format_option('frame')} is {frame}."
            raise FileError(frames.name, cause)
        return [_build_structure(frames, *next(islice(inputs, frame - 1, None)))]
    if frame is None and _has_constant_system(frames):
        first = next(inputs)
        last = deque(chain([first], inputs), maxlen=1)[0]
        start, end = (_build_structure(frames, *item) for item in (first, last))
        if all(start.info.get(key) == end.info.get(key) for key in IDENTITY_KEYS):
            return [end]
        inputs = enumerate(iterate_original_structures(frames))
    return [_build_structure(frames, *item) for item in inputs]


def _read_file(source: str, config: StructureConfig) -> list[Atoms]:
    if Path(source).name == source and not os.path.exists(source):  # noqa: PTH110
        try:
            find_files([source])
        except FileError as error:
            raise FileError(error.path, f"{error.cause} It is not a valid SMILES either.") from None
    # The readers' errors name `data.length_unit`, which is `length_unit` for this caller.
    context = copy_context()
    with use_option_formatter(lambda name: context.run(format_option, name.removeprefix("data."))):
        return read_starting_structures(source, config.frame, config.length_unit)


def _override_state(atoms: Atoms, charge: int | None, multiplicity: int | None) -> None:
    """Apply `set_state`, and reject a `multiplicity` that contradicts the electron count."""
    set_state(atoms, charge, multiplicity)
    if multiplicity is not None and not atoms.pbc.any():
        electron_count = atoms.numbers.sum() - (read_state(atoms).charge or 0)
        if (electron_count + multiplicity) % 2 == 0:
            raise ConfigError(
                "multiplicity",
                f"{multiplicity} is impossible for {atoms.get_chemical_formula()} with "
                f"{electron_count:g} electrons.",
            )


def build_structures(source: str, config: StructureConfig) -> list[Atoms]:
    """Return the structures of `source`, a file or a SMILES, with `config` applied."""
    if is_smiles(source):
        for name in FILE_ONLY_OPTIONS:
            if getattr(config, name) is not None:
                raise ConfigError(name, f"requires a structure file, but {source} is a SMILES.")
        structures = [build_from_smiles(source)]
    else:
        structures = _read_file(source, config)
    for atoms in structures:
        _override_state(atoms, charge=config.charge, multiplicity=config.multiplicity)
        if config.smiles:
            atoms.info["smiles"] = config.smiles
        if "smiles" in atoms.info and config.charge is None and not atoms.info.get("charge"):
            atoms.info.pop("charge", None)  # The readers report a missing charge as 0.
    return structures
