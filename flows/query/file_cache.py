"""A cache of what queries derive from single files. Files are immutable, so it is never stale."""

from collections.abc import Callable, Hashable
from threading import Lock

from cachetools import LRUCache

_ENTRY_OVERHEAD_BYTES = 512


class FileCache[Value]:
    """Thread-safe, and evicts the least recently used entries beyond `max_bytes`."""

    def __init__(self, max_bytes: int, get_size_bytes: Callable[[Value], int]) -> None:
        self._entries: LRUCache[Hashable, Value] = LRUCache(
            max_bytes, lambda value: _ENTRY_OVERHEAD_BYTES + get_size_bytes(value)
        )
        self._lock = Lock()

    def get_entry(self, key: Hashable) -> Value | None:
        with self._lock:
            return self._entries.get(key)

    def set_entry(self, key: Hashable, value: Value) -> None:
        with self._lock:
            if self._entries.getsizeof(value) < self._entries.maxsize / 2:
                self._entries[key] = value
