"""The measures of some keys, and of all other flows, in each cell of a chart."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flows.query.keys import GroupKeys, RawKey
from flows.query.measures import ACCURACY, BYTES, MEASURE_COUNT, Measures, is_nonempty, sum_measures
from flows.query.proration import add_measures
from flows.query.results import TopResult, Totals, rank_rows
from flows.query.scans import Pieces
from flows.records import Column

_ROUNDING_TOLERANCE = 1e-9


class Timeline:
    """A row for each of `raw_keys` and one for the rest. `edges_ms` separate the cells."""

    def __init__(
        self, keys: GroupKeys, raw_keys: Sequence[RawKey], edges_ms: NDArray[np.int64]
    ) -> None:
        self._keys = keys
        self._index = keys.build_index(raw_keys)
        self._rows = {raw_key: row for row, raw_key in enumerate(raw_keys)}
        self._edges_ms = edges_ms
        self._sums = np.zeros((len(raw_keys) + 1, len(edges_ms) + 1, MEASURE_COUNT))

    def add_pieces(self, pieces: Pieces) -> None:
        if self._rows:
            self.add_rows(self._keys.encode_pieces(pieces), pieces.cells, pieces.measures)
        else:
            self.add_to_rest(pieces)

    def add_rows(self, keys: Sequence[Column], cells: Column, measures: Measures) -> None:
        groups = self._index.look_up_groups(keys) * self._sums.shape[1] + cells
        add_measures(self._sums.reshape(-1, MEASURE_COUNT), groups, measures)

    def add_to_rest(self, pieces: Pieces) -> None:
        add_measures(self._sums[-1], pieces.cells, pieces.measures)

    def has_sums(self, raw_keys: Sequence[RawKey], edges_ms: NDArray[np.int64]) -> bool:
        return self._rows.keys() >= set(raw_keys) and np.array_equal(self._edges_ms, edges_ms)

    def get_total(self) -> Totals:
        return Totals.from_sums(sum_measures(self._sums.reshape(-1, MEASURE_COUNT)).tolist())

    def get_bytes(self, raw_key: RawKey) -> float:
        return float(self._sums[self._rows[raw_key], :, BYTES].sum())

    def move_from_rest(self, breakdown: Timeline) -> None:
        """Add the keys' rows of `breakdown`, whose flows are so far in the rest. Call it last."""
        moved = breakdown._sums[:-1]
        new_keys = [raw_key for raw_key in breakdown._rows if raw_key not in self._rows]
        self._sums = np.insert(self._sums, [-1] * len(new_keys), 0, axis=0)
        self._rows |= {raw_key: row for row, raw_key in enumerate(new_keys, len(self._rows))}
        rows = [self._rows[raw_key] for raw_key in breakdown._rows]
        self._sums[rows] = sum_measures(np.stack((self._sums[rows], moved)))
        rest = self._sums[-1, :, :ACCURACY]
        difference = rest - moved[..., :ACCURACY].sum(axis=0)
        rest[:] = difference * (np.abs(difference) > np.abs(rest) * _ROUNDING_TOLERANCE)

    def select_sums(self, raw_keys: Sequence[RawKey]) -> Measures:
        """Return a row for each of `raw_keys`, and one for everything else."""
        rows = [self._rows[raw_key] for raw_key in raw_keys]
        return np.concatenate((self._sums[rows], [sum_measures(np.delete(self._sums, rows, 0))]))

    def rank_keys(self, limit: int, raw_keys: Sequence[RawKey] = ()) -> TopResult:
        """Return the `limit` keys with the most bytes, of `raw_keys` or else of all."""
        sums = sum_measures(self._sums, axis=1)
        raw_keys = raw_keys or list(self._rows)
        key_sums = sums[[self._rows[raw_key] for raw_key in raw_keys]]
        rows = np.flatnonzero(is_nonempty(key_sums))
        top_rows = rank_rows(
            self._keys.by, (raw_keys[row] for row in rows.tolist()), key_sums[rows], "bytes"
        )
        return TopResult(self._keys.by, self.get_total(), top_rows[:limit], False, self)
