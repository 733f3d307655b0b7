"""Finds the records whose counters depend on earlier records, and replaces those counters.

They are records with running totals (RFC 5102, section 3.2.2), and the update and teardown events
of Cisco ASA's NetFlow Secure Event Logging (NSEL).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flows.decode import elements
from flows.decode.increases import REPORT, UNKNOWN_START, compute_increases
from flows.decode.optional_fields import POST_BYTES, POST_PACKETS
from flows.decode.templates import Values
from flows.decode.times import MAX_DURATION_MS, ExportHeader, decode_exporter_times
from flows.firewall_events import FirewallEvent
from flows.records import Column, Records, count_records, hash_rows
from flows.store.counters import CounterTable

# By column, the elements of which the first present one is used.
_COUNTERS = {
    "bytes": elements.BYTES,
    "packets": elements.PACKETS,
    "out_bytes": (*elements.REVERSE_BYTES, POST_BYTES),
    "out_packets": (*elements.REVERSE_PACKETS, POST_PACKETS),
}
# Values of flowEndReason: idle timeout, end of flow, forced end and lack of resources.
_FINAL_END_REASONS = (1, 3, 4, 5)
_CONNECTION_COLUMNS = ("src_hi", "src_lo", "dst_hi", "dst_lo", "src_port", "dst_port", "proto")
# A template does not say which of these are flow keys. The others have the value of the flow's
# first packet (RFC 5102, section 5), so they are constant too.
_FLOW_COLUMNS = (
    *(*_CONNECTION_COLUMNS, "tos", "in_if", "out_if", "src_as", "dst_as"),
    *("src_vlan", "in_vrf", "in_src_mac", "in_dst_mac"),
)
_FLOW_ELEMENTS = (
    *(elements.FLOW_ID, elements.OBSERVATION_POINT_ID, elements.DIRECTION),
    *(*elements.SAMPLER, elements.SEQUENCE_ID),
)
# The forms of the start time that are the same in each record of a flow.
_START_ELEMENTS = tuple(
    pair[0]
    for pair in (
        *(elements.MILLISECONDS, elements.NTP_MICRO, elements.NTP_NANO),
        *(elements.SECONDS, elements.UPTIME),
    )
)
_MAX_FLOW_AGE_MS = 365 * 86_400_000


class Sources(NamedTuple):
    """For each record, its exporter's `hash_exporter` and its observation domain."""

    exporters: Column
    domains: Column


class Reports(NamedTuple):
    flows: Records
    rows: Column  # of `flows`
    reports: Column  # a REPORT for each of `rows`


def has_reports(values: Values) -> bool:
    """Return whether records with these elements depend on earlier records."""
    counter_elements = _list_counter_elements(values)
    return _is_firewall_event(values) or not elements.TOTALS.isdisjoint(counter_elements)


def decode_reports(
    values: Values, header: ExportHeader, flows: Records, sources: Sources
) -> Reports:
    """Call it only if `has_reports`."""
    start_ms, end_ms = decode_exporter_times(values, header)
    counter_elements = _list_counter_elements(values)
    zeros = np.zeros(len(end_ms), np.uint8)
    if _is_firewall_event(values):
        events = {
            "event": flows["fw_event"],
            "connection_id": values.get(elements.FLOW_ID, zeros),
            "event_ms": end_ms,
        }
        result = build_event_reports(flows, events, start_ms, sources)
    else:
        start_values = next((values[start] for start in _START_ELEMENTS if start in values), zeros)
        keys = hash_rows(
            *(*sources, start_values),
            *(np.ma.filled(flows.get(name, zeros), 0) for name in _FLOW_COLUMNS),
            *(values.get(element, zeros) for element in _FLOW_ELEMENTS),
        )
        reports = _build_reports(flows, keys, start_ms, end_ms, sources)
        reports["is_total"] = [element in elements.TOTALS for element in counter_elements]
        reports["is_closed"] = np.isin(values.get(elements.END_REASON, zeros), _FINAL_END_REASONS)
        reports["is_closed"] |= flows.get("fw_event", zeros) == FirewallEvent.DELETED
        result = Reports(flows, np.arange(len(reports)), reports)
    result.reports["is_32_bit"] = [
        element in values and values[element].itemsize == 4 for element in counter_elements
    ]
    return result


def build_event_reports(
    flows: Records, events: Records, start_ms: Column, sources: Sources
) -> Reports:
    """`events` has the columns `event`, `connection_id` and `event_ms`.

    The creation time is not in the key: in updates, some releases give the interval's start.
    """
    keys = hash_rows(
        *sources, events["connection_id"], *(flows[name] for name in _CONNECTION_COLUMNS)
    )
    reports = _build_reports(flows, keys, start_ms, events["event_ms"], sources)
    reports["is_update"] = events["event"] == FirewallEvent.UPDATE
    reports["is_teardown"] = reports["is_closed"] = events["event"] == FirewallEvent.DELETED
    reports["is_total"] = reports["is_teardown"][:, None]
    reports["is_32_bit"] = True
    rows = np.flatnonzero(reports["is_update"] | reports["is_teardown"])
    return Reports(flows, rows, reports.take(rows))


def replace_totals(table: CounterTable, parts: Sequence[Reports], now: float) -> list[Column]:
    """Give each reported record the counters and the duration of its increase.

    Return which of each part's `flows` add nothing to earlier records.
    """
    reports = np.concatenate([part.reports.view(f"V{REPORT.itemsize}") for part in parts])
    increases = compute_increases(table, reports.view(REPORT), now)
    masks = []
    offset = 0
    for flows, rows, _ in parts:
        counters, duration_ms, is_repeated = (
            column[offset : offset + len(rows)] for column in increases
        )
        offset += len(rows)
        duration_ms = duration_ms.clip(max=MAX_DURATION_MS)
        end_ms = flows["start_ms"][rows] + flows["duration_ms"][rows]
        columns = dict(zip(_COUNTERS, counters.T, strict=True))
        columns |= {"start_ms": end_ms - duration_ms, "duration_ms": duration_ms}
        for name in columns.keys() & flows.keys():
            flows[name] = flows[name].copy()
            flows[name][rows] = columns[name]
        masks.append(np.zeros(count_records(flows), bool))
        masks[-1][rows] = is_repeated
    return masks


def _list_counter_elements(values: Values) -> list[int]:
    """Return the element that each of _COUNTERS is read from, or 0."""
    return [next(filter(values.__contains__, choices), 0) for choices in _COUNTERS.values()]


def _is_firewall_event(values: Values) -> bool:
    """Other makes also send events, but with ordinary counters."""
    has_event = not values.keys().isdisjoint(elements.FIREWALL_EVENT)
    return has_event and _list_counter_elements(values)[0] == elements.FIREWALL_BYTES


def _build_reports(
    flows: Records, keys: Column, start_ms: Column, end_ms: Column, sources: Sources
) -> Column:
    reports = np.zeros(len(keys), REPORT)
    reports["key"] = keys
    reports["exporter"] = sources.exporters
    reports["end_ms"] = end_ms
    is_plausible = (start_ms > 0) & (end_ms - start_ms < _MAX_FLOW_AGE_MS)
    reports["start_ms"] = np.where(is_plausible, start_ms, UNKNOWN_START)
    for index, name in enumerate(_COUNTERS):
        reports["counters"][:, index] = np.ma.filled(flows.get(name, 0), 0)
    reports["last_bytes"] = reports["counters"][:, 0] + reports["counters"][:, 2]
    return reports
