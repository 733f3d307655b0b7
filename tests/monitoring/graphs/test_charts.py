import csv
import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from collectors.store.layout import DAY_S, HOUR_S
from monitoring.graphs.charts.serialization import dump_chart_json, parse_chart
from monitoring.inventory.models import Binding, Link
from monitoring.timeseries.tasks import archive_five_minute_means
from tests.support.clock import MIDNIGHT
from tests.support.samples import write_samples

NAN = float("nan")
BURST_AT = MIDNIGHT + 10 * HOUR_S + 140


@pytest.fixture
def get_chart(admin_client):
    def fetch_chart(link, name="traffic", start=MIDNIGHT, end="now", **query):
        response = admin_client.get(
            f"{link.get_absolute_url()}{name}.json", {"from": start, "to": end, **query}
        )
        assert response.status_code == 200, response.text
        return response.json()

    return fetch_chart


@pytest.fixture
def burst_link(site, ports):
    """A day at 1 Gb/s, with one poll at 9 Gb/s, and an hour unmeasured."""
    in_bps = np.full(DAY_S // 20, 1e9)
    in_bps[(BURST_AT - MIDNIGHT) // 20] = 9e9
    in_bps[3600:3780] = NAN
    write_samples(
        site, MIDNIGHT, owner=ports[0].pk, in_bps=in_bps, crc_errors=(in_bps > 1e9) * 20.6
    )
    return ports[0].link


@pytest.mark.parametrize("points", [1, 7, 100, 750, 5000])
@pytest.mark.parametrize("days_before", [0, 6, 30, 364])
def test_summary_at_any_zoom_is_identical(get_chart, burst_link, points, days_before):
    line = get_chart(burst_link, start=MIDNIGHT - days_before * DAY_S, points=points)["lines"][0]
    assert max(filter(None, line["max"])) == 9e9
    assert line["summary"] | {"coverage": 0, "p95_coverage": 0} == pytest.approx(
        {
            "peak": 9e9,
            "peak_from": BURST_AT,
            "peak_to": BURST_AT + 20,
            "peak_utilisation": 0.9,
            "total": 1e9 * 23 * HOUR_S + 8e9 * 20,
            "mean": 1e9 + 8e9 * 20 / (23 * HOUR_S),
            "p95": 1e9,
            "coverage": 0,
            "p95_coverage": 0,
        }
    )
    assert line["summary"]["coverage"] == pytest.approx(23 / 24 / (days_before + 1), rel=1e-3)


def test_p95_at_any_zoom_uses_aligned_five_minute_means(site, ports, get_chart):
    means = np.random.default_rng(11).permutation(200) + 1.0
    write_samples(
        site, MIDNIGHT, owner=ports[0].pk, in_bps=np.outer(means, [15] + [0] * 14).ravel()
    )
    for points in (3, 3000):
        summary = get_chart(ports[0].link, points=points)["lines"][0]["summary"]
        assert (summary["p95"], summary["p95_coverage"]) == pytest.approx((190, 1))


def test_summary_after_tiers_expire_widens_peak_time_and_keeps_p95(
    site, ports, burst_link, get_chart
):
    for days, length_s in ((10, 300), (70, HOUR_S), (500, DAY_S)):
        archive_five_minute_means()
        write_samples(site, MIDNIGHT + days * DAY_S, owner=ports[0].pk, in_bps=[1e9])
        summary = get_chart(burst_link)["lines"][0]["summary"]
        start = BURST_AT // length_s * length_s
        assert (summary["peak"], summary["peak_from"], summary["peak_to"]) == (
            9e9,
            start,
            start + length_s,
        )
        assert summary["p95"] == 1e9


def test_link_page_with_crc_errors_shows_counts(admin_client, burst_link):
    page = admin_client.get(burst_link.get_absolute_url()).text
    assert ">412</td>" in page
    assert "the device did not answer (1 h)" in page


def test_chart_in_csv_json_and_svg_is_consistent(admin_client, burst_link, get_chart):
    spec = get_chart(burst_link, points=48)
    path = f"{burst_link.get_absolute_url()}traffic"
    rows = list(
        csv.DictReader(io.StringIO(admin_client.get(f"{path}.csv?points=48&tz=Asia/Kolkata").text))
    )
    csv_peaks = [float(row["in_bps_max"]) if row["in_bps_max"] else None for row in rows]
    assert csv_peaks == spec["lines"][0]["max"]
    assert rows[0]["from"] == "2027-01-04T05:30:00+05:30"
    assert (
        ElementTree.fromstring(admin_client.get(f"{path}.svg?width=500").content).get("width")
        == "500px"
    )


def test_parse_chart_of_serialized_chart_round_trips(get_chart, burst_link):
    record = get_chart(burst_link)
    band = {"label": "TCP/443", "mean": record["lines"][0]["mean"], "colour": 2}
    record["stack"] = [band]
    assert json.loads(dump_chart_json(parse_chart(record))) == record


@pytest.mark.parametrize("width", [240, 900, 3000])
def test_png_at_any_width_shows_same_peak(admin_client, burst_link, width):
    response = admin_client.get(
        f"{burst_link.get_absolute_url()}traffic.png?width={width}&height=232&bare=1"
    )
    pixels = np.asarray(Image.open(io.BytesIO(response.content)), int)[:, 70:]
    blue_rows = np.flatnonzero((pixels[..., 2] - pixels[..., 0] > 25).any(axis=1))
    assert blue_rows[0] == pytest.approx(
        10 + 200 * 0.1, abs=1.5
    )  # 9 of 10 Gb/s, on a plot 200 high


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("from=soon", "not a time"),
        ("tz=../etc/passwd", "not a time zone"),
        ("width=99999", "240 to 4000"),
        ("theme=x", "light or dark"),
    ],
)
def test_chart_with_invalid_query_returns_400_with_reason(admin_client, burst_link, query, reason):
    response = admin_client.get(f"{burst_link.get_absolute_url()}traffic.png?{query}")
    assert (response.status_code, reason in response.json()["error"]) == (400, True)


@pytest.mark.parametrize(
    "window",
    [
        "from=1990-01-02&to=2099-01-01",
        "from=now-1s",
        "from=2090-01-01&to=2091-01-01",
        "from=2001-01-01&to=2001-01-02",
    ],
)
def test_chart_with_extreme_window_returns_200(admin_client, burst_link, window):
    device = burst_link.port.device.get_absolute_url()
    for path in (
        burst_link.get_absolute_url(),
        device,
        f"{burst_link.get_absolute_url()}errors.png",
        f"{device}cpu.svg",
    ):
        assert admin_client.get(f"{path}?{window}").status_code == 200


def create_link(*bindings):
    link = Link.objects.create(name="Circuit")
    for port, options in bindings:
        Binding.objects.create(link=link, port=port, **options)
    return link


def test_sum_across_failover_adds_samples_instead_of_maxima(site, ports, get_chart):
    write_samples(site, MIDNIGHT, owner=ports[0].pk, in_bps=[6.7e9] * 7 + [0] * 8)
    write_samples(site, MIDNIGHT, owner=ports[1].pk, out_bps=[0] * 7 + [5.4e9] * 8)
    link = create_link((ports[0], {}), (ports[1], {"reversed": True}))
    recent_chart = get_chart(link, start="now-365d")
    assert (recent_chart["lines"][0]["summary"]["peak"], recent_chart["max_is_upper_bound"]) == (
        6.7e9,
        False,
    )
    assert recent_chart["capacity"][0]["bps"] == 2e10
    for port in ports:
        write_samples(site, MIDNIGHT + 10 * DAY_S, owner=port.pk, in_bps=[1])
    consolidated_chart = get_chart(link, start="now-365d")
    assert (
        consolidated_chart["lines"][0]["summary"]["peak"],
        consolidated_chart["max_is_upper_bound"],
    ) == (12.1e9, True)
    assert consolidated_chart["lines"][0]["summary"]["total"] == pytest.approx(
        recent_chart["lines"][0]["summary"]["total"]
    )


def test_chart_of_moved_link_excludes_old_port_traffic(site, ports, get_chart):
    moved_at = MIDNIGHT + 400
    write_samples(site, MIDNIGHT, owner=ports[0].pk, in_bps=[1] * 20 + [999] * 25)
    write_samples(site, MIDNIGHT, owner=ports[1].pk, in_bps=[888] * 20 + [2] * 25)
    link = create_link((ports[0], {"until": moved_at}), (ports[1], {"since": moved_at}))
    assert get_chart(link)["lines"][0]["max"] == [1] * 20 + [2] * 25
    for port in ports:
        write_samples(site, MIDNIGHT + 10 * DAY_S, owner=port.pk, in_bps=[1])
    assert get_chart(link, end=MIDNIGHT + 900)["lines"][0]["max"] == [1, None, 2]
