"""Stores remote pollers' late or duplicate polls. For any time, the first sample stored wins."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from collectors.store import backfill_rows
from collectors.store.backfill import backfill_series
from collectors.store.layout import SERIES_TYPES
from collectors.store.reader import DeviceReader
from collectors.store.samples import Samples
from collectors.store.store import SeriesStore

_POLL_BATCH_SIZE = 1000


def backfill_late_polls(store: SeriesStore) -> bool:
    """Backfill one device's late polls into its gaps. Return whether there were any."""
    if not (polls := store.recent.list_late_polls(_POLL_BATCH_SIZE)):
        return False
    reader = DeviceReader(store, polls[0].device_id)
    polls_by_kind = defaultdict(list)
    for poll in sorted(polls, key=lambda row: row.end):
        polls_by_kind[SERIES_TYPES[poll.kind]].append((poll.end, poll.records))
    for kind, rows in polls_by_kind.items():
        samples = Samples.from_polls(kind, rows)
        for owner in np.unique(samples.owners).tolist():
            store.journal.report_progress()
            rows_by_source = dict(_build_source_rows(samples.select_owner(owner)))
            backfill_series(store, reader, kind, owner, backfill_rows.LATE, rows_by_source)
    store.recent.delete_late_polls([poll.id for poll in polls])
    return True


def _build_source_rows(samples: Samples) -> Iterable[tuple[str, backfill_rows.BackfillRows]]:
    for source, values in zip(samples.kind.sources, samples.values.T, strict=True):
        yield source, backfill_rows.build_rows(samples.starts, samples.ends, values, values)
