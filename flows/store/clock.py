"""Store time: the clock by which stored flows age.

It follows the monotonic clock, so no step of the wall clock can expire flows. It does not advance
while the machine is off, since a long shutdown cannot be told from a wall clock that is ahead.
"""

from typing import Protocol

from flows.store.catalog import Catalog

_NOTE = "store_clock"
_CHECKPOINT_INTERVAL_S = 60


class SystemClock(Protocol):
    def get_wall_time(self) -> float: ...

    def get_monotonic_time(self) -> float: ...

    def read_boot_id(self) -> str: ...


def advance_store_time(catalog: Catalog, clock: SystemClock) -> float:
    """Return the current store time, and save a checkpoint if one is due."""
    checkpoint = catalog.get_note(_NOTE)
    boot_id = clock.read_boot_id()
    monotonic = clock.get_monotonic_time()
    if checkpoint is None:
        (last_stored_at,) = catalog.execute_sql("SELECT max(stored_at) FROM segments").fetchone()
        store_time = min(clock.get_wall_time(), last_stored_at or clock.get_wall_time())
    elif checkpoint["boot_id"] == boot_id and monotonic >= checkpoint["monotonic"]:
        elapsed_s = monotonic - checkpoint["monotonic"]
        store_time = float(checkpoint["time"] + elapsed_s)
        if elapsed_s < _CHECKPOINT_INTERVAL_S:
            return store_time
    else:
        # All that was stored after the checkpoint is at most this much later.
        store_time = checkpoint["time"] + _CHECKPOINT_INTERVAL_S
    catalog.set_note(_NOTE, {"time": store_time, "boot_id": boot_id, "monotonic": monotonic})
    return store_time


def get_checkpoint_time(catalog: Catalog) -> float:
    """Return the store time, to within a minute while the decoder runs, or 0. Read-only."""
    return float(catalog.get_note(_NOTE, {"time": 0})["time"])
