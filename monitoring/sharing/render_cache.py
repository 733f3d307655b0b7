"""Caches the responses of shares, and limits the time spent on rendering them."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import LRUCache

from collectors.clock import Clock

_STANDARD_CACHE_BYTES = 48 << 20
_CUSTOM_CACHE_BYTES = 12 << 20
_MAX_CLIENTS = 10_000
# Per web process: the seconds of rendering allowed per second, and in one burst.
_TOTAL_RATE = 0.25
_TOTAL_BURST_S = 8.0
_CLIENT_RATE = 0.05
_CLIENT_BURST_S = 4.0
# The fraction of each token bucket that only standard requests may use.
_RESERVED_FRACTION = 0.5
_RENDER_LOCK_TIMEOUT_S = 5
_MAX_STALE_S = 600

Renderer = Callable[[], tuple[bytes, dict[str, str]]]


class CachedResponse(NamedTuple):
    body: bytes
    headers: dict[str, str]
    rendered_at: float  # monotonic time


class RateLimitError(Exception):
    pass


@dataclass
class _TokenBucket:
    """Its tokens are seconds of rendering."""

    rate: float
    capacity_s: float
    used_s: float = 0
    updated_at: float = 0

    def compute_available_fraction(self, now: float) -> float:
        self._refill_tokens(now)
        return 1 - self.used_s / self.capacity_s

    def consume_tokens(self, duration_s: float, now: float) -> None:
        self._refill_tokens(now)
        self.used_s += duration_s

    def _refill_tokens(self, now: float) -> None:
        self.used_s = max(self.used_s - (now - self.updated_at) * self.rate, 0)
        self.updated_at = now


def _create_cache(max_bytes: int) -> LRUCache[Hashable, CachedResponse]:
    return LRUCache(max_bytes, getsizeof=lambda response: len(response.body))


class RenderCache:
    """A thread-safe cache that renders one response at a time.

    Standard requests have the ranges and sizes that the share pages use. Custom requests have a
    separate cache and less rendering time, so they cannot evict or starve the standard ones.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._render_lock = threading.Lock()
        # Guards the caches and buckets. Even a lookup modifies an `LRUCache`.
        self._state_lock = threading.Lock()
        self._standard_cache = _create_cache(_STANDARD_CACHE_BYTES)
        self._custom_cache = _create_cache(_CUSTOM_CACHE_BYTES)
        self._total_bucket = _TokenBucket(_TOTAL_RATE, _TOTAL_BURST_S)
        self._client_buckets: LRUCache[str, _TokenBucket] = LRUCache(_MAX_CLIENTS)

    def get_response(
        self, key: Hashable, ttl_s: float, client: str, is_standard: bool, render: Renderer
    ) -> CachedResponse:
        """Return the response for `key`, calling `render` if it is older than `ttl_s`.

        If `client` may not render now, return a stale response or raise `RateLimitError`.
        """
        cache = self._standard_cache if is_standard else self._custom_cache
        now = self._clock.get_monotonic_time()
        if fresh := self._find_response(cache, key, now - ttl_s):
            return fresh
        stale = self._find_response(cache, key, now - _MAX_STALE_S)
        # With a stale response at hand, do not block a thread that the NOC's pages need.
        timeout_s = 0 if stale else _RENDER_LOCK_TIMEOUT_S
        if self._has_tokens(client, is_standard) and self._render_lock.acquire(timeout=timeout_s):
            try:
                # Another thread may have rendered it while this one waited for the lock.
                fresh = self._find_response(cache, key, now - ttl_s)
                return fresh or self._render_response(cache, key, client, render)
            finally:
                self._render_lock.release()
        if stale:
            return stale
        raise RateLimitError

    def _find_response(
        self, cache: LRUCache[Hashable, CachedResponse], key: Hashable, rendered_after: float
    ) -> CachedResponse | None:
        with self._state_lock:
            response = cache.get(key)
        return response if response and response.rendered_at > rendered_after else None

    def _has_tokens(self, client: str, is_standard: bool) -> bool:
        min_fraction = 0 if is_standard else _RESERVED_FRACTION
        with self._state_lock:
            now = self._clock.get_monotonic_time()
            buckets = filter(None, (self._total_bucket, self._client_buckets.get(client)))
            return all(bucket.compute_available_fraction(now) > min_fraction for bucket in buckets)

    def _render_response(
        self,
        cache: LRUCache[Hashable, CachedResponse],
        key: Hashable,
        client: str,
        render: Renderer,
    ) -> CachedResponse:
        started_at = self._clock.get_monotonic_time()
        try:
            body, headers = render()
        finally:
            self._record_render_time(client, started_at)
        response = CachedResponse(body, headers, started_at)
        if len(body) <= cache.maxsize:  # `LRUCache` raises ValueError for a larger one
            with self._state_lock:
                cache[key] = response
        return response

    def _record_render_time(self, client: str, started_at: float) -> None:
        with self._state_lock:
            now = self._clock.get_monotonic_time()
            client_bucket = self._client_buckets.setdefault(
                client, _TokenBucket(_CLIENT_RATE, _CLIENT_BURST_S)
            )
            for bucket in (self._total_bucket, client_bucket):
                bucket.consume_tokens(now - started_at, now)
