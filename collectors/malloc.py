"""malloc tuning for processes that repeat large allocations."""

import ctypes

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_THRESHOLD_BYTES = 32 << 20


def raise_malloc_thresholds() -> None:
    """Stop malloc from returning freed memory to the kernel.

    A response or a flush allocates megabytes, which would otherwise page-fault each time.
    """
    for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(parameter, _THRESHOLD_BYTES)


def limit_malloc_arenas() -> None:
    """Make threads share two arenas, since each arena retains its peak memory."""
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def release_free_memory() -> None:
    """Return free pages to the kernel, including those below memory that is still in use."""
    ctypes.CDLL(None).malloc_trim(0)
