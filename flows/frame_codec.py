"""Makes spool frames from a socket's datagrams, and reads the datagrams of valid frames."""

import mmap
import socket
import struct
from typing import Any

import cython
from cython.cimports.array_types import UInt8Array
from cython.cimports.flows.libc_sockets import (
    AF_INET,
    MSG_DONTWAIT,
    mmsghdr,
    ntohs,
    recvmmsg,
    sockaddr_in,
    sockaddr_in6,
)
from cython.cimports.libc.stdint import uint8_t, uint16_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.posix.uio import iovec
from zlib_ng.zlib_ng import crc32

# The arrival time, the sender as a packed IPv6 or IPv4-mapped address, its port, and the payload.
Datagram = tuple[float, bytes, int, bytes]
# Consecutive frames: their end offset, the last sequence number (None in format 1), the datagrams.
FrameRun = tuple[int, int | None, list[Datagram]]

MAGIC = b"\xf7PH2"
# Magic, CRC-32 of the frame with this field as 0, sequence number, arrival, sender, port, length.
HEADER = struct.Struct("<4sIId16sHH")
_CRC_OFFSET = cython.declare(cython.int, 4)
_SEQUENCE_OFFSET = cython.declare(cython.int, 8)
_ARRIVAL_OFFSET = cython.declare(cython.int, 12)
_SENDER_OFFSET = cython.declare(cython.int, 20)
_PORT_OFFSET = cython.declare(cython.int, 36)
_LENGTH_OFFSET = cython.declare(cython.int, 38)
_HEADER_BYTES = cython.declare(cython.uint, HEADER.size)
_CRC_SEED = crc32(MAGIC + bytes(4))

BATCH_SIZE = 512  # the length of DatagramReader's arrays
_MAX_PAYLOAD_BYTES = 65_535
# An odd number of cache lines, or all slots would compete for the same few cache sets.
_SLOT_BYTES = cython.declare(cython.Py_ssize_t, 1025 * 64)


def pack_frame(
    arrived_at: float, sender: bytes, port: int, payload: bytes, sequence: int = 0
) -> bytes:
    fields = sequence, arrived_at, sender, port, len(payload)
    return HEADER.pack(MAGIC, crc32(HEADER.pack(MAGIC, 0, *fields) + payload), *fields) + payload


def read_frames(content: bytes, offset: cython.size_t, max_bytes: cython.size_t) -> FrameRun:
    """Read the valid frames from `offset`, until they have at least `max_bytes`."""
    view = memoryview(content)
    size: cython.size_t = len(content)
    start: cython.size_t = offset
    sequence: uint32_t = 0
    datagrams = []
    while offset < size and size - offset >= _HEADER_BYTES and offset - start < max_bytes:
        header: cython.pointer[uint8_t] = cython.cast(cython.pointer[uint8_t], content) + offset
        end: cython.size_t = offset + _HEADER_BYTES + _read_uint(header + _LENGTH_OFFSET, 2)
        if end > size or not content.startswith(MAGIC, offset):
            break
        checksum: uint32_t = crc32(view[offset + _SEQUENCE_OFFSET : end], _CRC_SEED)
        if checksum != _read_uint(header + _CRC_OFFSET, 4):
            break
        sequence = _read_uint(header + _SEQUENCE_OFFSET, 4)
        arrival_bits: uint64_t = _read_uint(header + _ARRIVAL_OFFSET, 8)
        arrived_at: cython.double = 0
        memcpy(cython.address(arrived_at), cython.address(arrival_bits), 8)
        sender = content[offset + _SENDER_OFFSET : offset + _PORT_OFFSET]
        port = _read_uint(header + _PORT_OFFSET, 2)
        datagrams.append((arrived_at, sender, port, content[offset + _HEADER_BYTES : end]))
        offset = end
    return offset, sequence, datagrams


@cython.final
@cython.cclass
class DatagramReader:
    """Reads a socket's queued datagrams in one system call. Each has a slot for its frame."""

    _messages = cython.declare(mmsghdr[512])
    _payloads = cython.declare(iovec[512])
    _addresses = cython.declare(sockaddr_in6[512])
    _view: Any
    _slots: UInt8Array
    _sequence: uint32_t

    def __init__(self) -> None:
        # Only the pages that datagrams are written to use memory.
        self._slots = self._view = memoryview(mmap.mmap(-1, BATCH_SIZE * _SLOT_BYTES))
        index: cython.Py_ssize_t
        for index in range(BATCH_SIZE):
            self._view[index * _SLOT_BYTES : index * _SLOT_BYTES + len(MAGIC)] = MAGIC
            slot: cython.pointer[uint8_t] = cython.address(self._slots[index * _SLOT_BYTES])
            self._payloads[index].iov_base = slot + _HEADER_BYTES
            self._payloads[index].iov_len = _MAX_PAYLOAD_BYTES
            self._messages[index].msg_hdr.msg_name = cython.address(self._addresses[index])
            self._messages[index].msg_hdr.msg_namelen = cython.sizeof(sockaddr_in6)
            self._messages[index].msg_hdr.msg_iov = cython.address(self._payloads[index])
            self._messages[index].msg_hdr.msg_iovlen = 1

    def read_frames(self, udp_socket: socket.socket, arrived_at: float) -> tuple[bytes, int]:
        """Return the concatenated frames and their count, without blocking."""
        descriptor: cython.int = udp_socket.fileno()
        max_count: cython.uint = BATCH_SIZE
        with cython.nogil:
            count: cython.int = recvmmsg(
                descriptor, self._messages, max_count, MSG_DONTWAIT, cython.NULL
            )
        frames = [self._complete_frame(index, arrived_at) for index in range(count)]
        return b"".join(frames), len(frames)

    @cython.cfunc
    def _complete_frame(self, index: cython.int, arrived_at: cython.double) -> Any:
        """Write the header of the slot `index`, and return a view of its frame."""
        start: cython.Py_ssize_t = index * _SLOT_BYTES
        header: cython.pointer[uint8_t] = cython.address(self._slots[start])
        length: uint16_t = self._messages[index].msg_len
        address: cython.pointer[sockaddr_in6] = cython.address(self._addresses[index])
        self._messages[index].msg_hdr.msg_namelen = cython.sizeof(sockaddr_in6)  # it was replaced
        if address.sin6_family == AF_INET:
            ipv4 = cython.cast(cython.pointer[sockaddr_in], address)
            memset(header + _SENDER_OFFSET, 0, 10)
            memset(header + _SENDER_OFFSET + 10, 0xFF, 2)
            memcpy(header + _SENDER_OFFSET + 12, cython.address(ipv4.sin_addr), 4)
        else:
            memcpy(header + _SENDER_OFFSET, cython.address(address.sin6_addr), 16)
        arrival_bits: uint64_t = 0
        memcpy(cython.address(arrival_bits), cython.address(arrived_at), 8)
        _write_uint(header + _CRC_OFFSET, 4, 0)
        _write_uint(header + _SEQUENCE_OFFSET, 4, self._sequence)
        _write_uint(header + _ARRIVAL_OFFSET, 8, arrival_bits)
        _write_uint(header + _PORT_OFFSET, 2, ntohs(address.sin6_port))
        _write_uint(header + _LENGTH_OFFSET, 2, length)
        self._sequence += 1
        frame = self._view[start : start + _HEADER_BYTES + length]
        _write_uint(header + _CRC_OFFSET, 4, crc32(frame))
        return frame


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _read_uint(source: cython.pointer[uint8_t], size: cython.int) -> uint64_t:
    value: uint64_t = 0
    index: cython.int
    for index in range(size):
        value |= cython.cast(uint64_t, source[index]) << 8 * index
    return value


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _write_uint(target: cython.pointer[uint8_t], size: cython.int, value: uint64_t) -> cython.void:
    index: cython.int
    for index in range(size):
        target[index] = value >> 8 * index & 0xFF
