"""Parses an MRTG `Target` line into agents, interfaces and counters."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from collectors.errors import InputError
from collectors.snmp.agent import AUTH_PROTOCOLS, PRIV_PROTOCOLS, Credentials, normalise_choice
from collectors.store.layout import resolve_direction
from monitoring.history.files.counters import OCTETS, find_counter
from monitoring.history.sources.entries import Host, Selector

_MAX_CHARACTERS = 20_000
_TERM = re.compile(
    r"(?<![^\s(+*/])(?P<interface>(?:\\.|[^\s:@\\(+*])(?:\\.|[^\s:@\\]){0,600}+):"
    r"(?P<community>(?:\\[@ ]|[^\s@]){1,300}+)@"
    r"(?P<host>\[[0-9a-fA-F:]+]|[\w.-]+)(?P<session>(?::(?:[\d.!]|(?<=2)[cC])*)*)"
)
_KEY = re.compile(r"(?P<column>[\w.-]*?)(?:(?:^|\.)(\d+)|([/\\#!%])(.+))")
_KEY_TYPES_BY_PREFIX = {"/": "ip", "\\": "descr", "#": "name", "!": "mac", "%": "if_type"}
_SUM = re.compile(
    r"(?:(?P<times>[\d.]+)\*)?(?:T|\(T(?:\+T)*\))(?:(?P<sign>[*/])(?P<by>[\d.]+))?|T(?:\+T)+"
)


class MrtgTarget(NamedTuple):
    members: list[Selector]
    counters: list[str]
    factor: float


def parse_target(text: str, snmp_options: str, hints: Mapping[str, str]) -> MrtgTarget:
    """Error messages never quote `text`, which contains a community."""
    if "`" in text:
        raise InputError("It runs a program, so its counters are unknown.")
    matches = [] if len(text) > _MAX_CHARACTERS else list(_TERM.finditer(text))
    shape = matches and _SUM.fullmatch(_TERM.sub("T", text).replace(" ", ""))
    if not shape:
        raise InputError("Its target is not one interface or a sum of them.")
    parsed_terms = [
        _parse_term(term, snmp_options, hints if len(matches) == 1 else {}) for term in matches
    ]
    counters = parsed_terms[0][1]
    if any(term_counters != counters for _, term_counters in parsed_terms):
        raise InputError("It adds up different counters.")
    try:
        exponent = 1 if shape["sign"] == "/" else -1
        factor = 1 / float(shape["times"] or 1) * float(shape["by"] or 1) ** exponent
    except ValueError, ZeroDivisionError:
        raise InputError("Its target has a factor that cannot be inverted.") from None
    return MrtgTarget([member for member, _ in parsed_terms], counters, factor)


def build_host(name: str, community: str, session: str, snmp_options: str = "") -> Host:
    """`session` is :port:timeout:retries:backoff:version, as in Cricket too."""
    _, port, _, _, _, version, *_ = [*session.split(":"), *[""] * 5]
    port = port.partition("!")[0]
    version = normalise_choice(("2c",), version or "1")
    try:
        if version == "3":
            credentials = _parse_v3_credentials(snmp_options)
        else:
            credentials = Credentials(version=version, community=community)
    except InputError:
        credentials = None  # its history can still be imported to a device that is added manually
    return Host(name.strip("[]").lower(), int(port) if port.isdecimal() else 161, credentials)


def _parse_v3_credentials(snmp_options: str) -> Credentials:
    pairs = re.findall(r"""(\w+)['"]?\s*=>\s*(['"]?)(.*?)\2\s*(?:,|$)""", snmp_options)
    options = {key.lower(): value for key, _, value in pairs}

    def get_protocol(key: str, default: str, protocols: Sequence[str]) -> str:
        name = options.get(key, default).lower().replace("cfb128", "").replace("cfb", "")
        return normalise_choice(protocols, name)

    return Credentials(
        version="3",
        user=options.get("username", ""),
        auth_protocol=get_protocol("authprotocol", "MD5", AUTH_PROTOCOLS),
        auth_password=options.get("authpassword", ""),
        priv_protocol=get_protocol("privprotocol", "DES", PRIV_PROTOCOLS),
        priv_password=options.get("privpassword", ""),
        context=options.get("contextname", ""),
    )


def _parse_term(
    term: re.Match[str], snmp_options: str, hints: Mapping[str, str]
) -> tuple[Selector, list[str]]:
    community = re.sub(r"\\([ @])", r"\1", term["community"])
    host = build_host(term["host"], community, term["session"], snmp_options)
    sides = re.split(r"(?<!\\)&", term["interface"])
    is_reversed = len(sides) == 1 and sides[0].startswith("-")
    if is_reversed:
        sides = [sides[0].removeprefix("-")]
    keys = [_parse_key(side) for side in sides]
    counters = [find_counter(column) or "" for column, _, _ in keys]
    if len(sides) == 1 and not keys[0][0]:
        counters = list(OCTETS)
    if len(counters) != 2 or not all(counters) or keys[0][1:] != keys[-1][1:]:
        raise InputError("It does not count one interface's traffic, packets, discards or errors.")
    if counters[0].startswith("out") and counters[1].startswith("in"):
        is_reversed = True
        counters = [resolve_direction(counter, True) for counter in counters]
    _, key_type, value = keys[0]
    return Selector.from_keys(host, key_type, {**hints, key_type: value}, is_reversed), counters


def _parse_key(side: str) -> tuple[str, str, str]:
    """Return the MIB column (or ""), and the type and value of the interface's key."""
    if not (match := _KEY.fullmatch(side)):
        return side, "", ""
    if match[2]:
        return match["column"], "ifindex", str(int(match[2]))
    key_type = _KEY_TYPES_BY_PREFIX[match[3]]
    value = re.sub(r"\\([\s:&@])", r"\1", match[4]).strip()
    if key_type == "mac":
        value = ":".join(octet.zfill(2) for octet in value.lower().split("-"))
    return match["column"].rstrip("."), key_type, value
