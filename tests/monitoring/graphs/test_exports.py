"""An export that is downloaded later has the range and figures of the page that linked to it."""

import csv
import html
import io
import json
import re
from urllib.parse import urljoin
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import pytest
from django.http import QueryDict
from PIL import Image

from monitoring.core.page_range import PageRange
from monitoring.core.serializers import format_csv_with_range
from monitoring.core.times import Window
from monitoring.sharing import shares
from tests.support.clock import MIDNIGHT


def list_export_urls(client, page_url):
    page = client.get(page_url).text
    hrefs = re.findall(r'href="([^"]+)">(?:PNG|SVG|CSV|JSON)<', page)
    return [urljoin(page_url, html.unescape(href)) for href in hrefs]


def download_files(client, urls):
    responses = {url: client.get(url) for url in urls}
    assert {response.status_code for response in responses.values()} == {200}
    return {url: response.content for url, response in responses.items()}


@pytest.fixture
def interval_s():
    return 60


@pytest.fixture
def device(harness, switch, clock, interval_s):
    """Late in an interval whose sample will overlap a live range."""
    device = harness.start_monitoring(switch, interval_s)
    harness.run_polls(polls=7)
    if interval_s % 20 and not harness.newest_end % 20:
        harness.run_polls(polls=1)  # so that the newest sample ends inside a step
    switch.ports[0].set_rates(9e9, 8e9, crc_errors=3)
    clock.advance_time(interval_s * 0.76)
    return device


@pytest.mark.parametrize("page", ["link", "device", "share"])
@pytest.mark.parametrize("query", ["from=now-15m", "from=now-1h&to=2099-01-01&tz=Asia/Kolkata"])
def test_export_downloaded_minutes_later_is_identical(harness, admin_client, device, page, query):
    link = device.ports.first().link
    share = shares.create_share(
        [shares.ShareEntry(link, "Uplink", "in", "out")], shares.ShareSettings("Physics")
    )
    path = {
        "link": link.get_absolute_url(),
        "device": device.get_absolute_url(),
        "share": f"/s/{share.token}/",
    }[page]
    urls = [url for url in list_export_urls(admin_client, f"{path}?{query}") if ".svg" not in url]
    expected_files = download_files(admin_client, urls)
    assert len(expected_files) >= 3
    harness.run_polls(polls=5)
    assert download_files(admin_client, urls) == expected_files


@pytest.mark.parametrize("interval_s", [30, 60])
def test_export_after_new_samples_has_the_figures_of_the_live_chart(harness, admin_client, device):
    path = device.ports.first().get_absolute_url()
    expected_chart = admin_client.get(f"{path}traffic.json?from=now-15m").json()
    json_url = list_export_urls(admin_client, f"{path}?from=now-15m")[3]
    harness.run_polls(polls=5)
    harness.flush_store()
    chart = admin_client.get(json_url).json()
    assert (chart["edges"], chart["gaps"]) == (expected_chart["edges"], expected_chart["gaps"])
    assert chart["lines"][0]["summary"] == pytest.approx(expected_chart["lines"][0]["summary"])
    assert chart["lines"][0]["summary"]["peak"] == pytest.approx(1e9)


def test_export_of_a_zoomed_range_has_exactly_that_range(harness, admin_client, device):
    start, end = MIDNIGHT + 3600, MIDNIGHT + 3900
    page_url = f"{device.ports.first().get_absolute_url()}?from={start}&to={end}"
    _, _, csv_url, json_url, *_ = list_export_urls(admin_client, page_url)
    response = admin_client.get(csv_url)
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert (rows[0]["from"], rows[-1]["to"]) == (
        "2027-01-04T01:00:00+00:00",
        "2027-01-04T01:05:00+00:00",
    )
    assert "-20270104T010000Z-20270104T010500Z.csv" in response["Content-Disposition"]
    assert json.loads(admin_client.get(json_url).content)["edges"][-1] == end


def test_share_snippets_and_images_stay_relative(client, device):
    entry = shares.ShareEntry(device.ports.first().link, "Uplink", "in", "out")
    page = client.get(
        f"/s/{shares.create_share([entry], shares.ShareSettings('Physics')).token}/"
    ).text
    snippets = page.partition('id="snippets"')[2]
    assert "1-traffic.csv?from=now-1d" in snippets
    assert not re.search(r"(from|to)=\d|as_of", snippets)
    assert 'src="1-traffic.svg?from=now-1d&amp;to=now&amp;' in page


@pytest.mark.parametrize("query", ["", "from=now-7d", "from=1799020800.25&to=2027-01-04T03:00"])
def test_fixed_query_parsed_later_gives_the_same_window(query):
    page_range = PageRange.from_query(QueryDict(query), MIDNIGHT + 9000.37)
    later_range = PageRange.from_query(QueryDict(page_range.fixed_query), MIDNIGHT + 99_000)
    assert later_range.window == page_range.window


def test_format_csv_with_range_appends_columns_without_moving_any():
    window = Window(MIDNIGHT, MIDNIGHT + 60)
    content = format_csv_with_range(["bytes"], [[5]], window, ZoneInfo("Europe/Zurich"))
    assert content.decode().splitlines() == [
        "bytes,from,to",
        "5,2027-01-04T01:00:00+01:00,2027-01-04T01:01:00+01:00",
    ]


@pytest.mark.parametrize("options", ["width=240", "bare=1"])
def test_image_of_any_size_holds_its_range(admin_client, device, options):
    path = f"{device.ports.first().get_absolute_url()}traffic"
    query = f"from={MIDNIGHT}&to={MIDNIGHT + 600}&{options}"
    png = Image.open(io.BytesIO(admin_client.get(f"{path}.png?{query}").content))
    svg = ElementTree.fromstring(admin_client.get(f"{path}.svg?{query}").content)
    expected_interval = "2027-01-04T00:00:00+00:00/2027-01-04T00:10:00+00:00"
    assert png.info["Description"] == svg.findtext("{*}desc") == expected_interval
