"""Logs each sample when it is committed, for comparison with the store at the end."""

import sqlite3
import time
from collections import defaultdict
from contextlib import suppress
from threading import Thread

import numpy as np
from numpy.typing import NDArray

from collectors.store.layout import PORT
from collectors.store.store import SeriesStore

_RELATIVE_TOLERANCE = 1e-12


class SampleLog:
    def __init__(self, store: SeriesStore) -> None:
        # Inbound rates by port. Each has its own elapsed time, so two are almost never equal.
        self.bps = defaultdict[int, list[float]](list)
        self._store = store
        self._last_poll = 0
        Thread(target=self._read_polls, daemon=True).start()

    def _read_polls(self) -> None:
        while True:
            with suppress(sqlite3.Error):
                for number, _, blob in self._store.recent.list_polls_after(
                    self._last_poll, PORT, 0
                ):
                    self._last_poll = number
                    records = np.frombuffer(blob, PORT.record_dtype)
                    for owner, bps in zip(
                        records["owner"].tolist(), records["values"][:, 0].tolist(), strict=True
                    ):
                        if bps > 0:
                            self.bps[owner].append(bps)
            time.sleep(0.5)

    def compare_samples(self, owner: int, stored: NDArray[np.float64]) -> tuple[int, int]:
        """Return how many of `owner`'s samples `stored` lacks, and how many it duplicates."""
        committed = np.array(self.bps[owner])[:, None]
        stored_counts, logged_counts = (
            np.isclose(committed, values, _RELATIVE_TOLERANCE, 0).sum(axis=1)
            for values in (stored, committed.T)
        )
        return int((stored_counts < logged_counts).sum()), int(
            (stored_counts > logged_counts).sum()
        )
