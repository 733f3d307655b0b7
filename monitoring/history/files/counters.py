"""Other monitors' names for the interface counters, and the series derived from them."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from collectors import mibs
from collectors.snmp.values import format_oid
from collectors.store import backfill_rows
from collectors.store.backfill_rows import BackfillRows

OCTETS = ("in_octets", "out_octets")
# In lower case, without the direction, "if", "hc" and punctuation.
_SPELLINGS = {
    "octets": "octets traffic bytes",
    "unicast": "unicast ucastpkts ucastpackets",
    "nonunicast": "nonunicast nucastpkts nucastpackets",
    "multicast": "multicast multicastpkts",
    "broadcast": "broadcast broadcastpkts",
    "discards": "discards",
    "errors": "errors",
}
_BY_NAME = {
    spelling: f"{direction}_{counter}"
    for counter, words in _SPELLINGS.items()
    for word in words.split()
    for direction in ("in", "out")
    for spelling in (direction + word, word + direction)
} | dict.fromkeys(("fcserrors", "dot3statsfcserrors"), "crc_errors")
BY_OID = {
    format_oid(column): counter
    for counter, columns in mibs.COUNTER_COLUMNS.items()
    for column in columns
} | {
    format_oid(column): f"{direction}_nonunicast"
    for direction, column in zip(("in", "out"), mibs.NON_UNICAST_COLUMNS, strict=True)
}
_CRICKET_COUNTERS = (*OCTETS, "in_errors", "out_errors", "in_unicast", "out_unicast")


def find_counter(name: str) -> str | None:
    """Return the counter for a data source name, a MIB column name or an OID, or None."""
    normalised = re.sub(r"^if(hc)?|[^a-z0-9]", "", name.lower())
    return BY_OID.get(name.lstrip(".")) or _BY_NAME.get(normalised)


def identify_counters(names: Sequence[str]) -> Sequence[str | None]:
    """Return each data source's counter. MRTG and Cricket only number them, in a default order."""
    if list(names) == [f"ds{index}" for index in range(len(names))] and len(names) in (2, 6):
        return _CRICKET_COUNTERS[: len(names)]
    return [find_counter(name) for name in names]


def scale_rows(rows: BackfillRows, factor: float) -> BackfillRows:
    rows = rows.copy()
    rows["mean"] *= factor
    rows["max"] *= factor
    return rows


def build_sources(counters: Mapping[str, BackfillRows]) -> dict[str, BackfillRows]:
    """Derive the series. As in polling, packets are only unicast if no others are known."""
    sources = {"crc_errors": counters.get("crc_errors", backfill_rows.NO_ROWS)}
    for direction in ("in", "out"):
        rows_by_counter = {
            name: counters.get(f"{direction}_{name}", backfill_rows.NO_ROWS) for name in _SPELLINGS
        }
        nonunicast = _add_rows(rows_by_counter["multicast"], rows_by_counter["broadcast"])
        legacy_nonunicast = backfill_rows.subtract_spans(
            rows_by_counter["nonunicast"], nonunicast["start"], nonunicast["end"]
        )
        nonunicast = backfill_rows.merge_rows(nonunicast, legacy_nonunicast)
        sources |= {
            f"{direction}_bps": scale_rows(rows_by_counter["octets"], 8),
            f"{direction}_pps": _add_rows(rows_by_counter["unicast"], nonunicast),
            f"{direction}_nonunicast_pps": nonunicast,
            f"{direction}_discards": rows_by_counter["discards"],
            f"{direction}_errors": rows_by_counter["errors"],
        }
    return {source: rows for source, rows in sources.items() if len(rows)}


def _add_rows(rows: BackfillRows, addend: BackfillRows) -> BackfillRows:
    """Add `addend` where it is known. Maxima that may not have coincided give an upper bound."""
    if not (len(rows) and len(addend)):
        return rows
    edges = np.unique(np.concatenate((addend["start"], addend["end"])))
    summed = backfill_rows.subtract_spans(rows, edges, edges)
    indexes = backfill_rows.find_containing_spans(addend["start"], addend["end"], summed["start"])
    overlap = summed[indexes >= 0]
    other = addend[indexes[indexes >= 0]]
    has_peak = overlap["max"] > overlap["mean"]
    other_has_peak = other["max"] > other["mean"]
    is_bound = other["max_is_bound"] | (has_peak & other_has_peak)
    overlap["max_is_bound"] |= is_bound
    overlap["mean"] += other["mean"]
    overlap["max"] += other["max"]
    np.minimum(overlap["taken_from"], other["taken_from"], out=overlap["taken_from"])
    np.maximum(overlap["taken_to"], other["taken_to"], out=overlap["taken_to"])
    summed[indexes >= 0] = overlap
    return summed
