"""The DataModule of a transition-state screener."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Any, Literal

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Sampler, TensorDataset

from zoo.data.config import Paths
from zoo.data.paths import normalize_patterns, resolve_patterns
from zoo.data.samplers import SequentialBatchSampler, ShuffledBatchSampler
from zoo.errors import FileError, format_option
from zoo.screening.data.guesses import Guesses
from zoo.screening.data.reading import read_guesses
from zoo.screening.data.splits import Splits, downsample_majority, split_stratified_groups
from zoo.screening.models.classifier import Layout
from zoo.screening.models.reaction_classes import find_trained_classes
from zoo.utils.config import Config, PositiveInt, Range, check_value

DEFAULT_DATASET = "ts_xtb"
EVALUATION_BATCH_SIZE = 4096


@dataclass(frozen=True)
class ScreeningDataConfig(Config):
    """The data options of a screener.

    Args:
        path: A CSV file, a glob, the name of a table, or a list of these. The default is ts_xtb.
        test_path: A separate test set. If set, `path` is split only into training and validation.
        descriptors: Additional feature columns, which contain numbers or lists of numbers.
        standard_descriptors: Use the columns gibbs, steps and e0_zpe if the table has them.
        group_by: The key whose groups are never divided between splits: formula, none or a column
            name. The default is the column substrate if it exists, and formula otherwise.
        balance: Class balancing in training: none, random downsampling, or loss weights.
        val_size: The validation fraction. This split also fits the calibration and the threshold.
        test_size: The test fraction.
        seed: The random seed of the splits, the downsampling and the batch order.
        batch_size: The number of guesses per training step.
    """

    section = "data."

    path: Paths | None = None
    test_path: Paths | None = None
    descriptors: str | list[str] | None = None
    standard_descriptors: bool = True
    group_by: str | None = None
    balance: Literal["none", "downsample", "weights"] = "none"
    val_size: Annotated[float, Range(0.01, 0.9)] = 0.15
    test_size: Annotated[float, Range(0, 0.98)] = 0.2
    seed: Annotated[int, Range(0, 2**31)] = 0
    batch_size: PositiveInt = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        limits = Range(0, 0.99 - self.val_size)
        check_value("data.test_size", self.test_size, Annotated[float, limits])


class ScreeningData(LightningDataModule):
    """A guess table and its splits. The arguments are the fields of `ScreeningDataConfig`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()
        self.config = ScreeningDataConfig(*args, **options)
        path, test_path = self.config.path, self.config.test_path
        self.path = normalize_patterns(DEFAULT_DATASET if path is None else path)
        self.test_path = None if test_path is None else normalize_patterns(test_path)
        self.descriptors = normalize_patterns(self.config.descriptors or [])
        # The data record of the checkpoint under evaluation. None during training.
        self.trained_on: dict[str, Any] | None = None

    @cached_property
    def guesses(self) -> Guesses:
        if self.trained_on:
            return read_guesses(self.path, self.trained_on["descriptors"], labels=True)
        return read_guesses(
            self.path, self.descriptors, self.config.standard_descriptors, labels=True
        )

    @property
    def layout(self) -> Layout:
        guesses = self.guesses
        widths = {name: values.shape[1] for name, values in guesses.descriptors.items()}
        classes = find_trained_classes(guesses, self.splits.train)
        return Layout(guesses.elements, widths, int(guesses.atom_counts.max()), classes)

    def get_group_key(self, guesses: Guesses) -> str:
        """Return the option `group_by`, or its default for `guesses`."""
        return self.config.group_by or guesses.find_column("substrate") or "formula"

    @cached_property
    def groups(self) -> np.ndarray:
        return self.guesses.compute_groups(self.get_group_key(self.guesses))

    def describe_groups(self) -> str:
        return f"{self.groups.max() + 1:,} by {self.get_group_key(self.guesses)}"

    def _split_rows(self, rows: np.ndarray, test_size: float, seed: int) -> Splits:
        val_size, labels = self.config.val_size, self.guesses.converged
        fractions = [1 - val_size - test_size, val_size, test_size]
        split_indices = split_stratified_groups(labels[rows], self.groups[rows], fractions, seed)
        splits = Splits(*(rows[split_indices == index] for index in range(3)))
        if any(len(np.unique(labels[split])) < 2 for split in (splits.train, splits.val)):
            raise FileError(
                self.guesses.name,
                "the training and validation splits must each contain both classes. The table has "
                f"{(~labels).sum()} failed and {labels.sum()} converged guesses (groups: "
                f"{self.describe_groups()}). See {format_option('data.group_by')}.",
            )
        return splits

    @cached_property
    def splits(self) -> Splits:
        """The stratified splits, before class balancing."""
        test_size = 0.0 if self.test_path else self.config.test_size
        return self._split_rows(self.guesses.all_rows, test_size, self.config.seed)

    def balance_rows(self, rows: np.ndarray) -> np.ndarray:
        """Downsample the majority class of `rows` if the option `balance` is "downsample"."""
        if self.config.balance == "downsample":
            return downsample_majority(rows, self.guesses.converged, self.config.seed)
        return rows

    def iterate_folds(self, fold_count: int, repeat_count: int) -> Iterator["ScreeningData"]:
        """Yield one copy per fold and repeat, with that fold as the test split."""
        if (group_count := self.groups.max() + 1) < fold_count:
            raise FileError(
                self.guesses.name, f"has {group_count} groups, fewer than the {fold_count} folds."
            )
        fractions = [1 / fold_count] * fold_count
        for seed in range(self.config.seed, self.config.seed + repeat_count):
            indices = split_stratified_groups(self.guesses.converged, self.groups, fractions, seed)
            for index in np.unique(indices):
                fold = copy(self)
                splits = self._split_rows(np.flatnonzero(indices != index), 0.0, seed)
                fold.splits = splits._replace(test=np.flatnonzero(indices == index))
                yield fold

    @cached_property
    def _test_guesses(self) -> Guesses:
        assert self.test_path
        names = self.trained_on["descriptors"] if self.trained_on else self.guesses.descriptors
        return read_guesses(self.test_path, names, labels=True)

    @property
    def _train_val_hashes(self) -> list[int]:
        return self.guesses.geometry_hashes[self.splits.train_val].tolist()

    def _select_held_out_rows(self, guesses: Guesses) -> tuple[Guesses, np.ndarray]:
        hashes = self.trained_on["train_val_hashes"] if self.trained_on else self._train_val_hashes
        if not len(rows := np.flatnonzero(~np.isin(guesses.geometry_hashes, hashes))):
            raise FileError(
                guesses.name, "has no held-out rows: all are in the training or validation split."
            )
        return guesses, rows

    def select_evaluation_rows(self, stage: str) -> tuple[Guesses, np.ndarray]:
        """Return the table and the row indices of `stage`, which is "val" or "test".

        For a table other than the training table, these are all rows not used in training or
        validation.
        """
        if stage == "test" and self.test_path:
            return self._select_held_out_rows(self._test_guesses)
        if record := self.trained_on:
            is_same_path = resolve_patterns(self.path) == record["settings"]["path"]
            if not is_same_path and self.guesses.fingerprint != record["guesses"]:
                return self._select_held_out_rows(self.guesses)
            self.verify_fingerprints(record)
        return self.guesses, getattr(self.splits, stage)

    @property
    def _fingerprints(self) -> dict[str, str]:
        split_hash = sha256(self.splits.train_val.tobytes()).hexdigest()[:16]
        return {"guesses": self.guesses.fingerprint, "split": split_hash}

    def create_record(self) -> dict[str, Any]:
        """Return the checkpoint entry `zoo.data`, from which the splits can be reproduced."""
        settings = self.config.to_dict() | {
            "path": resolve_patterns(self.path),
            "test_path": resolve_patterns(self.test_path),
            "descriptors": self.descriptors,
        }
        return {
            "settings": settings,
            "descriptors": list(self.guesses.descriptors),
            "train_val_hashes": self._train_val_hashes,
            **self._fingerprints,
        }

    def verify_fingerprints(self, record: dict[str, Any]) -> None:
        """Raise FileError unless the guesses and splits match the checkpoint's data `record`."""
        if not self._fingerprints.items() <= record.items():
            raise FileError(
                self.guesses.name,
                "the guesses or their splits differ from the checkpoint's training data. Use "
                f"{format_option('data.test_path')} to evaluate other guesses.",
            )

    def _create_loader(
        self, guesses: Guesses, rows: np.ndarray, sampler: Sampler | None = None
    ) -> DataLoader:
        """Return a loader of encoded inputs, labels [guesses] and loss weights [guesses].

        The default `sampler` is sequential.
        """
        assert self.trainer is not None
        screener: Any = self.trainer.lightning_module.screener
        labels = torch.from_numpy(guesses.converged[rows]).float()
        weights = torch.ones_like(labels)
        if self.config.balance == "weights":
            weights = 0.5 / torch.where(labels > 0, labels.mean(), 1 - labels.mean())
        dataset = TensorDataset(screener.encode_rows(guesses, rows), labels, weights)
        sampler = sampler or SequentialBatchSampler(np.arange(len(rows)), EVALUATION_BATCH_SIZE)
        return DataLoader(dataset, batch_size=None, sampler=sampler, collate_fn=tuple)

    def train_dataloader(self) -> DataLoader:
        trainer, rows = self.trainer, self.balance_rows(self.splits.train)
        assert trainer is not None
        sampler = ShuffledBatchSampler(
            np.arange(len(rows)),
            self.config.batch_size,
            seed=self.config.seed,
            count_batches=lambda: trainer.global_step * trainer.accumulate_grad_batches,
        )
        return self._create_loader(self.guesses, rows, sampler)

    def val_dataloader(self) -> DataLoader:
        return self._create_loader(self.guesses, self.balance_rows(self.splits.val))

    def test_dataloader(self) -> DataLoader:
        return self._create_loader(*self.select_evaluation_rows("test"))
