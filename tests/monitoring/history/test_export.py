import csv

import numpy as np
import pyarrow.parquet as pq
import pytest

from collectors.errors import InputError
from monitoring.inventory.models import Port
from tests.support import legacy_monitors
from tests.support.legacy_monitors import DAY_S


def test_export_default_step_has_every_period_at_stored_resolution(
    harness, switch, peakhold, end, tmp_path
):
    switch.ports[0].name = "=eth1"
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=3)
    rates = legacy_monitors.generate_rates(10)[(DAY_S - end % DAY_S) // 300 :]
    peakhold(
        "history",
        "import",
        legacy_monitors.write_rrd(tmp_path / "a.rrd", end, rates),
        "--link",
        "switch",
        "=eth1",
    )
    for name in ("all.parquet", "all.csv"):
        assert peakhold("history", "export", "-o", tmp_path / name, "--json")["links"] == 2
    table = pq.read_table(tmp_path / "all.parquet").to_pylist()
    rows = [row for row in table if row["interface"] == "=eth1"]
    lengths = [(row["to"] - row["from"]).total_seconds() for row in rows]
    assert (lengths.count(300), lengths[0], lengths[-1]) == (pytest.approx(600, abs=1), 1800, 20)
    imported = [row for row in rows if row["to"].timestamp() <= end]
    assert sum(row["in_bps_mean"] * row["in_bps_known_s"] for row in imported) == pytest.approx(
        rates[:, 0].sum() * 2400
    )
    assert max(row["in_bps_max"] for row in imported) == rates[:, 0].max() * 8
    assert (rows[-1]["out_bps_mean"], rows[-1]["in_errors_mean"], rows[0]["in_errors_mean"]) == (
        pytest.approx(2e9),
        0,
        None,
    )
    csv_rows = list(csv.DictReader((tmp_path / "all.csv").read_text().splitlines()))
    assert (csv_rows[0]["interface"], csv_rows[0]["in_errors_mean"]) == ("'=eth1", "")
    assert np.allclose(
        [float(row["in_bps_mean"]) for row in csv_rows], [row["in_bps_mean"] for row in table]
    )
    daily = peakhold(
        "history",
        "export",
        "--link",
        device.name,
        "=eth1",
        "--step",
        DAY_S,
        "-o",
        tmp_path / "d.csv",
        "--json",
    )
    assert daily["rows"] in (10, 11)
    assert Port.objects.count() == 2


def test_export_invalid_arguments_report_reason(site, peakhold, tmp_path):
    for flags, reason in (
        (["a.xlsx"], "csv or .parquet"),
        (["no/a.csv"], "cannot be written"),
        (["a.csv", "--step", 7], "multiple of 20"),
    ):
        with pytest.raises(InputError, match=reason):
            peakhold("history", "export", "-o", tmp_path / flags[0], *flags[1:])
