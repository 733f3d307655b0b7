"""Reads the UDP datagrams in a pcap or pcapng file."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dpkt

from flows.errors import FlowError
from flows.frame_codec import Datagram
from flows.records import UDP

_IPV4_MAPPED_PREFIX = bytes(10) + b"\xff\xff"
_MAX_PARTIAL_DATAGRAMS = 1000


def _parse_raw_ip(frame: bytes) -> Any:
    return dpkt.ip6.IP6(frame) if frame[:1] >= b"\x60" else dpkt.ip.IP(frame)


# The keys are tcpdump's LINKTYPE numbers.
_PARSERS_BY_LINK_TYPE: dict[int, Callable[[bytes], Any]] = {
    **dict.fromkeys((0, 108), lambda frame: _parse_raw_ip(frame[4:])),
    **dict.fromkeys((12, 101, 228, 229), _parse_raw_ip),
    1: lambda frame: dpkt.ethernet.Ethernet(frame).data,
    113: lambda frame: _parse_ether_payload(frame[14:16], frame[16:]),
    276: lambda frame: _parse_ether_payload(frame[:2], frame[20:]),
}


def _parse_ether_payload(ether_type: bytes, payload: bytes) -> Any:
    return dpkt.ethernet.Ethernet(bytes(12) + ether_type + payload).data


def read_datagrams(path: Path) -> Iterator[Datagram]:
    fragments: dict[object, dict[int, bytes]] = defaultdict(dict)
    for captured_at, packet in _read_ip_packets(path):
        if getattr(packet, "p", None) != UDP:
            continue
        if len(fragments) > _MAX_PARTIAL_DATAGRAMS:
            del fragments[next(iter(fragments))]
        datagram = _reassemble_datagram(packet, fragments)
        if len(datagram) >= 8:
            sender = packet.src if len(packet.src) == 16 else _IPV4_MAPPED_PREFIX + packet.src
            source_port = int.from_bytes(datagram[:2])
            udp_length = int.from_bytes(datagram[4:6])
            yield captured_at, sender, source_port, datagram[8:udp_length]


def _read_ip_packets(path: Path) -> Iterator[tuple[float, Any]]:
    try:
        with path.open("rb") as file:
            reader = dpkt.pcap.UniversalReader(file)
            if not (parse_frame := _PARSERS_BY_LINK_TYPE.get(reader.datalink())):
                raise FlowError(f"{path} has link type {reader.datalink()}, not Ethernet or IP.")
            for captured_at, frame in reader:
                try:
                    packet = parse_frame(frame)
                except dpkt.UnpackError, IndexError, AttributeError:
                    continue
                if isinstance(packet, dpkt.ip.IP | dpkt.ip6.IP6):
                    yield float(captured_at), packet
    except FlowError:
        raise
    except OSError as error:
        raise FlowError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError, MemoryError, dpkt.UnpackError:  # dpkt allocates any length that it reads
        raise FlowError(
            f"{path} is not a pcap or pcapng capture, or is compressed or truncated."
        ) from None


def _reassemble_datagram(packet: Any, fragments: dict[object, dict[int, bytes]]) -> bytes:
    """Return the UDP header and payload, or b"" while a fragment is missing."""
    if isinstance(packet, dpkt.ip.IP):
        packet_id = packet.id
        offset = packet.offset
        has_more = packet.mf
    elif header := packet.extension_hdrs.get(dpkt.ip.IP_PROTO_FRAGMENT):
        packet_id = header.id
        offset = header.frag_off
        has_more = header.m_flag
    else:
        packet_id = 0
        offset = 0
        has_more = False
    if not (offset or has_more):
        return bytes(packet.data)
    key = packet.src, packet.dst, packet_id
    pieces = fragments[key]
    pieces[offset] = bytes(packet.data)
    datagram = b"".join(pieces[fragment_offset] for fragment_offset in sorted(pieces))
    if 0 not in pieces or len(datagram) < int.from_bytes(datagram[4:6]):
        return b""
    del fragments[key]
    return datagram
