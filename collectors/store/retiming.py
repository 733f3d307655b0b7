"""Applies a retiming to every RRD file, and then to the gaps and polls. It can be resumed."""

import logging
import sqlite3
from collections.abc import Callable, Iterable
from itertools import batched
from pathlib import Path

from collectors.store import damage, poll_rows, rewinding, rrd
from collectors.store.epochs import CORRECTION_WINDOW_S, Retiming
from collectors.store.resize import list_rrd_files
from collectors.store.rewinding import PENDING_SUFFIX, SNAPSHOT_SUFFIX
from collectors.store.store import SeriesStore

logger = logging.getLogger(__name__)

_FILES_PER_LOCK = 16


def apply_retiming(
    store: SeriesStore, retiming: Retiming, is_cancelled: Callable[[], bool]
) -> None:
    """Retime each file once: progress is committed before the new files replace the old."""
    names = sorted(str(path.relative_to(store.root)) for path, _ in list_rrd_files(store))
    with store.journal.lock_for_writing():
        if store.recent.get_next_retiming() != retiming:
            return  # another process has advanced it
        _commit_files(store, store.root.glob(f"*/*/*{PENDING_SUFFIX}"), retiming)
    remaining = (name for name in names if name > retiming.last_path)
    for batch in batched(list(remaining), _FILES_PER_LOCK, strict=False):
        with store.journal.lock_for_writing():
            if is_cancelled() or store.recent.get_next_retiming() != retiming:
                return
            pending_paths = [
                path for name in batch for path in _prepare_file(store, name, retiming)
            ]
            retiming = retiming._replace(last_path=batch[-1])
            with store.recent.open_transaction(is_durable=bool(pending_paths)) as database:
                database.execute(
                    "UPDATE retimings SET last_path = ? WHERE id = ?", (batch[-1], retiming.id)
                )
            _commit_files(store, pending_paths, retiming)
    with store.journal.lock_for_writing(), store.recent.open_transaction() as database:
        if database.execute("DELETE FROM retimings WHERE id = ?", (retiming.id,)).rowcount:
            _retime_tables(database, retiming)
    if retiming.shift:
        logger.warning("The clock stepped, and stored samples moved by %+d s.", retiming.shift)


def delete_expired_snapshots(store: SeriesStore) -> None:
    expiry_time = store.get_expiry_time() - CORRECTION_WINDOW_S
    for path in store.root.glob(f"*/*/*.rrd.*{SNAPSHOT_SUFFIX}"):
        timestamp = path.suffixes[-2].removeprefix(".")
        if timestamp.isdecimal() and (int(timestamp) or path.stat().st_mtime) < expiry_time:
            path.unlink(missing_ok=True)


def _prepare_file(store: SeriesStore, name: str, retiming: Retiming) -> list[Path]:
    store.journal.report_progress()
    try:
        return rewinding.prepare_retiming(store.root, f"{store.root}/{name}", retiming)
    except rrd.RrdError as error:
        damage.record_damage(store.root, store.root / name, str(error))
        for path in store.root.glob(f"{name}*{PENDING_SUFFIX}"):
            path.unlink()
        return []


def _commit_files(store: SeriesStore, pending_paths: Iterable[Path], retiming: Retiming) -> None:
    """Commit the pending files up to `retiming.last_path`, and delete the others."""
    for path in list(pending_paths):
        name = f"{str(path.relative_to(store.root)).partition('.')[0]}.rrd"
        if name <= retiming.last_path:
            with store.journal.lock_files():
                rewinding.commit_pending(path)
        else:
            path.unlink()


def _retime_tables(database: sqlite3.Connection, retiming: Retiming) -> None:
    moved_after = retiming.moved_after
    shift = retiming.shift
    cut = min(retiming.start + shift, moved_after)
    # Rows are reinserted, since an update in place could collide on the primary key.
    database.execute("CREATE TEMP TABLE moved_gaps AS SELECT * FROM gaps WHERE end > ?", (cut,))
    database.execute("DELETE FROM gaps WHERE end > ?", (cut,))
    database.execute(
        "INSERT OR IGNORE INTO gaps SELECT * FROM (SELECT kind, owner,"
        " iif(end > ?1, end + ?2, ?3) AS new_end, source,"
        " iif(start > ?1, start + ?2, start) AS new_start, reason FROM moved_gaps)"
        " WHERE new_start < new_end",
        (moved_after, shift, cut),
    )
    database.execute("DROP TABLE moved_gaps")
    database.execute(
        "UPDATE files SET created_at = iif(created_at > ?1, created_at + ?2, ?3)"
        " WHERE created_at > ?3",
        (moved_after, shift, cut),
    )
    database.execute(
        "DELETE FROM polls WHERE id < ? AND end > ? AND end <= ?",
        (retiming.first_poll, cut, moved_after),
    )
    poll_rows.shift_polls(database, shift, "id < ? AND end > ?", (retiming.first_poll, moved_after))
    database.execute("UPDATE flushes SET due_at = 0")
