"""Data loaders for a Trainer's ranks and device."""

import gc
import os
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, Dataset, Sampler

from zoo.data.batches import BatchDataset
from zoo.data.padding import ResidentBatchDataset, StreamedBatchDataset, can_stay_on_device
from zoo.data.samplers import SequentialBatchSampler, ShuffledBatchSampler
from zoo.errors import FileError

DEFAULT_GPU_WORKERS = 4


def _create_loader(
    dataset: Dataset, sampler: Sampler, worker_count: int = 0, pin_memory: bool = False
) -> DataLoader:
    if worker_count:
        gc.collect()  # A forked worker must not collect CUDA graphs.
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=sampler,
        collate_fn=lambda batch: batch,
        num_workers=worker_count,
        pin_memory=pin_memory,
        persistent_workers=worker_count > 0,
        multiprocessing_context="fork" if worker_count else None,
    )


def create_placeholder_loader() -> DataLoader:
    """Return a loader with one placeholder batch per rank, for a target without batches."""
    placeholder: Any = np.zeros(1)
    return _create_loader(placeholder, SequentialBatchSampler(np.zeros(1, dtype=int), 1))


def create_training_loader(
    trainer: Trainer,
    batches: BatchDataset,
    batch_size: int,
    seed: int,
    worker_count: int | None,
    is_padded: bool,
) -> DataLoader:
    """Return a shuffling loader, with device-resident padded batches if memory permits."""
    subset, device = batches.subset, trainer.strategy.root_device
    if len(subset) < trainer.world_size:
        cause = f"has {len(subset)} training frames, fewer than the {trainer.world_size} ranks."
        raise FileError(subset.frames.name, cause)
    sampler = ShuffledBatchSampler(
        subset.indices,
        batch_size,
        trainer.global_rank,
        trainer.world_size,
        seed=seed,
        count_batches=lambda: trainer.global_step * trainer.accumulate_grad_batches,
    )
    if is_padded and not worker_count and can_stay_on_device(batches, device):
        return _create_loader(ResidentBatchDataset(batches, device), sampler)
    if not hasattr(os, "fork"):  # A spawned worker would copy memory-mapped data.
        worker_count = 0
    elif worker_count is None:
        worker_count = DEFAULT_GPU_WORKERS if device.type == "cuda" else 0
    dataset = StreamedBatchDataset(batches) if is_padded else batches
    return _create_loader(dataset, sampler, worker_count, is_padded and device.type == "cuda")


def create_sequential_loader(
    batches: BatchDataset, batch_size: int, rank: int = 0, rank_count: int = 1
) -> DataLoader:
    sampler = SequentialBatchSampler(batches.subset.indices, batch_size, rank, rank_count)
    return _create_loader(batches, sampler)
