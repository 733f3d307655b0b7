"""The 95th percentile of a range whose 5-minute rows have left the RRD files."""

import csv
import io

import numpy as np
import pytest

from collectors.store import backfill_rows, mean_archive
from collectors.store.backfill import backfill_series
from collectors.store.layout import DAY_S, PORT, TRAFFIC
from collectors.store.reader import DeviceReader
from monitoring.inventory import links
from monitoring.timeseries.tasks import archive_five_minute_means
from tests.support.clock import MIDNIGHT
from tests.support.samples import write_samples

MONTH_END = MIDNIGHT + 30 * DAY_S
MONTH = {"from": MIDNIGHT, "to": MONTH_END}


def compute_p95(means):
    return np.percentile(means[~np.isnan(means)], 95, method="inverted_cdf")


@pytest.fixture
def month_bps(site, ports):
    """A month of 5-minute means, by port and direction. The first port has a gap of a day."""
    means = np.random.default_rng(5).lognormal(20, 1, (2, 2, 30 * 288))
    means[0, :, 1000:1288] = np.nan
    for port, (in_bps, out_bps) in zip(ports, means, strict=True):
        write_samples(site, MIDNIGHT, 300, owner=port.pk, in_bps=in_bps, out_bps=out_bps)
    return means


@pytest.fixture
def advance_to_day(site, ports):
    def write_sample(day):
        for port in ports:
            write_samples(site, MIDNIGHT + day * DAY_S, owner=port.pk, in_bps=[1])

    return write_sample


@pytest.fixture
def get_p95(admin_client):
    def fetch_p95(link, time_range=MONTH):
        chart = admin_client.get(f"{link.get_absolute_url()}traffic.json", time_range).json()
        return [line["summary"]["p95"] for line in chart["lines"]]

    return fetch_p95


@pytest.mark.parametrize("day", [31, 75, 100, 500, 3600])
def test_p95_of_an_old_month_is_retained_for_ports_sums_and_reports(
    admin_client, ports, month_bps, advance_to_day, get_p95, day
):
    archive_five_minute_means()
    advance_to_day(day)
    assert get_p95(ports[0].link) == pytest.approx(list(map(compute_p95, month_bps[0])), rel=5e-5)
    link = links.create_link("Both", [(ports[0], False), (ports[1], True)])
    expected_p95 = pytest.approx(
        list(map(compute_p95, month_bps[0] + month_bps[1, ::-1])), rel=5e-5
    )
    assert get_p95(link) == expected_p95
    report = admin_client.get("/reports/report.csv", MONTH | {"links": "Both"}).text
    assert [float(row["p95_bps"]) for row in csv.DictReader(io.StringIO(report))] == expected_p95


def test_p95_of_an_old_month_follows_a_moved_link(ports, month_bps, advance_to_day, get_p95):
    link = links.create_link("Circuit", [(ports[0], False)])
    links.move_link(link, ports[0], ports[1], MIDNIGHT + 10 * DAY_S + 1500)
    link.bindings.update(reversed=True)
    archive_five_minute_means()
    advance_to_day(500)
    means = np.append(month_bps[0, 1, :2885], month_bps[1, 1, 2885:])
    assert get_p95(link)[0] == pytest.approx(compute_p95(means), rel=5e-5)


def test_p95_of_an_old_month_includes_late_samples(site, ports, month_bps, advance_to_day, get_p95):
    archive_five_minute_means()
    starts = MIDNIGHT + np.arange(1000, 1288) * 300
    late_bps = np.full(288, 9e10)
    month_bps[0, 0, 1000:1288] = late_bps
    rows = {"in_bps": backfill_rows.build_rows(starts, starts + 300, late_bps, late_bps)}
    backfill_series(
        site, DeviceReader(site, ports[0].device_id), PORT, ports[0].pk, backfill_rows.LATE, rows
    )
    advance_to_day(100)
    assert get_p95(ports[0].link)[0] == pytest.approx(compute_p95(month_bps[0, 0]), rel=5e-5)


def test_p95_of_rows_that_expired_before_archiving_is_unknown(
    site, ports, month_bps, advance_to_day, get_p95
):
    advance_to_day(72)
    for path in site.root.glob("*/*/*.means"):  # as in format 1
        path.unlink()
    archive_five_minute_means()
    advance_to_day(200)
    assert get_p95(ports[1].link) == [None, None]
    last_days = MONTH | {"from": MIDNIGHT + 11 * DAY_S}
    expected_p95 = compute_p95(month_bps[1, 0, 11 * 288 :])
    assert get_p95(ports[1].link, last_days)[0] == pytest.approx(expected_p95, rel=5e-5)


def test_p95_after_a_downtime_longer_than_the_five_minute_tier_is_retained(
    ports, month_bps, advance_to_day, get_p95
):
    advance_to_day(200)
    assert get_p95(ports[0].link)[0] == pytest.approx(compute_p95(month_bps[0, 0]), rel=5e-5)


def test_p95_after_the_five_minute_tier_is_shortened_and_lengthened_is_retained(
    peakhold, ports, month_bps, get_p95
):
    expected_p95 = pytest.approx(compute_p95(month_bps[0, 0]), rel=5e-5)
    for days in (7, 100):
        peakhold("retention", "--five-minute-days", days, "--shorten")
        archive_five_minute_means()
        assert get_p95(ports[0].link)[0] == expected_p95


def test_archive_is_shortened_with_the_daily_rows_and_deleted_with_its_port(
    site, peakhold, ports, month_bps
):
    archive_five_minute_means()
    rrd_path = PORT.get_rrd_path(site.root, ports[0].pk, TRAFFIC)
    tiers = ("--five-minute-days", "--hourly-days", "--daily-days")
    peakhold("retention", *(argument for tier in tiers for argument in (tier, 10)), "--shorten")
    is_archived = mean_archive.read_archive(rrd_path, MIDNIGHT, MONTH_END).is_archived
    assert (is_archived[: 12 * 288].any(), is_archived[20 * 288 :].all()) == (False, True)
    site.delete_series([(PORT, ports[0].pk)])
    assert [path.name for path in site.root.glob("*/*/*.means")] == [f"{ports[1].pk}-traffic.means"]
