"""The frames of a spool file. After damage, reading resumes at the next valid frame."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from flows.frame_codec import HEADER, MAGIC, FrameRun, read_frames

# The most that is read at a time, apart from one frame.
_MAX_RUN_BYTES = 1 << 19
# Format 1 has only the last four fields.
_LEGACY_HEADER = struct.Struct("<d16sHH")
_EXPORT_VERSIONS = re.compile(rb"(?=\x00[\x05\x09\x0a]|\x00\x00\x00\x05)")
_LEGACY_MIN_TIME = 10**9
_LEGACY_MAX_TIME = 2**32
_LEGACY_MAX_FILE_AGE_S = 30 * 86_400


class DamagedRange(NamedTuple):
    start: int
    end: int
    next_frame: FrameRun | None


def parse_frames(
    content: bytes, created_at: float, *, is_growing: bool
) -> Iterator[FrameRun | DamagedRange]:
    """Parse a file's unread `content`. With `is_growing`, its last frame may be incomplete."""
    parser = _Parser(content)
    # Detect the format by content, since damage can remove a marker at the start of a file.
    if not (MAGIC.startswith(content[: len(MAGIC)]) or parser.find_frame(0)):
        parser = _LegacyParser(content, created_at)
    offset = 0
    while offset < len(content):
        if run := parser.read_run(offset, _MAX_RUN_BYTES):
            yield run
            offset = run[0]
        elif match := parser.find_frame(offset + 1):
            yield DamagedRange(offset, *match)
            offset = match[0]
        else:
            end = parser.find_incomplete_frame(offset) if is_growing else len(content)
            if end > offset:
                yield DamagedRange(offset, end, None)
            return


class _Parser:
    def __init__(self, content: bytes) -> None:
        self._content = content

    def read_run(self, offset: int, max_bytes: int = 1) -> FrameRun | None:
        """Return at least one valid frame, or None."""
        run = read_frames(self._content, offset, max_bytes)
        return run if run[-1] else None

    def find_frame(self, offset: int) -> tuple[int, FrameRun] | None:
        """Return the offset and the frame of the first valid frame at or after `offset`."""
        candidates = self._list_candidates(offset)
        return next(
            ((start, frame) for start in candidates if (frame := self.read_run(start))), None
        )

    def find_incomplete_frame(self, offset: int) -> int:
        """Return the offset of a frame that may still be being written, or the content's length."""
        content = self._content
        if len(content) - offset < HEADER.size:
            return offset
        for start in _find_magics(content, offset):
            payload_start = start + HEADER.size
            if payload_start > len(content):
                return start
            if payload_start + HEADER.unpack_from(content, start)[-1] > len(content):
                return start
        return len(content)

    def _list_candidates(self, offset: int) -> Iterator[int]:
        return _find_magics(self._content, offset)


class _LegacyParser(_Parser):
    """Format 1 has no checksum, so a frame counts as valid if its header is plausible."""

    def __init__(self, content: bytes, created_at: float) -> None:
        super().__init__(content)
        self._created_at = created_at

    def read_run(self, offset: int, max_bytes: int = 1) -> FrameRun | None:
        content = self._content
        if (start := offset + _LEGACY_HEADER.size) > len(content):
            return None
        arrived_at, sender, port, size = _LEGACY_HEADER.unpack_from(content, offset)
        is_plausible = _LEGACY_MIN_TIME <= arrived_at < _LEGACY_MAX_TIME or (
            0 < self._created_at <= arrived_at < self._created_at + _LEGACY_MAX_FILE_AGE_S
        )
        if not is_plausible or content.startswith(MAGIC, offset) or start + size > len(content):
            return None
        return start + size, None, [(arrived_at, sender, port, content[start : start + size])]

    def _list_candidates(self, offset: int) -> Iterator[int]:
        """Yield the offset of each header that precedes an export packet and another frame."""
        for match in _EXPORT_VERSIONS.finditer(self._content, offset + _LEGACY_HEADER.size):
            start = match.start() - _LEGACY_HEADER.size
            frame = self.read_run(start)
            if frame and (frame[0] == len(self._content) or self.read_run(frame[0])):
                yield start


def _find_magics(content: bytes, offset: int) -> Iterator[int]:
    while (offset := content.find(MAGIC, offset)) >= 0:
        yield offset
        offset += 1
