"""Synthetic samples, for tests of the store and its readers."""

import numpy as np

from collectors.store.gaps import GapReason
from collectors.store.layout import PORT
from collectors.store.samples import Batch, Samples
from collectors.store.store import SeriesStore
from collectors.store.writer import append_history


def build_samples(
    start, interval_s=20, owner=1, kind=PORT, reason=GapReason.NO_RESPONSE, **columns
):
    """Omitted sources are 0. NaN in the first of `columns` makes the sample a gap."""
    first_column = np.asarray(next(iter(columns.values())), float)
    values = np.zeros((len(first_column), len(kind.sources)))
    for source, column in columns.items():
        values[:, kind.sources.index(source)] = column
    values[np.isnan(first_column)] = np.nan
    starts = start + np.arange(len(first_column)) * interval_s
    reasons = (np.isnan(values) * reason).astype(np.uint8)
    return Samples(
        kind, np.full(len(first_column), owner), starts, starts + interval_s, reasons, values
    )


def write_samples(store, start, interval_s=20, **options):
    """Write directly to the RRD files, and advance the clock to the samples' end."""
    new_samples = build_samples(start, interval_s, **options)
    append_history(store, new_samples)
    store.clock.advance_to_time(max(int(new_samples.ends[-1]), store.clock.get_wall_time()))


def commit_samples(store, new_samples, device_id=1):
    """Advance the clock to the samples' end, and commit them as the poller does."""
    store.clock.advance_to_time(max(int(new_samples.ends[-1]), store.clock.get_wall_time()))
    offset = store.clock.get_wall_time() - store.clock.get_monotonic_time()
    store.recent.commit_polls(
        [Batch(device_id, new_samples.kind, *poll, offset) for poll in new_samples.to_polls()]
    )


def create_store(root, retention, clock):
    store = SeriesStore(root, clock)
    store.set_retention(retention)
    return store
