"""Whichever files a query reads, its results equal direct arithmetic on the records."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network
from itertools import pairwise

import numpy as np
import pytest

from collectors.store.table import Grid
from flows import records
from flows.addresses import unpack_address
from flows.errors import FlowError, LimitError
from flows.query import fields, planner, ranking, top_hosts, top_ports, top_search
from flows.query.engine import Engine, QueryLimits
from flows.query.prefix_names import PrefixNames
from flows.query.sql import Sql, build_parquet_scan, format_sql
from flows.store import writer
from flows.store.store import FlowStore
from flows.store.streams import Stream, StreamRegistry
from tests.support.clock import MIDNIGHT, FakeClock
from tests.support.flows import (
    FlowHarness,
    compute_scaled_bytes,
    compute_window_fractions,
    generate_flows,
)

PARTS = [generate_flows(seed, 3000, MIDNIGHT + seed * 1200, 1500, hosts=250) for seed in range(3)]
FLOWS = records.concat_records(PARTS)


def list_addresses(side):
    halves = zip(FLOWS[f"{side}_hi"].tolist(), FLOWS[f"{side}_lo"].tolist(), strict=True)
    return [str(unpack_address(hi << 64 | lo)) for hi, lo in halves]


KEYS = {
    "srcip": list_addresses("src"),
    "dstip": list_addresses("dst"),
    "dstport": FLOWS["dst_port"].tolist(),
    "proto": FLOWS["proto"].tolist(),
    "dscp": (FLOWS["tos"] >> 2).tolist(),
    "inif": FLOWS["in_if"].tolist(),
    "srcas": [asn or None for asn in FLOWS["src_as"].tolist()],
}
FILTERS = {
    "": True,
    "port 443": (FLOWS["src_port"] == 443) | (FLOWS["dst_port"] == 443),
    "not dst port < 1024": FLOWS["dst_port"] >= 1024,
    "port 65535": (FLOWS["src_port"] == 65535) | (FLOWS["dst_port"] == 65535),
    "in if 1 and not flags AS": (FLOWS["in_if"] == 1) & (FLOWS["flags"] & 18 == 0),
    "src as > 64496": FLOWS["src_as"] > 64_496,
    "as in [4200000000]": np.maximum(FLOWS["src_as"], FLOWS["dst_as"]) == 4_200_000_000,
    "in if 2 and proto tcp": (FLOWS["in_if"] == 2) & (FLOWS["proto"] == 6),
    "host 10.1.0.2": (np.array(KEYS["srcip"]) == "10.1.0.2")
    | (np.array(KEYS["dstip"]) == "10.1.0.2"),
}


@pytest.fixture(scope="module")
def loaded_collector(tmp_path_factory):
    collector = FlowHarness(FlowStore(tmp_path_factory.mktemp("flows [*]")), FakeClock())
    collector.store_records(PARTS[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "BUSY_FLOWS_PER_S", 0)
        collector.store_records(PARTS[1])
    collector.store_records(PARTS[2], is_final=False)
    return collector


@pytest.fixture(autouse=True, params=["adding", "subtracting"])
def edge_strategy(request, monkeypatch):
    if request.param == "subtracting":
        monkeypatch.setattr(planner, "BUSY_SLOT_RECORDS", 0)


def choose_window(rng):
    step = rng.choice((1, 300))
    return sorted(MIDNIGHT + offset_s for offset_s in rng.sample(range(0, 5400, step), 2))


def sum_by_key(keys, amounts):
    sums = Counter()
    for key, amount in zip(keys, amounts, strict=True):
        sums[key] += amount
    return dict(+sums)


@pytest.mark.parametrize("seed", range(80))
def test_top_random_window_is_prorated_and_scaled(loaded_collector, seed):
    rng = random.Random(seed)
    window = choose_window(rng)
    text = rng.choice(list(FILTERS))
    by = rng.choice(list(KEYS))
    fractions = compute_window_fractions(FLOWS, *window) * FILTERS[text]
    byte_counts = compute_scaled_bytes(FLOWS) * fractions
    assert loaded_collector.query_bytes_by(by, text, *window) == pytest.approx(
        sum_by_key(KEYS[by], byte_counts), abs=1
    )
    total = loaded_collector.query_total(text, *window)
    assert (total.flows, total.bytes) == (
        (fractions > 0).sum(),
        pytest.approx(byte_counts.sum(), abs=1),
    )


@pytest.mark.parametrize("seed", range(25))
def test_series_random_window_matches_each_interval(loaded_collector, seed):
    rng = random.Random(seed)
    start, end = choose_window(rng)
    step = rng.choice((20, 60, 300, 600))
    text = rng.choice(list(FILTERS))
    edges = np.unique([start, *range(-(-start // step) * step, end + 2 * step, step)])
    flows = loaded_collector.build_query(text, edges[0], edges[-1])
    top = flows.query_top_rows(["proto"], 1, edges=edges)
    rows = top.rows
    byte_counts = compute_scaled_bytes(FLOWS) * FILTERS[text]
    is_first = FLOWS["proto"] == rows[0].key["proto"]
    expected = [
        [
            (byte_counts * compute_window_fractions(FLOWS, *pair))[mask].sum()
            for pair in pairwise(edges)
        ]
        for mask in (is_first, ~is_first)
    ]
    for timeline in {None, top.timeline}:
        series = flows.query_series(edges, ["proto"], rows, timeline=timeline)
        assert series.sums == pytest.approx(np.array(expected), abs=1)


def assert_tops_equal(actual, expected, limit):
    assert [row.key for row in actual.rows] == [row.key for row in expected.rows[:limit]]
    for actual_row, expected_row in zip(actual.rows, expected.rows, strict=False):
        assert actual_row.totals == pytest.approx(expected_row.totals)
    assert actual.total == pytest.approx(expected.total)


def test_top_hosts_shortcut_equals_full_query(loaded_collector, monkeypatch):
    monkeypatch.setattr("flows.query.top_hosts.MIN_RECORDS", 0)
    rng = random.Random(1)
    shortcut_count = 0
    for _ in range(25):
        start, end = (int(bound) for bound in choose_window(rng))
        side = rng.choice(("src", "dst"))
        limit = rng.choice((1, 5, 20))
        flows = loaded_collector.build_query(rng.choice(("", "", "exporter 192.0.2.2")), start, end)
        edges = Grid(start, end, 300).edges
        if top := top_hosts.query_top_hosts(flows, side, limit, edges[1:-1] * 1000):
            shortcut_count += 1
            assert_tops_equal(top, flows.query_top_rows(top.by, 5000), limit)
            series = flows.query_series(edges, top.by, top.rows, timeline=top.timeline)
            assert series.sums == pytest.approx(
                flows.query_series(edges, top.by, top.rows).sums, abs=1
            )
    assert shortcut_count > 15


def test_top_ports_shortcut_equals_full_query(collector, monkeypatch):
    """Port 40000 is heavy in one segment, and folded in the other."""
    monkeypatch.setattr("flows.query.top_hosts.MIN_RECORDS", 0)
    monkeypatch.setattr(writer, "BUSY_FLOWS_PER_S", 0)
    collector.store_records(PARTS[0])
    is_light = PARTS[1]["dst_port"] == 40_000
    collector.store_records(PARTS[1] | {"bytes": np.where(is_light, 1, PARTS[1]["bytes"])})
    collector.store_records(PARTS[2], is_final=False)
    for text, limit, start, end in (("", 9, 0, 5400), ("proto tcp", 7, 433, 2711)):
        flows = collector.build_query(text, MIDNIGHT + start, MIDNIGHT + end)
        edges = Grid(int(MIDNIGHT + start), int(MIDNIGHT + end), 20).edges
        top = top_ports.query_top_ports(flows, "dst", limit, edges[1:-1] * 1000)
        assert {"dstport": 40_000} in [row.key for row in top.rows]
        assert_tops_equal(top, flows.query_top_rows(top.by, 5000), limit)
        series = flows.query_series(edges, top.by, top.rows, timeline=top.timeline)
        assert series.sums == pytest.approx(flows.query_series(edges, top.by, top.rows).sums, abs=1)


@pytest.mark.parametrize(
    ("order", "bucket_bits", "buckets_per_row"),
    [("bytes", 20, 16), ("bytes", 10, 1), ("packets", 4, 1), ("flows", 12, 2)],
)
def test_top_more_groups_than_fit_in_memory_is_unchanged(
    loaded_collector, monkeypatch, order, bucket_bits, buckets_per_row
):
    flows = loaded_collector.build_query("", MIDNIGHT + 433, MIDNIGHT + 2711)
    by = ["srcip", "dstip", "srcport", "dstas"]
    expected = flows.query_top_rows(by, 30, order)
    monkeypatch.setattr(ranking, "MAX_GROUPS", 40)
    monkeypatch.setattr(ranking, "_PARTITION_COUNT", 8)
    monkeypatch.setattr(top_search, "_BUCKET_BITS", bucket_bits)
    monkeypatch.setattr(top_search, "_BUCKETS_PER_ROW", buckets_per_row)
    monkeypatch.setattr(top_search, "_MIN_CONTRAST", 1)
    assert_tops_equal(flows.query_top_rows(by, 30, order), expected, 30)


def test_top_spill_beyond_disk_limit_is_rejected(loaded_collector, monkeypatch):
    monkeypatch.setattr(ranking, "MAX_GROUPS", 40)
    monkeypatch.setattr(ranking, "_MAX_SPILL_BYTES", 1000)
    with pytest.raises(LimitError, match="memory"):
        loaded_collector.build_query().query_top_rows(["srcip", "dstip"], 1000)


def test_series_host_shortcut_equals_full_query(loaded_collector, monkeypatch):
    rng = random.Random(2)
    for _ in range(12):
        start, end = (int(bound) for bound in choose_window(rng))
        flows = loaded_collector.build_query("", start, end)
        by = [rng.choice(("srcip", "dstip"))]
        edges = Grid(start, end, rng.choice((60, 300))).edges
        rows = flows.query_top_rows(by, 3).rows
        monkeypatch.setattr("flows.query.top_hosts.MIN_RECORDS", 10**9)
        full = flows.query_series(edges, by, rows)
        monkeypatch.setattr("flows.query.top_hosts.MIN_RECORDS", 0)
        assert flows.query_series(edges, by, rows).sums == pytest.approx(full.sums, abs=1)


@pytest.mark.parametrize("field", [name for name in fields.FIELDS if name != "service"])
def test_field_filter_term_selects_its_row(loaded_collector, field):
    loaded_collector.prefix_names = PrefixNames([(ip_network("10.1.0.0/16"), 'The "old" lab')])
    text = "proto tcp" if field == "flags" else "any"
    for key, byte_counts in loaded_collector.query_bytes_by(field, text, limit=3).items():
        if key is not None:
            assert (
                loaded_collector.query_total(
                    f"{text} and {fields.FIELDS[field].format_term(key)}"
                ).bytes
                == byte_counts
            )


def test_prefix_names_overlapping_prefixes_use_longest_match(loaded_collector):
    names_by_prefix = {
        "10.0.0.0/8": "Campus",
        "10.1.0.0/16": "Physics",
        "2001:db8:1::/48": "Physics",
    }
    loaded_collector.prefix_names = PrefixNames(
        (ip_network(prefix), name) for prefix, name in names_by_prefix.items()
    )
    names = [
        "Physics"
        if address.startswith(("10.1.", "2001:db8:1:"))
        else "Campus"
        if "." in address
        else None
        for address in KEYS["srcip"]
    ]
    expected = sum_by_key(names, compute_scaled_bytes(FLOWS))
    assert loaded_collector.query_bytes_by("srcname") == pytest.approx(expected, abs=1)
    assert loaded_collector.query_total("src name campus").bytes == pytest.approx(
        expected["Campus"], abs=1
    )


def test_groupings_combined_equal_separate_queries(loaded_collector):
    groupings = [["srcip"], ["srcip", "dstip"], ["service"], ["proto"]]
    flows = loaded_collector.build_query("in if 1", MIDNIGHT + 700, MIDNIGHT + 3100)
    for by, top in zip(groupings, flows.query_groupings(groupings, 5), strict=True):
        alone = flows.query_top_rows(by, 5)
        assert [row.key for row in top.rows] == [row.key for row in alone.rows]
        assert top.rows[-1].totals == pytest.approx(alone.rows[-1].totals)
        assert top.total == pytest.approx(alone.total)


@pytest.mark.parametrize("order", ["bytes", "packets", "flows"])
@pytest.mark.parametrize("min_records", [0, 10**9])
def test_records_with_limit_are_largest_or_latest(
    loaded_collector, monkeypatch, order, min_records
):
    monkeypatch.setattr("flows.query.top_hosts.MIN_RECORDS", min_records)
    window = MIDNIGHT + 700, MIDNIGHT + 3100
    result = loaded_collector.build_query("port 443", *window).query_records(30, order)
    matching = records.select_rows(
        FLOWS, FILTERS["port 443"] & (compute_window_fractions(FLOWS, *window) > 0)
    )

    def get_sort_values(flows):
        return (
            flows["start_ms"]
            if order == "flows"
            else compute_scaled_bytes(flows | {"bytes": flows[order]})
        )

    assert get_sort_values(result).tolist() == sorted(get_sort_values(matching), reverse=True)[:30]


def test_total_unscaled_exporter_outside_window_is_not_flagged(collector):
    for seed in range(3):
        flows = generate_flows(seed, 500, MIDNIGHT + 100 + seed * 60, 60)
        flows["duration_ms"][:] = 0
        flows["stream"][:] = np.where(flows["start_ms"] < (MIDNIGHT + 105) * 1000, 4, 1)
        collector.store_records(flows)
    unscaled = Stream("192.0.2.4", "IPFIX", 0, None, 0, None, "", True, False)
    assert StreamRegistry(collector.store.catalog).get_stream_id(unscaled, 0) == 4
    assert collector.query_total("", MIDNIGHT + 100, MIDNIGHT + 900).is_unscaled
    assert not collector.query_total("", MIDNIGHT + 105, MIDNIGHT + 900).is_unscaled


def test_talkers_rollup_long_flow_light_in_first_slot_is_retained(collector):
    flows = generate_flows(0, 2000, MIDNIGHT, 250)
    flows["duration_ms"][:] = 0
    flows["bytes"][:] = 10**6
    long_flow = {"start_ms": (MIDNIGHT + 300) * 1000 - 1, "duration_ms": 200_000, "bytes": 10**9}
    for name, value in (long_flow | {"stream": 3, "src_hi": 1, "src_lo": 1}).items():
        flows[name][0] = value
    flows["in_if"][:] = 1
    flows["out_if"][:] = 1
    collector.store_records(flows)
    result = collector.query_bytes_by(
        "srcip", "in if 1", MIDNIGHT, MIDNIGHT + 600, allow_lossy=True
    )
    assert result["::1:0:0:0:1"] == pytest.approx(2048e9, rel=1e-3)


def test_engine_slow_query_times_out_and_next_succeeds(loaded_collector):
    engine = Engine(loaded_collector.store, QueryLimits(timeout_s=0.2))
    with pytest.raises(LimitError, match=r"over 0\.2 s"):
        engine.fetch_rows(Sql("SELECT sum(hash(range)) FROM range(100000000000)"))
    with pytest.raises(LimitError, match=r"over 0\.2 s"):
        sum(1 for _ in engine.iter_batches(Sql("SELECT range FROM range(100000000000)")))
    assert engine.fetch_rows(Sql("SELECT 1")) == [(1,)]


def test_engine_query_over_memory_limit_is_rejected(loaded_collector):
    engine = Engine(loaded_collector.store, QueryLimits(memory_bytes=20 << 20))
    with pytest.raises(LimitError, match="memory"):
        engine.fetch_rows(Sql("SELECT len(list(range)) FROM range(100000000)"))


def read_footer_bytes(engine):
    query = Sql("SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'OBJECT_CACHE'")
    return engine.fetch_rows(query)[0][0]


def create_symlinks(store, directory, count):
    file = next(store.segment_dir.glob("*-records.parquet"))
    for number in range(count):
        (directory / f"{number}.parquet").symlink_to(file)
        yield str(directory / f"{number}.parquet")


def test_engine_footer_cache_is_bounded_and_results_are_unchanged(loaded_collector, tmp_path):
    engine = Engine(loaded_collector.store, QueryLimits(footer_bytes=50_000))
    sizes = []
    counts = set()
    table = engine.get_lookup_table({"stream": "INT"}, [[1]])
    for path in create_symlinks(loaded_collector.store, tmp_path, 30):
        query = format_sql(
            f"SELECT count(*) FROM {{}} JOIN {table} USING (stream)", build_parquet_scan([path])
        )
        counts.add(engine.fetch_rows(query)[0][0])
        sizes.append(read_footer_bytes(engine))
    assert 0 < max(sizes) <= 50_000
    assert len(counts) == 1
    assert counts != {0}


def test_engine_running_query_survives_database_reopen(loaded_collector):
    engine = Engine(loaded_collector.store, QueryLimits(footer_bytes=-1))
    query = Sql("SELECT count(*) FROM range(50000000) WHERE hash(range) <> hash(0::BIGINT)")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(engine.fetch_rows, query)
        while not slow.done():
            assert engine.fetch_rows(Sql("SELECT 1")) == [(1,)]
    assert slow.result() == [(49_999_999,)]


def test_engine_query_over_many_files_caches_no_footers(loaded_collector, tmp_path):
    engine = Engine(loaded_collector.store, QueryLimits())
    paths = list(create_symlinks(loaded_collector.store, tmp_path, 201))
    engine.fetch_rows(format_sql("SELECT count(*) FROM {}", build_parquet_scan(paths)))
    assert read_footer_bytes(engine) == 0


def test_parse_fields_unknown_name_lists_choices():
    with pytest.raises(FlowError, match="'colour'; use srcip"):
        fields.parse_fields(["srcip,colour"])
