"""Moves datagrams from the sockets to the spool. It does nothing else, so that it keeps up."""

import logging
import selectors
import socket
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from flows.frame_codec import BATCH_SIZE, DatagramReader
from flows.spool import SpoolWriter

logger = logging.getLogger(__name__)

DEFAULT_PORTS = (2055, 4739, 6343)  # NetFlow, IPFIX and sFlow; each accepts all three
_SO_RCVBUFFORCE = 33
_SO_MEMINFO = 55
_BUFFER_BYTES = 64 << 20
_MAX_QUEUED_BYTES = 128 << 20
# Waking costs as much as reading 50 datagrams, so the receiver sleeps until about this many are
# due, but never for longer than a socket's buffer lasts at 10 Gb/s.
_TARGET_BATCH_SIZE = 128
_MAX_BYTES_PER_S = 1.25e9
_MIN_DELAY_S = 0.001
_MAX_DELAY_S = 0.02
# Likewise, the writer sleeps after it has written less than this.
_MIN_WRITE_BYTES = 1 << 20
_WRITE_DELAY_S = 0.03
_MAX_WRITE_PARTS = 8


def read_socket_stats(udp_socket: socket.socket) -> tuple[int, int]:
    """Return the receive buffer's size, and the datagrams that the kernel has dropped from it."""
    meminfo = struct.unpack("9I", udp_socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36))
    return meminfo[1], meminfo[8]


class Receiver:
    def __init__(
        self,
        sockets: Sequence[socket.socket],
        spool: SpoolWriter,
        now: Callable[[], float],
        track_write: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """`track_write` encloses each write to the spool, so that a stalled one can be detected."""
        self._track_write = track_write
        self._drop_count = 0
        self._dropped_at: float | None = None
        self._sockets = sockets
        self._spool = spool
        self._now = now
        self._reader = DatagramReader()
        self._received_count = 0
        self._refused_count = 0
        self._unwritten_count = 0
        self._queued_bytes = 0
        self._written_bytes = 0
        self._queue = SimpleQueue[tuple[bytes, int]]()
        # A write can stall for longer than a socket's buffer takes to fill.
        Thread(target=self._run_writer, daemon=True).start()
        self._selector = selectors.PollSelector()  # select() refuses descriptors above 1023
        for udp_socket in sockets:
            self._selector.register(udp_socket, selectors.EVENT_READ, udp_socket)
            with suppress(PermissionError):  # root may exceed net.core.rmem_max
                udp_socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        buffer_bytes = min(read_socket_stats(udp_socket)[0] for udp_socket in sockets)
        self._max_delay_s = min(max(buffer_bytes / _MAX_BYTES_PER_S, _MIN_DELAY_S), _MAX_DELAY_S)
        self._read_at = time.monotonic()

    def receive_datagrams(self, wait_s: float) -> None:
        ready = [key.data for key, _ in self._selector.select(wait_s)]
        previous_read_at, self._read_at = self._read_at, time.monotonic()
        count = sum(map(self._drain_socket, ready))
        if 0 < count < BATCH_SIZE:
            delay_s = (self._read_at - previous_read_at) * _TARGET_BATCH_SIZE / count
            if delay_s >= _MIN_DELAY_S:
                time.sleep(min(delay_s, self._max_delay_s))

    def get_status(self) -> dict[str, Any]:
        buffers, drops = zip(*map(read_socket_stats, self._sockets), strict=True)
        drop_count = sum(drops) + self._refused_count + self._unwritten_count
        if drop_count != self._drop_count:
            self._drop_count = drop_count
            self._dropped_at = self._now()
        return {
            "dropped_at": self._dropped_at,
            "ports": [udp_socket.getsockname()[1] for udp_socket in self._sockets],
            "received": self._received_count,
            "dropped_by_kernel": sum(drops),
            "dropped_for_room": self._refused_count + self._unwritten_count,
            "buffer_bytes": min(buffers),
        }

    def _drain_socket(self, udp_socket: socket.socket) -> int:
        frames, count = self._reader.read_frames(udp_socket, self._now())
        self._received_count += count
        if self._queued_bytes - self._written_bytes > _MAX_QUEUED_BYTES:
            self._refused_count += count
        elif count:
            self._queued_bytes += len(frames)
            self._queue.put((frames, count))
        return count

    def _run_writer(self) -> None:
        was_written = True
        while True:
            parts, count = self._collect_frames()
            with self._track_write():
                is_written = self._spool.append_frames(*parts)
            if not is_written:
                self._unwritten_count += count
                if was_written:
                    logger.error("Flows are being dropped: the spool or the disk is full.")
            was_written = is_written
            size = sum(map(len, parts))
            self._written_bytes += size
            if size < _MIN_WRITE_BYTES and self._queue.empty():
                time.sleep(_WRITE_DELAY_S)

    def _collect_frames(self) -> tuple[Sequence[bytes], int]:
        """Wait for frames. Return those that are queued, up to a limit, and their count."""
        items = [self._queue.get()]
        while len(items) < _MAX_WRITE_PARTS and not self._queue.empty():
            items.append(self._queue.get())
        parts, counts = zip(*items, strict=True)
        return parts, sum(counts)
