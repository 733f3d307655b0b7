"""The fields that flows can be grouped by: their SQL, display values and filter terms."""

from collections.abc import Callable, Sequence
from ipaddress import ip_network
from itertools import islice
from typing import Any, NamedTuple

from flows import services
from flows.addresses import unpack_address
from flows.errors import FlowError
from flows.query.lexer import quote_string
from flows.query.sql import Sql
from flows.records import PROTOCOLS_WITH_PORTS
from flows.schema import FIELDS_BY_COLUMN, OPTIONAL_FIELDS, FieldKind, FlowField

MAX_FIELDS = 8
Value = str | int | None


class GroupField(NamedTuple):
    title: str
    expressions: tuple[str, ...]
    required_columns: tuple[str, ...]
    format_term: Callable[[Any], str]
    decode_value: Callable[..., Value] = lambda raw_value: raw_value
    is_prefix_name: bool = False  # its one raw value is the name of the address in `expressions`

    @property
    def keys(self) -> list[Sql]:
        return [
            Sql(expression, required_columns=frozenset(self.required_columns))
            for expression in self.expressions
        ]


def _decode_address(hi: int | None, lo: int | None) -> str | None:
    return str(unpack_address((hi or 0) << 64 | (lo or 0))) if hi or lo else None


def _decode_network(hi: int | None, lo: int | None) -> str | None:
    address = _decode_address(hi, lo)
    return address and str(ip_network(f"{address}/{48 if ':' in address else 24}", strict=False))


def _decode_service(proto: int, port: int | None) -> str:
    name = services.PROTOCOLS.get(proto, str(proto))
    return name if port is None else f"{name}/{port}"


def _format_service_term(service: str) -> str:
    proto, _, port = service.partition("/")
    return f"proto {proto.lower()}" + (f" and port {port}" if port else "")


def _decode_flags(raw_value: int) -> str:
    return "".join(letter for letter, bit in services.TCP_FLAGS.items() if raw_value & bit)


def _format_flags_term(letters: str) -> str:
    return (
        f"flags {sum(services.TCP_FLAGS[letter] for letter in letters)}"
        if letters
        else "not flags > 0"
    )


def _decode_mac(raw_value: int | None) -> str | None:
    return None if raw_value is None else raw_value.to_bytes(6).hex(":")


def _build_schema_field(field: FlowField) -> GroupField:
    group_field = GroupField(field.title, field.columns, field.columns, f"{field.term} {{}}".format)
    if field.kind is FieldKind.ADDRESS:
        return group_field._replace(decode_value=_decode_address)
    if field.kind is FieldKind.MAC:
        return group_field._replace(decode_value=_decode_mac)
    return group_field


def _build_endpoint_fields(side: str, title: str) -> dict[str, GroupField]:
    hi, lo, port, asn = (f"{side}_{name}" for name in ("hi", "lo", "port", "as"))
    network = (f"{hi} >> 16 << 16", f"if({hi} = 0, {lo} >> 8 << 8, 0)")
    return {
        f"{side}ip": GroupField(
            title, (hi, lo), (hi, lo), f"{side} ip {{}}".format, _decode_address
        ),
        f"{side}name": GroupField(
            f"{title} name",
            (hi, lo),
            (hi, lo),
            lambda name: f"{side} name {quote_string(name)}",
            is_prefix_name=True,
        ),
        f"{side}net": GroupField(
            f"{title} /24 or /48", network, (hi, lo), f"{side} net {{}}".format, _decode_network
        ),
        f"{side}port": GroupField(f"{title} port", (port,), (port,), f"{side} port {{}}".format),
        f"{side}as": GroupField(
            f"{title} AS", (f"nullif({asn}, 0)",), (asn,), f"{side} as {{}}".format
        ),
    }


# The server's port: the well-known one, or else the lower.
_LOWER, _HIGHER = (f"if(src_port {sign} dst_port, src_port, dst_port)" for sign in "<>")
_SERVICE_PORT = f"""CASE WHEN proto NOT IN {PROTOCOLS_WITH_PORTS} THEN NULL
    WHEN {_LOWER} < {services.FIRST_HIGH_PORT} THEN {_LOWER}
    WHEN {_HIGHER} IN {services.KNOWN_HIGH_PORTS} AND {_LOWER} NOT IN {services.KNOWN_HIGH_PORTS}
    THEN {_HIGHER} ELSE {_LOWER} END"""

FIELDS = {
    **_build_endpoint_fields("src", "Source"),
    **_build_endpoint_fields("dst", "Destination"),
    "service": GroupField(
        "Service",
        ("proto", _SERVICE_PORT),
        ("proto", "src_port", "dst_port"),
        _format_service_term,
        _decode_service,
    ),
    "proto": GroupField("Protocol", ("proto",), ("proto",), "proto {}".format),
    "dscp": GroupField("DSCP", ("tos >> 2",), ("tos",), "dscp {}".format),
    "tos": _build_schema_field(FIELDS_BY_COLUMN["tos"]),
    "flags": GroupField("TCP flags", ("flags",), ("flags",), _format_flags_term, _decode_flags),
    "exporter": GroupField("Exporter", ("exporter_index",), (), "exporter {}".format),
    "inif": GroupField("Input interface", ("nullif(in_if, 0)",), ("in_if",), "in if {}".format),
    "outif": GroupField(
        "Output interface", ("nullif(out_if, 0)",), ("out_if",), "out if {}".format
    ),
    "dir": GroupField(
        "Sampling direction",
        ("egress",),
        (),
        "flowdir {}".format,
        lambda is_egress: "egress" if is_egress else "ingress",
    ),
    **{
        field.keyword: _build_schema_field(field)
        for field in OPTIONAL_FIELDS
        if field.kind is not FieldKind.COUNTER
    },
}
# Stream IDs are internal, so users cannot group by them.
ALL_FIELDS = FIELDS | {"stream": GroupField("Stream", ("stream",), (), str)}
_ALIASES = {"router": "exporter", "port": "service", "protocol": "proto"}


def parse_fields(texts: Sequence[str]) -> list[str]:
    """Return distinct, validated field names. Each of `texts` may have several, with commas."""
    requested_names = (name.lower() for text in texts for name in text.replace(",", " ").split())
    names = list(dict.fromkeys(_ALIASES.get(name, name) for name in requested_names))
    if unknown := [name for name in names if name not in FIELDS]:
        raise FlowError(f"Flows cannot be grouped by {unknown[0]!r}; use {', '.join(FIELDS)}.")
    if len(names) > MAX_FIELDS:
        raise FlowError(f"Flows can be grouped by at most {MAX_FIELDS} fields at once.")
    return names


def decode_key(names: Sequence[str], raw_key: Sequence[Any]) -> dict[str, Value]:
    remaining = iter(raw_key)
    key = {}
    for name in names:
        field = ALL_FIELDS[name]
        value_count = 1 if field.is_prefix_name else len(field.expressions)
        key[name] = field.decode_value(*islice(remaining, value_count))
    return key
