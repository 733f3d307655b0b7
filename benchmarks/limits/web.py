"""Forms, uploads, the API and feeds, at and beyond their limits, with bounded memory."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qs, urlencode, urlsplit

from django.conf import settings

from benchmarks import campus_site, temp_site
from benchmarks.limits import inputs
from benchmarks.limits.inputs import MAX_DURATION_S, MAX_MEMORY_BYTES, MAX_REJECTION_S, MB
from benchmarks.processes import is_healthy, run_server, wait_until
from benchmarks.results import BenchmarkResult, build_limit_result, check_result
from collectors.clock import Clock

_FEED_LINKS = 100
_FEED_S = 30  # the worker checks every 10 s, with a 15 s timeout
_LONGEST_ATTACHMENT = "<&é>\t" * 400_000
_ATTACHMENTS = 50


class _HttpClient:
    """Each method returns the response's status and text, as one string."""

    def __init__(self, port: int, cookie: str, token: str) -> None:
        csrf = secrets.token_hex(16)
        self._port = port
        self._token = token
        self._headers = {
            "Cookie": f"{cookie}; {settings.CSRF_COOKIE_NAME}={csrf}",
            "X-CSRFToken": csrf,
        }

    def get_page(self, path: str) -> str:
        return self._send_request("GET", path, b"", {})

    def post_form(self, path: str, **fields: str | list[str]) -> str:
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return self._send_request("POST", path, urlencode(fields, doseq=True).encode(), headers)

    def upload_file(self, path: str, text: str) -> str:
        head = '--edge\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n'
        headers = {"Content-Type": "multipart/form-data; boundary=edge"}
        return self._send_request("POST", path, f"{head}{text}\r\n--edge--\r\n".encode(), headers)

    def post_json(self, path: str, text: str) -> str:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self._token}"}
        return self._send_request("POST", f"/api/v1{path}", text.encode(), headers)

    def _send_request(self, method: str, path: str, body: bytes, headers: dict[str, str]) -> str:
        connection = HTTPConnection("127.0.0.1", self._port, timeout=MAX_DURATION_S)
        with suppress(ConnectionError):  # the server can reject before the body is sent
            connection.request(method, path, body, self._headers | headers)
        response = connection.getresponse()
        return f"{response.status} {response.read().decode(errors='replace')}"


def _upload_max_attachments(http_client: _HttpClient, path: str) -> str:
    return max(http_client.upload_file(path, _LONGEST_ATTACHMENT) for _ in range(_ATTACHMENTS))


_DEVICES_URL = "/devices/import/"
_PATHS_URL = "/paths/"
_NAMES_URL = "/flows/names/"
_INCIDENT_URL = "/happened/incidents/1/"
_ATTACH_URL = f"{_INCIDENT_URL}attach/"
# The request, the expected status, and part of the expected error message ("" for success).
_CASES: dict[str, tuple[Callable[[_HttpClient], str], int, str]] = {
    "upload of 200 MB": (
        lambda client: client.upload_file("/sign-in/", "x" * 200 * MB),
        413,
        "at most 6 MB",
    ),
    "request of 200 MB": (
        lambda client: client.post_json("/traces", "x" * 200 * MB),
        413,
        "at most 6 MB",
    ),
    "request of nested JSON": (
        lambda client: client.post_json("/traces", "[" * 5 * MB),
        400,
        "error",
    ),
    "form of 100,000 fields": (
        lambda client: client.post_form("/groups/new/", members=["1"] * 10**5),
        400,
        "too",
    ),
    "address of 100,000 characters": (
        lambda client: client.get_page(f"/?{'x' * 10**5}"),
        414,
        "too large",
    ),
    "filter of 500 hosts": (
        lambda client: client.get_page(
            f"/flows/top.json?filter=ip+in+[{'+'.join(inputs.generate_hosts(500))}]"
        ),
        200,
        "",
    ),
    "image of 4,000 by 2,000": (
        lambda client: client.get_page("/links/1/traffic.png?width=4000&height=2000&from=now-365d"),
        200,
        "",
    ),
    "paste of 2,000 traces": (
        lambda client: client.post_form(_PATHS_URL, trace=inputs.generate_traces(2000)),
        302,
        "",
    ),
    "paste of 2,001 traces": (
        lambda client: client.post_form(_PATHS_URL, trace=inputs.generate_traces(2001)),
        200,
        "At most",
    ),
    "paste of 5 MB": (lambda client: client.upload_file(_PATHS_URL, "x" * 5 * MB), 200, "at most"),
    "form of 20,000 prefixes": (
        lambda client: client.post_form(_NAMES_URL, prefixes=inputs.generate_prefixes(20_000)),
        302,
        "",
    ),
    "form of 100,000 prefixes": (
        lambda client: client.post_form(_NAMES_URL, prefixes=inputs.generate_prefixes(100_000)),
        200,
        "at most",
    ),
    "attachment of 3 MB": (
        lambda client: client.upload_file(_ATTACH_URL, "x" * 3 * MB),
        200,
        "at most",
    ),
    "50 of the longest attachments": (
        lambda client: _upload_max_attachments(client, _ATTACH_URL),
        302,
        "",
    ),
    "attachment 51": (lambda client: client.upload_file(_ATTACH_URL, "x"), 200, "at most"),
    "page of that incident": (lambda client: client.get_page(_INCIDENT_URL), 200, ""),
    "upload of 20,001 devices": (
        lambda client: client.upload_file(_DEVICES_URL, inputs.generate_device_list(20_001)),
        200,
        "most",
    ),
    "upload of 20,000 devices": (
        lambda client: client.upload_file(_DEVICES_URL, inputs.generate_device_list(20_000)),
        302,
        "",
    ),
}
# A peer's behaviour, and part of the expected error message ("" for success).
_PEERS = {"largest": "", "endless": "over 4 MB", "trickling": "Timeout", "nested": "no feed"}


class _PeerHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        with suppress(ConnectionError):
            for chunk in self._iter_chunks():
                self.wfile.write(chunk)

    def _iter_chunks(self) -> Iterator[bytes]:
        address = urlsplit(self.path)
        start, end = (int(parse_qs(address.query)[name][0]) for name in ("from", "to"))
        if "largest" in address.path:
            rates = [12_345_678_901] * ((end - start) // 20)
            link = {"label": "", "interval_s": 20, "capacity_bps": 1e11, "far_addresses": []}
            link |= {"addresses": inputs.generate_hosts(500), "in_bps": rates, "out_bps": rates}
            links = [link | {"number": number} for number in range(_FEED_LINKS)]
            feed = {"format": "peakhold-feed/1", "since": 0, "start": start, "step": 20}
            yield json.dumps(feed | {"links": links}).encode()
        elif "nested" in address.path:
            yield b"[" * 3 * MB
        else:
            for _ in range(1000):
                yield b" " if "trickling" in address.path else b" " * MB
                time.sleep(0.05)

    def log_message(self, *_: object) -> None:
        """Suppress the access log, which would be mixed with the results."""


def measure_limits(temp_directory: Path) -> Iterator[BenchmarkResult]:
    temp_site.create_site(temp_directory / "site", Clock())
    from django.contrib.auth.models import User

    from monitoring.accounts import api_tokens
    from monitoring.incidents.models import Incident

    campus_site.add_devices(1, 1e9)
    cookie = temp_site.create_session_cookie()
    token = api_tokens.create_token(User.objects.get(), "bench", ["view"], None)[1]
    Incident.objects.create(pk=1, title="Full", start=1e9, end=1e9 + 60, created_at=1e9)
    with run_server(prefix=["prlimit", f"--data={MAX_MEMORY_BYTES}"]) as port:
        yield from _measure_feeds()
        http_client = _HttpClient(port, cookie, token)
        for name, (send_request, status, expected_error) in _CASES.items():
            started_at = time.time()
            response = send_request(http_client)
            check_result(
                response.startswith(str(status)) and expected_error.lower() in response.lower(),
                f"{name}: {response[:300]}",
            )
            yield build_limit_result(
                name,
                "s",
                time.time() - started_at,
                MAX_REJECTION_S if expected_error else MAX_DURATION_S,
            )
        check_result(is_healthy(port), "a process has ended")


def _measure_feeds() -> Iterator[BenchmarkResult]:
    from monitoring.paths.models import Peer
    from monitoring.paths.peers import client

    pending_peers = Peer.objects.filter(fetched_from=None, problem="")
    with ThreadingHTTPServer(("127.0.0.1", 0), _PeerHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        for name, expected_error in _PEERS.items():
            peer = client.add_peer(name, f"http://127.0.0.1:{server.server_port}/{name}")
            started_at = time.time()
            wait_until(lambda: not pending_peers.exists(), f"the {name} feed", MAX_DURATION_S)
            elapsed_s = time.time() - started_at
            peer.refresh_from_db()
            is_stored = not peer.problem and peer.links.count() == _FEED_LINKS
            check_result(
                expected_error in peer.problem if expected_error else is_stored,
                f"{name}: {peer.problem}",
            )
            client.remove_peer(peer)
            yield build_limit_result(f"feed, {name}", "s", elapsed_s, _FEED_S)
        server.shutdown()
