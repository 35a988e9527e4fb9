"""The frames that one target uses at each stage of a run."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from zoo.data.dataset import FrameDataset
from zoo.data.frames import Subset
from zoo.errors import FileError

if TYPE_CHECKING:
    from zoo.targets.frames import FrameTarget

TRAINING_BATCH_ATOMS = {"cpu": 144, "cuda": 336}


class TargetSplits:
    """A dataset's splits after a target's filter. The stages are train, val, test and all."""

    def __init__(self, dataset: FrameDataset, target: "FrameTarget") -> None:
        self.dataset, self.target = dataset, target
        self.subsets: dict[str, Subset] = {}

    def is_split(self, stage: str) -> bool:
        """Return True if the frames of `stage` are from the files that were trained on."""
        is_test_file = stage == "test" and self.dataset.test_path
        return stage != "all" and not is_test_file and self.dataset.is_training_data

    def __getitem__(self, stage: str) -> Subset:
        if stage not in self.subsets:
            self.subsets[stage] = self._select_frames(stage)
        return self.subsets[stage]

    def _select_frames(self, stage: str) -> Subset:
        dataset = self.dataset
        if stage in ("train", "val") and self.target.validates_on_training and self.is_split(stage):
            indices = np.union1d(dataset.splits.train.indices, dataset.splits.val.indices)
            stage, candidates = "train", Subset(dataset.frames, indices)
        elif stage == "train":
            candidates = dataset.splits.train
        else:
            candidates = getattr(dataset, "usable" if stage == "all" else f"{stage}_frames")
        if len(subset := self.target.filter_frames(candidates, stage)):
            return subset
        if stage == "val" and self.is_split(stage):
            return self["train"]
        # The test split may be empty, and so may a test file that only repeats training frames.
        if stage == "test" and (self.is_split(stage) or not len(candidates)):
            return subset
        raise FileError(
            candidates.frames.name,
            f"the {self.target.kind} target has no frames in the {stage} split after filtering "
            f"{len(candidates):,} frames.",
        )

    def resolve_options(self, device: torch.device) -> dict[str, Any]:
        """Return the resolved split sizes, `split_by` and `batch_size` of `DataConfig`."""
        options = {"split_by": self.dataset.grouping, "batch_size": self.choose_batch_size(device)}
        names = "train_size", "val_size", "test_size"
        return dict(zip(names, self.dataset.split_sizes, strict=True)) | options

    def choose_batch_size(self, device: torch.device) -> int:
        if self.dataset.config.batch_size:
            return self.dataset.config.batch_size
        if not self.target.capabilities.absolute_energies:  # Offsets are fitted in each batch.
            return len(self["train"])
        return compute_default_batch_size(self["train"].mean_atom_count, device.type)


def compute_default_batch_size(mean_atom_count: float, device_type: str) -> int:
    """Return the frame count for `TRAINING_BATCH_ATOMS`: 1, or even to shard over two cores."""
    return max(1, 2 * round(TRAINING_BATCH_ATOMS[device_type] / 2 / mean_atom_count))
