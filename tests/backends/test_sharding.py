"""Partitioning of a batch into per-thread shards."""

from tests.backends.helpers import build_batch
from tests.helpers import (
    SMALL_NETWORK,
    create_random_potential,
    generate_copper_frames,
    load_ethanol_frames,
)
from zoo.backends.sharding import split_batch


def test_split_batch_skips_small_and_unbalanced_batches():
    potential = create_random_potential(SMALL_NETWORK)

    def get_shard_sizes(*structures):
        return [len(shard.numbers) for shard in split_batch(build_batch(potential, structures), 2)]

    large = generate_copper_frames(1)[0] * 3
    assert get_shard_sizes(*load_ethanol_frames(8)) == [36, 36]
    assert get_shard_sizes(*load_ethanol_frames(2)) == [18]
    assert get_shard_sizes(large, large) == [108, 108]
    assert get_shard_sizes(large, *load_ethanol_frames(1)) == [117]
