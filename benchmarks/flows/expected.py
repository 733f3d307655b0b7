"""The expected query results, computed with numpy from the flows that were sent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.flows.traffic import ROUTERS
from benchmarks.results import check_result
from flows import records
from flows.addresses import unpack_address
from flows.records import Column, Records

_RATES = np.array([router.rate for router in ROUTERS], float)


class TopHost(NamedTuple):
    addresses: tuple[str, ...]
    bytes: float


def prorate_bytes(flows: Records, start: int, end: int) -> Column:
    """Peakhold's rule: each flow's bytes, times the fraction of its duration in the window."""
    durations_ms = np.maximum(flows["duration_ms"], 1)
    overlaps_ms = np.minimum(flows["start_ms"] + durations_ms, end * 1000) - np.maximum(
        flows["start_ms"], start * 1000
    )
    return np.asarray(scale_bytes(flows) * overlaps_ms.clip(0) / durations_ms)


def select_contained_bytes(flows: Records, start: int, end: int) -> Column:
    """nfdump's rule: the bytes of flows that are entirely inside the window."""
    ends = flows["start_ms"] + flows["duration_ms"]
    return np.asarray(
        scale_bytes(flows) * ((flows["start_ms"] >= start * 1000) & (ends <= end * 1000))
    )


def scale_bytes(flows: Records) -> Column:
    return np.asarray(flows["bytes"] * _RATES[flows["stream"]])


def compute_top_hosts(
    flows: Records, octets: Column, sides: Sequence[str], count: int
) -> list[TopHost]:
    halves = [flows[f"{side}_{half}"] for side in sides for half in ("hi", "lo")]
    _, rows, group_indexes = np.unique(records.hash_rows(*halves), True, True)
    sums = np.bincount(group_indexes, octets)
    return [
        TopHost(tuple(format_address(flows, side, int(rows[index])) for side in sides), sums[index])
        for index in np.argsort(-sums)[:count]
        if sums[index]
    ]


def format_address(flows: Records, side: str, row: int) -> str:
    return str(unpack_address(int(flows[f"{side}_hi"][row]) << 64 | int(flows[f"{side}_lo"][row])))


def is_within(flows: Records, first: int, last: int) -> Column:
    """Return a mask of the flows with either address in a host or prefix's range."""
    mask = np.zeros(records.count_records(flows), bool)
    for side in ("src", "dst"):
        hi = flows[f"{side}_hi"]
        lo = flows[f"{side}_lo"]
        in_upper = (hi >= first >> 64) & (hi <= last >> 64)
        mask |= in_upper & (lo >= first % 2**64) & (lo <= last % 2**64)
    return mask


def check_top_document(
    document: dict[str, Any],
    flows: Records,
    window: tuple[int, int],
    sides: Sequence[str],
    count: int,
) -> None:
    """Check Peakhold's JSON for the top `count` hosts on `sides`, given the matching `flows`."""
    actual = [
        TopHost(tuple(row[f"{side}ip"] for side in sides), row["bytes"]) for row in document["rows"]
    ]
    octets = prorate_bytes(flows, *window)
    top_hosts = compute_top_hosts(flows, octets, sides, count)
    check_result(are_equivalent(actual, top_hosts), f"our top is {actual}, not {top_hosts}")
    total_bytes = document["total"]["bytes"]
    check_result(
        np.isclose(total_bytes, octets.sum(), 1e-9, 1),
        f"our total is {total_bytes}, not {octets.sum()}",
    )


def are_equivalent(actual: Sequence[TopHost], expected: Sequence[TopHost]) -> bool:
    """Compare top lists. Tied rows can be in either order, and either can be truncated."""
    if len(actual) != len(expected) or not np.allclose(
        [row.bytes for row in actual], [row.bytes for row in expected], 1e-9, 1
    ):
        return False
    untied = [row.addresses for row in expected if row.bytes > expected[-1].bytes + 1]
    return set(untied) <= {row.addresses for row in actual}
