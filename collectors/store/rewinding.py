"""Rebuilds one RRD file after a clock step, by rewinding it and replaying rows through librrd.

A snapshot, PATH.TIMESTAMP.zst, is a compressed RRD file with the rows that a step at TIMESTAMP
overwrites: all of them before a large step forward, and the newest before a step back. If the
step is corrected, they are restored.
"""

import logging
import shutil
from compression import zstd
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.files import write_atomically
from collectors.store import damage, header, mean_archive, rrd
from collectors.store.epochs import LARGE_STEP_S, MAX_SAMPLE_S, Retiming
from collectors.store.header import DamagedFileError, Header, Metadata
from collectors.store.image import RrdImage
from collectors.store.layout import DAY_S, STEP_S, TRAFFIC, FileLayout, floor_to_step
from collectors.store.rrd import RrdRows
from collectors.store.table import Grid
from collectors.store.tiers import concatenate_rows, read_tier_rows

logger = logging.getLogger(__name__)

SNAPSHOT_SUFFIX = ".zst"
PENDING_SUFFIX = ".retimed"
_MIN_FREE_BYTES = 2 << 30
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class _Segments(NamedTuple):
    """Spans of constant value in time order, which consolidate to the rows that they came from."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    values: NDArray[np.float64]
    row_lengths: NDArray[np.int64]


def prepare_retiming(root: Path, path: str, retiming: Retiming) -> list[Path]:
    """Write the retimed file and its snapshot under pending names, for `commit_pending`.

    The head is what was written before the step, and the tail is what moves.
    """
    if (current := header.read_header(path)) is None or _is_unaffected(current, retiming):
        return []
    file = header.find_file_layout(path)
    last_update = current.last_update
    snapshot_path = Path(f"{path}.{retiming.previous_end}{SNAPSHOT_SUFFIX}")
    snapshot = _load_snapshot(root, snapshot_path, file)
    moved_after = (snapshot and snapshot.header.metadata.truncated_at) or retiming.moved_after
    has_tail = last_update > moved_after
    head_end = min(moved_after, retiming.previous_end or moved_after) if has_tail else last_update
    head_end = snapshot.header.metadata.saved_until if snapshot else head_end
    tail = _read_segments(path, current, moved_after, last_update, retiming.shift)
    end = last_update + retiming.shift if has_tail else head_end
    cut = min(_find_head_cut(retiming, head_end), int(tail.starts.min(initial=end)))
    needs_rebuild = has_tail or cut != last_update
    is_large_gap = bool(retiming.previous_end) and retiming.new_gap_s >= LARGE_STEP_S
    if not (needs_rebuild or is_large_gap or snapshot):
        return []

    head = RrdImage.from_bytes(Path(path).read_bytes(), file)
    if snapshot:
        head = _merge_snapshot(snapshot, head)
    metadata = head.header.metadata
    started_at = metadata.started_at or head.header.last_update
    is_truncated = cut < head_end and (started_at < head_end or not metadata.started_at)
    pending_paths = []
    if is_truncated or is_large_gap or snapshot:
        content = b""  # which deletes the snapshot
        if is_truncated or (is_large_gap and _has_free_space(root, path)):
            truncated_at = cut if is_truncated else 0
            saved = metadata._replace(truncated_at=truncated_at, saved_until=head_end)
            content = _compress_snapshot(head, saved)
        pending_path = Path(f"{snapshot_path}{PENDING_SUFFIX}")
        with write_atomically(pending_path, fsync=True) as temp_path:
            temp_path.write_bytes(content)
        pending_paths.append(pending_path)
    if needs_rebuild:
        if file is TRAFFIC:  # the moved rows are archived again at their new times
            mean_archive.truncate_archive(path, cut)
        is_moved = started_at > moved_after and not snapshot
        started_at = started_at + retiming.shift if is_moved else min(started_at, cut)
        end = end if has_tail else cut
        new_metadata = Metadata(started_at, metadata.is_replacement)
        pending_path = Path(f"{path}{PENDING_SUFFIX}")
        with write_atomically(pending_path, fsync=True) as temp_path:
            _rebuild_file(temp_path, head, cut, tail, end, new_metadata)
        pending_paths.append(pending_path)
    return pending_paths


def commit_pending(pending_path: Path) -> None:
    """Replace the live file with `pending_path`, or delete both if `pending_path` is empty."""
    if pending_path.stat().st_size:
        pending_path.replace(pending_path.with_suffix(""))
    else:
        pending_path.with_suffix("").unlink(missing_ok=True)
        pending_path.unlink()


def _is_unaffected(file_header: Header, retiming: Retiming) -> bool:
    """Whether the file has rows inside the epoch's gap, which a correct clock must have stamped."""
    is_past_gap_start = file_header.last_update > retiming.previous_end + MAX_SAMPLE_S
    has_tail = bool(retiming.shift) and file_header.last_update > retiming.moved_after
    return retiming.previous_end > 0 and is_past_gap_start and not has_tail


def _find_head_cut(retiming: Retiming, head_end: int) -> int:
    """Where the rows from before the step must end, so that they do not overlap the epoch."""
    if retiming.new_gap_s >= 0:
        return head_end
    # A file that was being polled continues from its own last sample, not the store's newest.
    is_active = abs(head_end - retiming.previous_end) <= MAX_SAMPLE_S
    return min(head_end, (head_end if is_active else retiming.previous_end) + retiming.new_gap_s)


def _has_free_space(root: Path, path: str) -> bool:
    if shutil.disk_usage(root).free < _MIN_FREE_BYTES:
        logger.error("The disk has under 2 GiB free, so %s gets no snapshot.", path)
        return False
    return True


def _load_snapshot(root: Path, path: Path, file: FileLayout) -> RrdImage | None:
    try:
        return RrdImage.from_bytes(zstd.decompress(path.read_bytes()), file)
    except FileNotFoundError:
        return None
    except (zstd.ZstdError, DamagedFileError) as error:
        damage.quarantine_file(root, path, str(error))
        return None


def _compress_snapshot(image: RrdImage, metadata: Metadata) -> bytes:
    """Blank the rows that stay in the live file, so that a small step takes little space."""
    content = header.add_checksum(image.header.content, metadata)
    snapshot = RrdImage(
        image.header._replace(content=content), [rows.copy() for rows in image.archives]
    )
    for index, rows in enumerate(snapshot.archives):
        rows[snapshot.get_row_ends(index) <= floor_to_step(metadata.truncated_at, DAY_S)] = np.nan
    return zstd.compress(snapshot.to_bytes(), options=_ZSTD_OPTIONS)


def _merge_snapshot(snapshot: RrdImage, current: RrdImage) -> RrdImage:
    """The file as it was before the step."""
    snapshot.resize_archives([len(rows) for rows in current.archives])
    for index, rows in enumerate(snapshot.archives):
        ends = snapshot.get_row_ends(index)
        is_blanked = ends <= floor_to_step(snapshot.header.metadata.truncated_at, DAY_S)
        rows[is_blanked] = current.get_rows(index, ends[is_blanked])
    return snapshot


def _rebuild_file(
    path: Path, head: RrdImage, cut: int, tail: _Segments, end: int, metadata: Metadata
) -> None:
    """Write `head` up to `cut` and then `tail` to `path`, with its last update at `end`."""
    midnight = floor_to_step(cut, DAY_S)
    path.write_bytes(head.to_bytes())
    head_segments = _read_segments(str(path), rrd.require_header(str(path)), midnight, cut, 0)
    segments = _Segments(*map(np.concatenate, zip(head_segments, tail, strict=True)))
    head.rollback_rows(cut)
    path.write_bytes(head.to_bytes())
    if end > midnight:
        rrd.update_file(str(path), rrd.format_updates(_build_updates(segments, midnight, end)))
    header.write_checksum(path, metadata)
    if (segments.row_lengths > STEP_S).any():
        _hide_synthetic_rows(path, segments)


def _read_segments(path: str, file_header: Header, start: int, end: int, shift: int) -> _Segments:
    width = len(file_header.structure.sources) - 1

    def read_rows(extreme: str) -> RrdRows:
        grid = Grid(start, max(start, end), STEP_S)
        return concatenate_rows(read_tier_rows(path, file_header, grid, False, extreme)[0], width)

    rows = read_rows("MAX")
    extremes = [rows.peak]
    if header.find_file_layout(path).stores_minimum:
        extremes.append(read_rows("MIN").peak)
    starts = np.maximum(rows.starts, start)
    row_lengths = rows.ends - rows.starts
    unit_s = np.where(row_lengths > STEP_S, STEP_S, 1)
    known_s = np.rint(rows.known_fraction * row_lengths / unit_s).astype(np.int64) * unit_s
    known_s = np.minimum(known_s, np.minimum(rows.ends, end) - starts).clip(min=0)
    # Where recording resumed inside a coarse row, its measured time is at the row's end.
    is_resumed = (row_lengths > STEP_S) & np.append(True, known_s[:-1] == 0)[: len(known_s)]
    starts = np.where(is_resumed, np.minimum(rows.ends, end) - known_s, starts)
    # A coarse row becomes one step at each extreme, and a remainder that preserves its mean.
    remainder_s = known_s
    remainder_total: NDArray[np.float64] = rows.mean * known_s[:, None]
    durations = []
    for extreme in extremes:
        duration_s: NDArray[np.int64] = np.where(remainder_s >= 2 * STEP_S, STEP_S, 0)
        durations.append(duration_s)
        remainder_s = remainder_s - duration_s
        extreme_total: NDArray[np.float64] = extreme * duration_s[:, None]
        remainder_total -= extreme_total
    remainder = remainder_total / remainder_s.clip(min=1)[:, None]
    remainder = np.where(rows.mean >= 0, remainder.clip(min=0), remainder)
    remainder = np.where((remainder_s == known_s)[:, None], rows.mean, remainder)
    lengths = np.column_stack((*durations, remainder_s))
    ends = starts[:, None] + lengths.cumsum(axis=1) + shift
    is_used = lengths > 0
    return _Segments(
        (ends - lengths)[is_used],
        ends[is_used],
        np.stack((*extremes, remainder), axis=1)[is_used],
        np.broadcast_to(row_lengths[:, None], lengths.shape)[is_used],
    )


def _build_updates(segments: _Segments, start: int, end: int) -> NDArray[np.float64]:
    """Rows of (time, values…, known) from `start` to `end`, with the holes as unknown."""
    updates = np.column_stack((segments.ends, segments.values, np.ones(len(segments.ends))))
    hole_ends = np.append(segments.starts, end)
    holes = np.flatnonzero(hole_ends > np.append(start, segments.ends))
    unknown = np.full((len(holes), updates.shape[1]), np.nan)
    unknown[:, 0] = hole_ends[holes]
    unknown[:, -1] = 0
    return np.insert(updates, holes, unknown, axis=0)


def _hide_synthetic_rows(path: Path, segments: _Segments) -> None:
    """Hide segments derived from a coarse row from the finer archives: they are not real detail."""
    image = RrdImage.from_bytes(path.read_bytes(), header.find_file_layout(str(path)))
    for index, archive in enumerate(image.header.structure.archives):
        synthetic_until = segments.ends[segments.row_lengths > archive.step_s].max(initial=0)
        is_synthetic = image.get_row_ends(index) <= synthetic_until
        image.archives[index][is_synthetic] = image.make_absent_row(index)
    path.write_bytes(image.to_bytes())
