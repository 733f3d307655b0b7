import numpy as np
import pytest

from collectors.errors import InputError
from collectors.store import backfill_rows
from collectors.store.layout import PORT
from monitoring.inventory.models import Port
from tests.support import legacy_monitors
from tests.support.legacy_monitors import DAY_S
from tests.support.samples import write_samples


@pytest.fixture
def import_file(harness, switch, peakhold):
    harness.add_device(switch)
    return lambda path, *flags: peakhold(
        "history", "import", path, "--link", "switch", "eth1", *flags, "--json"
    )["links"][0]


@pytest.mark.parametrize("as_xml", [False, True])
def test_import_rrd_uses_finest_archive_and_preserves_volume_and_peak(
    import_file, read_series, end, tmp_path, as_xml
):
    rates = legacy_monitors.generate_rates(80)[
        (end % DAY_S and DAY_S - end % DAY_S) // 300 :
    ]  # from a midnight
    start = end - len(rates) * 300
    spikes = [100, len(rates) - 9000, len(rates) - 2000, len(rates) - 7]
    rates[spikes, 0] = [9e7, 8e7, 7e7, 6e7]
    path = legacy_monitors.write_rrd(tmp_path / "old" / "a.rrd", end, rates)
    path = legacy_monitors.convert_to_xml(path) if as_xml else path
    before = path.read_bytes(), path.stat().st_mtime_ns
    assert import_file(path).items() >= {"from": start, "to": end, "outcome": "imported"}.items()
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    for points in (3, 100, 5000):
        full_range = read_series(start - DAY_S, end, points=points)
        assert full_range["total"] == pytest.approx(rates[:, 0].sum() * 300 * 8, rel=1e-8)
        assert np.nanmax(full_range["max"]) == 9e7 * 8
    for index, resolution_s in zip(spikes, (DAY_S, 7200, 1800, 300), strict=True):
        series = read_series(start + index * 300, start + index * 300 + 300)
        assert set(series["max"]) == {rates[index, 0] * 8}
        assert series["resolution_s"] == resolution_s
    newest = read_series(end - 600 * 300, end, source="out_bps", points=600)
    assert newest["mean"] == pytest.approx(rates[-600:, 1] * 8)
    assert newest["imported_ends"] == [end]
    assert np.isnan(read_series(start, end, source="in_errors")["mean"]).all()


def test_import_without_max_archive_leaves_peaks_unknown(
    import_file, read_series, end, tmp_path, admin_client
):
    averages = [archive for archive in legacy_monitors.CACTI_ARCHIVES if "AVERAGE" in archive]
    import_file(
        legacy_monitors.write_rrd(
            tmp_path / "a.rrd", end, legacy_monitors.generate_rates(10), archives=averages
        )
    )
    coarse = read_series(end - 8 * DAY_S, end - 4 * DAY_S)
    fine = read_series(end - DAY_S, end)
    assert np.isnan(coarse["max"]).all()
    assert not np.isnan(coarse["mean"]).any()
    assert (fine["max"] == fine["mean"]).all()
    link = Port.objects.get(name="eth1").link.get_absolute_url()
    query = f"?from={end - 8 * DAY_S}&to={end - 4 * DAY_S}"
    assert "its peaks are unknown" in admin_client.get(link + query).text
    assert admin_client.get(f"{link}traffic.png{query}").status_code == 200
    assert admin_client.get(f"/devices/{Port.objects.first().device_id}/{query}").status_code == 200


def test_import_cricket_coarser_max_archive_preserves_peak(import_file, read_series, end, tmp_path):
    rates = legacy_monitors.generate_rates(10)
    rates[1000, 0] = 5e7
    import_file(
        legacy_monitors.write_rrd(
            tmp_path / "a.rrd", end, rates, ("ds0", "ds1"), legacy_monitors.CRICKET_ARCHIVES
        )
    )
    spike_time = end - (len(rates) - 1000) * 300
    series = read_series(spike_time, spike_time + 300)
    assert (set(series["max"]), series["resolution_s"]) == ({4e8}, 7200)


def test_import_mrtg_log_starts_at_first_traffic(import_file, read_series, end, tmp_path):
    rates = legacy_monitors.generate_rates(0.3)
    result = import_file(
        legacy_monitors.write_mrtg_log(tmp_path / "old" / "a.log", end, rates), "--reversed"
    )
    assert (result["from"], result["to"]) == (end - len(rates) * 300, end)
    series = read_series(result["from"], end, source="out_bps", points=len(rates))
    assert series["mean"] == pytest.approx(rates[:, 0] * 8)
    assert np.isnan(read_series(end - 700 * DAY_S, end - DAY_S)["mean"]).all()


def test_import_overlapping_polled_samples_fills_only_their_gaps(
    import_file, read_series, site, end, tmp_path
):
    polled_bps = np.full(180, 5e9)
    polled_bps[60:90] = np.nan
    write_samples(site, end - 3600, owner=Port.objects.get(name="eth1").pk, in_bps=polled_bps)
    import_file(legacy_monitors.write_rrd(tmp_path / "a.rrd", end, np.full((288, 2), 1000)))
    for points in (1, 7, 5000):
        series = read_series(end - DAY_S, end, points=points)
        assert series["total"] == pytest.approx(5e9 * 3000 + 8000 * (DAY_S - 3000))
        assert series["gaps"] == []
    assert series["imported_ends"] == [end - 3600, end - 1800]


def test_import_repeated_is_unchanged_and_forget_deletes_it(
    import_file, peakhold, read_series, site, end, tmp_path
):
    path = legacy_monitors.write_rrd(tmp_path / "a.rrd", end, legacy_monitors.generate_rates(5))
    import_file(path)
    (stored,) = site.root.glob("port/*/*.npy")
    before = stored.read_bytes()
    assert [
        import_file(path)["outcome"],
        import_file(legacy_monitors.convert_to_xml(path))["outcome"],
    ] == ["unchanged"] * 2
    assert stored.read_bytes() == before
    peakhold("history", "forget", "--link", "switch", "eth1")
    assert read_series(end - DAY_S, end)["total"] == 0
    assert import_file(path.with_suffix(".xml"))["outcome"] == "imported"


def test_import_older_than_retention_retains_five_minute_rows(
    import_file, read_series, end, tmp_path
):
    end = end - 900 * DAY_S
    rates = legacy_monitors.generate_rates(1)
    import_file(legacy_monitors.write_rrd(tmp_path / "a.rrd", end, rates))
    assert read_series(end - DAY_S, end)["mean"] == pytest.approx(rates[:, 0] * 8)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"RRD\0" + bytes(500), "librrd cannot read"),
        (b"<rrd><step>300</step>", "not complete XML"),
        (b"900 1 1\n900 1 1 1 1\n600 x 1 1 1\n", "Line 3 is not a time"),
        (b"900 1 1\n600 1 1 1 1\n900 1 1 1 1\n", "Line 3 is newer"),
        (b"900 1 1\n900 0 0 0 0\n600 0 0 0 0\n", "no measurement"),
    ],
)
def test_import_invalid_file_reports_reason(import_file, tmp_path, content, reason):
    path = tmp_path / "a"
    path.write_bytes(content)
    with pytest.raises(InputError, match=reason):
        import_file(path)


@pytest.mark.parametrize("seed", range(20))
def test_subtract_spans_random_spans_leave_exact_remainder(seed):
    rng = np.random.default_rng(seed)
    (starts, ends), spans = (
        np.sort(rng.choice(200, 20, replace=False)).reshape(-1, 2).T + 1 for _ in range(2)
    )
    remaining = backfill_rows.subtract_spans(
        backfill_rows.build_rows(starts, ends, starts * 1.0, ends * 1.0), *spans
    )

    def expand_spans(starts, ends):
        return {second for span in zip(starts, ends, strict=True) for second in range(*span)}

    assert expand_spans(remaining["start"], remaining["end"]) == expand_spans(
        starts, ends
    ) - expand_spans(*spans)
    assert (remaining["mean"] == remaining["taken_from"]).all()


def test_series_damaged_import_file_still_reads_polled_samples(
    import_file, read_series, site, end, tmp_path
):
    port = Port.objects.get(name="eth1")
    write_samples(site, end, owner=port.pk, in_bps=[7] * 3)
    import_file(
        legacy_monitors.write_rrd(tmp_path / "a.rrd", end, legacy_monitors.generate_rates(1))
    )
    with open(PORT.get_backfill_path(site.root, port.pk, backfill_rows.IMPORTED), "r+b") as file:  # noqa: PTH123
        file.truncate(500)
    assert read_series(end - DAY_S, end + 60)["total"] == 7 * 60


def test_import_with_opposite_direction_is_refused_until_forgotten(
    import_file, peakhold, read_series, end, tmp_path
):
    rates = legacy_monitors.generate_rates(1)
    path = legacy_monitors.write_rrd(tmp_path / "a.rrd", end, rates)
    import_file(path)
    with pytest.raises(InputError, match="in and out swapped"):
        import_file(path, "--reversed")
    assert read_series(end - DAY_S, end, points=288)["mean"] == pytest.approx(rates[:, 0] * 8)
    peakhold("history", "forget", "--link", "switch", "eth1")
    import_file(path, "--reversed")
    assert read_series(end - DAY_S, end, points=288)["mean"] == pytest.approx(rates[:, 1] * 8)
