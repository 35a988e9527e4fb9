"""Columnar storage of structures and their labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from zoo.data.electronic_state import MULTIPLICITY_KEYS
from zoo.data.hashing import hash_geometries, hash_labels, hash_structures
from zoo.data.units import Units
from zoo.errors import FileError, ZooError

LABELS = ("energy", "forces", "stress")
CHUNK_FRAMES = 20_000  # The chunk size of passes over a whole dataset.


class Columns(NamedTuple):
    """The arrays of a sequence of frames, with atoms concatenated. NaN marks a missing label."""

    sizes: np.ndarray  # [frames] atom counts
    numbers: np.ndarray  # [atoms] atomic numbers
    positions: np.ndarray  # [atoms, 3] Å
    cell: np.ndarray  # [frames, 3, 3] Å
    pbc: np.ndarray  # [frames, 3]
    energy: np.ndarray  # [frames] eV
    forces: np.ndarray  # [atoms, 3] eV/Å
    stress: np.ndarray  # [frames, 3, 3] eV/Å³, positive under tension
    charge: np.ndarray  # [frames] e
    spin: np.ndarray  # [frames] in the notation of the file
    # Loss weights: [frames, 3] per label, or [frames] for all labels. 0 marks a masked label.
    weight: np.ndarray
    has_labels: np.ndarray  # [frames, 3] bool, in the order of `LABELS`

    @property
    def has_energy(self) -> np.ndarray:
        return self.has_labels[:, 0]

    @property
    def has_forces(self) -> np.ndarray:
        return self.has_labels[:, 1]

    @property
    def has_stress(self) -> np.ndarray:
        return self.has_labels[:, 2]

    @property
    def is_periodic(self) -> np.ndarray:
        """The mask [frames] of frames that are periodic along any axis."""
        return self.pbc.any(axis=1)


@dataclass(frozen=True)
class Source:
    """The metadata of one input file: its name, frame count, units and label keys."""

    name: str
    frame_count: int
    units: Units
    keys: dict[str, str]  # The key in the file of each label that is present.
    negated_forces: bool
    has_fixed_units: bool = False
    # The 1-based numbers of the frames that the reader excluded, by reason.
    excluded: dict[str, list[int]] = field(default_factory=dict)
    masked_atom_count: int = 0  # Fixed atoms whose zero forces are masked.
    spin_key: str | None = None
    s_values: list[float] = field(default_factory=list)  # Some distinct values of the key `S`.
    # "METHOD/BASIS", if the reader parses it, by frame index. Keys are strings for JSON.
    levels: dict[str, str] = field(default_factory=dict)

    @cached_property
    def frame_numbers(self) -> np.ndarray:
        """The 1-based position in the file [frames] of each frame that was read."""
        excluded = [number for numbers in self.excluded.values() for number in numbers]
        return np.setdiff1d(np.arange(1, self.frame_count + len(excluded) + 1), excluded)


def format_source_names(sources: Sequence[Source]) -> str:
    first, *others = sources
    return f"{first.name} and {len(others)} more" if others else first.name


def mask_zero_weight_labels(columns: Columns) -> Columns:
    """Replace labels of weight 0 by NaN, so that no statistic, offset or metric includes them."""
    if columns.weight.all():
        return columns
    is_masked = (columns.weight.reshape(len(columns.sizes), -1) == 0) & columns.has_labels
    energy_mask, forces_mask, stress_mask = is_masked.T
    return columns._replace(
        energy=np.where(energy_mask, np.nan, columns.energy),
        forces=np.where(forces_mask.repeat(columns.sizes)[:, None], np.nan, columns.forces),
        stress=np.where(stress_mask[:, None, None], np.nan, columns.stress),
        has_labels=columns.has_labels & ~is_masked,
    )


class Frames:
    """A columnar dataset. `columns` may be memory-mapped, so no method copies a per-atom column."""

    def __init__(self, columns: Columns, sources: list[Source]) -> None:
        self.columns = columns
        self.sources = sources
        self.info: dict[str, Any] = {}  # Added to `atoms.info` of every frame.
        self.starts = np.concatenate([[0], np.cumsum(columns.sizes)])
        self.source_starts = np.cumsum([0, *(source.frame_count for source in sources)])

    def __len__(self) -> int:
        return len(self.columns.sizes)

    @property
    def name(self) -> str:
        return format_source_names(self.sources)

    @property
    def weights(self) -> np.ndarray:
        """The loss weights [frames, 3], in the order of `LABELS`."""
        return np.broadcast_to(self.columns.weight.reshape(len(self), -1), (len(self), 3))

    def find_source_indices(self, indices: int | np.ndarray) -> Any:
        """Return the index in `sources` of each frame, with the shape of `indices`."""
        return np.searchsorted(self.source_starts, indices, side="right") - 1

    def create_error(self, index: int, cause: str) -> FileError:
        """Return an error with the path of frame `index` and its position in that file."""
        source = self.sources[source_index := self.find_source_indices(index)]
        number = source.frame_numbers[index - self.source_starts[source_index]]
        return FileError(source.name, cause, frame=int(number))

    def format_location(self, index: int) -> str:
        """Return the path and 1-based position of frame `index`, such as "a.xyz, frame 2"."""
        error = self.create_error(index, "")
        return f"{error.path}, {error.location or f'frame {error.frame}'}"

    def _get_state_info(self, index: int) -> dict[str, float]:
        charge, spin = float(self.columns.charge[index]), float(self.columns.spin[index])
        info = {"charge": charge}
        if not np.isnan(spin):
            # Under a key such as `spin`, a value that is invalid as a multiplicity is S or 2S.
            electron_count = int(self.get_atomic_numbers(index).sum()) - round(charge)
            spin_key = self.sources[self.find_source_indices(index)].spin_key
            is_multiplicity = spin_key in (*MULTIPLICITY_KEYS, "uhf") or (
                spin >= 1 and (electron_count + spin) % 2 == 1
            )
            info["multiplicity" if is_multiplicity else "spin"] = spin
        return {key: int(value) if value.is_integer() else value for key, value in info.items()}

    def get_atom_slice(self, index: int | np.integer) -> slice:
        return slice(self.starts[index], self.starts[index + 1])

    def get_atomic_numbers(self, index: int | np.integer) -> np.ndarray:
        return self.columns.numbers[self.get_atom_slice(index)]

    def get_atoms(self, index: int) -> Atoms:
        columns = self.columns
        return Atoms(
            numbers=self.get_atomic_numbers(index),
            positions=columns.positions[self.get_atom_slice(index)],
            cell=columns.cell[index],
            pbc=columns.pbc[index],
            info=self.info | self._get_state_info(index),
        )

    def apply_to_frame[Result](self, index: int, function: Callable[[Atoms], Result]) -> Result:
        """Call `function` on frame `index`, and add the frame's location to any `ZooError`."""
        try:
            return function(self.get_atoms(index))
        except ZooError as error:
            raise self.create_error(index, f"{error}.") from None

    def get_forces(self, indices: np.ndarray) -> np.ndarray:
        """Return the concatenated forces [atoms, 3] of the frames `indices`, in eV/Å."""
        return np.concatenate(
            [self.columns.forces[self.get_atom_slice(index)] for index in indices]
        )

    def reduce_atoms(self, function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """Concatenate `function(starts, *chunks)` over chunks of the per-atom `arrays`.

        A chunk consists of whole frames, and `starts` [chunk frames] has their offsets in it.
        """
        results = []
        for first_frame in range(0, len(self), CHUNK_FRAMES):
            starts = self.starts[first_frame : first_frame + CHUNK_FRAMES + 1]
            chunks = (array[starts[0] : starts[-1]] for array in arrays)
            results.append(function(starts[:-1] - starts[0], *chunks))
        return np.concatenate(results)

    @cached_property
    def formula_ids(self) -> np.ndarray:
        """The ID [frames] of each frame's chemical formula."""
        # A sum of random 64-bit codes identifies a multiset of elements.
        codes = np.random.RandomState(0).randint(2**64, size=len(chemical_symbols), dtype=np.uint64)
        sums = self.reduce_atoms(
            lambda starts, numbers: np.add.reduceat(codes[numbers], starts), self.columns.numbers
        )
        return np.unique(sums, return_inverse=True)[1]

    @cached_property
    def molecule_ids(self) -> np.ndarray:
        """The ID [frames] of each frame's connectivity, or of its formula if it is periodic."""
        return self.compute_molecule_ids(np.arange(len(self)))

    def compute_molecule_ids(self, indices: np.ndarray) -> np.ndarray:
        """Return the connectivity IDs of `molecule_ids`, computed for the frames `indices` only."""
        from zoo.data.molecules import hash_connectivity

        uses_formula = self.columns.is_periodic | ("smiles" in self.info)
        ids: dict[int | str, int] = {}
        keys = (
            formula_id if uses_formula[index] else hash_connectivity(self.get_atoms(index))
            for index, formula_id in zip(indices, self.formula_ids[indices].tolist(), strict=True)
        )
        return np.array([ids.setdefault(key, len(ids)) for key in keys])

    @property
    def series_ids(self) -> np.ndarray:
        """The ID [frames] of each frame's series: the frames that share an energy offset."""
        return self.molecule_ids

    @cached_property
    def compositions(self) -> np.ndarray:
        """The atom counts [formulas, atomic numbers], indexed by `formula_ids`."""
        first_indices = np.unique(self.formula_ids, return_index=True)[1]
        counts = np.empty((len(first_indices), len(chemical_symbols)), dtype=np.int32)
        for row, index in zip(counts, first_indices, strict=True):
            row[:] = np.bincount(self.get_atomic_numbers(index), minlength=len(row))
        return counts

    fingerprint = cached_property(hash_geometries)
    label_fingerprint = cached_property(hash_labels)
    structure_hashes = cached_property(hash_structures)


@dataclass(frozen=True)
class Subset:
    """The frames of a dataset at `indices`."""

    frames: Frames
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def mean_atom_count(self) -> float:
        return float(self.frames.columns.sizes[self.indices].mean())

    @cached_property
    def elements(self) -> list[int]:
        formula_ids = np.unique(self.frames.formula_ids[self.indices])
        return np.flatnonzero(self.frames.compositions[formula_ids].any(axis=0)).tolist()

    def filter_frames(self, mask: Any) -> "Subset":
        """Return the frames where `mask` [frames of the whole dataset] is True."""
        return Subset(self.frames, self.indices[mask[self.indices]])

    def sample_frames(self, atom_count: int) -> "Subset":
        """Return evenly spaced frames with approximately `atom_count` atoms in total."""
        if not len(self):
            return self
        count = min(len(self), int(np.ceil(atom_count / self.mean_atom_count)))
        return Subset(self.frames, self.indices[np.arange(count) * len(self) // count])

    def count_frames_per_batch(self, atom_count: int) -> int:
        """Return the batch size, at least 1, that gives approximately `atom_count` atoms."""
        return max(1, round(atom_count / self.mean_atom_count))

    def split_batches(self, atom_count: int) -> list[np.ndarray]:
        """Split `indices` into batches of approximately `atom_count` atoms."""
        batch_size = self.count_frames_per_batch(atom_count)
        return np.split(self.indices, range(batch_size, len(self), batch_size))


def format_elements(numbers: list[int]) -> str:
    return ", ".join(chemical_symbols[number] for number in numbers)
