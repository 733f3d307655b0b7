"""Flushes recent samples to the RRD files, a few devices per round."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence

from collectors.jitter import compute_jitter
from collectors.malloc import raise_malloc_thresholds
from collectors.store import retiming, rrd, writer_wait
from collectors.store.journal import WRITE_TIMEOUT_S, JournalEntry
from collectors.store.layout import DAY_S, SeriesType, floor_to_step
from collectors.store.locks import ProgressCallback, StoreBusyError, ignore_progress
from collectors.store.recent import FLUSH_INTERVAL_S
from collectors.store.remote_polls import backfill_late_polls
from collectors.store.samples import OwnedGap, Samples
from collectors.store.store import SeriesStore
from collectors.store.updates import RrdUpdates
from collectors.store.writer_wait import WriterWait

logger = logging.getLogger(__name__)

TICK_S = 5
RETRY_S = 60
# Flush times are multiples of this, to group devices: each round costs one file system sync.
_ROUND_SPACING_S = 120
_DEVICES_PER_ROUND = 16
_POLLS_PER_ROUND = 1000  # bounds the memory that a backlog takes


def run_writer(
    store: SeriesStore, stop: threading.Event, report_progress: ProgressCallback = ignore_progress
) -> None:
    """Flush until `stop` is set, calling `report_progress` at each tick, device and lock retry."""
    raise_malloc_thresholds()
    store.journal.report_progress = report_progress
    wait_started = None
    next_cleanup = 0.0
    while not stop.is_set():
        report_progress()
        has_more = False
        tick_started = time.monotonic()
        try:
            store.recent.track_clock()
            due_ids = store.recent.list_due_devices()[:_DEVICES_PER_ROUND]
            flush_devices(store, due_ids, stop.is_set)
            has_more = backfill_late_polls(store) or len(due_ids) == _DEVICES_PER_ROUND
            if store.clock.get_monotonic_time() >= next_cleanup:
                next_cleanup = store.clock.get_monotonic_time() + DAY_S
                retiming.delete_expired_snapshots(store)
            wait_started = None
            writer_wait.clear_wait(store.root)
        except StoreBusyError as error:
            # Normal during a backup, so it is published for System health and not logged.
            wait_started = wait_started or max(tick_started, time.monotonic() - WRITE_TIMEOUT_S)
            writer_wait.record_wait(store.root, error.lock_path, wait_started)
        except (OSError, sqlite3.Error) as error:
            logger.error("Flushing to the RRD files failed; the samples stay pending: %s", error)
        if not has_more:
            stop.wait(store.clock.to_real_seconds(TICK_S))


def get_writer_wait(store: SeriesStore) -> WriterWait | None:
    """None unless the writer has timed out on a lock and still waits for it."""
    return writer_wait.read_wait(store.root)


def flush_all_devices(store: SeriesStore, timeout_s: float = float("inf")) -> None:
    """Flush every device. Samples that remain after `timeout_s` stay pending."""
    deadline = store.clock.get_monotonic_time() + timeout_s

    def is_cancelled() -> bool:
        return store.clock.get_monotonic_time() >= deadline

    _apply_clock_steps(store, is_cancelled)
    _flush_backlog(store, is_cancelled)


def flush_devices(
    store: SeriesStore, device_ids: Sequence[int], is_cancelled: Callable[[], bool] = lambda: False
) -> None:
    """Run one round. A device whose files fail is retried after RETRY_S, with its samples."""
    _apply_clock_steps(store, is_cancelled)
    _flush_round(store, device_ids)


def _apply_clock_steps(store: SeriesStore, is_cancelled: Callable[[], bool]) -> None:
    store.recent.accept_lasting_step()
    while not is_cancelled() and (next_retiming := store.recent.get_next_retiming()):
        if not next_retiming.last_path:
            _flush_backlog(store, is_cancelled)  # the polls from before the step
        retiming.apply_retiming(store, next_retiming, is_cancelled)


def _flush_backlog(store: SeriesStore, is_cancelled: Callable[[], bool]) -> None:
    device_ids = store.recent.list_due_devices(include_all=True)
    while device_ids and not is_cancelled():
        unfinished_ids = _flush_round(store, device_ids[:_DEVICES_PER_ROUND])
        device_ids = device_ids[_DEVICES_PER_ROUND:] + unfinished_ids


def _flush_round(store: SeriesStore, device_ids: Sequence[int]) -> list[int]:
    """Return the IDs of the devices that have more than _POLLS_PER_ROUND pending polls."""
    if not device_ids:
        return []
    now = int(store.clock.get_wall_time())
    due_at = dict.fromkeys(device_ids, now + RETRY_S)
    with store.journal.lock_for_writing():
        plans = {}
        for device_id in device_ids:
            store.journal.report_progress()
            try:
                plans[device_id] = _FlushPlan(store, device_id)
            except StoreBusyError:
                raise
            except (OSError, ValueError, rrd.RrdError, sqlite3.DatabaseError) as error:
                logger.error("Flushing device %d failed, and will be retried: %s", device_id, error)
        failed_paths = store.journal.apply_entries(
            [entry for plan in plans.values() for entry in plan.entries]
        )
        flushed_plans = {
            device_id: plan
            for device_id, plan in plans.items()
            if failed_paths.isdisjoint(entry.path for entry in plan.entries)
        }
        store.recent.mark_flushed(
            {device_id: plan.through_poll for device_id, plan in flushed_plans.items()},
            [gap for plan in flushed_plans.values() for gap in plan.gaps],
        )
    for device_id, plan in flushed_plans.items():
        due_at[device_id] = 0 if plan.has_backlog else _compute_next_flush_time(device_id, now)
    store.recent.set_due_times(due_at)
    return [device_id for device_id, plan in flushed_plans.items() if plan.has_backlog]


def append_history(store: SeriesStore, samples: Samples) -> None:
    """Write `samples` directly to the RRD files, for history that was not polled."""
    with store.journal.lock_for_writing():
        updates = RrdUpdates(store, samples)
        if failed_paths := store.journal.apply_entries(updates.entries):
            raise OSError(f"{min(failed_paths)} could not be updated")
    store.recent.add_gaps((samples.kind, gap) for gap in updates.gaps)


class _FlushPlan:
    def __init__(self, store: SeriesStore, device_id: int) -> None:
        pending = store.recent.read_pending_polls(
            device_id, with_held=False, limit=_POLLS_PER_ROUND
        )
        polls = pending.polls
        self.through_poll = pending.through_poll
        self.has_backlog = sum(map(len, polls.values())) == _POLLS_PER_ROUND
        self.entries: list[JournalEntry] = []
        self.gaps: list[tuple[SeriesType, OwnedGap]] = []
        flushed_until = store.recent.get_last_flush_end(device_id)
        for kind, rows in polls.items():
            updates = RrdUpdates(store, Samples.from_polls(kind, rows), flushed_until)
            self.entries += updates.entries
            self.gaps += [(kind, gap) for gap in updates.gaps]


def _compute_next_flush_time(device_id: int, now: int) -> int:
    phase = floor_to_step(compute_jitter(device_id) * FLUSH_INTERVAL_S, _ROUND_SPACING_S)
    return floor_to_step(now - phase, FLUSH_INTERVAL_S) + phase + FLUSH_INTERVAL_S
