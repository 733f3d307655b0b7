import os
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.flows import archive, extremes, ingest, queries
from benchmarks.processes import get_package_version
from benchmarks.results import BenchmarkResult, print_progress
from flows import records
from flows.store.compaction import run_compaction_step

CASES = (
    *queries.CASES,
    "bytes-per-flow",
    *extremes.CASES,
    *(f"ingest-{protocol}" for protocol in ingest.PROTOCOLS),
    "loss-free-rate",
)
_FLOWS = int(os.environ.get("BENCH_FLOWS", "10000000"))


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    seed = random.randrange(10**6)
    print_progress(f"The seed is {seed}")
    query_cases = [case for case in cases if case in queries.CASES]
    if query_cases or "bytes-per-flow" in cases:
        flow_archive = archive.build_archive(temp_directory, _FLOWS, seed)
        yield from queries.run_queries(flow_archive, query_cases, random.Random(seed))
        if "bytes-per-flow" in cases:
            yield _measure_bytes_per_flow(flow_archive)
        del flow_archive
    yield from extremes.run_cases(temp_directory, cases, _FLOWS, seed)
    for protocol in ingest.PROTOCOLS:
        if f"ingest-{protocol}" in cases:
            yield from ingest.measure_cost(temp_directory, protocol, seed)
    if "loss-free-rate" in cases:
        yield ingest.measure_loss_free_rate(temp_directory, seed)


def _measure_bytes_per_flow(flow_archive: archive.Archive) -> BenchmarkResult:
    """Measure finalised segments, rollups and the catalog, but not the spool."""
    store = flow_archive.store
    count = records.count_records(flow_archive.flows)
    while run_compaction_step(store, time.time(), finalise=True):
        pass
    store.delete_discarded_files(before=float("inf"))
    files = [*store.segment_dir.iterdir(), store.directory / "catalog.sqlite3"]
    peakhold_bytes, peer_bytes = (
        sum(file.stat().st_size for file in side_files) / count
        for side_files in (files, flow_archive.nfcapd_files)
    )
    return BenchmarkResult(
        "bytes-per-flow",
        "B",
        peakhold_bytes,
        peer_bytes,
        f"nfcapd {get_package_version('nfdump')}, LZ4",
        1.5,
        less_is_better=True,
    )
