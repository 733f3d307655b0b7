"""Merges an RRD's archives into one series, with each period from the finest that has it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.errors import InputError
from collectors.store import backfill_rows
from collectors.store.backfill_rows import BackfillRows


class Archive(NamedTuple):
    function: str
    step_s: int
    end: int
    values: NDArray[np.float64]  # oldest first, with a column for each data source

    @property
    def start(self) -> int:
        return self.end - len(self.values) * self.step_s

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.arange(self.start, self.end, self.step_s)


def merge_archives(archives: Sequence[Archive], column: int, poll_s: int) -> BackfillRows:
    """Return the rows of data source `column`. `poll_s` is the RRD's step."""
    by_step = sorted(archives, key=lambda archive: (archive.step_s, archive.start))
    means = [archive for archive in by_step if archive.function == "AVERAGE"]
    if not means:
        raise InputError("It has no AVERAGE archive, so its volumes are unknown.")
    maxima = [archive for archive in by_step if archive.function == "MAX"]
    rows = backfill_rows.NO_ROWS
    finer_start = 1 << 32
    for archive in means:
        coarse = _build_rows_with_peaks(archive, maxima, column, poll_s)
        rows = backfill_rows.merge_rows(rows, _select_uncovered_rows(rows, coarse, finer_start))
        finer_start = min(finer_start, archive.start)
    return rows


def _build_rows_with_peaks(
    archive: Archive, maxima: Sequence[Archive], column: int, poll_s: int
) -> BackfillRows:
    starts = archive.starts
    mean = archive.values[:, column]
    is_valid = (mean >= 0) & (starts > 0)
    starts = starts[is_valid]
    mean = mean[is_valid]
    rows = backfill_rows.build_rows(
        starts, starts + archive.step_s, mean, np.full(len(mean), np.nan)
    )
    for max_archive in maxima:
        if max_archive.step_s % archive.step_s or archive.step_s == poll_s != max_archive.step_s:
            continue
        indexes = (rows["start"].astype(np.int64) - max_archive.start) // max_archive.step_s
        peak = max_archive.values[indexes.clip(0, len(max_archive.values) - 1), column]
        has_peak = (
            np.isnan(rows["max"])
            & (indexes >= 0)
            & (indexes < len(max_archive.values))
            & (peak >= 0)
        )
        rows["max"][has_peak] = np.maximum(peak, rows["mean"])[has_peak]
        rows["taken_from"][has_peak] = max_archive.start + indexes[has_peak] * max_archive.step_s
        rows["taken_to"][has_peak] = rows["taken_from"][has_peak] + max_archive.step_s
    if archive.step_s == poll_s:  # a single poll is its own maximum
        np.fmax(rows["max"], rows["mean"], out=rows["max"])
    return rows


def _select_uncovered_rows(
    fine: BackfillRows, coarse: BackfillRows, finer_start: int
) -> BackfillRows:
    """Return the coarse rows that `fine` does not cover, and the head of a partly covered one."""
    coarse_indexes = backfill_rows.find_containing_spans(
        coarse["start"], coarse["end"], fine["start"]
    )
    is_shared = np.isin(np.arange(len(coarse)), coarse_indexes)
    heads = np.flatnonzero(is_shared & (coarse["start"] < np.int64(finer_start)))
    selected = coarse.compress(~is_shared)
    for index in heads.tolist():
        head = coarse[index : index + 1].copy()
        tail = fine[coarse_indexes == index]
        start = int(head["start"][0])
        end = int(head["end"][0])
        cut = int(tail["start"][0])
        head["end"] = min(cut, finer_start)
        tail_s = tail["end"] - tail["start"]
        if cut > start and tail_s.sum() == end - cut:
            # Subtract the finer rows, so that their volume is not counted twice.
            remainder_mean = (head["mean"] * (end - start) - (tail["mean"] * tail_s).sum()) / (
                cut - start
            )
            bounded_mean = np.fmin(remainder_mean.clip(min=0), head["max"])
            head["mean"] = bounded_mean
        selected = backfill_rows.merge_rows(selected, head[head["start"] < head["end"]])
    return backfill_rows.subtract_spans(selected, fine["start"], fine["end"])
