"""Garbage collector settings that speed up the import of large libraries."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Finalization cannot free frozen objects, and nanobind would report them as leaks.
atexit.register(gc.unfreeze)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector in the `with` block, and then freeze all tracked objects.

    Imports create millions of long-lived objects, and scanning them takes seconds.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
