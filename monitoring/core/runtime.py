"""This process's clock and stores."""

from functools import cache
from typing import TYPE_CHECKING

from django.conf import settings

from collectors.clock import Clock
from collectors.store.store import SeriesStore
from flows.store.store import FlowStore

if TYPE_CHECKING:
    from collectors.profiles.loader import Profiles

_clock = Clock()


def get_current_time() -> float:
    return _clock.get_wall_time()


@cache
def get_series_store() -> SeriesStore:
    return SeriesStore(settings.STATE_DIR / "series", _clock)


@cache
def get_flow_store() -> FlowStore:
    return FlowStore(settings.STATE_DIR / "flows")


def load_site_profiles() -> Profiles:
    """Not cached, so that a new profile needs no restart."""
    from collectors.profiles.loader import load_profiles  # slow, and most commands do not need it

    return load_profiles(settings.STATE_DIR / "profiles")


def use_clock(clock: Clock) -> None:
    """Replace the clock and reopen the stores, for tests and benchmarks."""
    global _clock
    _clock = clock
    get_series_store.cache_clear()
    get_flow_store.cache_clear()
