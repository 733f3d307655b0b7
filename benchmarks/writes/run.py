"""Times each route that writes, and checks that its query count is that of a small site."""

import gc
import os
import threading
import time
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks import campus_site, temp_site
from benchmarks.fleet.stored import RETENTION
from benchmarks.results import BenchmarkResult, build_limit_result, check_result, print_progress
from collectors.clock import Clock
from collectors.store.layout import DAY_S

if TYPE_CHECKING:
    from benchmarks.writes.client import TimingClient
    from monitoring.inventory.models import Device

CASES = (
    *("devices", "discovery", "links", "accounts", "session", "alerts", "channels", "paths"),
    *("shares", "incidents", "exporters"),
)
DEVICES = int(os.environ.get("BENCH_DEVICES", 1000))
_SMALL_SITE_DEVICES = 75  # the first three routers then have all their neighbours
_ROUNDS = 3  # each forgets one of four exporters
_LIMIT_MS = 300
_OTHER_LIMITS_MS = {
    # These hash a password, which is slow by design.
    "POST /sign-in/": 2000,
    "POST /password/": 4000,
    # This reads a week of samples of 60 ports.
    "POST /alerts/rules/<int:pk>/ preview of utilisation": 1000,
    # These copy every chart and two flow queries of one link, or of 50.
    "POST /happened/incidents/new/": 1000,
    "POST /happened/incidents/<int:pk>/edit/": 1000,
    "POST /happened/incidents/new/ of a device": 5000,
}
_READ_ONLY_ROUTES = {
    *("discovery/", "discovery/<int:pk>/", "people/", "audit/", "shares/", "shares/<int:pk>/")
}


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    small = _run_rounds(_build_site(temp_directory, _SMALL_SITE_DEVICES), cases)
    client = _run_rounds(_build_site(temp_directory, DEVICES), cases)
    if set(cases) == set(CASES):
        missing = _list_write_routes() - client.routes
        check_result(not missing, f"no request was sent to {sorted(missing)}")
    medians_ms = {name: float(np.median(times)) * 1000 for name, times in client.times_s.items()}
    for name in sorted(medians_ms, key=medians_ms.__getitem__, reverse=True):
        limit_ms = _OTHER_LIMITS_MS.get(name, _LIMIT_MS)
        yield build_limit_result(name, "ms", medians_ms[name], limit_ms)
    growth = {name: count - small.query_counts[name] for name, count in client.query_counts.items()}
    worst = max(growth, key=growth.__getitem__)
    print_progress(f"The query count that grows most is that of {worst}")
    yield BenchmarkResult(
        "query-growth",
        "queries",
        client.query_counts[worst],
        small.query_counts[worst],
        f"the same request with {_SMALL_SITE_DEVICES} devices",
        1,
        less_is_better=True,
    )


def _build_site(temp_directory: Path, device_count: int) -> list[Device]:
    print_progress(f"Storing {device_count * campus_site.PORTS_PER_DEVICE:,} ports, and flows")
    temp_site.create_site(temp_directory / "site", Clock(), RETENTION)
    from benchmarks.writes.scenarios import HISTORY_DEVICE_COUNT
    from config import celery

    celery.prepare_broker()  # pages queue tasks, which no worker runs
    devices = campus_site.add_devices(device_count, time.time() - 2 * DAY_S)
    rng = np.random.default_rng()
    for device in devices[:HISTORY_DEVICE_COUNT]:
        campus_site.store_history(device, range(campus_site.PORTS_PER_DEVICE + 1), 1, rng)
    campus_site.store_flows([device.host for device in devices], 1)
    return devices


def _run_rounds(devices: list[Device], cases: Sequence[str]) -> TimingClient:
    from benchmarks.writes import scenarios
    from benchmarks.writes.client import TimingClient

    client = TimingClient("bench")
    with HTTPServer(("127.0.0.1", 0), _WebhookHandler) as webhook:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        for number in range(_ROUNDS):
            gc.freeze()  # as in the web server, after its imports
            context = scenarios.Round(client, number, devices, webhook.server_port)
            for case in cases:
                scenarios.SCENARIOS[case](context)
        webhook.shutdown()
    return client


def _list_write_routes() -> set[str]:
    """Return the pages that need the permission to operate or to administer."""
    from django.urls import URLPattern, get_resolver

    from monitoring.core.permissions import Permission

    routes = set()
    patterns = list(get_resolver().url_patterns)
    for pattern in patterns:
        if not isinstance(pattern, URLPattern):
            patterns += pattern.url_patterns
        elif getattr(pattern.callback, "permission", None) in (
            Permission.OPERATE,
            Permission.ADMINISTER,
        ):
            routes.add(str(pattern.pattern))
    return routes - _READ_ONLY_ROUTES
