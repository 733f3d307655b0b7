from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.flows.traffic import TrafficGenerator
from flows.store import rollups, tables, writer
from flows.store.heavy_hitters import HeavyHitterSketch
from flows.store.store import FlowStore
from flows.store.tables import SLOT_MS, STEP_MS
from tests.support.clock import MIDNIGHT


@pytest.fixture(scope="module")
def flows():
    """More than one block. Some flows start and end exactly on boundaries."""
    flows = TrafficGenerator(0).generate_flows(20_000, MIDNIGHT, MIDNIGHT + 700)
    flows["start_ms"][:300] = MIDNIGHT * 1000 + np.arange(300) % 3 * SLOT_MS
    flows["duration_ms"][:300] = np.resize([0, 1, STEP_MS, 3 * STEP_MS, 2 * SLOT_MS], 300)
    return flows


def read_rollup(store, segment, table):
    rows = pq.read_table(store.segment_dir / segment.get_file_name(table))
    return {
        name: rows[name].fill_null(False if name == "is_heavy" else 0).to_numpy()
        for name in rows.column_names
    }


def sum_window(rows, start_ms, end_ms):
    """Return the flows and the bytes of records or of rollup rows, as a query counts them."""
    starts, durations = rows["start_ms"], np.maximum(rows["duration_ms"], 1)
    overlaps = (np.minimum(starts + durations, end_ms) - np.maximum(starts, start_ms)).clip(0)
    counts = rows.get("flows", 1) + rows.get("carried", 0) * (starts <= start_ms)
    return (counts * (overlaps > 0)).sum(), (rows["bytes"] * overlaps / durations).sum()


def sum_bytes_by(rows, *names):
    sums = Counter()
    for *key, byte_count in zip(*(rows[name].tolist() for name in (*names, "bytes")), strict=True):
        sums[tuple(key)] += byte_count
    return sums


@pytest.mark.parametrize(("busy_flows_per_s", "step_ms"), [(4000, SLOT_MS), (10, STEP_MS)])
def test_rollups_final_and_folded_have_the_totals_of_each_window(
    tmp_path, monkeypatch, flows, busy_flows_per_s, step_ms
):
    monkeypatch.setattr(writer, "BUSY_FLOWS_PER_S", busy_flows_per_s)
    store = FlowStore(tmp_path)
    final = writer.write_final_segment(store, flows, 0)
    folded = writer.write_folded_segment(store, [writer.write_folded_segment(store, [final])])
    assert (final.step_ms, folded.step_ms) == (step_ms, 0)
    for segment in (final, folded):
        for table in tables.ROLLUPS:
            rows = read_rollup(store, segment, table)
            has_steps = segment is final and table in (tables.PORTS, tables.TALKERS)
            unit_ms = step_ms if has_steps else SLOT_MS
            for first, count in ((-3, 1), (-1, 2), (0, 1), (1, 1), (2, 17)):
                start_ms = MIDNIGHT * 1000 + first * unit_ms
                window = start_ms, start_ms + count * unit_ms
                assert sum_window(rows, *window) == pytest.approx(sum_window(flows, *window))


def test_rollups_keep_every_host_and_each_heavy_value(tmp_path, flows):
    flows = flows | {"start_ms": flows["start_ms"] * 0, "duration_ms": flows["duration_ms"] * 0}
    store = FlowStore(tmp_path)
    segment = writer.write_final_segment(store, flows, 0)

    def select_heavy_keys(fraction, *names):
        totals = sum_bytes_by(flows, *names[:-1])
        sums = sum_bytes_by(flows, *names)
        return {key: sums[key] for key in sums if sums[key] >= fraction * totals[key[:-1]]}

    sources = read_rollup(store, segment, tables.SOURCES)
    key = ("stream", "src_hi", "src_lo", "src_as")
    assert sum_bytes_by(sources, *key) == sum_bytes_by(flows, *key)
    stored_hosts = sum_bytes_by(sources, "stream", "src_lo", "is_heavy")
    heavy_hosts = select_heavy_keys(tables.HEAVY_HOST_FRACTION, "stream", "src_lo")
    assert heavy_hosts == {key: stored_hosts[*key, True] for key in heavy_hosts}
    assert sources["is_heavy"].sum() < 1.2 * len(heavy_hosts)

    stored_ports = sum_bytes_by(read_rollup(store, segment, tables.PORTS), "stream", "dst_port")
    heavy_ports = select_heavy_keys(tables.HEAVY_PORT_FRACTION, "stream", "dst_port")
    assert {
        key: value for key, value in heavy_ports.items() if key[1]
    }.items() <= stored_ports.items()

    key = ("stream", "in_if", "dst_lo")
    talkers = sum_bytes_by(read_rollup(store, segment, tables.TALKERS), *key)
    exact = sum_bytes_by(flows, *key)
    assert all(talkers[key] <= exact[key] for key in talkers if key[-1])
    heavy_talkers = select_heavy_keys(rollups.HEAVY_VALUE_FRACTION, *key)
    assert sum(talkers[key] for key in heavy_talkers) > 0.98 * sum(heavy_talkers.values())


@pytest.mark.parametrize("fault", ["cell", "values", "weights", "hashes"])
def test_sketch_index_or_length_out_of_range_is_refused(fault):
    sketch = HeavyHitterSketch([np.zeros(1, np.uint32)], np.ones(1), np.ones(1), 0.5)
    cells = np.array([fault == "cell"], np.uint32)
    values, weights, hashes = (
        np.zeros(int(fault != name), dtype)
        for name, dtype in (("values", "u2"), ("weights", "f8"), ("hashes", "u8"))
    )
    with pytest.raises(ValueError, match=r"cell index|1 unsigned|for 1 rows"):
        sketch.mask_heavy_rows([(cells, [values], weights)], [hashes])
