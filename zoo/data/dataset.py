"""A dataset of frames, its immutable splits, and the checkpoint record that reproduces them."""

from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.data.config import DataConfig
from zoo.data.entries import EntryFrames
from zoo.data.filtering import (
    Selection,
    check_spin_filter,
    select_format_1_samples,
    select_samples,
)
from zoo.data.frames import Frames, Subset
from zoo.data.paths import normalize_patterns, resolve_patterns
from zoo.data.read_options import READ_OPTIONS, ReadOptions
from zoo.data.reading import read_frames, read_pyg_dataset, read_with_inherited_options
from zoo.data.selection import (
    ANY,
    check_state,
    find_common_state,
    mask_isolated_atom_references,
    select_all_frames,
)
from zoo.data.splits import (
    MIN_GROUP_COUNT,
    Splits,
    choose_grouping,
    draw_splits,
    resolve_split_sizes,
)
from zoo.errors import FileError, ZooError, format_option
from zoo.utils.config import convert_to_plain

DEFAULT_DATASET = "ethanol_pbe"
PYG_NAME_PREFIX = "<torch-geometric "
# The version of the filtering and splitting logic. Version 1 kept duplicates and frames of weight
# 0, ran no audit, and split all formats except JSON by frame.
SPLIT_VERSION = 2


class Provenance(NamedTuple):
    """The relation of a dataset to a model's training data. The default denotes a new fit."""

    record: dict[str, Any] | None = None  # `create_record`'s result in the model's checkpoint.
    is_evaluation: bool = False


class FrameDataset:
    """A dataset that lazily reads, filters and splits frames.

    Args:
        options: The fields of `DataConfig`. `path` and `test_path` can be torch-geometric datasets.
    """

    def __init__(
        self,
        path: Any = None,
        test_path: Any = None,
        *args: Any,
        provenance: Provenance = Provenance(),  # noqa: B008
        **options: Any,
    ) -> None:
        self.pyg_datasets: dict[str, Any] = {}  # Keyed by their placeholder names in `config`.
        paths = self._name_source(path, "training"), self._name_source(test_path, "test")
        self.config = config = DataConfig(*paths, *args, **options)
        self.path = normalize_patterns(DEFAULT_DATASET if config.path is None else config.path)
        self.test_path = None if config.test_path is None else normalize_patterns(config.test_path)
        self.read_options = ReadOptions(**{key: getattr(config, key) for key in READ_OPTIONS})
        self.state_filters: dict[str, Any] = {"charge": config.charge, "spin": config.spin}
        self.sizes = config.train_size, config.val_size, 0 if test_path else config.test_size
        record, self.is_evaluation = provenance
        self.split_version = record["split_version"] if record else SPLIT_VERSION
        self.evaluated_record = record if self.is_evaluation else None

    def _name_source(self, source: Any, role: str) -> Any:
        with suppress(TypeError, LookupError):
            if hasattr(source[0], "pos"):
                self.pyg_datasets[name := f"{PYG_NAME_PREFIX}{role} dataset>"] = source
                return name
        return source

    def read_files(
        self, patterns: list[str], labels: bool = True, is_format_1: bool = False
    ) -> Frames:
        """Read `patterns` with this dataset's options. The flags are those of `ReadOptions`."""
        flags: dict = {"prefers_free_energy": self.split_version > 1, "is_format_1": is_format_1}
        frames = self._read_with_options(
            patterns, replace(self.read_options, labels=labels, **flags)
        )
        if self.config.smiles:
            frames.info["smiles"] = self.config.smiles
        return frames

    def _read_with_options(self, patterns: list[str], options: ReadOptions) -> Frames:
        """Read `patterns` with `options`, and the evaluated checkpoint's options if they apply."""
        if patterns and patterns[0] in self.pyg_datasets:
            return read_pyg_dataset(self.pyg_datasets[patterns[0]], options)
        if patterns and patterns[0].startswith(PYG_NAME_PREFIX):
            raise FileError(patterns[0], "is not stored in the checkpoint. Pass the dataset again.")
        if not self.evaluated_record:
            return read_frames(patterns, options)
        settings = self.evaluated_record["settings"]
        inherited = {
            key: settings[key]
            for key in READ_OPTIONS
            if settings[key] is not None and getattr(options, key) is None
        }
        if self._is_recorded(patterns):
            return read_frames(patterns, replace(options, **inherited))
        if inherited and len({Path(name).suffix for name in patterns + settings["path"]}) == 1:
            return read_with_inherited_options(patterns, options, inherited)
        return read_frames(patterns, options)

    def _is_recorded(self, patterns: list[str], keys: tuple = ("path", "test_path")) -> bool:
        """Return False if the evaluated checkpoint does not list `patterns` under `keys`."""
        record = self.evaluated_record
        return not record or resolve_patterns(patterns) in (record["settings"][k] for k in keys)

    def _read_samples(self, patterns: list[str]) -> Frames:
        """Read the labeled frames of `patterns`, in format-1 mode for a format-1 run's files."""
        is_format_1 = self.split_version == 1
        frames = self.read_files(patterns, is_format_1=is_format_1 and self._is_recorded(patterns))
        has_fixed_units = any(source.has_fixed_units for source in frames.sources)
        if self.evaluated_record and is_format_1 and has_fixed_units:
            with suppress(ZooError):  # The training files may have a different path.
                original = self.read_files(patterns, is_format_1=True)
                if original.fingerprint == self.evaluated_record["frames"]:
                    return original
        return frames

    def _select_samples(self, frames: Frames, version: int, has_isolated_atoms: bool) -> Selection:
        if version == 1:
            return select_format_1_samples(frames, self.state_filters, has_isolated_atoms)
        subset = select_all_frames(frames)
        if not has_isolated_atoms:
            subset = subset.filter_frames(~mask_isolated_atom_references(frames))
        return select_samples(subset, self.state_filters, self.config.suspect_labels or "error")

    def _require_training_states(self, subset: Subset) -> None:
        """Raise FileError if `subset` differs from the training frames in charge or spin."""
        if self.is_evaluation and not self.evaluated_record:
            return
        states = self.evaluated_record["states"] if self.evaluated_record else self.training_states
        for quantity, state_filter in self.state_filters.items():
            if state_filter != ANY:
                check_state(subset, quantity, states[quantity])

    def _select_evaluated(self, frames: Frames, version: int = SPLIT_VERSION) -> Selection:
        selection = self._select_samples(frames, version, has_isolated_atoms=True)
        self._require_training_states(selection.subset)
        return selection

    @cached_property
    def frames(self) -> Frames:
        return self._read_samples(self.path)

    @cached_property
    def selection(self) -> Selection:
        """The filtered frames of `path`, from which the splits are sampled."""
        if self.split_version > 1 and not self.evaluated_record:
            check_spin_filter(self.frames, self.config.spin)
        return self._select_samples(self.frames, self.split_version, has_isolated_atoms=False)

    @property
    def usable(self) -> Subset:
        return self.selection.subset

    @cached_property
    def split_sizes(self) -> tuple[int, int, int]:
        """The requested frame counts for training, validation and testing."""
        return resolve_split_sizes(self.usable, *self.sizes)

    @cached_property
    def _grouped_splits(self) -> tuple[str, Splits]:
        frames, grouping = self.frames, self.config.split_by
        arguments = self.usable, self.split_sizes, self.config.seed
        if isinstance(frames, EntryFrames):
            if not grouping and frames.molecule_ids.max() + 1 >= MIN_GROUP_COUNT:
                grouping = "molecule"
        elif self.split_version > 1:
            preferred = grouping or choose_grouping(self.usable)
            with suppress(ZooError):  # The training split may require nearly all formulas.
                return preferred, draw_splits(*arguments, preferred, preferred != "frame")
        return grouping or "frame", draw_splits(*arguments, grouping or "frame")

    @property
    def grouping(self) -> str:
        """The unit that is assigned to a split: "frame", "formula" or "molecule"."""
        return self._grouped_splits[0]

    @cached_property
    def _held_out_selections(self) -> tuple[Selection, Selection]:
        """The validation and test splits, without duplicates of an earlier split's structures."""
        train, val, test = self._grouped_splits[1]
        if self.split_version == 1:
            return Selection(val), Selection(test)
        hashes = self.frames.structure_hashes
        unseen_val = _exclude_seen(Selection(val), hashes[train.indices])
        seen_hashes = hashes[np.concatenate([train.indices, val.indices])]
        return unseen_val, _exclude_seen(Selection(test), seen_hashes)

    @cached_property
    def splits(self) -> Splits:
        val, test = self._held_out_selections
        return Splits(self._grouped_splits[1].train, val.subset, test.subset)

    @cached_property
    def training_states(self) -> dict[str, float | None]:
        """The charge and spin of the training frames, each None if mixed or unspecified."""
        return {name: find_common_state(self.splits.train, name) for name in self.state_filters}

    @cached_property
    def is_training_data(self) -> bool:
        """False if `path` is not the evaluated model's training data, and is thus not split."""
        if not (record := self.evaluated_record):
            return not self.is_evaluation
        if self._is_recorded(self.path, ("path",)) or self.frames.fingerprint == record["frames"]:
            self._require_same_frames(record)
            return True
        return False

    @cached_property
    def _external_selection(self) -> Selection:
        """The filtered frames of `path`, if `is_training_data` is False."""
        return self._select_evaluated(self.frames)

    @cached_property
    def _seen_hashes(self) -> np.ndarray:
        """The structure hashes of the model's training and validation frames."""
        if self.is_evaluation:
            encoded = (self.evaluated_record or {}).get("structures", "")
            return np.frombuffer(b64decode(encoded), "<u8")
        indices = np.concatenate([self.splits.train.indices, self.splits.val.indices])
        return self.frames.structure_hashes[indices]

    @cached_property
    def _test_file_frames(self) -> Frames:
        assert self.test_path
        return self._read_samples(self.test_path)

    @cached_property
    def _test_selection(self) -> Selection:
        assert self.test_path
        frames = self._test_file_frames
        if self._is_recorded(self.test_path, ("test_path",)):
            if (self.evaluated_record or {}).get("test_frames") not in (None, frames.fingerprint):
                raise FileError(
                    frames.name,
                    "the frames differ from the checkpoint's test frames of that name. Specify "
                    f"the original files with {format_option('data.test_path')}, or evaluate these "
                    f"with {format_option('data.path')}.",
                )
            if self.split_version == 1:
                return self._select_evaluated(frames, version=1)
        return _exclude_seen(self._select_evaluated(frames), self._seen_hashes)

    @property
    def val_frames(self) -> Subset:
        return self.splits.val if self.is_training_data else self._external_selection.subset

    @property
    def test_frames(self) -> Subset:
        if self.test_path:
            return self._test_selection.subset
        return self.splits.test if self.is_training_data else self._external_selection.subset

    @cached_property
    def predict_frames(self) -> Subset:
        subset = select_all_frames(self.read_files(self.path, labels=False))
        if self.evaluated_record:
            self._require_training_states(subset)
        return subset

    def list_exclusions(self, frames: Frames) -> list[tuple[str, np.ndarray]]:
        """Return the reasons and indices of the unused `frames` of `path` or `test_path`."""
        if frames is vars(self).get("_test_file_frames"):
            selections = [self._test_selection]
        elif self.is_training_data:
            selections = [self.selection, *self._held_out_selections]
        else:
            selections = [self._external_selection]
        return [item for selection in selections for item in selection.excluded.items()]

    def count_seen_frames(self, subset: Subset) -> int:
        """Count the frames of `subset` whose structure is in the training or validation data."""
        hashes = subset.frames.structure_hashes[subset.indices]
        return int(np.isin(hashes, self._seen_hashes).sum())

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        indices = self.splits.train.indices.tobytes() + self.splits.val.indices.tobytes()
        return {"frames": self.frames.fingerprint, "split": sha256(indices).hexdigest()[:16]}

    def create_record(self) -> dict[str, Any]:
        """Return the checkpoint entry with the settings and fingerprints of the splits."""
        settings = self.config.to_dict() | {"test_size": self.sizes[2]}
        settings |= {key: resolve_patterns(getattr(self, key)) for key in ("path", "test_path")}
        del settings["num_workers"]  # It depends on the machine.
        return {
            "settings": convert_to_plain(settings),
            "states": self.training_states,
            **self._fingerprints,
            "labels": self.frames.label_fingerprint,
            "test_frames": self._test_file_frames.fingerprint if self.test_path else None,
            "structures": b64encode(self._seen_hashes.astype("<u8").tobytes()).decode(),
            "split_version": self.split_version,
        }

    def require_same_splits(self, record: dict[str, Any]) -> None:
        """Raise FileError if the frames, splits or labels differ from those in `record`."""
        self._require_same_frames(record)
        if record.get("labels", self.frames.label_fingerprint) != self.frames.label_fingerprint:
            raise FileError(
                self.frames.name,
                "the labels or their weights differ from those that the checkpoint was trained "
                f"on. Start a new run from it with {format_option('model.start_from')}.",
            )

    def _require_same_frames(self, record: dict[str, Any]) -> None:
        if not self._fingerprints.items() <= record.items():
            raise FileError(
                self.frames.name,
                "the frames or their split differ from those that the checkpoint was trained on. "
                f"Evaluate other frames with {format_option('data.test_path')}, or train on them "
                f"with {format_option('model.start_from')}.",
            )

    def require_separate_test_files(self) -> None:
        if not self.test_path or self.pyg_datasets:
            return
        if shared := _resolve_sources(self.frames) & _resolve_sources(self.test_frames.frames):
            options = f"{format_option('data.path')} and {format_option('data.test_path')}"
            raise FileError(min(shared), f"is in both {options}.")


def _exclude_seen(selection: Selection, seen_hashes: np.ndarray) -> Selection:
    is_seen = np.isin(selection.subset.frames.structure_hashes, seen_hashes)
    return selection.exclude(np.flatnonzero(is_seen), "also in the training or validation frames")


def _resolve_sources(frames: Frames) -> set[Path]:
    return {Path(source.name).resolve() for source in frames.sources}
