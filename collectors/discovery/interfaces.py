"""Reads the interface tables, and selects the best column for each counter of each port."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

from collectors import mibs
from collectors.discovery.skipped_rows import fill_skipped_values, find_skipped_interfaces
from collectors.discovery.tables import TableCache
from collectors.snmp.session import Session
from collectors.snmp.values import (
    INTEGER32_RANGE,
    UNSIGNED32_RANGE,
    Column,
    Counter64,
    Oid,
    Value,
    decode_bounded_number,
    decode_number,
    decode_text,
    format_oid,
)

_STATE_COLUMNS = {
    "status": mibs.IF_OPER_STATUS,
    "last_change": mibs.IF_LAST_CHANGE,
    "discontinuity": mibs.IF_DISCONTINUITY,
    "speed": mibs.IF_SPEED,
    "high_speed": mibs.IF_HIGH_SPEED,
    "duplex": mibs.DUPLEX_STATUS,
}
_LABEL_COLUMNS = (mibs.IF_DESCR, mibs.IF_NAME, mibs.IF_TYPE)
_ALL_COLUMNS = sorted(
    {
        *_LABEL_COLUMNS,
        mibs.IF_ADMIN_STATUS,
        mibs.IF_ALIAS,
        mibs.IF_MTU,
        mibs.IF_PHYS_ADDRESS,
        *_STATE_COLUMNS.values(),
        *chain.from_iterable(mibs.COUNTER_COLUMNS.values()),
    }
)
# EtherLike-MIB is walked separately, so that its failure does not fail the interface walk.
_ETHERNET_COLUMNS = (mibs.DUPLEX_STATUS, *mibs.COUNTER_COLUMNS["crc_errors"])
_COLUMNS = [column for column in _ALL_COLUMNS if column not in _ETHERNET_COLUMNS]
MAX_LABEL_LENGTH = 255
_TEXT_COLUMNS = (mibs.IF_DESCR, mibs.IF_NAME, mibs.IF_ALIAS, mibs.IF_PHYS_ADDRESS)
_VALID_RANGES = {
    mibs.IF_TYPE: INTEGER32_RANGE,
    mibs.IF_MTU: INTEGER32_RANGE,
    mibs.IF_SPEED: UNSIGNED32_RANGE,
    mibs.IF_HIGH_SPEED: UNSIGNED32_RANGE,
    mibs.IF_OPER_STATUS: INTEGER32_RANGE,
    mibs.IF_ADMIN_STATUS: INTEGER32_RANGE,
}

_InterfaceRow = dict[Oid, Value]
_format_column = cache(format_oid)


@dataclass(frozen=True)
class Interface:
    ifindex: int
    raw_name: str
    descr: str
    alias: str
    mac: str
    if_type: int | None
    mtu: int | None
    status: int | None
    speed_bps: int | None
    duplex: int | None
    counters: dict[str, int]  # the width in bits of each supported counter
    objects: dict[str, str]  # the OID of each counter and state value, by name
    identity: dict[str, str]  # values in hex, by OID, that the poller checks to detect renumbering
    admin_status: int | None = None

    @property
    def name(self) -> str:
        return self.raw_name or f"if{self.ifindex}"

    @property
    def counter_bits(self) -> int | None:
        return self.counters.get("in_octets") or self.counters.get("out_octets")


async def find_interfaces(
    session: Session, tables: TableCache, if_number: int | None
) -> list[Interface]:
    """Return the interfaces in ifIndex order. `if_number` is the agent's count of them."""
    table = await _walk_table(session)
    if len(_get_indexes(table)) != if_number:
        table = await _walk_without_skips(session, table)
    if if_number is None or len(_get_indexes(table)) < if_number:
        table[mibs.IF_DESCR] |= await find_skipped_interfaces(
            tables, _get_indexes(table), _get_indexes(table, _COLUMNS), if_number or 0
        )
    if_types = {index: table[mibs.IF_TYPE].get(index) for index in sorted(_get_indexes(table))}
    await fill_skipped_values(tables, table, if_types)
    await tables.load_columns(_ETHERNET_COLUMNS)
    ethernet_table = {column: tables[column] for column in _ETHERNET_COLUMNS}
    await fill_skipped_values(tables, ethernet_table, if_types)
    table |= ethernet_table
    table = {
        column: _discard_invalid_values(column, values, tables) for column, values in table.items()
    }
    columns = [(column, values) for column, values in table.items() if values]
    rows = {
        index[0]: {column: values[index] for column, values in columns if index in values}
        for index in if_types
    }
    names = {ifindex: _get_name(row) for ifindex, row in rows.items()}
    name_counts = Counter(names.values())
    return [
        _build_interface(ifindex, rows[ifindex], name, name_counts[name] > 1)
        for ifindex, name in names.items()
    ]


def is_table_complete(tables: TableCache) -> bool:
    """Return whether the walk in `find_interfaces` is certain to have listed every interface."""
    return tables.are_complete([mibs.IF_DESCR]) or tables.are_complete([mibs.IF_TYPE])


def _discard_invalid_values(column: Oid, values: Column, tables: TableCache) -> Column:
    """Return `values` without those of the wrong type or out of range. An empty one stays None."""
    value_type = bytes if column in _TEXT_COLUMNS else int
    valid_range = _VALID_RANGES.get(column)
    valid_values: Column = {
        index: value
        for index, value in values.items()
        if value is None
        or (
            isinstance(value, value_type)
            and (valid_range is None or decode_bounded_number(value, valid_range) is not None)
        )
    }
    for indexes, reason in (
        (sorted(values.keys() - valid_values.keys()), "wrong type, or out of range"),
        ([index for index, value in values.items() if value is None], "it is empty"),
    ):
        if indexes:
            others = f", and so are {len(indexes) - 1:,} more in its column" if indexes[1:] else ""
            tables.report_problem(
                f"The value of {format_oid(column + indexes[0])} is ignored{others}: {reason}."
            )
    return valid_values


async def _walk_table(session: Session) -> dict[Oid, Column]:
    return dict(zip(_COLUMNS, await session.walk_columns(_COLUMNS), strict=True))


def _get_indexes(table: dict[Oid, Column], columns: Iterable[Oid] = _LABEL_COLUMNS) -> set[Oid]:
    return {index for column in columns for index in table[column] if len(index) == 1}


async def _walk_without_skips(session: Session, table: dict[Oid, Column]) -> dict[Oid, Column]:
    """Lower max-repetitions until GETBULK returns every row that GETNEXT does, or to 0."""
    if not session.uses_getbulk:
        return table
    (getnext_rows,) = await session.walk_columns([mibs.IF_DESCR], bulk=False)
    while getnext_rows.keys() - table[mibs.IF_DESCR].keys() and session.limits.max_repetitions:
        repetitions = min(
            session.limits.max_repetitions, session.limits.max_values // len(_COLUMNS)
        )
        session.limits = replace(session.limits, max_repetitions=repetitions // 2)
        table = await _walk_table(session)
    return table


def _get_name(row: _InterfaceRow) -> str:
    return decode_text(row.get(mibs.IF_NAME)) or decode_text(row.get(mibs.IF_DESCR))


def _build_interface(
    ifindex: int, row: _InterfaceRow, raw_name: str, is_name_shared: bool
) -> Interface:
    counters = _select_counters(row)
    states = {name: column for name, column in _STATE_COLUMNS.items() if column in row}
    status = decode_number(row.get(mibs.IF_OPER_STATUS))
    if_type = decode_number(row.get(mibs.IF_TYPE))
    identity_columns: list[Oid] = [
        mibs.IF_NAME if decode_text(row.get(mibs.IF_NAME)) else mibs.IF_DESCR
    ]
    if is_name_shared:
        identity_columns += [mibs.IF_DESCR, mibs.IF_PHYS_ADDRESS, mibs.IF_ALIAS]
    return Interface(
        ifindex=ifindex,
        raw_name=raw_name[:MAX_LABEL_LENGTH],
        descr=decode_text(row.get(mibs.IF_DESCR))[:MAX_LABEL_LENGTH],
        alias=decode_text(row.get(mibs.IF_ALIAS))[:MAX_LABEL_LENGTH],
        mac=format_mac(row.get(mibs.IF_PHYS_ADDRESS)),
        if_type=if_type,
        mtu=decode_number(row.get(mibs.IF_MTU)),
        status=None if status is None else int(mibs.OperStatus(status)),
        admin_status=mibs.parse_admin_status(decode_number(row.get(mibs.IF_ADMIN_STATUS))),
        speed_bps=mibs.compute_speed_bps(
            decode_number(row.get(mibs.IF_SPEED)),
            decode_number(row.get(mibs.IF_HIGH_SPEED)),
            if_type,
        ),
        duplex=mibs.parse_duplex(decode_number(row.get(mibs.DUPLEX_STATUS))),
        counters={
            name: 64 if isinstance(row[column], Counter64) else 32
            for name, column in counters.items()
        },
        objects={
            name: f"{_format_column(column)}.{ifindex}"
            for name, column in (counters | states).items()
        },
        identity={
            f"{_format_column(column)}.{ifindex}": value.hex()
            for column in identity_columns
            if isinstance(value := row.get(column), bytes)
        },
    )


def format_mac(value: Value) -> str:
    return value[:20].hex(":") if isinstance(value, bytes) else ""


def _has_number(row: _InterfaceRow, column: Oid) -> bool:
    return decode_number(row.get(column)) is not None


def _select_counters(row: _InterfaceRow) -> dict[str, Oid]:
    best: dict[str, Oid] = {}
    for name, columns in mibs.COUNTER_COLUMNS.items():
        for column in columns:
            value = row.get(column)
            # Some agents list a 64-bit counter and never increment it.
            if isinstance(value, int) and (value or name not in best):
                best[name] = column
                if value:
                    break
    for direction, column in zip(("in", "out"), mibs.NON_UNICAST_COLUMNS, strict=True):
        multicast = f"{direction}_multicast"
        broadcast = f"{direction}_broadcast"
        if best.get(multicast) == column and broadcast in best:
            multicast_columns = [
                candidate
                for candidate in mibs.COUNTER_COLUMNS[multicast]
                if _has_number(row, candidate)
            ]
            if row[best[broadcast]] and multicast_columns[0] != column:
                best[multicast] = multicast_columns[0]  # the non-unicast count was only broadcasts
            else:
                del best[broadcast]
    return best
