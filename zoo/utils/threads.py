"""Control of torch's intra-op thread count, and a thread pool for parallel calls."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

_thread_limit: ContextVar[int] = ContextVar("thread_limit", default=0)


def get_thread_limit() -> int:
    """Return torch's thread count outside all `use_threads` blocks."""
    return _thread_limit.get() or torch.get_num_threads()


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Set torch's intra-op thread count to `count` for the duration of the `with` block."""
    previous_count, token = torch.get_num_threads(), _thread_limit.set(get_thread_limit())
    if count != previous_count:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)
        if count != previous_count:
            torch.set_num_threads(previous_count)


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool, cached by `process_id` because a forked child inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), "zoo", torch.set_num_threads, (1,))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Call `function` on each of `items` in parallel. It must release the GIL for a speedup."""
    if len(items) == 1:
        return [function(items[0])]
    with use_threads(1):
        futures = [_get_thread_pool(os.getpid()).submit(function, item) for item in items[1:]]
        try:
            first_result = function(items[0])
        finally:
            wait(futures)
    return [first_result, *(future.result() for future in futures)]
