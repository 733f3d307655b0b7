"""Runs the same random queries against the server and nfdump, alternately."""

import json
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from http.client import HTTPConnection
from ipaddress import ip_network
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from benchmarks.flows import expected
from benchmarks.flows.archive import FILE_COUNT, FILE_S, Archive
from benchmarks.flows.expected import TopHost
from benchmarks.flows.traffic import ROUTERS, SERVICES
from benchmarks.processes import get_package_version, run_server
from benchmarks.results import BenchmarkResult, check_result, print_progress
from flows import records
from flows.addresses import get_network_bounds
from flows.records import Records

# The target, and the number of rounds.
CASES = {
    "top-sources": (20, 15),
    "host": (20, 31),
    "prefix": (20, 31),
    "port-series": (20, 15),
    "link-5min": (3, 31),
    "conversations": (5, 5),
}
_TOP_COUNT = 10
_WARM_UP = 4


class QueryCase(NamedTuple):
    start: int
    end: int
    flows: Records  # the matching flows
    sides: Sequence[str] = ("src",)
    filter: str = ""
    link: int = 0  # if set, Peakhold queries by this link ID instead of the filter


def run_queries(
    archive: Archive, cases: Sequence[str], rng: random.Random
) -> Iterator[BenchmarkResult]:
    with run_server() as port:
        runner = _QueryRunner(archive, HTTPConnection("127.0.0.1", port))
        for case in cases:
            print_progress(f"Running {case}")
            target, rounds = CASES[case]
            measure_query = (
                runner.measure_series if case == "port-series" else runner.measure_top_hosts
            )
            if case == "top-sources":  # over the whole archive, both overlap rules agree
                measure_query(QueryCase(archive.start - 3600, archive.end, archive.flows))
            times = [
                measure_query(_generate_query(case, archive, rng))
                for _ in range(rounds + min(rounds // 3, _WARM_UP))
            ]
            peakhold_ms, peer_ms = (
                statistics.median(column) * 1000 for column in zip(*times[-rounds:], strict=True)
            )
            yield BenchmarkResult(
                case,
                "ms",
                peakhold_ms,
                peer_ms,
                f"nfdump {get_package_version('nfdump')}",
                target,
                less_is_better=True,
            )


def _generate_query(case: str, archive: Archive, rng: random.Random) -> QueryCase:
    """Pick a window of 1 to 2 hours, to the second. Hosts are weighted by their flow count."""
    length_s = (
        FILE_S
        if case == "link-5min"
        else rng.randint(FILE_COUNT * FILE_S // 2, FILE_COUNT * FILE_S)
    )
    start = rng.randint(archive.start, archive.end - length_s)
    flows = archive.flows
    window = (start, start + length_s)
    row = rng.randrange(records.count_records(flows))
    if case in ("host", "prefix"):
        host = expected.format_address(flows, rng.choice(("src", "dst")), row)
        network = ip_network(
            host if case == "host" else f"{host}/{64 if ':' in host else 24}", False
        )
        matching = records.select_rows(
            flows, expected.is_within(flows, *get_network_bounds(network))
        )
        term = f"host {host}" if case == "host" else f"net {network}"
        return QueryCase(*window, matching, ("src", "dst") if case == "host" else ("src",), term)
    if case == "port-series":  # whole files, because nfdump can only total per file
        port = rng.choice([port for _, port, _ in SERVICES if port])
        matching = records.select_rows(
            flows, (flows["src_port"] == port) | (flows["dst_port"] == port)
        )
        return QueryCase(
            window[0] // FILE_S * FILE_S,
            -(-window[1] // FILE_S) * FILE_S,
            matching,
            (),
            f"port {port}",
        )
    if case == "link-5min":
        router = int(flows["stream"][row])
        ifindex = int(flows["in_if"][row])
        matching = records.select_rows(
            flows, (flows["stream"] == router) & (flows["in_if"] == ifindex)
        )
        term = f"router ip {ROUTERS[router].address} and in if {ifindex}"
        return QueryCase(*window, matching, ("src",), term, archive.links[router, ifindex])
    return QueryCase(*window, flows, ("src", "dst") if case == "conversations" else ("src",))


class _QueryRunner:
    """Each method checks both results, and returns the times of Peakhold and nfdump."""

    def __init__(self, archive: Archive, connection: HTTPConnection) -> None:
        self._archive = archive
        self._connection = connection

    def measure_top_hosts(self, query: QueryCase) -> tuple[float, float]:
        start, end, flows, sides, term, link = query
        by = ",".join(f"{side}ip" for side in sides)
        selection = {"link": link} if link else {"filter": term}
        peakhold_s, document = self._measure_request(
            "top.json", query, by=by, limit=_TOP_COUNT, **selection
        )
        expected.check_top_document(document, flows, (start, end), sides, _TOP_COUNT)

        files = self._list_files(start, end)
        input_options = ["-R", f"{files[0]}:{files[-1].rpartition('/')[2]}"]
        window = "-".join(
            f"{datetime.fromtimestamp(timestamp, UTC):%Y/%m/%d.%H:%M:%S}"
            for timestamp in (start, end)
        )
        # -s is nfdump's fastest top list for one field.
        output_options = (
            ["-A", by, "-s", "record/bytes", "-o", "fmt:%sa %da %byt"]
            if sides[1:]
            else ["-s", "srcip/bytes", "-o", "csv"]
        )
        peer_s, stdout = _measure_call(
            lambda: _run_nfdump(
                *input_options, "-t", window, "-n", str(_TOP_COUNT), *output_options, term or "any"
            )
        )
        inside = expected.compute_top_hosts(
            flows, expected.select_contained_bytes(flows, start, end), sides, _TOP_COUNT
        )
        check_result(
            expected.are_equivalent(_parse_top_hosts(stdout), inside),
            f"nfdump's top for {term!r}: {stdout} {inside}",
        )
        return peakhold_s, peer_s

    def measure_series(self, query: QueryCase) -> tuple[float, float]:
        start, end, flows, _, term, _ = query
        edges = range(start, end + 1, FILE_S)
        peakhold_s, chart = self._measure_request(
            "chart.json", query, filter=term, points=len(edges)
        )
        expected_bytes = [
            expected.prorate_bytes(flows, first, first + FILE_S).sum() for first in edges[:-1]
        ]
        check_result(
            np.allclose(np.array(chart["stack"][0]["mean"]) * FILE_S / 8, expected_bytes, 1e-9),
            f"our series of {term}",
        )

        files = self._list_files(start, end - 1)
        peer_s, stdout = _measure_call(
            lambda: [
                _run_nfdump("-r", file, "-s", "dir/bytes", "-o", "csv", term) for file in files
            ]
        )
        by_end = np.histogram(
            flows["start_ms"] + flows["duration_ms"],
            np.array(edges) * 1000 - 0.5,
            weights=expected.scale_bytes(flows),
        )
        actual_bytes = [sum(row.bytes for row in _parse_top_hosts(text)) for text in stdout]
        check_result(np.allclose(actual_bytes, by_end[0], 1e-9), f"nfdump's series of {term}")
        return peakhold_s, peer_s

    def _list_files(self, start: int, end: int) -> list[str]:
        """Return the nfcapd files that can contain the window's flows."""
        first, last = (
            max(timestamp - self._archive.start, 0) // FILE_S for timestamp in (start, end)
        )
        return list(map(str, self._archive.nfcapd_files[first : last + 1]))

    def _measure_request(self, name: str, query: QueryCase, **fields: object) -> tuple[float, Any]:
        path = f"/flows/{name}?{urlencode({'from': query.start, 'to': query.end, **fields})}"

        def read_response() -> bytes:
            self._connection.request("GET", path, headers={"Cookie": self._archive.cookie})
            return self._connection.getresponse().read()

        self._connection.close()  # the server closes idle connections
        seconds, body = _measure_call(read_response)
        check_result(
            body.startswith(b"{") and b'"error":"' not in body, f"{path} gave {body[:200]!r}"
        )
        return seconds, json.loads(body)


def _measure_call(function: Callable[[], Any]) -> tuple[float, Any]:
    started_at = time.perf_counter()
    result = function()
    return time.perf_counter() - started_at, result


def _run_nfdump(*arguments: str) -> str:
    return subprocess.check_output(
        ["/usr/bin/nfdump", "-q", "-N", "-6", *arguments], text=True, env={"TZ": "UTC"}
    )


def _parse_top_hosts(stdout: str) -> list[TopHost]:
    rows = []
    for line in stdout.splitlines():
        if line[:2] == "20" and len(cells := line.split(",")) > 9:
            rows.append(TopHost((cells[4],), float(cells[9])))
        elif len(cells := line.split()) == 3 and cells[2].isdecimal():
            rows.append(TopHost((cells[0], cells[1]), float(cells[2])))
    return sorted(rows, key=lambda row: -row.bytes)  # 1.7.1 leaves two rows unsorted
