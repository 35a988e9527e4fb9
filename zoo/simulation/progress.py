"""The progress callback of the simulation functions."""

from collections.abc import Callable

# Called as `on_progress(stage, completed, total)`. The stages "relaxation" and "dynamics" count
# steps, "structures" counts relaxed structures, and "hessian" counts matrix rows.
ProgressCallback = Callable[[str, int, int], None]


def ignore_progress(*_: object) -> None:
    """Discard a progress update. This no-op is the default `on_progress` callback."""
