"""`peakhold restore` of 1-full.tar.zst returns every stored item as ee9c99e did."""

import json
import re
import tomllib
from collections import defaultdict
from html.parser import HTMLParser

import pytest

from tests.formats.recorded_output import (
    EXPECTED_FILE,
    find_differences,
    read_case,
    read_document,
)
from tests.formats.restored_site import DIRECTORY, restore_full_backup

EXPECTED = json.loads(EXPECTED_FILE.read_text())
PAGES = tomllib.loads((DIRECTORY / "1-full.pages.toml").read_text())


@pytest.fixture(scope="module")
def restored_site(tmp_path_factory):
    with restore_full_backup(tmp_path_factory) as site:
        yield site


class PageText(HTMLParser):
    """A page's text, with each submitted form value in square brackets."""

    def __init__(self, html):
        super().__init__()
        self._words = []
        self.feed(html)
        self.text = " ".join(self._words)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "option" or attributes.get("type") in ("checkbox", "radio"):
            if "selected" in attributes or "checked" in attributes:
                self._words.append(f"[{attributes.get('value', 'on')}]")
        elif tag == "input" and "value" in attributes:
            self._words.append(f"[{attributes['value']}]")

    def handle_data(self, data):
        self._words += data.split()


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case.partition(" | ")[0])
def test_restore_command_or_url_returns_recorded_values(restored_site, case):
    differences = list(find_differences(EXPECTED[case], read_case(restored_site, case)))
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize("url", PAGES)
def test_restore_page_shows_stored_values(restored_site, url):
    text = PageText(restored_site.fetch_url(url).text).text
    patterns = {value: rf"(?<!\w){re.escape(value)}(?!\w)" for value in PAGES[url]}
    assert [value for value, pattern in patterns.items() if not re.search(pattern, text)] == []


def test_restore_incident_csv_has_every_sample(restored_site):
    totals = defaultdict(float)
    rows = read_document(restored_site, "/happened/incidents/1/samples.csv")
    for row in rows:
        totals[row["evidence"], row["series"]] += (row["mean"] or 0) * row["known_s"]
    assert len(rows) == 2910
    assert totals["core eth1", "out_bps"] == pytest.approx(9.5e9 * 420 + 1e9 * 180, rel=0.01)
    assert totals["core eth1", "out_discards"] == pytest.approx(2100)
    assert totals["iperf3", "iperf3_bps"] == pytest.approx(7e8 + 8e8 + 9e8)


def test_restore_map_keeps_saved_position(restored_site):
    devices = read_document(restored_site, "/map/frames.json")["devices"]
    assert [(node["x"], node["y"]) for node in devices if node["name"] == "core"] == [(120, -40)]


def test_restore_doctor_finds_no_damaged_file(restored_site):
    assert restored_site.get_file_states("branch") == ["ok"]


@pytest.mark.parametrize(
    ("user", "expected_statuses"),
    [
        ("admin", [200, 200, 200, 200, 200]),
        ("operator", [403, 200, 200, 200, 200]),
        ("viewer", [403, 403, 403, 200, 404]),
        ("project", [403, 403, 403, 403, 200]),
        (None, [302, 302, 302, 302, 302]),
    ],
)
def test_restore_session_cookie_keeps_its_role(restored_site, user, expected_statuses):
    urls = ("/people/", "/shares/", "/flows/names/", "/devices/", "/s/{groups}/")
    assert [restored_site.send_request(url, user=user).status for url in urls] == expected_statuses


@pytest.mark.parametrize(
    ("token", "expected_statuses"),
    [
        ("view", [200, 403, 403, 403]),
        ("flows", [403, 200, 403, 403]),
        ("operate", [403, 403, 200, 403]),
        ("metrics", [403, 403, 403, 200]),
        ("expired", [401, 401, 401, 401]),
    ],
)
def test_restore_api_token_keeps_its_scope(restored_site, token, expected_statuses):
    urls = ("/api/v1/devices", "/api/v1/flows/top", "/api/v1/shares", "/metrics")
    assert [
        restored_site.send_request(url, token=token).status for url in urls
    ] == expected_statuses


@pytest.mark.parametrize(
    ("url", "expected_status"),
    [
        ("/s/{link}/1-errors.json", 200),
        ("/s/{public}/1-traffic.json", 200),
        ("/s/{public}/1-errors.json", 404),
        ("/s/{revoked}/", 404),
        ("/s/{expired}/", 404),
    ],
)
def test_restore_share_url_keeps_its_access(restored_site, url, expected_status):
    assert restored_site.send_request(url, user=None).status == expected_status
