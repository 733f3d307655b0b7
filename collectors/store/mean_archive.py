"""A port's 5-minute traffic means, retained as long as its daily rows, for percentiles.

The archive is an append-only file beside the RRD file. Each frame holds up to a week of rows and
a CRC-32. A frame that is torn or damaged is skipped, and is appended again if the RRD file still
has its rows. Functions that write need `Journal.lock_for_writing`.
"""

import logging
import os
import struct
from collections.abc import Buffer, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from collectors.files import write_atomically
from collectors.store import mean_codec, rrd
from collectors.store.layout import (
    DAY_S,
    FIVE_MINUTES_S,
    HOUR_S,
    STEP_S,
    TRAFFIC,
    ceil_to_step,
    floor_to_step,
)

logger = logging.getLogger(__name__)

SUFFIX = ".means"
# Before an RRD update that skips more than this, the writer calls `archive_before_gap`.
MAX_UNARCHIVED_GAP_S = 6 * HOUR_S

_FRAME_S = 7 * DAY_S
_EXPIRY_SLACK_S = 30 * DAY_S  # so that a full archive is not rewritten at every append
_MAGIC = b"PHM1"
_HEADER = struct.Struct("<4sII")  # magic, start, payload size
_TRAILER = struct.Struct("<II")  # end, CRC-32 of the rest of the frame
_CRC_SIZE = 4


class ArchivedRows(NamedTuple):
    """One row for every 5 minutes of the requested range, and a column for each source."""

    total: NDArray[np.float64]  # the mean multiplied by the known seconds
    known_s: NDArray[np.float64]
    is_archived: NDArray[np.bool_]


class _Frame(NamedTuple):
    start: int
    end: int
    offset: int
    content: memoryview


def get_archive_path(rrd_path: str) -> Path:
    return Path(rrd_path).with_suffix(SUFFIX)


def read_archive(rrd_path: str, start: int, end: int) -> ArchivedRows:
    """`start` and `end` are multiples of 5 minutes. Where frames overlap, the later one wins."""
    row_count = (end - start) // FIVE_MINUTES_S
    total, known_s = np.zeros((2, row_count, len(TRAFFIC.sources)))
    is_archived = np.zeros(row_count, bool)
    for frame in _parse_frames(_read_content(get_archive_path(rrd_path))):
        overlap = max(frame.start, start), min(frame.end, end)
        if overlap[0] < overlap[1]:
            rows = _slice_rows(start, *overlap)
            first_row = _slice_rows(frame.start, *overlap).start
            mean_codec.decode_rows(_decompress_codes(frame), first_row, total[rows], known_s[rows])
            is_archived[rows] = True
    return ArchivedRows(total, known_s, is_archived)


def is_update_due(rrd_path: str) -> bool:
    """Reads only the end of the archive, since it is called for every port."""
    try:
        with get_archive_path(rrd_path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            trailer = os.pread(file.fileno(), _TRAILER.size, max(size - _TRAILER.size, 0))
    except FileNotFoundError:
        return True
    archived_until, _ = _TRAILER.unpack(trailer.ljust(_TRAILER.size, b"\0"))
    max_lag_s = min(_FRAME_S, _get_retention_s(rrd_path, FIVE_MINUTES_S) // 4)
    return not 0 <= rrd.read_last_update(rrd_path) - archived_until < max_lag_s


def update_archive(rrd_path: str) -> None:
    """Append the RRD file's 5-minute rows that the archive lacks."""
    path = get_archive_path(rrd_path)
    content = _read_content(path)
    frames = _parse_frames(content)
    valid_size = frames[-1].offset + len(frames[-1].content) if frames else 0
    if valid_size < len(content):
        logger.error("%s: discarding %d invalid bytes at its end.", path, len(content) - valid_size)
    new_frames = [
        _build_frame(start, mean_codec.encode_rows(values))
        for start, values in _fetch_missing_rows(rrd_path, frames)
    ]
    path.touch(0o600)
    os.truncate(path, valid_size)
    _append_frames(path, new_frames)
    is_expiry_due = frames and frames[0].end <= _get_expiry_time(rrd_path) - _EXPIRY_SLACK_S
    # A snapshot of the RRD file means that the clock stepped forward recently, and may be wrong.
    if is_expiry_due and not any(path.parent.glob(f"{Path(rrd_path).name}.*.zst")):
        expire_archive(rrd_path)


def archive_before_gap(rrd_path: str, gap_end: int) -> None:
    """Called before the RRD update that ends a gap, which may overwrite unarchived rows.

    After a long gap, it also archives the unfinished row and the gap itself, since the RRD file
    will have only longer rows for that time.
    """
    update_archive(rrd_path)
    last_update = rrd.read_last_update(rrd_path)
    if gap_end - last_update < _get_retention_s(rrd_path, FIVE_MINUTES_S) // 2:
        return
    start = floor_to_step(last_update, FIVE_MINUTES_S)
    steps_end = floor_to_step(last_update, STEP_S)
    values = np.full(((gap_end - start) // FIVE_MINUTES_S, mean_codec.COLUMN_COUNT), np.nan)
    if start < steps_end:
        steps = rrd.fetch_archive(rrd_path, "AVERAGE", STEP_S, start, steps_end)
        values[0, :-1] = np.ma.masked_invalid(steps[:, :-1]).mean(axis=0).filled(np.nan)
        values[0, -1] = np.nansum(steps[:, -1]) * STEP_S / FIVE_MINUTES_S
    codes = mean_codec.encode_rows(values)
    frames = (
        _build_frame(frame_start, codes[:, _slice_rows(start, frame_start, frame_start + _FRAME_S)])
        for frame_start in range(start, floor_to_step(gap_end, FIVE_MINUTES_S), _FRAME_S)
    )
    _append_frames(get_archive_path(rrd_path), frames)


def expire_archive(rrd_path: str) -> None:
    """Delete the frames that are older than the RRD file's daily rows."""
    path = get_archive_path(rrd_path)
    expiry_time = _get_expiry_time(rrd_path)
    frames = _parse_frames(_read_content(path))
    if any(frame.end <= expiry_time for frame in frames):
        _replace_content(path, [frame.content for frame in frames if frame.end > expiry_time])


def truncate_archive(rrd_path: str, end: int) -> None:
    """Delete the rows that end after `end`."""
    path = get_archive_path(rrd_path)
    end = floor_to_step(end, FIVE_MINUTES_S)
    frames = _parse_frames(_read_content(path))
    if any(frame.end > end for frame in frames):
        _replace_content(path, [_cut_frame(frame, end) for frame in frames if frame.start < end])


def is_damaged(path: Path) -> bool:
    """Whether the archive at `path` has bytes outside any valid frame."""
    content = _read_content(path)
    return sum(len(frame.content) for frame in _parse_frames(content)) != len(content)


def _get_retention_s(rrd_path: str, step_s: int) -> int:
    return dict(rrd.read_tiers(rrd_path))[step_s]


def _get_expiry_time(rrd_path: str) -> int:
    return floor_to_step(rrd.read_last_update(rrd_path), DAY_S) - _get_retention_s(rrd_path, DAY_S)


def _slice_rows(origin: int, start: int, end: int) -> slice:
    return slice(max(start - origin, 0) // FIVE_MINUTES_S, max(end - origin, 0) // FIVE_MINUTES_S)


def _fetch_missing_rows(
    rrd_path: str, frames: list[_Frame]
) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """Yield the start and the RRD rows of each frame to append."""
    end = floor_to_step(rrd.read_last_update(rrd_path), FIVE_MINUTES_S)
    start = ceil_to_step(end - _get_retention_s(rrd_path, FIVE_MINUTES_S), HOUR_S)
    is_missing = np.ones((end - start) // FIVE_MINUTES_S, bool)
    # If the last frame ends after `end`, the RRD file was restored or rewound: copy all of it.
    if frames and frames[-1].end <= end:
        for frame in frames:
            is_missing[_slice_rows(start, frame.start, min(frame.end, frames[-1].end))] = False
        if frames[-1].end < end or is_missing.any():
            is_missing[-1] = True  # `is_update_due` expects the last frame to be the newest
    run_bounds = np.flatnonzero(np.diff(is_missing, prepend=False, append=False))
    for run_start, run_end in (start + run_bounds * FIVE_MINUTES_S).reshape(-1, 2).tolist():
        for frame_start in range(run_start, run_end, _FRAME_S):
            frame_end = min(frame_start + _FRAME_S, run_end)
            values = rrd.fetch_archive(rrd_path, "AVERAGE", FIVE_MINUTES_S, frame_start, frame_end)
            # Rows that a longer retention added have no data, and precede all the others.
            if len(values := values[values[:, -1] != rrd.ONLY_IN_COARSER]):
                yield frame_end - len(values) * FIVE_MINUTES_S, values


def _read_content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _append_frames(path: Path, frames: Iterable[Buffer]) -> None:
    with path.open("ab") as file:
        file.writelines(frames)
        file.flush()
        os.fdatasync(file)


def _replace_content(path: Path, frames: Iterable[Buffer]) -> None:
    with write_atomically(path, fsync=True) as temp_path:
        temp_path.write_bytes(b"".join(frames))


def _cut_frame(frame: _Frame, end: int) -> Buffer:
    if frame.end <= end:
        return frame.content
    codes = _decompress_codes(frame)[:, _slice_rows(frame.start, frame.start, end)]
    return _build_frame(frame.start, codes)


def _parse_frames(content: bytes) -> list[_Frame]:
    """The valid frames, in file order."""
    frames = []
    view = memoryview(content)
    offset = 0
    while 0 <= (offset := content.find(_MAGIC, offset)) <= len(content) - _HEADER.size:
        _, start, payload_size = _HEADER.unpack_from(content, offset)
        frame_size = _HEADER.size + payload_size + _TRAILER.size
        if len(frame_content := view[offset : offset + frame_size]) == frame_size:
            end, checksum = _TRAILER.unpack(frame_content[-_TRAILER.size :])
            if checksum == zlib_ng.crc32(frame_content[:-_CRC_SIZE]):
                frames.append(_Frame(start, end, offset, frame_content))
                offset += frame_size
                continue
        offset += 1
    return frames


def _build_frame(start: int, codes: NDArray[np.int32]) -> bytes:
    payload = mean_codec.compress_codes(codes)
    end: int = start + codes.shape[1] * FIVE_MINUTES_S
    content = _HEADER.pack(_MAGIC, start, len(payload)) + payload + end.to_bytes(4, "little")
    return content + zlib_ng.crc32(content).to_bytes(_CRC_SIZE, "little")


def _decompress_codes(frame: _Frame) -> NDArray[np.int32]:
    return mean_codec.decompress_codes(frame.content[_HEADER.size : -_TRAILER.size])
