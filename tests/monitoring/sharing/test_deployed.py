"""The demo behind a real nginx, under sub-paths and TLS; a second Peakhold; and schemathesis."""

import shutil
import subprocess
import sys
from pathlib import Path
from socket import SOCK_STREAM

import pytest
from playwright.sync_api import expect

from tests.support.server import Server, launch_chromium, open_checked_page
from tests.support.waiting import find_free_port, is_port_open, wait_until

NGINX = """daemon off; master_process off; pid {directory}/nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path {directory}/t; proxy_temp_path {directory}/t;
  fastcgi_temp_path {directory}/t; uwsgi_temp_path {directory}/t; scgi_temp_path {directory}/t;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate {directory}/cert.pem; ssl_certificate_key {directory}/key.pem;
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    proxy_set_header X-Forwarded-Proto $scheme;
    location /noc/ {{ proxy_pass http://{noc}; }}
    location /graphs/ {{ proxy_pass http://{shares}/; }}
    location = /wiki {{ default_type text/html; return 200 '<iframe src="$arg_frame"></iframe>'; }}
  }}
}}"""


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("deployed")
    port = find_free_port(SOCK_STREAM)
    origin = f"https://127.0.0.1:{port}"
    shares = f"127.0.0.1:{find_free_port(SOCK_STREAM)}"
    server = Server(
        directory,
        "--demo",
        url=origin,
        PEAKHOLD_URL=f"{origin}/noc",
        PEAKHOLD_SHARE_URL=f"{origin}/graphs",
        PEAKHOLD_SHARE_LISTEN=shares,
        PEAKHOLD_TRUSTED_PROXIES="127.0.0.1",
    )
    openssl_arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t"
    command = ["openssl", *openssl_arguments.split(), "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    (directory / "nginx.conf").write_text(
        NGINX.format(directory=directory, port=port, noc=server.address, shares=shares)
    )
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", program, "-e", "stderr", "-c", directory / "nginx.conf"]
    ) as nginx:
        wait_until(lambda: is_port_open(port))
        server.origin = origin
        server.shares = f"http://{shares}"
        yield server
        nginx.kill()
    server.stop_server()


def test_share_behind_nginx_is_readable_on_phone(deployed):
    with launch_chromium() as browser:
        with open_checked_page(browser, deployed.origin, ignore_https_errors=True) as page:
            page.goto(deployed.link)
            page.get_by_role("link", name="a burst that caused discards").click()
            page.locator("#agreement").wait_for()
            page.get_by_role("link", name="Share", exact=True).click()
            page.get_by_label("Title").fill("Physics")
            page.locator("[name=form-0-out_name]").fill("to CERN")
            page.get_by_role("button", name="Publish").click()
            url = page.locator("#snippet-page").inner_text()
            assert {(cookie["secure"], cookie["path"]) for cookie in page.context.cookies()} == {
                (True, "/noc/")
            }
            page.goto(f"{deployed.origin}/noc/api/v1/docs")
            expect(page.get_by_text("/flows/top").first).to_be_visible()
        assert url.startswith(f"{deployed.origin}/graphs/s/")
        phone = {"viewport": {"width": 375, "height": 700}, "ignore_https_errors": True}
        with open_checked_page(browser, deployed.origin, **phone) as page:
            page.goto(url, wait_until="networkidle")
            page.get_by_role("link", name="Week").click()
            expect(page.get_by_role("link", name="Week")).to_have_attribute("aria-current", "true")
            expect(page.get_by_role("row", name="to CERN")).to_contain_text("9.85 Gb/s")
            page.wait_for_function("() => document.querySelector('img').naturalWidth === 380")
            assert page.evaluate("document.documentElement.scrollWidth") == 375
            assert page.context.cookies() == []
            for private_path in ("", "devices/", "sign-in/", "api/v1/docs", "metrics", "healthz"):
                assert page.request.get(f"{deployed.origin}/graphs/{private_path}").status == 404
        page = browser.new_page(ignore_https_errors=True)
        page.goto(f"{deployed.origin}/wiki?frame={url}embed")
        expect(page.frame_locator("iframe").get_by_text("to CERN, now")).to_be_visible()


def test_path_with_peer_feed_shows_segments_as_measured(deployed, tmp_path):
    share = deployed.run_json(
        "share", "create", "--link", "border", "et-0/0/0", "--label", "To the NREN", "--feed"
    )
    trace = tmp_path / "trace"
    trace.write_text("203.0.113.9 198.51.100.1 198.51.100.14")
    subscriber = Server(tmp_path, PEAKHOLD_CHARTS="images")
    try:
        feed = share["url"].replace(f"{deployed.origin}/graphs", deployed.shares)
        assert subscriber.run_json("peer", "add", "The campus", feed)[0]["problem"] is None
        window = ("--from", "2000-01-01", "--to", "2000-01-02")
        assert subscriber.run_json("path", trace, *window)["measured_segments"] == 0
        end = int(subscriber.run_json("peer", "list")[0]["fetched_at"]) - 600
        window = ("--from", end - 3600, "--to", end)
        peer_segment, local_segment = (
            server.run_json("path", trace, *window)["segments"][1]
            for server in (subscriber, deployed)
        )
        assert (peer_segment["basis"], peer_segment["source"], peer_segment["direction"]) == (
            "measured",
            "The campus",
            "in",
        )
        assert peer_segment["mean_bps"] == pytest.approx(local_segment["mean_bps"])
    finally:
        subscriber.stop_server()


def test_api_under_schemathesis_conforms_to_schema(deployed, tmp_path):
    scopes = [argument for scope in ("view", "flows", "operate") for argument in ("--scope", scope)]
    token = deployed.run_json("token", "create", "visitor", "schemathesis", *scopes)["token"]
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_schema_conformance,ignored_auth"
    )
    result = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{deployed.url}/noc/api/v1/openapi.json", "--url", deployed.url),
            *("--header", f"Authorization: Bearer {token}", "--checks", checks),
            *("--seed", "1", "--max-examples", "15", "--phases", "examples,coverage,fuzzing"),
            # These would make the server poll or trace a randomly generated address.
            "--exclude-operation-id-regex=(add|change)_device|save_path",
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-6000:]
    assert "Traceback" not in deployed.log.read_text()
