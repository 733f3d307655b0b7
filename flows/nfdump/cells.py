"""Parses the text columns of nfdump's `fmt:` output."""

import struct
from collections.abc import Callable
from socket import AF_INET6, inet_pton

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.addresses import IPV4_MAPPED
from flows.firewall_events import DenialReason, FirewallEvent
from flows.records import Column, Records, build_optional_columns
from flows.schema import FieldKind, FlowField

_HALVES = struct.Struct(">QQ")
_EVENTS_BY_NAME = {
    "CREATE": FirewallEvent.CREATED,
    # nfdump 1.7.1 prints the names of NAT events unless the record has an extended event.
    "ADD": FirewallEvent.CREATED,
    "DELETE": FirewallEvent.DELETED,
    "DENIED": FirewallEvent.DENIED,
    "ALERT": FirewallEvent.ALERT,
    "UPDATE": FirewallEvent.UPDATE,
    "I-ACL": DenialReason.INGRESS_ACL,
    "E-ACL": DenialReason.EGRESS_ACL,
    "Adap": DenialReason.INTERFACE,
    "No Syn": DenialReason.NO_SYN,
}


def parse_integers(cells: pa.Array) -> Column:
    return np.asarray(pc.ascii_trim_whitespace(cells).cast(pa.uint64()))


def parse_times_ms(cells: pa.Array) -> Column:
    return np.asarray(pc.ascii_trim_whitespace(cells).cast(pa.timestamp("ms")).cast(pa.int64()))


def parse_values(cells: pa.Array, parse: Callable[[str], object]) -> Column:
    """Call `parse` once for each distinct text in `cells`."""
    encoded = cells.dictionary_encode()
    values = np.array([parse(text.strip()) for text in encoded.dictionary.to_pylist()], np.uint64)
    return np.asarray(values[encoded.indices])


def parse_port(text: str) -> int:
    """nfdump prints an ICMP port as type.code."""
    number, separator, icmp_code = text.partition(".")
    return int(number) << 8 | int(icmp_code) if separator else int(number)


def parse_address_halves(text: str) -> tuple[int, int]:
    """`pack_address` is too slow for each distinct address of an archive."""
    try:
        return _HALVES.unpack(inet_pton(AF_INET6, text if ":" in text else f"::ffff:{text}"))
    except OSError:
        raise ValueError(f"{text!r} is not an IP address") from None


def parse_number(text: str) -> int:
    """Return the number of an event's name, and 0 for a placeholder such as "<no-evt>"."""
    return int(text) if text.isdecimal() else _EVENTS_BY_NAME.get(text, 0)


def parse_optional_field(field: FlowField, cells: pa.Array) -> Records:
    """nfdump prints an absent field as zero, or an absent flow count as 1, so those are unknown."""
    if field.kind is FieldKind.ADDRESS:
        hi, lo = parse_values(cells, parse_address_halves).T
        return build_optional_columns(field, [hi, lo], (hi != 0) | (lo != IPV4_MAPPED))
    if field.kind is FieldKind.COUNTER:
        values = parse_integers(cells)
    elif field.kind is FieldKind.MAC:
        values = parse_values(cells, lambda text: int(text.replace(":", ""), 16))
    else:
        values = parse_values(cells, parse_number)
    return build_optional_columns(field, [values], values > int(field.column == "flow_count"))
