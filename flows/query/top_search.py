"""Finds the exact top groups in further passes over the rows, if there are too many to sum.

The first pass then sums the rows by a hash of their key. No group is larger than its bucket, so the
next pass needs only the rows of the largest buckets.
"""

import math
import secrets
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flows.grouping import add_to_groups
from flows.query import ranking
from flows.query.measures import Measures
from flows.query.ranking import Groups, GroupSums, TopGroups, hash_keys, select_largest
from flows.records import Column

_BUCKET_BITS = 20
_BUCKETS_PER_ROW = 16
# If the selected buckets are not this many times the mean, their groups will prove nothing.
_MIN_CONTRAST = 8


class TopSearch:
    """Call `add_rows` for all rows and then `finish_pass`, until there is a `result`."""

    def __init__(
        self, key_dtypes: Sequence[DTypeLike], limit: int, order: int, temp_directory: Path
    ) -> None:
        self._limit = limit
        self._order = order
        self._create_top = partial(TopGroups, key_dtypes, limit, order, temp_directory)
        self._seed = secrets.randbits(64)
        self._sums: GroupSums | None = GroupSums(key_dtypes)  # until there are too many
        self._bucket_sums = np.empty(0)
        self._top: TopGroups | None = None  # after the first pass
        self._min_bucket_sum = -math.inf
        self._is_selected = np.empty(0, bool)
        self.result: Groups | None = None

    def add_rows(self, keys: Sequence[Column], measures: Measures) -> None:
        if self._top:
            rows = Groups(list(keys), measures)
            if self._min_bucket_sum > -math.inf:
                is_selected = self._is_selected.take(self._find_buckets(keys))
                rows = rows.select_rows(np.flatnonzero(is_selected))
            self._top.add_rows(*rows)
        elif self._sums is None:
            self._add_to_buckets(keys, measures)
        else:
            self._sums.add_rows(keys, measures)
            if len(self._sums) > ranking.MAX_GROUPS:
                self._bucket_sums = np.zeros(1 << _BUCKET_BITS)
                self._add_to_buckets(*self._sums.get_groups())
                self._sums = None

    def finish_pass(self) -> None:
        if self._sums is not None:
            self.result = select_largest(self._sums.get_groups(), self._limit, self._order)
        elif not self._top:
            rank = min(self._limit * _BUCKETS_PER_ROW, len(self._bucket_sums))
            threshold = float(np.partition(self._bucket_sums, -rank)[-rank])
            has_contrast = threshold > _MIN_CONTRAST * self._bucket_sums.mean()
            self._start_pass(threshold if has_contrast else -math.inf)
        else:
            top = self._top.select_top()
            self.close()
            # Less 1, since sums are compared after rounding.
            is_full = len(top.sums) == self._limit
            threshold = top.sums[:, self._order].min() - 1 if is_full else -math.inf
            if threshold >= self._min_bucket_sum:
                self.result = top
            else:
                self._start_pass(threshold - 1)

    def _start_pass(self, min_bucket_sum: float) -> None:
        self._min_bucket_sum = min_bucket_sum
        self._is_selected = self._bucket_sums >= min_bucket_sum
        self._top = self._create_top()

    def _add_to_buckets(self, keys: Sequence[Column], measures: Measures) -> None:
        add_to_groups(self._bucket_sums, self._find_buckets(keys), measures[:, self._order].copy())

    def _find_buckets(self, keys: Sequence[Column]) -> NDArray[np.uint32]:
        return (hash_keys(keys, self._seed) >> 64 - _BUCKET_BITS).astype(np.uint32)

    def close(self) -> None:
        if self._top:
            self._top.close()
