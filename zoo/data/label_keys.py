"""Selection of the keys under which a file stores its labels."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from zoo.data.read_options import ReadOptions
from zoo.errors import FileError, ZooError, format_option

IGNORE_KEY = "none"  # The value of a key option that disables its label.
STANDARD_KEYS = {
    "energy": ("energy", "energies", "e"),
    "forces": ("forces", "force", "f"),
    "stress": ("stress", "virial", "virials"),
}
LABEL_PATTERNS = {
    "energy": "energy|energies|etot|epot",
    "forces": "forces?|grad(?:ients?)?|frc",
    "stress": "stress(?:es)?|virials?",
}
# Words that mark a reference calculation, unlike those in MACE_energy or homo_energy.
REFERENCE_WORDS = {"ref", "reference", "target", "dft", "qm", "xtb", "total", "potential"}
NON_FORCE_VECTORS = re.compile("momenta|vel|pos|magmom|dipole|disp|mask", re.IGNORECASE)
# Keys such as config_energy_weight and GAP's energy_sigma are metadata of a label.
METADATA_WORDS = {"weight", "weights", "sigma"}
# Smearing lowers the free energy by less. With a larger gap, one of the two keys is probably stale.
MAX_FREE_ENERGY_GAP = 0.05  # eV/atom

Fields = Mapping[str, Any]  # Array-likes with a leading [frames] dimension, by key.
Qualifier = frozenset[str] | None  # The words of a key other than the label's name.


class NoLabelsError(FileError):
    """A file has structures, but no frame with a valid label."""


class LabelKey(NamedTuple):
    label: str
    key: str


@lru_cache(maxsize=4096)
def _parse_qualifier(label: str, key: str) -> Qualifier:
    """Return the words around the name of `label` in `key`, or None if `key` is no candidate."""
    remainder, match_count = re.subn(LABEL_PATTERNS[label], "_", key.lower())
    words = frozenset(re.findall("[a-z0-9]+", remainder))
    return words if match_count and not words & METADATA_WORDS else None


def _has_equal_magnitudes(first: Any, second: Any) -> bool:
    """Return True if `first` equals `second` up to sign, as a gradient and a force do."""
    first, second = (np.abs(np.asarray(values, dtype=float)).ravel() for values in (first, second))
    return first.shape == second.shape and np.allclose(first, second, 0, 1e-6, equal_nan=True)


def has_label_shape(label: str, values: Any, atom_count: int) -> bool:
    """Return True if the field `values` is numeric and has a valid shape for `label`."""
    shape = values.shape[1:]
    if values.dtype.kind not in "fiu":
        return False
    if label == "forces":
        return shape in ((atom_count, 3), (3 * atom_count,))
    return math.prod(shape) in ((1,) if label == "energy" else (6, 9))


def is_scalar_field(values: Any) -> bool:
    """Return True if the field `values` has one number per frame."""
    return has_label_shape("energy", values, 0)


class LabelKeySelector:
    """The key selection for the blocks of one file, whose labels must be from one calculation."""

    def __init__(self, options: ReadOptions) -> None:
        tensor_keys = filter(None, (options.stress_key, options.virial_key))
        self.explicit_keys = {
            "energy": options.energy_key,
            "forces": options.forces_key,
            "stress": min(tensor_keys, key=lambda key: key.lower() == IGNORE_KEY, default=None),
        }
        self.requested_labels = [
            label
            for label, key in self.explicit_keys.items()
            if options.labels and (key or "").lower() != IGNORE_KEY
        ]
        # With these, energy_key=old_energies also selects old_forces.
        self.explicit_qualifiers = {
            _parse_qualifier(label, key) for label, key in self.explicit_keys.items() if key
        } - {None}
        self.options = options
        self.first_keys: dict[str, str] = {}  # Each label's key in the first block that has it.
        self.free_energy_key: str | None = None  # Set once it has replaced `energy` in a block.
        self.all_keys: set[str] = set()
        self.rejected: dict[Qualifier, LabelKey] = {}  # Candidates beside a selected key.
        self.unresolved: dict[LabelKey, None] = {}  # Candidates in blocks that lack their label.

    def select_keys(
        self, fields: Fields, atom_count: int, fallback_keys: Mapping[str, tuple[str, ...]]
    ) -> dict[str, str]:
        """Return the key of each label in `fields`. `Block` documents `fallback_keys`."""
        self.all_keys.update(fields)
        keys = {}
        for label in self.requested_labels:
            candidates = {
                key: words
                for key, values in fields.items()
                if (words := _parse_qualifier(label, key)) is not None
                and has_label_shape(label, values, atom_count)
            }
            key = self._select_key(
                label, fields, candidates, atom_count, fallback_keys.get(label, ())
            )
            if key is None:
                vectors = _list_vector_keys(fields, atom_count) if label == "forces" else []
                self.unresolved |= {LabelKey(label, x): None for x in [*candidates, *vectors]}
            elif not has_label_shape(label, fields[key], atom_count):
                raise ZooError(f"{key} cannot be read as {label}: {_describe_field(fields[key])}")
            else:
                self._check_ambiguity(label, key, fields, candidates)
                keys[label] = key
        return keys

    def _select_key(
        self,
        label: str,
        fields: Fields,
        candidates: dict[str, frozenset[str]],
        atom_count: int,
        fallback_keys: tuple[str, ...],
    ) -> str | None:
        if explicit_key := self.explicit_keys[label]:
            matches = (key for key in fields if key.lower() == explicit_key.lower())
            return explicit_key if explicit_key in fields else next(matches, None)
        implied_keys = [key for key in candidates if candidates[key] in self.explicit_qualifiers]
        if len(implied_keys) == 1:
            return implied_keys[0]
        for name in STANDARD_KEYS[label]:
            for key, values in fields.items():
                # A field that can only be the label is selected in any shape, to report the shape.
                if key.lower() == name and (
                    name == label
                    or len(values.shape) > 2
                    or has_label_shape(label, values, atom_count)
                ):
                    return key
        reference_keys = [key for key in candidates if candidates[key] <= REFERENCE_WORDS]
        if len({candidates[key] for key in reference_keys}) > 1:
            raise _build_ambiguity_error(label, reference_keys)
        return next((key for key in (*reference_keys, *fallback_keys) if key in fields), None)

    def _check_ambiguity(
        self, label: str, key: str, fields: Fields, candidates: dict[str, frozenset[str]]
    ) -> None:
        """Record `key` for `label`, and raise if an earlier key or a candidate conflicts."""
        first_key, qualifier = self.first_keys.setdefault(label, key), _parse_qualifier(label, key)
        # Concatenated files may alternate between `force` and `forces`, or stress and virial.
        if first_key.lower() != key.lower() and (
            qualifier is None or qualifier != _parse_qualifier(label, first_key)
        ):
            raise _build_ambiguity_error(label, [first_key, key])
        conflicting_keys = []
        for other_key, words in candidates.items():
            # The free energy and the energy at zero smearing are from one calculation.
            if words - {"free"} == (qualifier or frozenset()) - {"free"}:
                continue
            if words <= REFERENCE_WORDS:
                if _has_equal_magnitudes(fields[key], fields[other_key]):
                    continue
                conflicting_keys.append(other_key)
            self.rejected[words] = LabelKey(label, other_key)
        is_explicit = self.explicit_keys[label] or qualifier in self.explicit_qualifiers
        if conflicting_keys and not is_explicit and not self.options.is_format_1:
            raise _build_ambiguity_error(label, [key, *conflicting_keys])

    def select_energy_key(self, fields: Fields, key: str, tolerance: float | np.ndarray) -> str:
        """Return `free_energy`, whose gradient the forces are, if it differs from `energy`.

        Args:
            key: The energy key that `select_keys` returned.
            tolerance: The largest plausible difference, scalar or [frames], in the file's unit.
        """
        if (
            self.options.energy_key
            or not self.options.prefers_free_energy
            or key.lower() != "energy"
        ):
            return key
        free_key = next((name for name in fields if name.lower() == "free_energy"), None)
        if free_key is None or not is_scalar_field(fields[free_key]):
            return key
        energy, free_energy = (np.asarray(fields[name], float).ravel() for name in (key, free_key))
        gaps = np.abs(energy - free_energy)
        if not (gaps > 0).any():
            return key
        if (gaps > tolerance).any() or (np.isnan(energy) != np.isnan(free_energy)).any():
            option = _format_key_option("energy")
            raise ZooError(
                f"{key} and {free_key} differ by over {MAX_FREE_ENERGY_GAP} eV/atom, so one may be "
                f"stale. Set {option} {key} or {option} {free_key}"
            )
        self.free_energy_key = free_key
        return free_key

    def get_label_keys(self) -> dict[str, str]:
        """Return the key that each label of the file was read from."""
        return self.first_keys | ({"energy": self.free_energy_key} if self.free_energy_key else {})

    def check_file_keys(self, file_name: str) -> None:
        """Raise if a requested label is missing or ambiguous, after the file's last block."""
        available = f"Available keys: {', '.join(sorted(self.all_keys)) or '(none)'}"
        for label in self.requested_labels:
            if self.explicit_keys[label] and label not in self.first_keys:
                raise ZooError(f"no frame has the key {self.explicit_keys[label]!r}. {available}")
        for label, key in self.unresolved:
            # If MACE_energy was rejected in favor of energy, MACE_forces is not a label either.
            if not self.explicit_keys[label] and _parse_qualifier(label, key) not in self.rejected:
                raise _build_ambiguity_error(label, [self.first_keys.get(label), key])
        for label, key in self.first_keys.items():
            rejected = self.rejected.get(_parse_qualifier(label, key))
            if rejected and rejected.label != label and not self.explicit_keys[label]:
                raise ZooError(
                    f"{key} matches {rejected.key}, but the selected {rejected.label} key is "
                    f"{self.first_keys[rejected.label]}. Set {_format_key_option(rejected.label)} "
                    f"and {_format_key_option(label)} to keys, or to `{IGNORE_KEY}` to skip a label"
                )
        if self.requested_labels and not self.first_keys:
            raise NoLabelsError(
                file_name,
                f"has no energies, forces or stress. {available}. For nonstandard keys, set "
                f"{_format_key_option('energy')} or {_format_key_option('forces')}.",
            )


def _list_vector_keys(fields: Fields, atom_count: int) -> list[str]:
    """Return the keys of the fields [frames, atoms, 3] that could be forces under another name."""
    return [
        key
        for key, values in fields.items()
        if values.shape[1:] == (atom_count, 3)
        and atom_count != 3
        and values.dtype.kind != "b"
        and not NON_FORCE_VECTORS.search(key)
    ]


def _format_key_option(label: str) -> str:
    return format_option(f"data.{label}_key")


def _build_ambiguity_error(label: str, keys: list[Any]) -> ZooError:
    return ZooError(
        f"the {label} key is ambiguous: it could be {' or '.join(filter(None, keys))}. "
        f"Set {_format_key_option(label)} to the key, or to `{IGNORE_KEY}` to skip the label"
    )


def _describe_field(values: Any) -> str:
    if values.dtype.kind in "fiu":
        return f"it has the shape {values.shape[1:]}"
    return f"expected numbers, got {str(values[0])[:40]!r}"
