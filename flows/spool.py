"""Raw datagrams in numbered files, retained until the decoder has stored their flows."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from flows.frame_codec import HEADER, MAGIC, Datagram
from flows.frames import DamagedRange, parse_frames
from flows.store.checksums import MEDIA_ERRORS
from flows.store.losses import Loss

# A file's number, and an offset in it.
Position = tuple[int, int]

FILE_BYTES = 8 << 20
MAX_SPOOL_BYTES = 4 << 30
MIN_FREE_BYTES = 512 << 20
_FILE_NAME = re.compile(r"[1-9][0-9]{0,16}\.spool")
# A datagram reports the traffic of one typical active timeout before its arrival.
_ACTIVE_TIMEOUT_S = 60


def list_spool_files(directory: Path) -> dict[int, Path]:
    """Return the files by number, in ascending order."""
    paths = filter(_is_spool_file, directory.glob("*.spool"))
    return dict(sorted((int(path.stem), path) for path in paths))


def list_stray_paths(directory: Path) -> list[Path]:
    """Return the entries that the receiver did not write. They are never read or deleted."""
    return sorted(path for path in directory.glob("*") if not _is_spool_file(path))


def _is_spool_file(path: Path) -> bool:
    return bool(_FILE_NAME.fullmatch(path.name)) and not path.is_dir()


class SpoolWriter:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._descriptor = -1
        self._size = FILE_BYTES

    def append_frames(self, *frames: bytes) -> bool:
        """Return False if the spool or the disk is full. `frames` are then lost."""
        size = sum(map(len, frames))
        try:
            # A deleted file would accept writes that nobody can read.
            is_usable = self._size < FILE_BYTES and os.fstat(self._descriptor).st_nlink
            if not (is_usable or self._open_next_file()):
                return False
            is_complete = os.writev(self._descriptor, frames) == size
        except OSError:
            is_complete = False
        # After a partial write, start a new file: no frame may follow an incomplete one.
        self._size = self._size + size if is_complete else FILE_BYTES
        return is_complete

    def _open_next_file(self) -> bool:
        files = list_spool_files(self._directory)
        if shutil.disk_usage(self._directory).free < MIN_FREE_BYTES or (
            len(files) * FILE_BYTES >= MAX_SPOOL_BYTES
            and get_backlog_bytes(self._directory) >= MAX_SPOOL_BYTES
        ):
            return False
        # Numbered by time, so that an emptied directory does not restart below the reader's
        # position.
        number = max(max(files, default=0) + 1, time.time_ns() // 1000)
        while os.path.lexists(self._directory / f"{number}.spool"):  # a stray directory
            number += 1
        descriptor = os.open(self._directory / f"{number}.spool", os.O_WRONLY | os.O_CREAT, 0o600)
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = descriptor
        self._size = 0
        return True


class SpoolReader:
    def __init__(self, directory: Path, position: Position) -> None:
        self._directory = directory
        self.position = position
        self._losses: list[Loss] = []
        # Of the last valid frame.
        self._sequence: int | None = None
        self._arrived_at: float | None = None

    def read_datagrams(self) -> Iterator[Datagram]:
        return chain.from_iterable(self.read_chunks())

    def read_chunks(self) -> Iterator[list[Datagram]]:
        """Yield the datagrams after `position`, advancing it. Damaged frames are skipped."""
        files = list_spool_files(self._directory)
        last_number = max(files, default=0)
        if last_number < self.position[0]:
            # The directory was emptied, so any file is new, even if the clock was set back.
            self.position = 0, 0
        for number, path in files.items():
            if number < self.position[0]:
                continue
            offset = self.position[1] if number == self.position[0] else 0
            content = self._read_file(path, number, offset)
            for item in parse_frames(content, number / 1e6, is_growing=number == last_number):
                if isinstance(item, DamagedRange):
                    self.position = number, offset + item.end
                    self._add_loss(path, item, content.count(MAGIC, item.start, item.end))
                else:
                    end, self._sequence, datagrams = item
                    self.position = (number, offset + end)
                    self._arrived_at = datagrams[-1][0]
                    yield datagrams

    def pop_losses(self) -> list[Loss]:
        """Return the ranges that were skipped since the last call."""
        losses = self._losses
        self._losses = []
        return losses

    def delete_consumed_files(self) -> None:
        for number, path in list_spool_files(self._directory).items():
            if number < self.position[0]:
                path.unlink(missing_ok=True)

    def _read_file(self, path: Path, number: int, offset: int) -> bytes:
        try:
            with path.open("rb") as file:
                file.seek(offset)
                return file.read()
        except FileNotFoundError:
            return b""
        except OSError as error:
            if error.errno not in MEDIA_ERRORS:
                raise
        if (size := path.stat().st_size) > offset:
            self.position = number, size
            self._add_loss(path, DamagedRange(offset, size, None), magic_count=0)
        return b""

    def _add_loss(self, path: Path, damaged: DamagedRange, magic_count: int) -> None:
        byte_count = damaged.end - damaged.start
        frame_count = max(magic_count, 1)
        start = end = self._arrived_at
        if damaged.next_frame:
            _, sequence, [(end, *_)] = damaged.next_frame
            if sequence is not None:
                gap = (sequence - (0 if self._sequence is None else self._sequence + 1)) % 2**32
                if gap * HEADER.size <= byte_count:  # otherwise a process was restarted
                    frame_count = max(gap, frame_count)
        else:
            with suppress(FileNotFoundError):
                end = path.stat().st_mtime
        times = [value for value in (start, end) if value is not None] or [int(path.stem) / 1e6]
        start_ms = int((min(times) - _ACTIVE_TIMEOUT_S) * 1000)
        end_ms = int(max(times) * 1000)
        file = f"{self._directory.name}/{path.name}"
        self._losses.append(Loss(file, start_ms, end_ms, frame_count=frame_count))


def get_backlog_bytes(directory: Path, position: Position = (0, 0)) -> int:
    """Return the size of the spool after `position`."""
    total = 0
    for number, path in list_spool_files(directory).items():
        if number < position[0]:
            continue
        consumed_bytes = position[1] if number == position[0] else 0
        with suppress(FileNotFoundError):
            total += path.stat().st_size - consumed_bytes
    return total
