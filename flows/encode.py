"""Encodes records as NetFlow v9 or IPFIX, which is the only input that nfcapd accepts."""

import struct
from collections.abc import Iterator

import numpy as np

from flows.addresses import IPV4_MAPPED
from flows.grouping import group_rows
from flows.records import Column, Records, count_records, select_rows
from flows.schema import OPTIONAL_FIELDS, FieldKind, FlowField

# By column: the information element ID, and its length in bytes.
_Template = dict[str, tuple[int, int]]

_COMMON_FIELDS = {
    "start_ms": (152, 8),
    "end_ms": (153, 8),
    "in_if": (10, 4),
    "out_if": (14, 4),
    "egress": (61, 1),
    "src_port": (7, 2),
    "dst_port": (11, 2),
    "proto": (4, 1),
    "tos": (5, 1),
    "flags": (6, 1),
    "src_as": (16, 4),
    "dst_as": (17, 4),
    "bytes": (1, 8),
    "packets": (2, 8),
}
_ICMP_FIELD = {"icmp": (32, 2)}  # sent if the records have this column
_IPV4 = 256
_IPV6 = 257
_OPTIONS = 258
_VARIABLE = 259  # redefined before each group of records that needs another template
_TEMPLATES = {
    _IPV4: _COMMON_FIELDS | {"src": (8, 4), "dst": (12, 4)},
    _IPV6: _COMMON_FIELDS | {"src": (27, 16), "dst": (28, 16)},
}
_ENTERPRISE_BIT = 0x8000
_MAC_BYTES = 6
_SAMPLING_INTERVAL = 34
_SYSTEM_SCOPE = 1
_DOMAIN_SCOPE = 149


class FlowEncoder:
    def __init__(self, version: int = 10, datagram_bytes: int = 1400) -> None:
        self._version = version
        self._max_set_bytes = datagram_bytes - 28
        self._sequence = 0

    def encode_templates(self, now: float, rate: int = 0) -> bytes:
        """Return the datagram that must be sent first. It announces `rate` unless that is 0."""
        is_v9 = self._version == 9
        sets = self._encode_template_set(_TEMPLATES)
        if rate:
            scope = (4, 4, _SYSTEM_SCOPE) if is_v9 else (2, 1, _DOMAIN_SCOPE)
            sets += self._encode_set(
                1 if is_v9 else 3, _pack_uint16s(_OPTIONS, *scope, 4, _SAMPLING_INTERVAL, 4)
            )
            sets += self._encode_set(_OPTIONS, struct.pack(">II", 0, rate))
        return self._encode_datagram(sets, now, int(bool(rate)), len(_TEMPLATES) + bool(rate))

    def encode_records(self, records: Records, now: float) -> Iterator[bytes]:
        fields = [
            field
            for field in OPTIONAL_FIELDS
            if field.elements and field.columns[0] in records
            if self._version == 9 or field.elements[0] < _ENTERPRISE_BIT
        ]
        sizes = [
            _get_flow_address_sizes(records),
            *(_get_sizes(records, field) for field in fields),
        ]
        distinct_sizes, inverse = group_rows(*sizes)
        size_rows = zip(*(column.tolist() for column in distinct_sizes), strict=True)
        for index, (address_size, *field_sizes) in enumerate(size_rows):
            template_id = _IPV6 if address_size == 16 else _IPV4
            template = _TEMPLATES[template_id] if address_size else _COMMON_FIELDS
            template = template | (_ICMP_FIELD if "icmp" in records else {})
            template |= {
                field.column: (field.ipv6_elements[0] if size == 16 else field.elements[0], size)
                for field, size in zip(fields, field_sizes, strict=True)
                if size
            }
            if template != _TEMPLATES[template_id]:
                template_id = _VARIABLE
                template_set = self._encode_template_set({template_id: template})
                yield self._encode_datagram(template_set, now, 0, 1)
            packed = _pack_records(select_rows(records, inverse == index), template)
            chunk_size = self._max_set_bytes // packed.itemsize
            for start in range(0, len(packed), chunk_size):
                chunk = packed[start : start + chunk_size]
                yield self._encode_datagram(
                    self._encode_set(template_id, chunk.tobytes()), now, len(chunk)
                )

    def _encode_template_set(self, templates: dict[int, _Template]) -> bytes:
        template_records = b"".join(
            _pack_uint16s(
                template_id, len(fields), *(value for field in fields.values() for value in field)
            )
            for template_id, fields in templates.items()
        )
        return self._encode_set(0 if self._version == 9 else 2, template_records)

    def _encode_set(self, set_id: int, body: bytes) -> bytes:
        padding = bytes(-len(body) % 4)
        return _pack_uint16s(set_id, len(body) + len(padding) + 4) + body + padding

    def _encode_datagram(
        self, sets: bytes, now: float, record_count: int, template_count: int = 0
    ) -> bytes:
        if self._version == 9:
            uptime_ms = int(now) * 1000 % 2**32
            header = struct.pack(
                ">HHIIII", 9, record_count + template_count, uptime_ms, int(now), self._sequence, 0
            )
        else:
            header = struct.pack(">HHIII", 10, len(sets) + 16, int(now), self._sequence, 0)
        self._sequence = (self._sequence + (1 if self._version == 9 else record_count)) % 2**32
        return header + sets


def _pack_uint16s(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}H", *numbers)


def _is_ipv4(hi: Column, lo: Column) -> Column:
    return np.asarray((hi == 0) & (lo >> 32 == IPV4_MAPPED >> 32))


def _get_flow_address_sizes(records: Records) -> Column:
    """Return the length in bytes of each record's source and destination, or 0 without them."""
    has_addresses = (
        records["src_hi"] | records["src_lo"] | records["dst_hi"] | records["dst_lo"]
    ) != 0
    return np.where(_is_ipv4(records["src_hi"], records["src_lo"]), 4, 16 * has_addresses)


def _get_sizes(records: Records, field: FlowField) -> Column:
    """Return the length in bytes of `field` in each record, or 0 where it is unknown."""
    columns = [records[name] for name in field.columns]
    is_known = ~np.ma.getmaskarray(columns[0])
    if field.kind is FieldKind.ADDRESS:
        return np.where(_is_ipv4(*map(np.ma.getdata, columns)), 4, 16) * is_known
    return is_known * (_MAC_BYTES if field.kind is FieldKind.MAC else field.dtype().itemsize)


def _pack_records(records: Records, template: _Template) -> np.ndarray:
    formats = {16: ">2u8", _MAC_BYTES: ">3u2"}
    layout = [(name, formats.get(size, f">u{size}")) for name, (_, size) in template.items()]
    packed = np.empty(count_records(records), layout)
    columns: Records = {"egress": np.zeros(1), **records}
    columns["end_ms"] = records["start_ms"] + records["duration_ms"]
    for name, (_, size) in template.items():
        if size == 16:
            packed[name] = np.column_stack((columns[f"{name}_hi"], columns[f"{name}_lo"]))
        elif size == _MAC_BYTES:
            packed[name] = np.column_stack([columns[name] >> shift for shift in (32, 16, 0)])
        else:
            packed[name] = columns[name if name in columns else f"{name}_lo"]
    return packed
