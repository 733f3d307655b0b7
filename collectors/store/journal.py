"""A write-ahead journal that makes RRD updates survive `kill -9`, and the store's locks.

librrd advances a file's row pointers before it records the update time, so an interruption between
the two shifts the file permanently. Each round of updates is therefore first saved with the current
headers. Recovery restores those headers and replays the round.
"""

import ctypes
import fcntl
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import orjson
from zlib_ng import zlib_ng

from collectors.files import write_atomically
from collectors.store import damage, header, rrd
from collectors.store.header import DamagedFileError, Header
from collectors.store.locks import (
    ProgressCallback,
    StoreBusyError,
    acquire_lock,
    ignore_progress,
    make_busy_error,
)

logger = logging.getLogger(__name__)

READ_TIMEOUT_S = 5
WRITE_TIMEOUT_S = 20

_WRITING = b"1"
_IDLE = b"0"
# A stock `rrdtool` that is reading a file makes librrd refuse to update it, without waiting.
_LOCK_RETRY_DELAYS_S = (0.01, 0.05, 0.25, 0)
_FILES_PER_LOCK = 16
_RECOVERY_RETRY_S = 0.1
_STARTUP_TIMEOUT_S = 1
_CHECKSUM_BYTES = 4
_WRITE_BUFFER_BYTES = 1 << 18
_SERIES_PATH = re.compile(r"[a-z]+/\d+/\d+-[a-z]+\.rrd")
_libc = ctypes.CDLL(None, use_errno=True)


class JournalEntry(NamedTuple):
    path: str
    header: Header
    updates: str


class Journal:
    """Every method that takes a lock raises StoreBusyError after a timeout."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._journal_path = root / "journal"
        self.round_lock_path = root / "round.lock"
        # Held for a few files at a time. Its first byte stays _WRITING if the writer is killed.
        self.file_lock_path = root / "file.lock"
        # The writer process sets this, to report progress while it works and while it waits.
        self.report_progress: ProgressCallback = ignore_progress

    @contextmanager
    def lock_for_reading(self) -> Iterator[None]:
        """Hold the shared file lock, after recovering any interrupted round."""
        deadline = time.monotonic() + READ_TIMEOUT_S
        while True:
            with self._acquire_lock(self.file_lock_path, fcntl.LOCK_SH, READ_TIMEOUT_S) as lock:
                if os.pread(lock, 1, 0) != _WRITING:
                    yield
                    return
            if time.monotonic() > deadline:
                raise make_busy_error(self.round_lock_path, READ_TIMEOUT_S)
            # The holder of the round lock recovers first, and may then hold it for minutes.
            with suppress(StoreBusyError), self._lock_round(_RECOVERY_RETRY_S):
                self._recover_round(READ_TIMEOUT_S)

    @contextmanager
    def lock_for_writing(self, timeout_s: float | None = None) -> Iterator[None]:
        """Hold the exclusive writer lock, after recovering any interrupted round."""
        timeout_s = WRITE_TIMEOUT_S if timeout_s is None else timeout_s
        with self._lock_round(timeout_s):
            self._recover_round(timeout_s)
            yield

    def lock_files(self) -> AbstractContextManager[int]:
        """Exclude readers while a file is changed or replaced. Needs `lock_for_writing`."""
        return self._acquire_lock(self.file_lock_path, fcntl.LOCK_EX, WRITE_TIMEOUT_S)

    def lock_for_backfill(self) -> AbstractContextManager[int]:
        return self._acquire_lock(self._root / "past.lock", fcntl.LOCK_EX, WRITE_TIMEOUT_S)

    def recover_abandoned_round(self) -> None:
        """Replay a leftover journal. After a power cut, the file lock may lack its mark."""
        if self._journal_path.exists():
            with suppress(StoreBusyError), self._lock_round(0):
                self._recover_round(_STARTUP_TIMEOUT_S)

    def apply_entries(self, entries: Sequence[JournalEntry]) -> set[str]:
        """Update and sync the files, and return the paths that failed. Needs `lock_for_writing`."""
        if not entries:
            return set()
        self._save_round(entries)
        failed: set[str] = set()
        for batch in batched(entries, _FILES_PER_LOCK, strict=False):
            self.report_progress()
            with self.lock_files() as lock:
                os.pwrite(lock, _WRITING, 0)
                failed |= {entry.path for entry in batch if not _update_file(entry)}
                os.pwrite(lock, _IDLE, 0)
        self._finish_round()
        return failed

    def _acquire_lock(self, path: Path, mode: int, timeout_s: float) -> AbstractContextManager[int]:
        return acquire_lock(path, mode, timeout_s, self.report_progress)

    def _lock_round(self, timeout_s: float) -> AbstractContextManager[int]:
        return self._acquire_lock(self.round_lock_path, fcntl.LOCK_EX, timeout_s)

    def _save_round(self, entries: Sequence[JournalEntry]) -> None:
        with (
            write_atomically(self._journal_path, fsync=True) as temp_path,
            temp_path.open("wb", _WRITE_BUFFER_BYTES) as file,
        ):
            checksum = 0
            for chunk in _serialize_entries(self._root, entries):
                file.write(chunk)
                checksum = zlib_ng.crc32(chunk, checksum)
            file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
        with self._open_root() as directory:
            os.fsync(directory)

    def _recover_round(self, timeout_s: float) -> None:
        if not self._journal_path.exists() and not self._is_marked_writing():
            return
        with self._acquire_lock(self.file_lock_path, fcntl.LOCK_EX, timeout_s) as lock:
            if self._journal_path.exists():
                os.pwrite(lock, _WRITING, 0)
                self._replay_round()
            os.pwrite(lock, _IDLE, 0)

    def _is_marked_writing(self) -> bool:
        return self.file_lock_path.exists() and self.file_lock_path.read_bytes()[:1] == _WRITING

    def _replay_round(self) -> None:
        try:
            entries = _parse_journal(self._journal_path.read_bytes())
        except DamagedFileError as error:
            # The round's polls are still unflushed. A half-written file fails its checksum.
            damage.quarantine_file(self._root, self._journal_path, str(error))
            return
        for name, content, updates in entries:
            self.report_progress()
            path = f"{self._root}/{name}"
            try:
                saved = header.parse_series_header(content, header.find_file_layout(path))
                if _is_same_file(entry := JournalEntry(path, saved, updates)):
                    _restore_header(entry)
                    _update_file(entry)
            except (ValueError, OSError) as error:
                logger.error("The journal's update of %s was skipped: %s", path, error)
        self._finish_round()
        logger.warning("Replayed an interrupted round of RRD updates from the journal.")

    def _finish_round(self) -> None:
        # One sync of the file system costs far less than one for each file.
        with self._open_root() as directory:
            if _libc.syncfs(directory):
                raise OSError(ctypes.get_errno(), "The RRD files could not be synced")
        self._journal_path.unlink()

    @contextmanager
    def _open_root(self) -> Iterator[int]:
        descriptor = os.open(self._root, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _serialize_entries(root: Path, entries: Sequence[JournalEntry]) -> Iterator[bytes]:
    """Yield a JSON line of [path, updates] pairs, and the padded headers. A CRC-32 follows them."""
    prefix_length = len(str(root)) + 1  # paths are relative, since `root` may be moved
    yield b"["
    for position, entry in enumerate(entries):
        if position:
            yield b","
        yield orjson.dumps((entry.path[prefix_length:], entry.updates))
    yield b"]\n"
    for entry in entries:
        yield entry.header.content.ljust(header.MAX_HEADER_BYTES, b"\0")


def _parse_journal(content: bytes) -> list[tuple[str, bytes, str]]:
    """Return each file's relative path, saved header and updates. Format 1 has no checksum."""
    index_line, _, headers = content.partition(b"\n")
    try:
        index = [(str(name), str(updates)) for name, updates in orjson.loads(index_line)]
    except (ValueError, TypeError) as error:
        raise DamagedFileError(f"its index cannot be parsed: {error}") from None
    size = header.MAX_HEADER_BYTES
    if len(headers) != len(index) * size and (
        int.from_bytes(content[-_CHECKSUM_BYTES:], "little")
        != zlib_ng.crc32(content[:-_CHECKSUM_BYTES])
    ):
        raise DamagedFileError("it does not match its checksum")
    if not all(_SERIES_PATH.fullmatch(name) for name, _ in index):
        raise DamagedFileError("its index has an invalid path")
    return [
        (name, headers[position * size : (position + 1) * size], updates)
        for position, (name, updates) in enumerate(index)
    ]


def _is_same_file(entry: JournalEntry) -> bool:
    """Whether the file is in a state that `entry` could have left, unlike a restored copy."""
    saved = entry.header
    with Path(entry.path).open("rb") as file:
        current = header.parse_header(file.read(header.MAX_HEADER_BYTES))
        file_size = os.fstat(file.fileno()).st_size
    final_update = int(float(entry.updates.rpartition(" ")[2].partition(":")[0]))
    final_update = max(final_update, saved.last_update)
    return (
        current.structure == saved.structure
        and file_size == saved.structure.file_size
        and current.metadata in (saved.metadata, _get_updated_metadata(saved))
        and saved.last_update <= current.last_update <= final_update
        and all(
            (pointer - saved_pointer) % archive.row_count
            <= final_update // archive.step_s - saved.last_update // archive.step_s
            for pointer, saved_pointer, archive in zip(
                current.row_pointers, saved.row_pointers, saved.structure.archives, strict=True
            )
        )
    )


def _get_updated_metadata(saved: Header) -> header.Metadata:
    """A format-1 file has no start time, and is assumed complete up to its last update."""
    metadata = saved.metadata
    return metadata if metadata.started_at else metadata._replace(started_at=saved.last_update)


def _restore_header(entry: JournalEntry) -> None:
    with Path(entry.path).open("r+b") as file:
        file.write(entry.header.content)


def _update_file(entry: JournalEntry) -> bool:
    """Return whether the file was updated. If not, its samples stay pending for a later round."""
    try:
        descriptor = os.open(entry.path, os.O_RDWR)
        try:
            # The file may have been damaged or restored since the round was planned.
            if not header.is_unchanged(descriptor, entry.header):
                logger.warning("%s changed during the round, and was not updated.", entry.path)
                return False
            _update_when_unlocked(entry)
            metadata = _get_updated_metadata(entry.header)
            header.update_checksum(descriptor, entry.header.structure, metadata)
        finally:
            os.close(descriptor)
    except (rrd.RrdError, OSError) as error:
        logger.error("%s was not updated: %s", entry.path, error)
        return False
    return True


def _update_when_unlocked(entry: JournalEntry) -> None:
    for delay_s in _LOCK_RETRY_DELAYS_S:
        try:
            rrd.update_file(entry.path, entry.updates)
        except rrd.RrdError as error:
            if not delay_s or "could not lock" not in str(error):
                if _is_same_file(entry):
                    _restore_header(entry)
                raise
            time.sleep(delay_s)
        else:
            return
