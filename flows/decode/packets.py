"""Parses the headers of sampled packets."""

import cython
import numpy as np
from cython.cimports.array_types import ConstUInt8Array, ConstUInt8Matrix, UInt64Matrix
from cython.cimports.flows.decode.structs import Packet, PacketFields
from cython.cimports.libc.stdint import uint32_t, uint64_t

from flows import addresses, records
from flows.records import Column, Records, build_optional_columns
from flows.schema import FIELDS_BY_COLUMN

HEADER_BYTES = 128
_IPV4 = cython.declare(uint32_t, 0x0800)
_IPV6 = cython.declare(uint32_t, 0x86DD)
_PPPOE = cython.declare(uint32_t, 0x8864)
_ETHERNET_BYTES = cython.declare(uint32_t, 14)
_IPV6_FRAGMENT = cython.declare(uint32_t, 44)
_MAX_NESTED_HEADERS = cython.declare(cython.int, 8)
_IPV4_MAPPED = cython.declare(uint64_t, addresses.IPV4_MAPPED)
_TCP = cython.declare(uint32_t, records.TCP)
# By IP protocol.
_HAS_PORTS = cython.declare(
    ConstUInt8Array, bytes([proto in records.PROTOCOLS_WITH_PORTS for proto in range(256)])
)
_IS_ICMP = cython.declare(
    ConstUInt8Array, bytes([proto in (records.ICMP, records.ICMP6) for proto in range(256)])
)

# fmt: off
# In the order of PacketFields.
_FIELD_NAMES = (
    "src_hi", "src_lo", "dst_hi", "dst_lo", "tos",
    "ip_bytes", "proto", "src_port", "dst_port", "flags",
    "in_dst_mac", "in_src_mac", "src_vlan", "is_tagged",
)
# fmt: on


def read_headers(headers: Column, is_ethernet: Column) -> Records:
    """`headers` has a row of bytes per packet. The `ip_bytes` column is the IP total length."""
    data: ConstUInt8Matrix = np.ascontiguousarray(headers[:, :HEADER_BYTES])
    has_ethernet: ConstUInt8Array = is_ethernet.astype(np.uint8)
    matrix = np.zeros((len(headers), cython.sizeof(PacketFields) // 8), np.uint64)
    rows: UInt64Matrix = matrix
    packet: Packet
    index: cython.Py_ssize_t
    for index in range(len(data)):
        packet = Packet(data=cython.address(data[index, 0]), size=data.shape[1])
        fields = cython.cast(cython.pointer[PacketFields], cython.address(rows[index, 0]))
        if has_ethernet[index]:
            _parse_ethernet(packet, fields)
        else:
            _parse_ip(packet, 0, fields)
    columns = dict(zip(_FIELD_NAMES, matrix.T, strict=True))
    is_tagged = columns.pop("is_tagged") != 0
    for name in ("src_vlan", "in_dst_mac", "in_src_mac"):
        is_known = is_tagged if name == "src_vlan" else None
        columns |= build_optional_columns(FIELDS_BY_COLUMN[name], [columns.pop(name)], is_known)
    return columns


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _read_uint(packet: Packet, offset: uint32_t, size: uint32_t) -> uint64_t:
    """Return a big-endian integer. Bytes that were not captured read as zero."""
    value: uint64_t = 0
    index: uint32_t
    for index in range(offset, offset + size):
        value = value << 8 | (packet.data[index] if index < packet.size else 0)
    return value


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_vlan_tag(ether_type: uint32_t) -> cython.bint:
    return ether_type in (0x8100, 0x88A8, 0x9100)


@cython.cfunc
def _parse_ethernet(packet: Packet, fields: cython.pointer[PacketFields]) -> cython.void:
    """Read the MAC addresses and the outermost VLAN, and skip VLAN, MPLS and PPPoE headers."""
    fields.in_dst_mac = _read_uint(packet, 0, 6)
    fields.in_src_mac = _read_uint(packet, 6, 6)
    ether_type: uint32_t = _read_uint(packet, 12, 2)
    offset: uint32_t = _ETHERNET_BYTES
    fields.is_tagged = _is_vlan_tag(ether_type)
    fields.src_vlan = _read_uint(packet, offset, 2) & 0xFFF
    _: cython.int
    for _ in range(_MAX_NESTED_HEADERS):
        if _is_vlan_tag(ether_type):
            ether_type = _read_uint(packet, offset + 2, 2)
            offset += 4
        elif ether_type == _PPPOE:
            ether_type = _IPV4
            offset += 8
        elif ether_type in (0x8847, 0x8848):  # MPLS
            is_bottom: cython.bint = _read_uint(packet, offset + 2, 1) & 1
            offset += 4
            # A control word begins with zero, and a whole Ethernet frame follows it (RFC 4448).
            if is_bottom and _read_uint(packet, offset, 1) >> 4 == 0:
                offset += 4 + _ETHERNET_BYTES
                ether_type = _read_uint(packet, offset - 2, 2)
            elif is_bottom:
                ether_type = _IPV4
        else:
            break
    if ether_type in (_IPV4, _IPV6):
        _parse_ip(packet, offset, fields)


@cython.cfunc
def _parse_ip(
    packet: Packet, offset: uint32_t, fields: cython.pointer[PacketFields]
) -> cython.void:
    """The version is taken from the header, since MPLS and PPPoE do not give it."""
    first_word: uint32_t = _read_uint(packet, offset, 2)
    is_first_fragment: cython.bint = True
    if first_word >> 12 == 4:
        fields.tos = first_word & 0xFF
        fields.ip_bytes = _read_uint(packet, offset + 2, 2)
        is_first_fragment = _read_uint(packet, offset + 6, 2) & 0x1FFF == 0
        fields.proto = _read_uint(packet, offset + 9, 1)
        fields.src_lo = _read_uint(packet, offset + 12, 4) | _IPV4_MAPPED
        fields.dst_lo = _read_uint(packet, offset + 16, 4) | _IPV4_MAPPED
        offset += (first_word >> 8 & 0xF) * 4
    elif first_word >> 12 == 6:
        fields.tos = first_word >> 4 & 0xFF
        fields.ip_bytes = _read_uint(packet, offset + 4, 2) + 40
        fields.proto = _read_uint(packet, offset + 6, 1)
        fields.src_hi = _read_uint(packet, offset + 8, 8)
        fields.src_lo = _read_uint(packet, offset + 16, 8)
        fields.dst_hi = _read_uint(packet, offset + 24, 8)
        fields.dst_lo = _read_uint(packet, offset + 32, 8)
        offset += 40
        _: cython.int
        for _ in range(_MAX_NESTED_HEADERS):
            # Hop-by-hop options, routing, fragment and destination options.
            if not is_first_fragment or fields.proto not in (0, 43, _IPV6_FRAGMENT, 60):
                break
            extension: uint32_t = _read_uint(packet, offset, 4)
            if fields.proto == _IPV6_FRAGMENT:
                is_first_fragment = extension & 0xFFF8 == 0
                offset += 8
            else:
                offset += (extension >> 16 & 0xFF) * 8 + 8
            fields.proto = extension >> 24
    if is_first_fragment:
        _parse_transport(packet, offset, fields)


@cython.cfunc
def _parse_transport(
    packet: Packet, offset: uint32_t, fields: cython.pointer[PacketFields]
) -> cython.void:
    if _IS_ICMP[fields.proto]:
        fields.dst_port = _read_uint(packet, offset, 2)
    elif _HAS_PORTS[fields.proto]:
        fields.src_port = _read_uint(packet, offset, 2)
        fields.dst_port = _read_uint(packet, offset + 2, 2)
    if fields.proto == _TCP:
        fields.flags = _read_uint(packet, offset + 13, 1)
