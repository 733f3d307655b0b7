"""Decodes the sFlow flow records that describe how a sampled packet was forwarded."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from flows.addresses import IPV4_MAPPED, LOW_64_BITS
from flows.records import Records, select_rows
from flows.schema import OPTIONAL_COLUMNS

ETHERNET_FRAME = 2
ADDRESS_BYTES = {0: 0, 1: 4, 2: 16}  # by address type
_MAX_VLAN = 4095
_MAX_PREFIX_LENGTH = 128
_MAX_PORT = 65535
_AS_SEQUENCE = 2

_unpack_2_words = struct.Struct(">II").unpack_from
_unpack_4_words = struct.Struct(">IIII").unpack_from

# Pairs of a column's name and its value.
_ColumnValues = Iterator[tuple[str, int]]


def build_extension_columns(extensions: Sequence[bytes]) -> Records:
    """Each of `extensions` has one sample's records. Columns are masked where they lack a value.

    Samples repeat the same few VLANs and routes, so each distinct value is parsed once.
    """
    if not any(extensions):
        return {}
    indexes: dict[bytes, int] = {}
    inverse = np.array([indexes.setdefault(extension, len(indexes)) for extension in extensions])
    values_by_column = defaultdict[str, dict[int, int]](dict)
    for extension, index in indexes.items():
        for name, value in _iter_column_values(extension):
            values_by_column[name][index] = value
    columns: Records = {}
    for name, values in values_by_column.items():
        dtype = OPTIONAL_COLUMNS[name].dtype if name in OPTIONAL_COLUMNS else np.uint32
        columns[name] = np.ma.masked_all(len(indexes), dtype)
        columns[name][list(values)] = np.fromiter(values.values(), dtype)
    return select_rows(columns, inverse)


def _iter_column_values(extension: bytes) -> _ColumnValues:
    offset = 0
    while offset < len(extension):
        data_format, length = _unpack_2_words(extension, offset)
        offset += 8 + length
        # The rest of a malformed record stays unknown, and the sample is still counted.
        with suppress(struct.error, KeyError):
            yield from PARSERS[data_format](extension[offset - length : offset])


def _parse_address(record: bytes, offset: int, column: str) -> tuple[list[tuple[str, int]], int]:
    """Return the two halves of the address, unless it is unspecified, and the next offset."""
    size = ADDRESS_BYTES[struct.unpack_from(">I", record, offset)[0]]
    address = int.from_bytes(struct.unpack_from(f"{size}s", record, offset + 4)[0])
    packed = address | IPV4_MAPPED if size == 4 else address
    halves = [(f"{column}_hi", packed >> 64), (f"{column}_lo", packed & LOW_64_BITS)]
    return halves if address else [], offset + 4 + size


def _select_in_range(first: int, last: int, **values: int) -> _ColumnValues:
    """Agents send 0xFFFFFFFF for an unknown value."""
    return ((name, value) for name, value in values.items() if first <= value <= last)


def _parse_ethernet_frame(record: bytes) -> _ColumnValues:
    source, destination = map(int.from_bytes, struct.unpack_from(">4x6s2x6s", record))
    return _select_in_range(1, LOW_64_BITS, in_src_mac=source, in_dst_mac=destination)


def _parse_switch(record: bytes) -> _ColumnValues:
    """An untagged port reports its assigned VLAN, so 0 is no VLAN ID here."""
    source, _, destination, _ = _unpack_4_words(record)
    return _select_in_range(1, _MAX_VLAN, src_vlan=source, dst_vlan=destination)


def _parse_router(record: bytes) -> _ColumnValues:
    next_hop, offset = _parse_address(record, 0, "next_hop")
    yield from next_hop
    source, destination = _unpack_2_words(record, offset)
    yield from _select_in_range(0, _MAX_PREFIX_LENGTH, src_mask=source, dst_mask=destination)


def _parse_gateway(record: bytes) -> _ColumnValues:
    """Without an AS path, the destination AS is the router's."""
    next_hop, offset = _parse_address(record, 0, "bgp_next_hop")
    yield from next_hop
    destination, source, previous, segment_count = _unpack_4_words(record, offset)
    offset += 16
    yield "src_as", source
    next_as = 0
    for segment_index in range(segment_count):
        segment_type, hop_count = _unpack_2_words(record, offset)
        if hop_count and not segment_index and segment_type == _AS_SEQUENCE:
            next_as = _unpack_2_words(record, offset + 4)[1]
        offset += 8 + 4 * hop_count
        destination = _unpack_2_words(record, offset - 8)[1] if hop_count else destination
    yield "dst_as", destination
    yield from _select_in_range(1, LOW_64_BITS, prev_as=previous, next_as=next_as)


def _parse_nat(record: bytes) -> _ColumnValues:
    source, offset = _parse_address(record, 0, "nat_src")
    yield from source
    yield from _parse_address(record, offset, "nat_dst")[0]


def _parse_nat_ports(record: bytes) -> _ColumnValues:
    source, destination = _unpack_2_words(record)
    return _select_in_range(1, _MAX_PORT, nat_src_port=source, nat_dst_port=destination)


# By data format, from sflow_version_5.txt and, for 1020, sflow_pnat.txt.
PARSERS: dict[int, Callable[[bytes], _ColumnValues]] = {
    ETHERNET_FRAME: _parse_ethernet_frame,
    1001: _parse_switch,
    1002: _parse_router,
    1003: _parse_gateway,
    1007: _parse_nat,
    1020: _parse_nat_ports,
}
