"""A download has the figures that its page showed, and reports lost flows."""

import csv
import io
import re
from datetime import datetime
from html import unescape
from urllib.parse import urljoin

import pytest

from flows.errors import FlowError
from flows.store import checksums
from flows.store.tables import RECORDS, ROLLUPS
from monitoring.inventory.lookup import find_port
from tests.support.exporting import MB, Exporters

EXPORTER = "192.0.2.8"


@pytest.fixture
def exporters(site, collector, clock):
    return Exporters(collector, clock)


def find_link(page, file_name):
    href = re.search(rf'href="([^"]*{re.escape(file_name)}\?[^"]*)"', page.text)[1]
    return urljoin("/flows/", unescape(href))


def read_csv(response):
    return list(csv.DictReader(io.StringIO(response.text.lstrip("\ufeff"))))


@pytest.mark.parametrize("page_name", ["explorer", "talkers"])
def test_later_download_has_page_range_and_figures(
    harness, switch, exporters, admin_client, clock, page_name
):
    link = find_port(harness.start_monitoring(switch), "eth1").link
    harness.run_polls(polls=4)
    exporters.send_flow("switch", 1, 2)
    url = "/flows/" if page_name == "explorer" else f"/links/{link.pk}/talkers/"
    page = admin_client.get(url, {"from": "now-15m", "direction": "in"})
    window = page.context["flow_request"].window
    series_csv = admin_client.get(find_link(page, "chart.csv")).text
    harness.run_polls(polls=15)
    exporters.send_flow("switch", 1, 2, 600, seconds=600)  # exported late, and partly in the range
    (row,) = read_csv(admin_client.get(find_link(page, "top.csv")))
    assert list(row)[:6] == ["srcip", "flows", "bytes", "packets", "error", "is_unscaled"]
    assert int(row["bytes"]) == 60 * MB
    bounds = [datetime.fromisoformat(row[name]).timestamp() for name in ("from", "to")]
    assert bounds == [window.start, window.end]
    document = admin_client.get(find_link(page, "top.json")).json()
    assert [document["from"], document["to"], document["total"]["bytes"]] == [*bounds, 60 * MB]
    assert admin_client.get(find_link(page, "chart.csv")).text == series_csv
    assert admin_client.get(find_link(page, "chart.png")).content[1:4] == b"PNG"


def test_later_record_download_has_page_records_and_range(exporters, admin_client, clock):
    exporters.send_flow(EXPORTER, 1, 2)
    page = admin_client.get("/flows/", {"view": "records"})
    clock.advance_time(3900)
    exporters.send_flow(EXPORTER, 1, 2, 5, seconds=4000)
    (record,) = admin_client.get(find_link(page, "records.json")).json()
    assert (record["bytes"], record["to"]) == (60 * MB, page.context["flow_request"].window.end)
    (row,) = read_csv(admin_client.get(find_link(page, "records.csv")))
    assert list(row)[-2:] == ["from", "to"]
    disposition = admin_client.get(find_link(page, "records.nfcapd"))["Content-Disposition"]
    assert re.search(r"flows-\d{8}T\d{6}Z-\d{8}T\d{6}Z\.nfcapd", disposition)


def test_edited_or_expired_snapshot_url_runs_the_query(exporters, admin_client, collector):
    exporters.send_flow(EXPORTER, 1, 2)
    url = find_link(admin_client.get("/flows/"), "top.json")
    exporters.send_flow(EXPORTER, 1, 2)

    def get_bytes(url):
        return admin_client.get(url).json()["total"]["bytes"]

    assert get_bytes(url) == 60 * MB
    assert get_bytes(f"{url}&filter=any") == get_bytes(f"{url}&snapshot=no-such-id") == 120 * MB
    for path in collector.store.temp_dir.iterdir():
        path.unlink()
    assert get_bytes(url) == 120 * MB


@pytest.fixture
def two_segments(exporters, clock):
    """Returns the paths of the first segment's files, by table."""
    for megabytes in (60, 5):
        clock.advance_time(600)
        exporters.send_flow(EXPORTER, 1, 2, megabytes)
        exporters.finalise_segments()
    store = exporters.collector.store
    segment = min(store.list_segments(), key=lambda segment: segment.start_ms)
    return {
        table.name: store.segment_dir / segment.get_file_name(table)
        for table in (RECORDS, *ROLLUPS)
    }


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)


def test_lost_segment_is_reported_and_never_exact(two_segments, peakhold, admin_client):
    for path in two_segments.values():
        flip_bit(path)
    document = peakhold("flows", "query", "--json")
    assert (document["total"]["bytes"], document["total"]["error"]) == (5 * MB, None)
    assert (document["is_incomplete"], len(document["losses"])) == (True, 1)
    assert "These figures are too low" in peakhold.printed.err
    page = admin_client.get("/flows/")
    assert ("These figures are too low" in page.text, ">exact<" in page.text) == (True, False)
    assert "damaged" in page.context["chart"].gaps[0]["reason"]
    assert read_csv(admin_client.get("/flows/top.csv"))[0]["is_incomplete"].lower() == "true"


def test_damaged_rollup_gives_exact_total_from_records(two_segments, peakhold):
    flip_bit(two_segments["ports"])
    document = peakhold("flows", "query", "--json")
    assert (document["total"]["bytes"], document["total"]["error"]) == (65 * MB, 0)
    assert not document["is_incomplete"]


def test_damaged_records_keep_totals_and_mark_listings(two_segments, peakhold, admin_client):
    flip_bit(two_segments["records"])
    assert len(peakhold("flows", "records", "--json")) == 1
    assert "Records are missing" in peakhold.printed.err
    assert "Records are missing" in admin_client.get("/flows/", {"view": "records"}).text
    assert "incomplete" in admin_client.get("/flows/records.csv")["Content-Disposition"]
    assert admin_client.get("/api/v1/flows/records")["Flows-Incomplete"] == "true"
    document = peakhold("flows", "query", "--by", "srcip,dstip", "--json")
    assert (document["total"]["bytes"], document["is_incomplete"]) == (65 * MB, False)
    assert (document["is_rolled_up"], document["rows"][0]["error"]) == (True, None)


def test_query_needing_damaged_records_is_incomplete(two_segments, peakhold, tmp_path):
    flip_bit(two_segments["records"])
    document = peakhold("flows", "query", "bytes > 0", "--json")
    assert (document["total"]["bytes"], document["is_incomplete"]) == (5 * MB, True)
    assert peakhold("flows", "export", "-o", tmp_path / "flows.nfcapd", "--json")["records"] == 1
    assert "Records are missing" in peakhold.printed.err


def test_damage_with_unchanged_signature_is_quarantined(two_segments, peakhold, monkeypatch):
    path = two_segments["ports"]
    read_signature = checksums.read_signature
    signature = read_signature(str(path))
    path.write_bytes(b"PAR1" + bytes(path.stat().st_size - 4))
    monkeypatch.setattr(
        checksums,
        "read_signature",
        lambda file: signature if str(file) == str(path) else read_signature(file),
    )
    with pytest.raises(FlowError, match="quarantined"):
        peakhold("flows", "query", "--json")
    assert peakhold("flows", "query", "--json")["total"]["bytes"] == 65 * MB
