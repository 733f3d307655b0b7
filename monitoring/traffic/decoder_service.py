"""The `flowdecoder` process: decodes the spool, compacts, and applies retention.

It is the only writer of received flows.
"""

import logging
import math
import sqlite3
import threading
from functools import partial
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import DatabaseError

from flows import spool
from flows.asn import AsnDatabase
from flows.errors import FlowError
from flows.store import budget, retention
from flows.store.clock import advance_store_time
from flows.store.scrubbing import Scrubber
from monitoring.core import heartbeats, runtime
from monitoring.timeseries.disk_usage import measure_disk_usage
from monitoring.traffic.deduplication.transit import register_transit_interfaces
from monitoring.traffic.exporters.allowlist import ExporterAllowlist
from monitoring.traffic.retention import apply_retention_settings

if TYPE_CHECKING:
    from flows.ingest import Ingester

logger = logging.getLogger(__name__)

STEP_S = 3
_TRANSIT_INTERVAL_S = 60
_BURST_BYTES_PER_S = 60e6
_BURST_SAMPLE_S = 0.05
_ORPHAN_SWEEP_INTERVAL_S = 3600
_RESERVE_INTERVAL_S = 300


def open_as_file() -> AsnDatabase | None:
    return AsnDatabase(settings.FLOW_AS_FILE) if settings.FLOW_AS_FILE else None


class DecoderService:
    def __init__(self) -> None:
        self._store = runtime.get_flow_store()
        self._allowlist = ExporterAllowlist()
        self._as_file = open_as_file()
        self._store.report_progress = partial(heartbeats.report_progress, "flowdecoder")
        self._ingester: Ingester | None = None
        self._swept_at = -math.inf
        self._measured_at = -math.inf
        self._registered_at = -math.inf
        self._reserved_bytes = 0
        self._scrubber = Scrubber(self._store)
        self._has_started = False

    def run_loop(self, stop: threading.Event) -> None:
        clock = runtime.get_series_store().clock
        while not stop.is_set():
            self._store.report_progress()
            next_step_at = clock.get_monotonic_time() + STEP_S
            try:
                if not self._is_receiving_burst(stop) and self.run_step():
                    continue
            except (OSError, sqlite3.Error, DatabaseError, FlowError) as error:
                logger.error("Decoding failed, and the datagrams remain in the spool: %s", error)
            stop.wait(clock.to_real_seconds(next_step_at - clock.get_monotonic_time()))

    def _is_receiving_burst(self, stop: threading.Event) -> bool:
        """During a burst, decoding cannot keep pace and would use CPU that the receiver needs."""
        initial_bytes = spool.get_backlog_bytes(self._store.spool_dir)
        if not spool.FILE_BYTES < initial_bytes < spool.MAX_SPOOL_BYTES * 3 // 4:
            return False
        stop.wait(_BURST_SAMPLE_S)
        growth_bytes = spool.get_backlog_bytes(self._store.spool_dir) - initial_bytes
        return growth_bytes > _BURST_BYTES_PER_S * _BURST_SAMPLE_S

    def run_step(self) -> bool:
        """Decode and compact one batch. Return whether more work is pending."""
        from flows.ingest import Ingester  # pyarrow is slow to import
        from flows.store.compaction import run_compaction_step

        now = advance_store_time(self._store.catalog, runtime.get_series_store().clock)
        if not self._has_started:
            apply_retention_settings()
            budget.restart_grace_periods(self._store.catalog, now)
            self._has_started = True
        self._delete_old_flows(now)
        self._allowlist.reload_entries()
        ingester = self._ingester or Ingester(self._store, self._allowlist.accepts_address)
        self._ingester = None  # if the step fails, the next one reloads the stored state
        is_behind = not ingester.is_filling_segment(now) and ingester.ingest_batch(
            now, self._as_file
        )
        self._ingester = ingester
        if now - self._registered_at >= _TRANSIT_INTERVAL_S:
            self._registered_at = now
            register_transit_interfaces()
        # Twice, so that merging and folding cannot fall behind a step's one new segment.
        has_more = all(run_compaction_step(self._store, now) for _ in range(2))
        self._scrubber.verify_next_batch(now)
        return is_behind or has_more

    def _delete_old_flows(self, now: float) -> None:
        if now - self._measured_at >= _RESERVE_INTERVAL_S:
            self._measured_at = now
            self._reserved_bytes = measure_disk_usage().pending
        retention.expire_flows(self._store, now)
        budget.enforce_limits(self._store, self._reserved_bytes, now)
        if now - self._swept_at >= _ORPHAN_SWEEP_INTERVAL_S:
            self._swept_at = now
            self._store.delete_orphan_files(runtime.get_current_time())
