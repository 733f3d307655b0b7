"""Adds late or imported rows to a series, for the times that have no stored value."""

from collections.abc import Mapping

from collectors.store import backfill_rows
from collectors.store.backfill_rows import BackfillRows
from collectors.store.layout import SeriesType
from collectors.store.reader import DeviceReader
from collectors.store.store import SeriesStore


def backfill_series(
    store: SeriesStore,
    reader: DeviceReader,
    kind: SeriesType,
    owner: int,
    origin: str,
    rows_by_source: Mapping[str, BackfillRows],
) -> int:
    """Store the uncovered parts of `rows_by_source` in the owner's file for `origin`.

    Return the seconds added to the source that gained the most.
    """
    series = reader.get_series(kind, owner)
    added_rows = []
    with store.journal.lock_for_backfill():
        rows_by_origin = {
            name: backfill_rows.load_for_update(kind.get_backfill_path(store.root, owner, name))
            for name in backfill_rows.ORIGINS
        }
        for source, new_rows in rows_by_source.items():
            if not len(new_rows):
                continue
            source_index = kind.sources.index(source)
            window = int(new_rows["start"][0]), int(new_rows["end"][-1])
            rows = backfill_rows.subtract_spans(
                backfill_rows.merge_zero_rows(new_rows),
                *series.find_measured_spans(source, *window),
            )
            for origin_rows in rows_by_origin.values():
                source_rows = origin_rows[origin_rows["source"] == source_index]
                rows = backfill_rows.subtract_spans(rows, source_rows["start"], source_rows["end"])
            rows["source"] = source_index
            added_rows.append(rows)
        if any(map(len, added_rows)):
            path = kind.get_backfill_path(store.root, owner, origin)
            backfill_rows.write_rows(
                path, backfill_rows.merge_rows(rows_by_origin[origin], *added_rows)
            )
    durations_s = [rows["end"] - rows["start"] for rows in added_rows]
    return max((int(duration_s.sum()) for duration_s in durations_s), default=0)
