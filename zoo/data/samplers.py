"""Batch samplers for single-process and distributed training."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler


class _RankSampler(DistributedSampler):
    """The base class of samplers that shard each global batch over `rank_count` ranks.

    It subclasses `DistributedSampler`, because Lightning replaces any other sampler by one that
    repeats frames to balance the ranks.
    """

    def __init__(
        self, indices: np.ndarray, batch_size: int, rank: int = 0, rank_count: int = 1
    ) -> None:
        self.indices, self.rank, self.num_replicas = indices, rank, rank_count
        self.global_size = batch_size * rank_count

    def _get_rank_batch(self, order: np.ndarray, batch_index: int) -> np.ndarray:
        start = batch_index * self.global_size
        return order[start + self.rank : start + self.global_size : self.num_replicas].copy()


class SequentialBatchSampler(_RankSampler):
    """A batch sampler that yields each of `indices` once, in order, sharded over the ranks."""

    def __len__(self) -> int:
        return -(-len(self.indices) // self.global_size)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self._get_rank_batch(self.indices, index) for index in range(len(self)))


class ShuffledBatchSampler(_RankSampler):
    """A sampler of full batches, whose order depends only on `seed` and `count_batches()`.

    A run can therefore resume mid-epoch, and the global batches do not depend on the rank count.
    """

    def __init__(self, *layout: Any, seed: int, count_batches: Callable[[], int]) -> None:
        super().__init__(*layout)
        self.seed, self.count_batches = seed, count_batches

    def __len__(self) -> int:
        return max(1, len(self.indices) // self.global_size)

    def __iter__(self) -> Iterator[np.ndarray]:
        first, order = self.count_batches(), self.indices
        for position in range(first, first + len(self)):
            epoch, batch_index = divmod(position, len(self))
            if batch_index == 0 or position == first:
                order = np.random.default_rng([self.seed, epoch]).permutation(self.indices)
            yield self._get_rank_batch(order, batch_index)
