"""OIDs and SNMP value types."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

from collectors.text import decode_bytes

Oid = tuple[int, ...]
Value = int | bytes | Oid | None
Column = dict[Oid, Value]

INTEGER32_RANGE = range(-(2**31), 2**31)
UNSIGNED32_RANGE = range(2**32)

# With more candidates, a short Latin-1 string is sometimes taken for Chinese.
_TEXT_ENCODINGS = ("utf-8", "cp1252")
_CONTROLS_TO_SPACE = bytes.maketrans(bytes([*range(32), 127]), b" " * 33)


# Values keep their SNMP type. A plain int is an INTEGER, and plain bytes an OCTET STRING.
class Counter32(int): ...


class Counter64(int): ...


class Gauge(int): ...


class TimeTicks(int): ...


class IpAddress(bytes): ...


def is_within(name: Oid, *subtrees: Oid) -> bool:
    return any(name[: len(subtree)] == subtree for subtree in subtrees)


def parse_oid(text: str) -> Oid:
    return tuple(map(int, text.strip(".").split(".")))


def format_oid(name: Oid) -> str:
    return ".".join(map(str, name))


def decode_text(value: Value) -> str:
    """Return `value` as one line, or "" if it is not a string."""
    if not isinstance(value, bytes):
        return ""
    line = value.translate(_CONTROLS_TO_SPACE)
    return (line.decode() if line.isascii() else decode_bytes(line, _TEXT_ENCODINGS) or "").strip()


def decode_number(value: Value) -> int | None:
    return value if isinstance(value, int) else None


def decode_bounded_number(value: Value, valid_range: range) -> int | None:
    """Return `value` if it is a number in `valid_range`, or else None."""
    # For a subclass of int, `in` would iterate over the whole range.
    return int(value) if isinstance(value, int) and int(value) in valid_range else None


def pack_oid(name: Oid) -> bytes:
    """Return `name` as libnetsnmp stores it: an array of unsigned longs."""
    return array("L", name).tobytes()


@dataclass(slots=True)
class OidBlock:
    """Packed OIDs, which a request points to and a response is compared with."""

    names: list[bytes]
    positions: array[int]  # each OID's index in a ValueBuffer

    @classmethod
    def from_names(cls, names: list[bytes]) -> OidBlock:
        return cls(names, array("i", range(len(names))))

    @classmethod
    def from_oids(cls, oids: Iterable[Oid]) -> OidBlock:
        return cls.from_names([*map(pack_oid, oids)])

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: slice) -> OidBlock:
        return OidBlock(self.names[rows], self.positions[rows])

    def select_rows(self, is_selected: Sequence[object]) -> OidBlock:
        return OidBlock(
            [*compress(self.names, is_selected)], array("i", compress(self.positions, is_selected))
        )
