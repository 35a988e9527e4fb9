"""Batch samplers on one and on several ranks."""

import numpy as np

from zoo.data.samplers import SequentialBatchSampler, ShuffledBatchSampler


def test_sequential_sampler_partitions_frames_across_ranks():
    rank_batches = [list(SequentialBatchSampler(np.arange(7), 3, rank, 2)) for rank in (0, 1)]
    assert len(rank_batches[0]) == len(rank_batches[1])
    assert sorted(np.concatenate(rank_batches[0] + rank_batches[1])) == list(range(7))


def test_shuffled_sampler_order_depends_only_on_step():
    def sample_batches(start_step, batch_size=4, rank=0, world_size=1):
        sampler = ShuffledBatchSampler(
            np.arange(20), batch_size, rank, world_size, seed=1, count_batches=lambda: start_step
        )
        return [set(batch.tolist()) for batch in sampler]

    assert set().union(*sample_batches(0)) == set(range(20))
    assert sample_batches(0) != sample_batches(5)
    assert sample_batches(3) == sample_batches(0)[3:] + sample_batches(5)[:3]
    rank_batches = zip(sample_batches(0, 2, 0, 2), sample_batches(0, 2, 1, 2), strict=True)
    assert [left | right for left, right in rank_batches] == sample_batches(0)
