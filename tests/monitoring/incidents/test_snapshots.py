"""An incident contains the requested evidence, or lists what is missing."""

import html
import re
import subprocess
from urllib.parse import urlsplit

import pytest
from django.contrib.staticfiles import finders

from collectors.store.layout import DAY_S
from collectors.traces.parser import parse_trace
from flows.errors import LimitError
from monitoring.incidents import evidence_content, snapshots
from monitoring.incidents.models import Evidence, Incident
from monitoring.paths import saved_paths
from monitoring.traffic.query.request import FlowRequest
from tests.support import datagrams
from tests.support.server import launch_chromium

GBPS = 10**9


@pytest.fixture
def form_url(watch, campus, clock):
    """For two minutes in which a eth1 sends 1 Gb/s to b."""
    campus.connect_ports("a:1", "b:1")
    campus.get_port("a:1").set_rates(0, GBPS)
    campus.get_port("b:1").set_rates(GBPS)
    watch.start_monitoring()
    start = clock.get_wall_time()
    watch.run_for(120)
    return f"/happened/incidents/new/?from={start:.0f}&to={clock.get_wall_time():.0f}"


@pytest.fixture
def flows(form_url, collector, clock):
    """Twelve sources into a eth1, the first of which is 192.0.2.1."""
    rows = [
        {datagrams.SRC: f"192.0.2.{number}", datagrams.IN_IF: 1, datagrams.BYTES: 20_000 - number}
        for number in range(1, 13)
    ]
    collector.send_datagrams(
        datagrams.build_v5_datagram(clock.get_wall_time() - 30, *rows), sender="127.0.9.1"
    )


def save_incident(client, url, links="a eth1", **fields):
    return client.post(url, {"title": "Slow", "links": links, **fields}).url


def list_copied_titles(kind):
    copied = Evidence.objects.filter(kind=kind, missing_reason="")
    return list(copied.values_list("title", flat=True))


def test_incident_from_device_outage_has_device_outage_and_charts(
    form_url, watch, campus, admin_client
):
    campus.get_switch("b").set_unresponsive()
    watch.run_for(100)
    timeline = admin_client.get("/happened/?from=now-15m").text
    link = html.unescape(re.search(r'href="([^"]+)">Save as an incident', timeline)[1])
    form = admin_client.get(link, follow=True)
    url = save_incident(
        admin_client, form.redirect_chain[-1][0], form.context["form"]["links"].value()
    )
    report = admin_client.get(f"{url}report.html").text
    assert list_copied_titles("device") == ["b"]
    assert {"b eth1", "a eth1"} <= set(list_copied_titles("link"))
    assert re.search(r"Down since .*, and ongoing", report)
    assert "the device did not answer" in report
    for title in ("Response time", "CPU", "Traffic"):
        assert re.search(f'alt="[^"]*{title}[^"]* over time"', report, re.IGNORECASE)


@pytest.mark.parametrize(
    ("error", "expected"),
    [(LimitError("The query took too long."), "took too long"), (OSError(), "with OSError")],
)
def test_incident_flow_query_fails_is_noted_and_retried(
    form_url, flows, admin_client, monkeypatch, error, expected
):
    def raise_error(_request):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(FlowRequest, "query_top_rows", raise_error)
        url = save_incident(admin_client, form_url)
    for suffix in ("", "report.html"):
        assert re.search(f"{expected}.*Top flows on a eth1", admin_client.get(url + suffix).text)
    assert list_copied_titles("link") == ["a eth1"]
    for _ in range(2):
        page = admin_client.post(f"{url}retry/", follow=True).text
        assert ("Missing evidence" in page, page.count("<td>192.0.2.1</td>")) == (False, 1)
    assert "All others" in page
    assert "No outbound flows were stored" in page


def test_incident_without_exporter_notes_missing_flows(form_url, admin_client):
    assert (
        "No exporter sees this link."
        in admin_client.get(save_incident(admin_client, form_url)).text
    )


def test_incident_without_flow_permission_hides_flows(form_url, flows, admin_client, monkeypatch):
    url = save_incident(admin_client, form_url)
    monkeypatch.setattr(
        "monitoring.incidents.views.incidents.get_permissions", lambda _request: set()
    )
    page = admin_client.get(url).text
    assert ("you lack the flows permission" in page, "192.0.2.1" in page) == (True, False)


def test_incident_over_link_limit_names_rest_and_copies_on_retry(
    form_url, admin_client, monkeypatch
):
    monkeypatch.setattr(snapshots, "MAX_LINKS", 4)
    url = save_incident(admin_client, form_url, "a")
    assert len(list_copied_titles("link")) == 4
    missing_evidence = Evidence.objects.filter(kind="link").exclude(missing_reason="")
    assert len(missing_evidence) == 2
    for suffix in ("", "report.html", "samples.csv"):
        text = admin_client.get(url + suffix).content.decode()
        assert "Not copied yet" in text
        assert all(evidence.title in text for evidence in missing_evidence)
    admin_client.post(f"{url}retry/")
    assert len(list_copied_titles("link")) == 6


def test_incident_timeout_leaves_rest_for_retry(form_url, admin_client, monkeypatch, clock):
    copy_link = evidence_content.Snapshotter.copy_link

    def copy_link_slowly(snapshotter, link):
        clock.advance_time(snapshots.TIMEOUT_S + 1)
        return copy_link(snapshotter, link)

    monkeypatch.setattr(evidence_content.Snapshotter, "copy_link", copy_link_slowly)
    url = save_incident(admin_client, form_url, "a eth1\nb eth1")
    assert list_copied_titles("link") == ["a eth1"]
    assert "Not copied yet" in admin_client.get(url).text


def test_incident_saved_late_notes_coarse_rows(form_url, admin_client, harness, clock, watch):
    watch.run_for(400)
    harness.flush_store()
    clock.advance_time(10 * DAY_S)
    page = admin_client.get(save_incident(admin_client, form_url)).text
    assert "when this was copied was 5 min" in page


def test_incident_over_anomaly_limit_counts_rest(
    form_url, watch, campus, admin_client, monkeypatch
):
    monkeypatch.setattr(evidence_content, "MAX_ANOMALY_LINES", 1)
    campus.get_port("a:1").set_rates(crc_errors=5, out_discards=5, in_discards=5)
    watch.run_for(60)
    url = save_incident(admin_client, "/happened/incidents/new/?from=now-5m")
    assert "The 2 least severe of 3 anomalies are not listed." in admin_client.get(url).text


def test_incident_path_notes_route_change(form_url, admin_client, clock):
    path = saved_paths.create_path([])
    saved_paths.update_path(path, "To the lab", "", "", 0)
    for age_s, hop in ((100, "198.51.100.2"), (50, "198.51.100.9")):
        saved_paths.add_traces(
            path,
            [parse_trace(f"192.0.2.1 {hop} 203.0.113.5")],
            traced_at=clock.get_wall_time() - age_s,
        )
    page = admin_client.get(save_incident(admin_client, form_url, "", paths=[path.pk])).text
    assert ("The route changed at" in page, "198.51.100.9" in page) == (True, True)


def test_incident_submitted_twice_is_saved_once(form_url, admin_client):
    assert save_incident(admin_client, form_url) == save_incident(admin_client, form_url)
    assert list_copied_titles("link") == ["a eth1"]


def test_incident_format_1_evidence_is_not_copied_again(form_url, admin_client):
    url = save_incident(admin_client, form_url)
    Evidence.objects.update(source="")
    save_incident(admin_client, f"{url}edit/")
    assert list_copied_titles("link") == ["a eth1"]


def test_incident_format_1_path_evidence_is_not_copied_again(form_url, admin_client):
    path = saved_paths.create_path([parse_trace("192.0.2.1 203.0.113.5")])
    saved_paths.update_path(path, "Lab", "", "", 0)
    url = save_incident(admin_client, form_url, "", paths=[path.pk])
    Evidence.objects.update(source="", title="Lab, the way there")
    save_incident(admin_client, f"{url}edit/", "", paths=[path.pk])
    assert list_copied_titles("path") == ["Lab, the way there"]


def test_incident_form_relative_range_is_pinned(site, admin_client, clock):
    url = admin_client.get("/happened/incidents/new/?from=now-1h&title=Slow").url
    opened_at = clock.get_wall_time()
    clock.advance_time(600)
    assert admin_client.get(url).status_code == 200
    page = admin_client.get(save_incident(admin_client, url, "")).text
    assert Incident.objects.get().end == pytest.approx(opened_at, abs=1)
    assert "has no device, link or path" in page


def test_attachment_truncated_iperf3_is_noted_as_not_drawn(site, admin_client):
    url = save_incident(admin_client, "/happened/incidents/new/?from=now-1h", "")
    page = admin_client.post(f"{url}attach/", {"text": '{"intervals": [{"sum"'}, follow=True).text
    assert "so it is not drawn" in page


def test_print_long_attachments_pdf_has_every_line(site, admin_client, tmp_path):
    url = save_incident(admin_client, "/happened/incidents/new/?from=now-1h", "")
    expected = []
    for prefix, line_count in (("short", 40), ("long", 1100)):  # 4,000 and 110,000 characters
        lines = [f"{prefix}{number:04} {'.' * 80} end{number:04}" for number in range(line_count)]
        admin_client.post(f"{url}attach/", {"text": "\n".join(lines)})
        expected += [word for line in lines for word in line.split()[::2]]
    documents = {path: admin_client.get(path).text for path in (url, f"{url}report.html")}

    def serve_route(route):
        if (path := urlsplit(route.request.url).path) in documents:
            route.fulfill(body=documents[path], content_type="text/html")
        else:
            route.fulfill(path=finders.find(path.rpartition("/")[2]))

    with launch_chromium() as browser:
        page = browser.new_page()
        page.route("**/*", serve_route)
        for path in documents:
            page.goto(f"http://localhost{path}")
            page.pdf(path=tmp_path / "incident.pdf")
            text = subprocess.check_output(
                ["pdftotext", "-raw", tmp_path / "incident.pdf", "-"], text=True
            )
            assert re.findall(r"\b(?:short|long|end)\d{4}", text) == expected


def test_incident_exporter_sent_for_part_of_range_notes_coverage(flows, admin_client):
    url = save_incident(admin_client, "/happened/incidents/new/?from=now-6h")
    assert admin_client.get(url).text.count("Flows were sent for only") == 1
