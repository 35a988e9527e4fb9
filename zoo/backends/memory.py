"""Tuning of the host's memory allocator."""

import ctypes
import os
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From glibc's malloc.h


@cache
def retain_freed_memory() -> None:
    """Stop glibc from returning freed memory to the OS, which doubles the time of the next call.

    The setting is process-wide, so it is skipped if environment variables configure malloc.
    """
    is_configured = any(name.startswith(("MALLOC_TRIM_", "MALLOC_MMAP_")) for name in os.environ)
    is_configured |= "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_configured:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)
