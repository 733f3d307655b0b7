"""Moves flows from the spool to the store. A batch and its spool position commit together."""

import logging
import math
from collections.abc import Callable
from operator import itemgetter

from flows.addresses import Address
from flows.asn import AsnDatabase
from flows.decode.decoder import Decoder
from flows.frame_codec import HEADER
from flows.records import Records, concat_records, count_records
from flows.spool import SpoolReader, get_backlog_bytes
from flows.store import presence, writer
from flows.store.compaction import FINALISE_MIN_RECORDS
from flows.store.losses import add_loss
from flows.store.store import FlowStore

logger = logging.getLogger(__name__)

_MAX_BATCH_BYTES = 256 << 20
# A high rate of flows is left in the spool for up to this long, if it then fills a final segment.
# That spares writing the records twice.
MAX_DELAY_S = 9
_MIN_SEGMENT_FRACTION = 0.1
_TYPICAL_RECORD_BYTES = 64
_get_payload = itemgetter(3)


class Ingester:
    """After an exception, create a new instance: this one is ahead of what was committed."""

    def __init__(self, store: FlowStore, accepts: Callable[[Address], bool]) -> None:
        self._store = store
        self._accepts = accepts
        self._revision = presence.get_revision(store.catalog)
        self._decoder = Decoder(store.catalog, accepts)
        self._spool = SpoolReader(store.spool_dir, tuple(store.catalog.get_note("spool", (0, 0))))
        self._ingested_at = -math.inf
        self._records_per_byte = 1 / _TYPICAL_RECORD_BYTES  # in the spool, as of the last batch

    def is_filling_segment(self, now: float) -> bool:
        """Return whether the spool lacks a final segment's records, but will soon have them."""
        backlog_bytes = get_backlog_bytes(self._store.spool_dir, self._spool.position)
        fraction = backlog_bytes * self._records_per_byte / FINALISE_MIN_RECORDS
        return max((now - self._ingested_at) / MAX_DELAY_S, _MIN_SEGMENT_FRACTION) < fraction < 1

    def ingest_batch(self, now: float, as_file: AsnDatabase | None = None) -> bool:
        """Store one batch, and return whether more is pending. `now` is store time."""
        store = self._store
        start_position = self._spool.position
        with store.catalog.open_transaction():
            if (revision := presence.get_revision(store.catalog)) != self._revision:
                self._revision = revision
                self._decoder = Decoder(store.catalog, self._accepts)
            byte_count = self._feed_decoder()
            is_behind = byte_count > _MAX_BATCH_BYTES or self._decoder.is_full
            store.report_progress()
            parts = [part for part in self._decoder.flush_records(now) if count_records(part)]
            count = sum(map(count_records, parts))
            if count and byte_count:
                self._records_per_byte = count / byte_count
            self._ingested_at = now
            # The records are in no variable here, so that the writer can free them.
            if count >= FINALISE_MIN_RECORDS:
                store.add_segment(
                    writer.write_final_segment(store, self._pop_records(parts, as_file), now)
                )
            elif count:
                store.add_segment(
                    writer.write_unfinalised_segment(
                        store, self._pop_records(parts, as_file), 0, now
                    )
                )
            for loss in self._spool.pop_losses():
                add_loss(store.catalog, loss)
                logger.error(
                    "%s is damaged; datagrams skipped: %d or more.", loss.file, loss.frame_count
                )
            if self._spool.position != start_position:
                store.catalog.set_note("spool", self._spool.position)
        self._spool.delete_consumed_files()
        return is_behind or self._decoder.has_work

    def _feed_decoder(self) -> int:
        """Read the spool until it ends or the batch is full, and return the bytes read."""
        byte_count = 0
        for datagrams in self._spool.read_chunks():
            self._decoder.feed_datagrams(datagrams)
            byte_count += sum(map(len, map(_get_payload, datagrams))) + HEADER.size * len(datagrams)
            if byte_count > _MAX_BATCH_BYTES or self._decoder.is_full:
                break
        return byte_count

    def _pop_records(self, parts: list[Records], as_file: AsnDatabase | None) -> Records:
        flows = concat_records(parts)
        parts.clear()
        return as_file.fill_as_numbers(flows, self._store.catalog) if as_file else flows
