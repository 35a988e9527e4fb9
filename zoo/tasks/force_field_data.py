"""The DataModule of a force field."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from zoo.data.batches import Batch, BatchDataset
from zoo.data.config import DataConfig
from zoo.data.dataset import FrameDataset, Provenance
from zoo.data.frames import Subset
from zoo.data.loaders import (
    create_placeholder_loader,
    create_sequential_loader,
    create_training_loader,
)
from zoo.data.selection import ANY
from zoo.errors import ZooError, format_option
from zoo.potentials.potential import Potential
from zoo.targets.composite import CompositeLoss
from zoo.targets.frames import FrameTarget, create_dataset
from zoo.targets.graphed_loss import can_graph_loss
from zoo.targets.splits import TargetSplits
from zoo.utils.config import get_option_defaults

Record = dict[str, Any] | None


class ForceFieldData(LightningDataModule):
    """The DataModule with all targets' splits and loaders. Its arguments are `DataConfig` fields.

    They configure the frames of the targets without a `dataset`. `path` and `test_path` can also
    be torch-geometric datasets with `z`, `pos`, energies and forces.
    """

    trainer: Trainer
    composite: CompositeLoss

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()
        self.options = dict(zip(get_option_defaults(DataConfig), args, strict=False)) | options
        self.dataset = FrameDataset(*args, **options)
        self.splits: dict[FrameTarget, TargetSplits] = {}
        # The state fields (charge, spin) that may differ from those of the training frames.
        self.ignored_states: Collection[str] = [
            name for name, value in self.dataset.state_filters.items() if value == ANY
        ]

    def bind_model(
        self,
        potential: Potential,
        composite: CompositeLoss,
        is_full_batch: bool,
        provenance: Provenance = Provenance(),  # noqa: B008
        target_records: Sequence[Record] = (),
    ) -> None:
        """Create the splits of `composite`'s targets, unless they exist.

        Args:
            is_full_batch: Whether the optimizer reads the targets' data directly, without loaders.
            target_records: Each target's record, which replaces that of `provenance`.
        """
        if getattr(self, "composite", None) is composite:
            for target, splits in self.splits.items():  # Another DataModule may have bound it.
                target.bind_splits(splits, potential)
            return
        self.potential, self.composite, self.is_full_batch = potential, composite, is_full_batch
        self._create_splits(provenance, target_records)

    def _create_splits(self, provenance: Provenance, target_records: Sequence[Record]) -> None:
        self.dataset, self.splits = create_dataset(self.options, self.potential, provenance), {}
        records = dict(zip(self.composite.targets, target_records, strict=False))
        for target in self.composite.frame_targets:
            dataset = self.dataset
            if target.data_options:
                target_provenance = provenance._replace(record=records.get(target))
                dataset = create_dataset(target.data_options, self.potential, target_provenance)
            self.splits[target] = TargetSplits(dataset, target)
            target.bind_splits(self.splits[target], self.potential)

    @property
    def is_dataset_used(self) -> bool:
        return any(splits.dataset is self.dataset for splits in self.splits.values())

    @property
    def has_test_data(self) -> bool:
        has_frames = any(len(splits["test"]) for splits in self.splits.values())
        return has_frames or any(x.get_measurements("test") for x in self.composite.thermo_targets)

    def select_fitted_frames(self) -> None:
        for target, splits in self.splits.items():
            with self.composite.name_errors(target):
                target.select_fitted_frames("train" if splits.dataset.is_training_data else "val")

    def count_frames_per_step(self, trainer: Trainer) -> int:
        sizes = (x.choose_batch_size(trainer.strategy.root_device) for x in self.splits.values())
        return int(sum(sizes)) * trainer.world_size * trainer.accumulate_grad_batches

    def create_record(self) -> dict[str, Any]:
        """Return the record of `dataset`, with one under `targets` for each target with frames."""
        records = {target: x.dataset.create_record() for target, x in self.splits.items()}
        record = self.dataset.create_record() if self.is_dataset_used else {"settings": {}}
        return record | {"targets": list(map(records.get, self.composite.targets))}  # type: ignore[arg-type]

    def resume_splits(self, record: dict[str, Any]) -> None:
        """Restore the splits in `record`. Raise ZooError if the targets or the data differ."""
        has_frames = [target in self.splits for target in self.composite.targets]
        if has_frames != [target_record is not None for target_record in record["targets"]]:
            remedy = f"Start a new run with {format_option('model.start_from')}."
            raise ZooError(
                f"A resumed run must keep its targets: {format_option('model.targets')} (length "
                f"{len(has_frames)}) differs in length or types from the checkpoint's (length "
                f"{len(record['targets'])}). {remedy}"
            )
        records = dict(zip(self.splits, filter(None, record["targets"]), strict=True))
        if any(
            self.splits[x].dataset.split_version != records[x]["split_version"] for x in records
        ):
            self._create_splits(Provenance(next(iter(records.values()))), record["targets"])
        for target, splits in self.splits.items():
            with self.composite.name_errors(target):
                splits.dataset.require_same_splits(records[target])

    def _check_elements(self, subset: Subset) -> None:
        """Raise, before the run starts, for the first frame of `subset` with an unknown element."""
        frames = subset.frames
        if unknown := self.potential.find_unknown_elements(subset.elements):
            formulas = np.flatnonzero(frames.compositions[:, unknown].any(axis=1))
            index = subset.filter_frames(np.isin(frames.formula_ids, formulas)).indices[0]
            frames.apply_to_frame(index, self.potential.prepare_structure)

    def _create_training_loader(self, target: FrameTarget, splits: TargetSplits) -> DataLoader:
        config, device = splits.dataset.config, self.trainer.strategy.root_device
        splits.dataset.require_separate_test_files()
        for stage in ("val", "test", "train"):
            self._check_elements(splits[stage])
        if self.is_full_batch:
            return create_placeholder_loader()
        return create_training_loader(
            self.trainer,
            target.create_batches(splits["train"], self.potential),
            splits.choose_batch_size(device),
            config.seed,
            # Without absolute energies, a batch refers to its frames, which a worker would copy.
            config.num_workers if self.potential.capabilities.absolute_energies else 0,
            can_graph_loss(self.potential, self.composite, device),
        )

    def _create_sequential_loader(
        self, batches: BatchDataset, dataset: FrameDataset, *ranks: int
    ) -> DataLoader:
        subset, batch_size = batches.subset, dataset.config.batch_size or 1
        self._check_elements(subset)
        if len(subset):
            atom_count = self.potential.inference_batch_atoms
            batch_size = max(batch_size, subset.count_frames_per_batch(atom_count))
        return create_sequential_loader(batches, batch_size, *ranks)

    def _create_loader(self, target: Any, stage: str) -> DataLoader:
        if (splits := self.splits.get(target)) is None:
            return create_placeholder_loader()
        with self.composite.name_errors(target):
            if stage == "train":
                return self._create_training_loader(target, splits)
            if splits.dataset is self.dataset and not splits.is_split(stage):
                self.potential.check_frame_states(splits[stage], self.ignored_states)
            batches = target.create_batches(splits[stage], self.potential)
            ranks = self.trainer.global_rank, self.trainer.world_size
            return self._create_sequential_loader(batches, splits.dataset, *ranks)

    def train_dataloader(self) -> list[DataLoader]:
        return [self._create_loader(target, "train") for target in self.composite.targets]

    def val_dataloader(self) -> list[DataLoader]:
        return [self._create_loader(target, "val") for target in self.composite.targets]

    def test_dataloader(self) -> list[DataLoader]:
        if not self.has_test_data:
            raise ZooError(f"There are no test frames. Set {format_option('data.test_path')}.")
        return [self._create_loader(target, "test") for target in self.composite.targets]

    def predict_dataloader(self) -> DataLoader:
        self.potential.check_frame_states(
            subset := self.dataset.predict_frames, self.ignored_states
        )
        return self._create_sequential_loader(BatchDataset(subset, self.potential), self.dataset)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        # Lightning's traversal of a batch is slow, and often has nothing to move.
        if device.type == "cpu":
            return batch
        if isinstance(batch, list):
            return [self.transfer_batch_to_device(part, device, dataloader_idx) for part in batch]
        if isinstance(batch, Batch) and batch.sizes.device == device:
            return batch
        return batch.to(device, non_blocking=True)
