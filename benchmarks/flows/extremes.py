"""Queries by a new process on uncached files: over a month, and over a flood of unique sources."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import temp_site
from benchmarks.flows import expected
from benchmarks.flows.traffic import ROUTERS, TrafficGenerator
from benchmarks.operations.measurement import measure_command
from benchmarks.results import BenchmarkResult, build_limit_result, print_progress
from collectors.clock import Clock
from flows import records
from flows.addresses import IPV4_MAPPED, pack_address
from flows.records import Records
from flows.store import writer
from flows.store.store import FlowStore
from flows.store.streams import Stream, StreamRegistry

_MONTH_S = 30 * 86_400
_MONTH_SEGMENTS = 720
_FLOOD_S = 900
_FLOOD_SEGMENT_RECORDS = 1_000_000
_VICTIM = "198.18.0.80"
_REPEATED_SOURCES = 5
_TOP_COUNT = 10
_MAX_MB = 400


class _Query(NamedTuple):
    sides: Sequence[str]
    has_filter: bool  # on the destination of the first flow
    max_s: float


_MONTH_QUERIES = {
    "month-top-sources": _Query(["src"], False, 5),
    "month-host": _Query(["src"], True, 5),
    "month-conversations": _Query(["src", "dst"], False, 10),
}
_FLOOD_QUERIES = {
    "flood-top-sources": _Query(["src"], False, 20),
    "flood-victim": _Query(["src", "dst"], True, 20),
}
CASES = (*_MONTH_QUERIES, *_FLOOD_QUERIES)

_Generator = Callable[[TrafficGenerator, int, int], Iterator[Records]]


def run_cases(
    temp_directory: Path, cases: Sequence[str], flow_count: int, seed: int
) -> Iterator[BenchmarkResult]:
    data_sets: tuple[tuple[dict[str, _Query], _Generator, int], ...] = (
        (_MONTH_QUERIES, _generate_month, _MONTH_S),
        (_FLOOD_QUERIES, _generate_flood, _FLOOD_S),
    )
    for queries, generate_segments, length_s in data_sets:
        if selected := [case for case in queries if case in cases]:
            print_progress(f"Storing {flow_count:,} flows for {', '.join(selected)}")
            temp_site.create_site(temp_directory / "site", Clock())
            store = FlowStore(temp_directory / "site" / "flows")
            end = int(time.time())
            flows = _store_segments(
                store, generate_segments(TrafficGenerator(seed), flow_count, end)
            )
            for case in selected:
                _evict_files(store)
                yield from _measure_query(case, queries[case], flows, end - length_s + 7, end)


def _generate_month(traffic: TrafficGenerator, flow_count: int, end: int) -> Iterator[Records]:
    for span in pairwise(np.linspace(end - _MONTH_S, end, _MONTH_SEGMENTS + 1)):
        yield traffic.generate_flows(flow_count // _MONTH_SEGMENTS, *span)


def _generate_flood(traffic: TrafficGenerator, flow_count: int, end: int) -> Iterator[Records]:
    """SYNs of one size, so that all sources are tied but a few that recur in each segment."""
    segment_count = max(flow_count // _FLOOD_SEGMENT_RECORDS, 2)
    size = flow_count // segment_count
    for index, span in enumerate(pairwise(np.linspace(end - _FLOOD_S, end, segment_count + 1))):
        flows = traffic.generate_flows(size, *span)
        numbers = np.arange(index * size, (index + 1) * size, dtype=np.uint64)
        numbers[-_REPEATED_SOURCES:] = flow_count + np.arange(_REPEATED_SOURCES)
        # An odd multiplier permutes the addresses.
        flows["src_lo"] = IPV4_MAPPED | numbers * 0x9E3779B1 & 0xFFFFFFFF
        flows["start_ms"] += flows["duration_ms"]
        constants = {"dst_lo": pack_address(_VICTIM), "bytes": 40, "packets": 1, "flags": 2}
        constants |= dict.fromkeys(("stream", "duration_ms", "src_hi", "dst_hi"), 0)
        for name, value in (constants | {"proto": records.TCP, "dst_port": 80}).items():
            flows[name][:] = value
        yield flows


def _store_segments(store: FlowStore, segments: Iterator[Records]) -> Records:
    """Return all of the flows, whose `stream` is the index in ROUTERS."""
    now = time.time()
    streams = StreamRegistry(store.catalog)
    for router in ROUTERS:
        stream = Stream(router.address, "IPFIX", 0, None, 0, router.rate, "bench", True, False)
        streams.get_stream_id(stream, now)
    parts = []
    for flows in segments:
        parts.append(flows)
        stored = flows | {"stream": flows["stream"] + 1}
        store.add_segment(writer.write_final_segment(store, stored, now))
    return records.concat_records(parts)


def _evict_files(store: FlowStore) -> None:
    """Drop the segments from the page cache. The writer has synced them."""
    for path in store.segment_dir.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _measure_query(
    case: str, query: _Query, flows: Records, start: int, end: int
) -> Iterator[BenchmarkResult]:
    by = [f"{side}ip" for side in query.sides]
    arguments = ["--by", ",".join(by), "--limit", _TOP_COUNT, "--from", start, "--to", end]
    if query.has_filter:
        arguments.append(f"dst host {expected.format_address(flows, 'dst', 0)}")
        is_match = (flows["dst_hi"] == flows["dst_hi"][0]) & (flows["dst_lo"] == flows["dst_lo"][0])
        flows = records.select_rows(flows, is_match)
    measurement = measure_command("flows", "query", *map(str, arguments))
    expected.check_top_document(measurement.output, flows, (start, end), query.sides, _TOP_COUNT)
    yield build_limit_result(case, "s", measurement.elapsed_s, query.max_s)
    yield build_limit_result(f"{case}-memory", "MB", measurement.peak_mb, _MAX_MB)
