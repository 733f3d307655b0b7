"""Random traffic over random trees of exporters, against what was really sent."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from collectors.store.table import Grid
from flows import records
from flows.addresses import IPV4_MAPPED
from flows.query import planner, summaries
from flows.query.duplicates import find_duplicates
from flows.query.topology import Interconnect, Network, Topology
from flows.query.volumes import Periods, query_volumes
from flows.store import writer
from flows.store.streams import Stream, StreamRegistry, list_streams
from flows.store.transit import add_transit_interfaces
from tests.support.clock import MIDNIGHT
from tests.support.flows import compute_window_fractions

DEVICE_COUNT = 5
FLOW_COUNT = 1500
LENGTH_S = 3600
EDGE_PORTS = (1, 2, 3)


def get_ifindex(neighbour):
    return 100 + neighbour


class SimulatedSite:
    """`list_points(device, in_if, start_ms)` gives the sides on which a device samples a flow."""

    def __init__(self, collector, seed, list_points, rate=1, flow_count=FLOW_COUNT):
        self.collector = collector
        rng = np.random.default_rng(seed)
        self._parents = [None, *(int(rng.integers(device)) for device in range(1, DEVICE_COUNT))]
        streams = StreamRegistry(collector.store.catalog)
        rows = []
        sent = []
        for _ in range(flow_count):
            path = self._find_path(*rng.integers(DEVICE_COUNT, size=2).tolist())
            packets = int(rng.integers(200, 2000))
            flow = {
                "src_lo": IPV4_MAPPED | 10 << 24 | int(rng.zipf(1.5) % 30 + 1),
                "start_ms": MIDNIGHT * 1000 + int(rng.integers(LENGTH_S * 1000)),
                "duration_ms": int(rng.choice([0, 900, 60_000, 700_000])),
            }
            hops = [rng.choice(EDGE_PORTS), *map(get_ifindex, path[:-1])]
            exits = [*map(get_ifindex, path[1:]), rng.choice(EDGE_PORTS)]
            is_seen = False
            for device, in_if, out_if in zip(path, hops, exits, strict=True):
                for is_egress in list_points(device, in_if, flow["start_ms"]):
                    is_seen = True
                    stream = Stream(
                        f"192.0.2.{device}", "IPFIX", 0, None, 0, rate, "", 1, is_egress
                    )
                    if samples := rng.binomial(packets, 1 / rate):
                        seen = {
                            "stream": streams.get_stream_id(stream, 0),
                            "in_if": in_if,
                            "out_if": out_if,
                        }
                        rows.append(flow | seen | {"packets": samples, "bytes": samples * 1000})
            if is_seen:
                sent.append(flow | {"bytes": packets * 1000})
        self._records = self._build_records(rows)
        self.sent = self._build_records(sent)
        links = [
            {(child, get_ifindex(parent)), (parent, get_ifindex(child))}
            for child, parent in list(enumerate(self._parents))[1:]
        ]
        topology = Topology(
            [Interconnect(frozenset(link), True) for link in links],
            components=dict.fromkeys(range(DEVICE_COUNT), 0),
        )
        devices = {f"192.0.2.{device}": device for device in range(DEVICE_COUNT)}
        self._network = Network(devices, set().union(*links), (), lambda *_: topology)
        self._streams = {row.id: row.stream for row in list_streams(collector.store.catalog)}

    @staticmethod
    def _build_records(rows):
        return records.complete_columns(
            {name: np.array([row[name] for row in rows]) for name in rows[0]}, len(rows)
        )

    def _find_path(self, source, destination):
        if source == destination:
            return [source]
        if source > destination:
            return [source, *self._find_path(self._parents[source], destination)]
        return [*self._find_path(source, self._parents[destination]), destination]

    def store_flows(self):
        """Store a third each: with format 1's rollups, with transit interfaces, and unfinalised."""
        store = self.collector.store
        parts = [records.select_rows(self._records, slice(first, None, 3)) for first in range(3)]
        store.add_segment(writer.write_final_segment(store, parts[0], 0))
        interfaces = self._network.list_exporter_interfaces(self._streams.values())
        add_transit_interfaces(store.catalog, interfaces)
        store.add_segment(writer.write_final_segment(store, parts[1], 0))
        store.add_segment(writer.write_unfinalised_segment(store, parts[2], 0, 0))
        return self

    def build_query(self, start, end):
        flows = self.collector.build_query("", start, end)
        exclusions, ambiguities = find_duplicates(
            flows.engine, flows.scales, self._network, start * 1000, end * 1000
        )
        return self.collector.build_query("", start, end, exclusions=exclusions), ambiguities

    def sum_sent(self, start, end):
        return float(self.sent["bytes"] @ compute_window_fractions(self.sent, start, end))


SAMPLING = {
    "ingress": lambda device, in_if, start_ms: [False],
    "mixed": lambda device, in_if, start_ms: [[False], [True], [False, True]][device % 3],
    "edge only": lambda device, in_if, start_ms: [False] if in_if in EDGE_PORTS else [],
    "one edge port unsampled": lambda device, in_if, start_ms: [] if in_if == 1 else [False],
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("sampling", SAMPLING)
def test_deduplication_unsampled_flows_sum_to_sent_bytes(collector, monkeypatch, sampling, seed):
    monkeypatch.setattr("flows.query.top_hosts.MIN_RECORDS", 0 if seed else 10**9)
    monkeypatch.setattr(planner, "BUSY_SLOT_RECORDS", 0 if seed else 10**9)
    site = SimulatedSite(collector, seed, SAMPLING[sampling]).store_flows()
    for start, end in ((MIDNIGHT, MIDNIGHT + 5400), (MIDNIGHT + 433, MIDNIGHT + 2711)):
        flows, ambiguities = site.build_query(start, end)
        expected = Counter()
        weights = site.sent["bytes"] * compute_window_fractions(site.sent, start, end)
        for host, byte_count in zip(site.sent["src_lo"].tolist(), weights, strict=True):
            expected[f"10.0.0.{host & 255}"] += byte_count
        top = flows.query_top_rows(["srcip"], 3)
        assert ambiguities == ()
        assert top.total.bytes == pytest.approx(expected.total(), rel=1e-6)
        assert top.total.flows == np.count_nonzero(weights)
        assert {row.key["srcip"]: row.totals.bytes for row in top.rows} == pytest.approx(
            dict(expected.most_common(3)), rel=1e-6
        )
        for step_s in (120, 600):
            edges = Grid(start, end, step_s).edges
            sums = flows.query_series(edges, ["srcip"], top.rows).sums.sum(axis=0)
            assert sums == pytest.approx([site.sum_sent(*cell) for cell in pairwise(edges)], abs=50)


@pytest.mark.parametrize("sampling", SAMPLING)
def test_deduplication_sampled_flows_are_unbiased(collector, sampling):
    site = SimulatedSite(collector, 5, SAMPLING[sampling], rate=100, flow_count=6000).store_flows()
    flows, _ = site.build_query(MIDNIGHT, MIDNIGHT + 5400)
    total = flows.query_top_rows([], 1).total
    assert total.bytes == pytest.approx(
        site.sum_sent(MIDNIGHT, MIDNIGHT + 5400), rel=2 * total.error
    )


@pytest.mark.parametrize("paused_device", range(DEVICE_COUNT))
def test_deduplication_paused_exporter_error_is_within_reported_bound(collector, paused_device):
    def list_points(device, in_if, start_ms):
        is_paused = device == paused_device and 900 <= start_ms / 1000 - MIDNIGHT < 2700
        return [] if is_paused else [False]

    site = SimulatedSite(collector, 1, list_points).store_flows()
    flows, ambiguities = site.build_query(MIDNIGHT, MIDNIGHT + 5400)
    sent_bytes = site.sum_sent(MIDNIGHT, MIDNIGHT + 5400)
    excess = flows.query_top_rows([], 1).total.bytes - sent_bytes
    bound = sum(ambiguity.max_bytes for ambiguity in ambiguities)
    assert -0.001 * sent_bytes <= excess <= bound + 0.001 * sent_bytes


def test_volumes_cached_summaries_match_records_and_follow_new_segments(collector, monkeypatch):
    site = SimulatedSite(collector, 0, SAMPLING["ingress"], flow_count=200).store_flows()
    flows = collector.build_query()
    summarise_reads = summaries.summarise_reads
    file_counts = []

    def count_files(engine, reads, edges_ms):
        file_counts[-1] += sum(len(read.paths) for read in reads)
        return summarise_reads(engine, reads, edges_ms)

    monkeypatch.setattr(summaries, "summarise_reads", count_files)

    def compare_volumes(start_s, end_s):
        file_counts.append(0)
        periods = Periods.from_range((MIDNIGHT + start_s) * 1000, (MIDNIGHT + end_s) * 1000, ())
        volumes = query_volumes(flows.engine, flows.scales, periods, 0)
        expected = collector.build_query("", MIDNIGHT + start_s, MIDNIGHT + end_s).query_series(
            periods.edges_ms // 1000
        )
        period_bytes = np.bincount(volumes["period"], volumes["bytes"])
        assert period_bytes == pytest.approx(expected.sums[0])
        return period_bytes.sum()

    compare_volumes(900, 1800)
    total_bytes = compare_volumes(0, 3000)
    compare_volumes(600, 2400)
    site.store_flows()
    assert compare_volumes(0, 3000) == pytest.approx(2 * total_bytes)
    assert file_counts == [3, 0, 0, 3]
