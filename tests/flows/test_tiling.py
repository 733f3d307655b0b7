import numpy as np
import pytest

from benchmarks.flows.traffic import TrafficGenerator
from flows.records import select_rows
from flows.store import tiling


@pytest.mark.parametrize("constant_columns", [(), ("dst_lo",), ("src_lo", "dst_lo", "start_ms")])
def test_tiles_have_every_record_once_and_a_bounded_size(monkeypatch, constant_columns):
    monkeypatch.setattr(tiling, "GROUP_ROWS", 1000)
    flows = TrafficGenerator(0).generate_flows(40_000, 10**9, 2 * 10**9)
    flows |= {name: np.full_like(flows[name], 7) for name in constant_columns}
    flows["row"] = np.arange(40_000)
    tiled = dict(flows)
    tiles = tiling.sort_into_tiles(tiled)
    rows = np.concatenate([tiled["row"][tile] for tile in tiles])
    assert np.array_equal(np.sort(rows), flows["row"])
    assert all(
        np.array_equal(tiled[name], column) for name, column in select_rows(flows, rows).items()
    )
    assert max(tile.stop - tile.start for tile in tiles) <= 1500
    assert len(tiles) < 60
    if not constant_columns:
        for name in ("src_lo", "dst_lo"):
            host = flows[name][flows["src_hi"] == 0][0]
            ranges = [tiled[name][tile] for tile in tiles]
            assert sum(values.min() <= host <= values.max() for values in ranges) < len(tiles) / 3
