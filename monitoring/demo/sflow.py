"""A simulated switch's sFlow v5 agent."""

import socket
import struct
from collections.abc import Iterator

from flows.addresses import IPV4_MAPPED, LOW_64_BITS
from flows.records import Records

_SAMPLES_PER_DATAGRAM = 7
_CAPTURED_BYTES = 128
_COLUMNS = (
    *("in_if", "out_if", "src_hi", "src_lo", "dst_hi", "dst_lo", "src_port", "dst_port"),
    *("proto", "tos", "flags", "bytes", "packets"),
)


class SflowAgent:
    def __init__(self, address: str, rate: int) -> None:
        self._address = socket.inet_aton(address)
        self._rate = rate
        self._sequence = 0

    def encode_datagrams(self, flows: Records) -> Iterator[bytes]:
        """Yield datagrams with one flow sample for each packet in `flows`."""
        rows = zip(*(flows[name].tolist() for name in _COLUMNS), strict=True)
        samples = []
        for *row, packets in rows:
            samples += [self._encode_flow_sample(packets, *row)] * packets
        for first in range(0, len(samples), _SAMPLES_PER_DATAGRAM):
            batch = samples[first : first + _SAMPLES_PER_DATAGRAM]
            self._sequence += 1
            # Version 5, an IPv4 agent address, sub-agent, sequence number, uptime, sample count.
            header = struct.pack(">II4sIIII", 5, 1, self._address, 0, self._sequence, 0, len(batch))
            yield header + b"".join(batch)

    def _encode_flow_sample(self, packets: int, in_if: int, out_if: int, *rest: int) -> bytes:
        *fields, octets = rest
        size = octets // packets
        header = _encode_frame(size, *fields)[: max(size - 4, 0) // 4 * 4]
        # A raw packet header record: format, length, Ethernet, frame size, stripped, header size.
        raw_record = struct.pack(">6I", 1, 16 + len(header), 1, size, 4, len(header)) + header
        # Sequence number, source, rate, pool, drops, input, output, record count.
        body = (
            struct.pack(">8I", self._sequence, in_if, self._rate, 0, 0, in_if, out_if, 1)
            + raw_record
        )
        return struct.pack(">II", 1, len(body)) + body


def _encode_frame(size: int, *fields: int) -> bytes:
    """Return the first _CAPTURED_BYTES of an Ethernet frame of `size` bytes."""
    *address_halves, src_port, dst_port, proto, tos, flags = fields
    if address_halves[0]:  # IPv6
        first_word = 6 << 28 | tos << 20
        ip = struct.pack(
            ">HIHBB4Q", 0x86DD, first_word, max(size - 58, 0), proto, 64, *address_halves
        )
    else:
        source, destination = (
            low_half & LOW_64_BITS - IPV4_MAPPED for low_half in address_halves[1::2]
        )
        ip = struct.pack(
            ">HBBH4xBB2xII", 0x0800, 0x45, tos, size - 18, 64, proto, source, destination
        )
    transport = struct.pack(">HH8xBB", src_port, dst_port, 0x50, flags)
    return (b"\2\0\0\0\0\1\2\0\0\0\0\2" + ip + transport).ljust(_CAPTURED_BYTES, b"\0")
