"""The sample types that pass from the poller to the RRD files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.store.gaps import Gap, GapReason
from collectors.store.layout import SeriesType


class Batch(NamedTuple):
    """One poll of one device: a record for each port or sensor, all ending at `end`."""

    device_id: int
    kind: SeriesType
    end: int
    records: NDArray[np.void]
    # Wall time minus monotonic time when `end` was chosen. Only a clock step changes it.
    clock_offset: float = 0.0
    # Not flushed until cache detection has shown whether the agent caches its counters.
    is_provisional: bool = False


class CacheCheckResult(NamedTuple):
    """Finalises a device's provisional polls: they are valid, or become CACHED gaps."""

    device_id: int
    are_polls_valid: bool


class OwnedGap(NamedTuple):
    owner: int
    source: str
    gap: Gap


@dataclass(frozen=True)
class Samples:
    """Samples ordered by owner and then by time, none overlapping another."""

    kind: SeriesType
    owners: NDArray[np.int64]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    reasons: NDArray[np.uint8]
    values: NDArray[np.float64]

    @classmethod
    def from_polls(cls, kind: SeriesType, polls: Sequence[tuple[int, bytes]]) -> Samples:
        """Parse (end, records) pairs in stored order. Where two overlap, the first wins."""
        records = np.frombuffer(b"".join(blob for _, blob in polls), kind.record_dtype)
        counts = [len(blob) // kind.record_dtype.itemsize for _, blob in polls]
        ends = np.repeat(np.array([end for end, _ in polls], np.int64), counts)
        owners = records["owner"].astype(np.int64)
        order = np.argsort(owners, kind="stable")
        # The offsets separate the owners' time ranges, so one running maximum serves them all.
        owner_offsets = owners[order] << 33
        previous_ends = (
            np.concatenate(([0], np.maximum.accumulate(owner_offsets + ends[order])))[:-1]
            - owner_offsets
        )
        is_new = ends[order] > previous_ends
        order = order[is_new]
        starts = np.maximum(ends[order] - records["span_s"][order], previous_ends[is_new])
        return cls(
            kind,
            owners[order],
            starts,
            ends[order],
            records["reasons"][order],
            records["values"][order],
        )

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> Samples:
        columns = (self.owners, self.starts, self.ends, self.reasons, self.values)
        return Samples(self.kind, *(column[rows] for column in columns))  # type: ignore[arg-type]

    def select_owner(self, owner: int) -> Samples:
        first, stop = np.searchsorted(self.owners, [owner, owner + 1])
        return self[first:stop]

    def to_polls(self) -> Iterator[tuple[int, NDArray[np.void]]]:
        """Yield each end time in order, with the records that end then."""
        for end in np.unique(self.ends).tolist():
            poll = self[self.ends == end]
            records = np.zeros(len(poll), self.kind.record_dtype)
            records["owner"] = poll.owners
            records["span_s"] = poll.ends - poll.starts
            records["reasons"] = poll.reasons
            records["values"] = poll.values
            yield end, records

    def get_contiguous_mask(self) -> NDArray[np.bool_]:
        """Whether each sample begins where its owner's previous one ended."""
        is_contiguous = np.zeros(len(self), np.bool_)
        is_contiguous[1:] = (self.owners[1:] == self.owners[:-1]) & (
            self.starts[1:] == self.ends[:-1]
        )
        return is_contiguous

    def iter_gaps(self) -> Iterator[OwnedGap]:
        """Yield the first source's gaps, and other sources' gaps that have a different reason."""
        is_contiguous = self.get_contiguous_mask()
        sources = self.kind.sources
        for row in np.flatnonzero(
            ~is_contiguous[1:] & (self.owners[1:] == self.owners[:-1])
        ).tolist():
            hole = Gap(int(self.ends[row]), int(self.starts[row + 1]), GapReason.NOT_POLLED)
            yield OwnedGap(int(self.owners[row]), sources[0], hole)
        for column in np.flatnonzero(self.reasons.any(axis=0)).tolist():
            reasons = self.reasons[:, column]
            if column:
                is_specific = (reasons != self.reasons[:, 0]) | (reasons == GapReason.UNSUPPORTED)
                reasons = reasons * is_specific
            firsts = np.flatnonzero(~is_contiguous | (reasons != np.roll(reasons, 1)))
            lasts = np.append(firsts[1:], len(self)) - 1
            is_unknown = reasons[firsts] != GapReason.MEASURED
            for first, last in zip(
                firsts[is_unknown].tolist(), lasts[is_unknown].tolist(), strict=True
            ):
                gap = Gap(int(self.starts[first]), int(self.ends[last]), GapReason(reasons[first]))
                yield OwnedGap(int(self.owners[first]), sources[column], gap)
