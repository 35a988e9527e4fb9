"""The JSON format of entries: conformers of a molecule, or geometries of a dimer, with labels."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from zoo.data.electronic_state import CHARGE_KEYS, SPIN_KEYS
from zoo.data.frames import Columns, Frames, Source
from zoo.data.json_files import list_entries, lowercase_keys, read_json
from zoo.data.json_keys import pop_units, reject_unknown_keys, split_words
from zoo.data.read_options import ReadOptions
from zoo.data.units import Units, parse_energy_unit, parse_force_unit, parse_length_unit
from zoo.errors import FileError, ZooError, format_option
from zoo.utils.config import NonNegativeFloat, check_value

MOLECULE_KEYS = ("smiles", "mapped_smiles", "conformers", "dihedral", "angles")
DIMER_KEYS = (
    *("smiles_a", "smiles_b", "mapped_smiles_a", "mapped_smiles_b"),
    *("geometries", "distances"),
)
SHARED_KEYS = ("energies", "forces", "gradients", "weights", "charges", "elements", "name")
LABEL_WORDS = {
    "energy": {"energy", "energies"},
    "forces": {"force", "forces", "gradient", "gradients"},
}
# The names under which a file may declare the unit of each quantity.
QUANTITY_NAMES = {
    "energy": ("", "energy", "energies"),
    "length": (
        *("length", "lengths", "distance", "distances", "position", "positions"),
        *("coordinate", "coordinates", "geometry", "geometries", "conformers"),
    ),
    "force": tuple(LABEL_WORDS["forces"]),
}
UNIT_PARSERS = {"energy": parse_energy_unit, "length": parse_length_unit, "force": parse_force_unit}
FIXED_UNITS = {"angle": ("degree", "degrees", "deg", "°"), "charge": ("e", "elementary_charge")}

Fields = dict[str, Any]  # A JSON object with lowercase keys.


@dataclass(frozen=True)
class Entry:
    """The frames of one molecule or dimer, whose energies share an offset."""

    path: Path
    number: int  # The 1-based position in the file.
    name: str
    smiles: tuple[str, ...]  # One per molecule, in atom order.
    charges: np.ndarray | None  # [atoms] partial charges in e, if specified
    columns: Columns
    dihedral: tuple[int, ...]  # The 0-based atom indices of the scanned dihedral, if any.
    coordinate: np.ndarray | None  # [frames] dihedral angles in degrees, or dimer distances in Å

    @property
    def location(self) -> str:
        return f"{self.path}, entry {self.number}"


class EntryFrames(Frames):
    """The frames of `entries`. For dimers, `columns.energy` is the interaction energy."""

    def __init__(self, entries: list[Entry], sources: list[Source]) -> None:
        parts = zip(*(entry.columns for entry in entries), strict=True)
        super().__init__(Columns(*map(np.concatenate, parts)), sources)
        self.entries, self.has_dimers = entries, len(entries[0].smiles) == 2
        frame_counts = [len(entry.columns.sizes) for entry in entries]
        self.entry_ids = np.arange(len(entries)).repeat(frame_counts)

    def create_error(self, index: int, cause: str) -> FileError:
        entry = self.entries[entry_id := self.entry_ids[index]]
        number = index - np.searchsorted(self.entry_ids, entry_id) + 1
        frame_type = "geometry" if self.has_dimers else "conformer"
        return FileError(entry.path, cause, f"entry {entry.number}, {frame_type} {number}")

    def get_atoms(self, index: int) -> Atoms:
        atoms, entry = super().get_atoms(index), self.entries[self.entry_ids[index]]
        atoms.info["smiles"] = entry.smiles
        if entry.charges is not None:
            atoms.arrays["partial_charges"] = entry.charges
        return atoms

    @cached_property
    def series_ids(self) -> np.ndarray:
        """The ID [frames] of each frame's energy offset, of which there is one per entry.

        One frame cannot determine an offset, so single-frame entries of a molecule share theirs.
        """
        is_single_frame = np.bincount(self.entry_ids)[self.entry_ids] == 1
        ids = np.where(is_single_frame, len(self.entries) + self.molecule_ids, self.entry_ids)
        return np.unique(ids, return_inverse=True)[1]

    @cached_property
    def molecule_ids(self) -> np.ndarray:
        from zoo.data.molecules import canonicalize_smiles

        keys = [" ".join(sorted(map(canonicalize_smiles, entry.smiles))) for entry in self.entries]
        return np.unique(keys, return_inverse=True)[1][self.entry_ids]


def _read_array(fields: Fields, key: str, count: int | None, *shape: int) -> np.ndarray:
    """Return `fields[key]` as [count, *shape], from nested or flattened items.

    If `count` is None, any number of items is valid.
    """
    items = fields.get(key)
    if not isinstance(items, list) or not items:
        raise ZooError(f'requires a non-empty list "{key}". Its keys are: {", ".join(fields)}')
    if count is not None and len(items) != count:
        raise ZooError(f'"{key}" has {len(items)} items, expected {count}')
    arrays = []
    for number, item in enumerate(items, start=1):
        try:
            values = np.array(item, dtype=float)
        except (ValueError, TypeError):
            values = np.array(np.nan)
        if not np.isfinite(values).all():
            expected = "a rectangular array of finite numbers" if shape else "a finite number"
            raise ZooError(f'item {number} of "{key}" is not {expected}: {item!r:.40}')
        if values.shape not in (shape, (np.prod(shape, dtype=int),)):
            expected = f"{shape[0]} atoms by 3 (the SMILES with hydrogens)" if shape else "a scalar"
            raise ZooError(f'item {number} of "{key}" has the shape {values.shape}, not {expected}')
        arrays.append(values.reshape(shape))
    return np.stack(arrays)


def _read_smiles(fields: Fields, suffix: str) -> str:
    """Return the value of `mapped_smiles`, with `smiles` as the fallback. Keys end in `suffix`."""
    from zoo.data.molecules import canonicalize_smiles, parse_smiles

    values = [fields[key] for key in (f"mapped_smiles{suffix}", f"smiles{suffix}") if key in fields]
    if not values or not all(isinstance(smiles, str) for smiles in values):
        raise ZooError(f'requires a string "smiles{suffix}". Its keys are: {", ".join(fields)}')
    values = [smiles.strip() for smiles in values]
    if len({parse_smiles(smiles).GetNumAtoms() for smiles in values}) > 1:
        raise ZooError(f"its two SMILES differ: {' and '.join(map(canonicalize_smiles, values))}")
    return values[0]


def _get_label_keys(fields: Fields, options: ReadOptions) -> dict[str, str]:
    """Return the keys of the energy and the forces in `fields`."""
    default_forces_key = "gradients" if "gradients" in fields else "forces"
    return {
        "energy": (options.energy_key or "energies").lower(),
        "forces": (options.forces_key or default_forces_key).lower(),
    }


def _is_gradient_key(key: str, options: ReadOptions) -> bool:
    return "grad" in key if options.forces_are_gradients is None else options.forces_are_gradients


def _derive_redundant_values(charges: list[int], atom_counts: list[int]) -> dict[str, int]:
    """Return the expected value of each key that the SMILES of the molecules determine."""
    values = dict.fromkeys(CHARGE_KEYS, sum(charges)) | {"n_atoms": sum(atom_counts)}
    for suffix, charge, atom_count in zip("ab", charges, atom_counts, strict=False):
        values |= {f"charge_{suffix}": charge, f"n_atoms_{suffix}": atom_count}
    return values


def _check_keys(
    fields: Fields, is_dimer: bool, options: ReadOptions, redundant_values: dict[str, int]
) -> None:
    """Raise ZooError for a key that would be ignored, or whose value contradicts the SMILES."""
    label_keys = _get_label_keys(fields, options)
    valid_keys = [*(DIMER_KEYS if is_dimer else MOLECULE_KEYS), *SHARED_KEYS]
    for key in ("weight", "force", "gradient"):
        if key in fields and f"{key}s" not in fields and label_keys["forces"] != key:
            raise ZooError(f'has the key "{key}", which should be a list "{key}s"')
    if "forces" in fields and "gradients" in fields and not options.forces_key and options.labels:
        option = format_option("data.forces_key")
        raise ZooError(f'has both "forces" and "gradients". Select one with {option}')
    unchecked_fields = {}
    for key, value in fields.items():
        labels = [label for label, words in LABEL_WORDS.items() if words & {*split_words(key)}]
        if key in redundant_values:
            if value != redundant_values[key]:
                raise ZooError(f'"{key}" is {value!r}, but the SMILES has {redundant_values[key]}')
        elif key in valid_keys:
            unchecked_fields[key] = value
        elif key in SPIN_KEYS or key in label_keys.values():
            continue
        elif labels and isinstance(value, list):
            # An entry may also store the label at another level of theory, or in another unit.
            label_key = label_keys[labels[0]]
            if options.labels and label_key != "none" and label_key not in fields:
                option = format_option(f"data.{labels[0]}_key")
                raise ZooError(f'has "{key}", but no "{label_key}". Set {option} to {key} or none')
        else:
            unchecked_fields[key] = value
    reject_unknown_keys(unchecked_fields, valid_keys)


def _read_spin(fields: Fields) -> float:
    """Return the spin in `fields`, or NaN if it is unspecified."""
    for key in SPIN_KEYS:
        if key in fields:
            check_value(key, fields[key], NonNegativeFloat)
            return float(fields[key])
    return np.nan


def _parse_entry(
    fields: Fields, path: Path, entry_number: int, units: Units, options: ReadOptions
) -> Entry:
    from rdkit.Chem import GetAdjacencyMatrix, GetFormalCharge

    from zoo.data.molecules import (
        canonicalize_smiles,
        check_geometry,
        get_atomic_numbers,
        parse_smiles,
    )

    is_dimer = any(key.endswith(("smiles_a", "smiles_b")) for key in fields)
    smiles = tuple(_read_smiles(fields, suffix) for suffix in (("_a", "_b") if is_dimer else ("",)))
    molecules = list(map(parse_smiles, smiles))
    numbers = np.concatenate(list(map(get_atomic_numbers, molecules)))
    symbols = [chemical_symbols[number] for number in numbers]
    formal_charges = list(map(GetFormalCharge, molecules))
    atom_counts = [molecule.GetNumAtoms() for molecule in molecules]
    _check_keys(fields, is_dimer, options, _derive_redundant_values(formal_charges, atom_counts))
    if fields.get("elements", symbols) not in (symbols, numbers.tolist()):
        raise ZooError(f'"elements" differs from the atom order of the SMILES: {" ".join(symbols)}')

    positions_key = "geometries" if is_dimer else "conformers"
    positions = _read_array(fields, positions_key, None, len(numbers), 3) * units.to_angstrom
    frame_count = len(positions)
    for number, frame in enumerate(positions, start=1):
        try:
            for text, part in zip(smiles, np.split(frame, atom_counts[:1]), strict=False):
                check_geometry(text, part)
        except ZooError as error:
            raise ZooError(f'item {number} of "{positions_key}": {error}') from None

    def read_optional_array(key: str, default: float, *shape: int) -> np.ndarray:
        if key in fields and key != "none":
            return _read_array(fields, key, frame_count, *shape)
        return np.full((frame_count, *shape), default)

    energy_key, forces_key = _get_label_keys(fields, options).values()
    energy = read_optional_array(energy_key, np.nan) * units.to_ev
    forces = read_optional_array(forces_key, np.nan, len(numbers), 3) * units.to_ev_per_angstrom
    has_labels = [not np.isnan(values).any() for values in (energy, forces, np.nan)]
    if options.labels and energy_key != "none" and not any(has_labels):
        raise ZooError(f'requires a list "{energy_key}". Its keys are: {", ".join(fields)}')
    if (weights := read_optional_array("weights", 1.0)).min() < 0:
        raise ZooError(f'item {weights.argmin() + 1} of "weights" is negative: {weights.min():g}')

    dihedral = []
    if "dihedral" in fields:
        values = _read_array(fields, "dihedral", 4)
        if len(set(values.tolist()) & set(range(len(numbers)))) != 4:
            raise ZooError(f'"dihedral" must be 4 distinct 0-based atom indices, not {values}')
        dihedral = values.astype(int).tolist()
        if not is_dimer and GetAdjacencyMatrix(molecules[0])[np.ix_(dihedral, dihedral)].sum() < 6:
            raise ZooError(
                f'the atoms {dihedral} (0-based) of "dihedral" are not bonded in a chain'
            )
    coordinate_key, factor = ("distances", units.to_angstrom) if is_dimer else ("angles", 1)
    coordinate = read_optional_array(coordinate_key, np.nan) * factor
    columns = Columns(
        sizes=np.full(frame_count, len(numbers)),
        numbers=np.tile(numbers, frame_count).astype(np.uint8),
        positions=positions.reshape(-1, 3),
        cell=np.zeros((frame_count, 3, 3)),
        pbc=np.zeros((frame_count, 3), dtype=bool),
        energy=energy,
        forces=forces.reshape(-1, 3) * (-1 if _is_gradient_key(forces_key, options) else 1),
        stress=np.full((frame_count, 3, 3), np.nan),
        charge=np.full(frame_count, float(sum(formal_charges))),
        spin=np.full(frame_count, _read_spin(fields)),
        weight=weights,
        has_labels=np.tile(has_labels, (frame_count, 1)),
    )
    return Entry(
        path,
        entry_number,
        str(fields.get("name") or " + ".join(map(canonicalize_smiles, smiles))),
        smiles,
        _read_array(fields, "charges", len(numbers)) if "charges" in fields else None,
        columns,
        tuple(dihedral),
        coordinate if coordinate_key in fields else None,
    )


def _pop_declared_units(fields: Fields) -> dict[str, str]:
    """Remove the unit declarations from `fields`, and return the units by quantity."""
    declared: dict[str, str] = {}
    for name, text in pop_units(fields):
        if text.lower() in FIXED_UNITS.get(name.removesuffix("s"), ()):
            continue
        quantity = next((key for key, names in QUANTITY_NAMES.items() if name in names), None)
        if quantity is None:
            raise ZooError(
                f'declares the unit {text!r} for "{name}". Units are configurable only for '
                f"{', '.join(QUANTITY_NAMES)}"
            )
        unit = UNIT_PARSERS[quantity](text)
        if declared.setdefault(quantity, unit) != unit:
            raise ZooError(f"declares two units of {quantity}: {declared[quantity]} and {unit}")
    return declared


def _resolve_units(declared: dict[str, str], options: ReadOptions) -> Units:
    energy = parse_energy_unit(options.energy_unit or declared.get("energy", "kcal/mol"))
    length = parse_length_unit(options.length_unit or declared.get("length", "Å"))
    force = parse_force_unit(options.force_unit or declared.get("force", f"{energy}/{length}"))
    return Units(energy, length, force, "")


def read_entries(paths: list[Path], options: ReadOptions) -> EntryFrames | None:
    """Read the entries in `paths`, or return None for other formats, including ASE's JSON."""
    entries: list[Entry] = []
    sources = []
    for path in paths:
        if path.suffix.lower() != ".json":
            continue
        document = read_json(path)
        if isinstance(document, dict) and "ids" in document:  # An ASE database.
            continue
        location, first_entry = None, len(entries)
        try:
            items, file_fields = list_entries(document), lowercase_keys(document, "the file")
            file_units = _pop_declared_units(file_fields)
            reject_unknown_keys(file_fields, ["entries", "units"])
            for number, item in enumerate(items, start=1):
                location = f"entry {number}"
                fields = lowercase_keys(item, "the entry")
                units = _resolve_units(file_units | _pop_declared_units(fields), options)
                entries.append(_parse_entry(fields, path, number, units, options))
                if len(entries[-1].smiles) != len(entries[0].smiles):
                    raise ZooError(
                        "dimers and single molecules require separate targets: the molecule "
                        f"count is {len(entries[-1].smiles)}, expected {len(entries[0].smiles)}"
                    )
        except ZooError as error:
            raise FileError(path, f"{str(error).rstrip('.')}.", location) from None
        has_labels = np.concatenate([entry.columns.has_labels for entry in entries[first_entry:]])
        label_keys = _get_label_keys(fields, options).items()
        keys = dict(compress(label_keys, has_labels.any(axis=0)))
        is_gradient = _is_gradient_key(keys.get("forces", ""), options)
        sources.append(Source(str(path), len(has_labels), units, keys, is_gradient))
    if 0 < len(sources) < len(paths):
        raise FileError(
            sources[0].name,
            "contains JSON entries, which cannot share a target with files of other formats.",
        )
    return EntryFrames(entries, sources) if sources else None
