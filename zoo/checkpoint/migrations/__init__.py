"""Upgrades of a checkpoint's contents, from each released format to the next."""

from collections.abc import Callable
from typing import Any

from zoo.checkpoint.migrations.force_field_1 import migrate_force_field
from zoo.checkpoint.migrations.screener_1 import migrate_screener
from zoo.checkpoint.migrations.thermo_1 import migrate_thermo_targets

FORMAT_VERSION = 2
# Keyed by source version and checkpoint kind. Each function modifies the checkpoint in place.
MIGRATIONS: dict[int, dict[str, list[Callable[[dict[str, Any]], None]]]] = {
    1: {
        "force_field": [migrate_force_field, migrate_thermo_targets],
        "screener": [migrate_screener],
    },
}


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Upgrade `checkpoint` to `FORMAT_VERSION` in place."""
    entry = checkpoint["zoo"]
    while entry["format_version"] < FORMAT_VERSION:
        for migrate in MIGRATIONS[entry["format_version"]][entry["kind"]]:
            migrate(checkpoint)
        entry["format_version"] += 1
