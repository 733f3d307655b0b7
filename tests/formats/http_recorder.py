"""An HTTP server that stands in for a webhook and for a peer's feed."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from urllib.parse import parse_qsl, urlsplit


def build_format_1_feed(start, end):
    """A feed of two links, with the keys that ee9c99e sends."""
    step_count = (end - start) // 20
    link = {
        "label": "North backbone",
        "interval_s": 20,
        "capacity_bps": 1e11,
        "addresses": ["198.51.100.13"],
        "far_addresses": ["198.51.100.14"],
        "in_bps": [4.1e10] * step_count,
        "out_bps": None,
    }
    return {
        "format": "peakhold-feed/1",
        "title": "Backbone",
        "since": start,
        "start": start,
        "step": 20,
        "links": [link | {"number": 1}, link | {"number": 2, "addresses": ["198.51.100.17"]}],
    }


class _Server(TCPServer):
    """Not `HTTPServer`, which sends a DNS query for its own address."""

    allow_reuse_address = True


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, json.loads(body)))
        self._send_json({})

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.requests.append((url.path, query))
        self._send_json(build_format_1_feed(int(query["from"]), int(query["to"])))

    def _send_json(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@contextmanager
def run_http_recorder(address=("127.0.0.1", 0)):
    """Yields the server. Its `requests` has each path, with the JSON body or the query."""
    with _Server(address, _Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
