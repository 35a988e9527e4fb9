"""Tests of the renaming of `state_dict` keys from checkpoint format 1 to format 2."""

from zoo.checkpoint.migrations.force_field_1 import NETWORK_PREFIX, migrate_force_field


def test_migration_renames_only_base_buffers_of_custom_network():
    unchanged = ["energy.0.weight", "embedding.weight", "block.mean_neighbours"]
    old_names = [*unchanged, "mean_neighbours", "lone_corrections"]
    state_dict = {NETWORK_PREFIX + name: index for index, name in enumerate(old_names)}
    state_dict["potential._extra_state"] = {}
    entry = {"potential": {"type": "radial"}, "data": {"targets": []}}

    migrate_force_field({"zoo": entry, "state_dict": state_dict})

    del state_dict["potential._extra_state"]
    new_names = [*unchanged, "avg_num_neighbors", "isolated_atom_corrections"]
    assert state_dict == {NETWORK_PREFIX + name: index for index, name in enumerate(new_names)}
