"""Templates of NetFlow v9 (RFC 3954) and IPFIX (RFC 7011), and decoding records with them."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

import numpy as np

from flows.decode import elements
from flows.decode.packets import HEADER_BYTES
from flows.errors import MalformedError
from flows.records import Column

# An element ID, with its enterprise number above bit 16, and its length in bytes.
Field = tuple[int, int]
Values = dict[int, Column]

FIRST_DATA_SET = 256
VARIABLE_LENGTH = 65535
MAX_FIELDS = 1024
_V9_OPTIONS = 1
_IPFIX_TEMPLATES = 2
_IPFIX_OPTIONS = 3
# NetFlow v9 numbers its scope types separately from its field types.
_V9_SCOPES = {1: elements.SYSTEM_SCOPE, 2: elements.IN_IF, 5: elements.TEMPLATE_ID}
# Added to a repeated element's ID in `Values`, once for each earlier occurrence.
_OCCURRENCE = 1 << 48
_unpack_pair = struct.Struct(">HH").unpack_from


class Layout:
    """The positions of the supported elements in a record. Equal templates share one instance."""

    def __init__(self, fields: tuple[Field, ...], is_options: bool) -> None:
        self.fields = fields
        self.is_options = is_options
        self._positions: dict[int, tuple[int, int]] = {}
        # Each run of fixed bytes, and the variable-length element that follows it.
        self._runs: list[tuple[int, int]] = []
        self._size = 0
        self._last_run = 0
        for element, size in fields:
            if size == VARIABLE_LENGTH:
                self._runs.append((self._last_run, element))
                self._last_run = 0
                size = HEADER_BYTES if element in elements.PACKET_SECTIONS else 0
            else:
                self._last_run += size
            if elements.is_supported_field(element, size):
                key = element
                while key in self._positions and element in elements.REPEATED:
                    key += _OCCURRENCE
                self._positions.setdefault(key, (self._size, size))
            self._size += size
        self._min_record_bytes = self._last_run + sum(run + 1 for run, _ in self._runs)
        if not self._min_record_bytes:
            raise MalformedError("a template of no length")
        self.counts_bytes = not self._positions.keys().isdisjoint(elements.ANY_BYTES)
        # The length of a flow record that needs no `normalise_records`, or else 0.
        is_plain = self.counts_bytes and not (is_options or self._runs)
        self.plain_record_bytes = self._size if is_plain else 0
        self.has_system_scope = any(element == elements.SYSTEM_SCOPE for element, _ in fields)

    def __str__(self) -> str:
        pairs = (divmod(element, 1 << 16) for element, _ in self.fields if element > 0)
        return " ".join(
            f"{enterprise}:{element_id}" if enterprise else str(element_id)
            for enterprise, element_id in pairs
        )

    def normalise_records(self, body: bytes) -> tuple[bytes, int]:
        """Return a data set as fixed-length rows, and their count."""
        if not self._runs:
            count = len(body) // self._size
            return body[: count * self._size], count
        pieces = []
        offset = 0
        count = 0
        try:
            while len(body) - offset >= self._min_record_bytes:
                for run, element in self._runs:
                    pieces.append(body[offset : offset + run])
                    size = body[offset + run]
                    offset = offset + run + 1
                    if size == 255:
                        size = body[offset] << 8 | body[offset + 1]
                        offset = offset + 2
                    if element in elements.PACKET_SECTIONS:
                        section = body[offset : offset + min(size, HEADER_BYTES)]
                        pieces.append(section.ljust(HEADER_BYTES, b"\0"))
                    offset += size
                pieces.append(body[offset : offset + self._last_run])
                offset = offset + self._last_run
                count = count + 1
        except IndexError:
            offset = len(body) + 1
        if offset > len(body):
            raise MalformedError("a record runs past its set")
        return b"".join(pieces), count

    def can_decode_set(self, body: bytes) -> bool:
        """Return whether `body` is whole records, followed by nothing but padding."""
        try:
            rows, count = self.normalise_records(body)
        except MalformedError:
            return False
        padding = b"" if self._runs else body[len(rows) :]
        return count > 0 and (len(padding) < 4 or not any(padding))

    def read_values(self, rows: bytes, count: int) -> Values:
        """Return each element's column: integers, or rows of bytes for longer values."""
        matrix = np.frombuffer(rows, np.uint8).reshape(count, self._size)
        return {
            element: _decode_column(
                matrix[:, offset : offset + size], element in elements.PACKET_SECTIONS
            )
            for element, (offset, size) in self._positions.items()
        }


def _decode_column(cells: Column, is_opaque: bool) -> Column:
    size = cells.shape[1]
    if is_opaque or size > 8:
        return cells
    if size not in (1, 2, 4, 8):
        cells = np.pad(cells, ((0, 0), (8 - size, 0)))
        size = 8
    return cells.view(f">u{size}")[:, 0].astype(f"u{size}")


@lru_cache(maxsize=4096)
def get_layout(fields: tuple[Field, ...], is_options: bool) -> Layout:
    return Layout(fields, is_options)


def list_occurrences(values: Values, element: int) -> list[Column]:
    """Return a column for each time that the template has `element`, one of elements.REPEATED."""
    keys = range(element, MAX_FIELDS * _OCCURRENCE, _OCCURRENCE)
    return [values[key] for key in takewhile(values.__contains__, keys)]


def serialize_templates(templates: Mapping[int, Layout]) -> list[Any]:
    return [(number, layout.fields, layout.is_options) for number, layout in templates.items()]


def deserialize_templates(stored: Sequence[Any]) -> dict[int, Layout]:
    return {
        number: get_layout(tuple((element, size) for element, size in fields), is_options)
        for number, fields, is_options in stored
    }


@lru_cache(maxsize=256)
def parse_template_set(set_id: int, body: bytes) -> list[tuple[int, Layout]]:
    try:
        return list(_iter_templates(set_id, body))
    except struct.error:
        raise MalformedError("a template runs past its set") from None


def _iter_templates(set_id: int, body: bytes) -> Iterator[tuple[int, Layout]]:
    offset = 0
    while set_id <= _IPFIX_OPTIONS and len(body) - offset >= 4:
        template_id, count = _unpack_pair(body, offset)
        offset += 4
        scope_count = 0
        if not template_id:
            return  # padding
        if not count and set_id >= _IPFIX_TEMPLATES:
            continue  # a withdrawal, which over UDP must be ignored
        if set_id == _V9_OPTIONS:
            scope_count = count // 4
            count = scope_count + struct.unpack_from(">H", body, offset)[0] // 4
        if set_id in (_V9_OPTIONS, _IPFIX_OPTIONS):
            offset += 2
        if template_id < FIRST_DATA_SET or count > MAX_FIELDS:
            raise MalformedError(f"a template numbered under 256, or of over {MAX_FIELDS} fields")
        fields = []
        for index in range(count):
            element, size = _unpack_pair(body, offset)
            offset += 4
            if index < scope_count:
                element = _V9_SCOPES.get(element, 0)
            elif element & 0x8000 and set_id >= _IPFIX_TEMPLATES:
                (enterprise,) = struct.unpack_from(">I", body, offset)
                element = element & 0x7FFF | enterprise << 16
                offset += 4
            fields.append((element, size))
        yield template_id, get_layout(tuple(fields), set_id in (_V9_OPTIONS, _IPFIX_OPTIONS))
