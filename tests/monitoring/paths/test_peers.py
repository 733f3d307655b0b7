import html
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from collectors.store.layout import floor_to_step
from monitoring.paths.analysis import summary
from monitoring.paths.models import Peer
from monitoring.paths.peers import client

TRACE = "203.0.113.1 198.51.100.9 198.51.100.14"


def build_feed(start, end, **changes):
    rates = [4e9] * ((end - start) // 20)
    link = {"number": 1, "label": "Backbone", "interval_s": 20, "capacity_bps": 1e10}
    link |= {"addresses": ["198.51.100.13"], "far_addresses": ["198.51.100.14"]}
    link |= {"in_bps": None, "out_bps": rates} | changes
    document = {
        "format": "peakhold-feed/1",
        "since": 0,
        "start": start,
        "step": 20,
        "links": [link],
    }
    return json.dumps(document).encode()


@pytest.fixture
def peer_server(site):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            query = parse_qs(urlsplit(self.path).query)
            server.request_count += 1
            status, body = server.build_response(*(int(query[name][0]) for name in ("from", "to")))
            self.send_response(status)
            self.send_header("Location", self.path)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.request_count = 0
    server.build_response = lambda *window: (200, build_feed(*window))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    client.add_peer("NREN", f"http://127.0.0.1:{server.server_port}/s/a-secret/")
    yield server
    server.shutdown()
    server.server_close()


def test_peer_link_is_measured_attributed_and_backfilled(peer_server, campus, clock, admin_client):
    for _ in range(5):
        client.fetch_due_feeds()
    now = clock.get_wall_time()
    report = campus.build_report(TRACE, window=(now - 86_400, now))
    assert campus.format_segments(TRACE) == ["unknown", "unknown", "NREN Backbone out measured"]
    assert (report.headroom.bottleneck.headroom_bps, report.loads[0].rates.known_s.sum()) == (
        6e9,
        86_400,
    )
    assert "from NREN" in summary.format_summary(report, None)[1]
    assert campus.format_segments("203.0.113.1 198.51.100.13") == ["unknown"] * 2
    assert "Measured by NREN" in admin_client.post("/paths/", {"trace": TRACE}, follow=True).text
    assert "a-secret" not in admin_client.get("/peers/").text + str(list(Peer.objects.values()))
    peer_server.build_response = lambda *_: (404, b"")
    clock.advance_time(7200)
    client.fetch_due_feeds()
    assert campus.format_segments(TRACE)[2] == "unknown"


@pytest.mark.parametrize(
    ("build_response", "expected_error"),
    [
        (lambda *_: (200, b"<html>"), "no feed"),
        (lambda *_: (200, b"[" * 100_000), "no feed"),
        (lambda *_: (200, b" " * (5 << 20)), "over 4 MB"),
        (lambda *_: (302, b""), "status 302"),
        (lambda *window: (200, build_feed(*window, out_bps=[1])), "requested range"),
        (lambda *window: (200, build_feed(*window, capacity_bps=-1)), "links.0.capacity_bps"),
        (lambda *window: (200, build_feed(*window).replace(b"4000000000.0", b"NaN")), "no feed"),
        (lambda *window: threading.Event().wait(0.6) or (200, b""), "could not be read"),
    ],
)
def test_peer_invalid_or_slow_response_leaves_segments_unknown(
    peer_server, campus, monkeypatch, build_response, expected_error
):
    monkeypatch.setattr(client, "TIMEOUT_S", 0.4)
    peer_server.build_response = build_response
    client.fetch_due_feeds()
    assert expected_error in Peer.objects.get().problem
    assert (campus.format_segments(TRACE), peer_server.request_count) == (["unknown"] * 3, 1)


def test_peer_capacity_changed_before_fetch_uses_capacity_at_peak(peer_server, campus, clock):
    changed_at = floor_to_step(clock.get_wall_time() - 1800, 20)

    def build_response(start, end):
        rates = [9e9 if timestamp < changed_at else 1e9 for timestamp in range(start, end, 20)]
        spans = [
            {"from": 0, "to": changed_at, "bps": 1e10},
            {"from": changed_at, "to": changed_at + 86_400, "bps": 2.5e9},
        ]
        return 200, build_feed(start, end, out_bps=rates, capacity_bps=2.5e9, capacity=spans)

    peer_server.build_response = build_response
    client.fetch_due_feeds()
    report = campus.build_report(TRACE)
    assert (
        report.loads[0].max_utilisation_percent,
        report.headroom.bottleneck.headroom_bps,
    ) == pytest.approx((90, 1e9))


def test_peer_without_capacity_history_keeps_capacity_of_earlier_fetch(peer_server, campus, clock):
    client.fetch_due_feeds()
    window = clock.get_wall_time() - 600, clock.get_wall_time() - 100
    clock.advance_time(120)
    peer_server.build_response = lambda *window: (200, build_feed(*window, capacity_bps=2.5e9))
    client.fetch_due_feeds()
    assert campus.build_report(TRACE, window=window).loads[0].max_utilisation_percent == 40


def test_peer_link_missing_from_one_response_keeps_its_samples(peer_server, campus, clock):
    client.fetch_due_feeds()
    peer_server.build_response = lambda *window: (
        200,
        build_feed(*window, number=2, far_addresses=[]),
    )
    clock.advance_time(120)
    client.fetch_due_feeds()
    assert campus.format_segments(TRACE)[2] == "NREN Backbone out measured"


def test_peer_failing_long_requests_catches_up(peer_server, clock):
    client.fetch_due_feeds()
    clock.advance_time(8 * 3600)
    peer_server.build_response = lambda start, end: (
        504 if end - start > 7200 else 200,
        build_feed(start, end),
    )
    for _ in range(20):
        clock.advance_time(60)
        client.fetch_due_feeds()
    assert Peer.objects.get().fetched_until > clock.get_wall_time() - 120


@pytest.mark.parametrize("previous_hops", ["", "203.0.113.1"])
def test_peer_router_replies_from_egress_assigns_link_once(peer_server, campus, previous_hops):
    peer_server.build_response = lambda start, end: (
        200,
        build_feed(start, end, in_bps=[1] * ((end - start) // 20)),
    )
    client.fetch_due_feeds()
    segments = campus.format_segments(f"{previous_hops} 198.51.100.13 198.51.100.14")
    assert segments[-2:] == ["unknown", "NREN Backbone out measured"]


def test_peer_export_after_next_fetch_matches_page(peer_server, admin_client, clock):
    client.fetch_due_feeds()
    clock.advance_time(50)
    page = admin_client.post("/paths/", {"trace": TRACE}, follow=True).text
    url = html.unescape(re.search(r'"([^"]+/headroom\.csv[^"]+)"', page)[1])
    expected = admin_client.get(url).content
    clock.advance_time(120)
    client.fetch_due_feeds()
    assert admin_client.get(url).content == expected


@pytest.mark.django_db(transaction=True)
def test_migration_from_format_1_keeps_peer_capacity(peer_server, campus):
    client.fetch_due_feeds()
    old_state = MigrationExecutor(connection).migrate([("paths", "0001_initial")])
    old_state.apps.get_model("paths", "PeerHour").objects.update(capacity_bps=8e9)
    call_command("migrate", verbosity=0)
    assert campus.build_report(TRACE).loads[0].max_utilisation_percent == 50
