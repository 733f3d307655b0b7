"""The main job, with real processes: an installed wheel, snmpd, RRD files and a browser."""

import shutil
import stat
import subprocess
import sys
import sysconfig
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from build_extensions import RUNTIME_MODULE, find_sources
from tests.support.server import Server, launch_chromium, open_checked_page
from tests.support.snmpd import COMMUNITY
from tests.support.waiting import wait_until

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--outdir", directory]
    subprocess.run([*build, "--sdist", CHECKOUT], check=True, capture_output=True)
    shutil.unpack_archive(next(directory.glob("*.tar.gz")), directory / "sdist", filter="data")
    [source] = (directory / "sdist").iterdir()
    # The cache is keyed by the sources, so a file that the sdist lacks still fails the build.
    shutil.copytree(CHECKOUT / "build/extensions", source / "build/extensions")
    subprocess.run([*build, "--wheel", source], check=True, capture_output=True)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="module")
def server(wheel, tmp_path_factory):
    """Runs from the wheel, outside the checkout. Only the dependencies are shared."""
    directory = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory / "venv"], check=True)
    install = ["--python", directory / "venv/bin/python", "install", "--quiet", "--no-deps", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    packages = next(directory.glob("venv/lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    server = Server(
        directory,
        program=directory / "venv/bin/peakhold",
        is_migrated=False,
        PEAKHOLD_CHARTS="images",
    )
    yield server
    server.stop_server()


def test_wheel_contains_templates_and_bindings_but_no_highcharts(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"templates/base.html", "monitoring/static/peakhold.css"} < set(names)
    modules = {name.partition(".")[0] for name in names if name.endswith(".so")}
    compiled = {name.replace(".", "/") for name in [*find_sources(), RUNTIME_MODULE]}
    assert modules == {"collectors/snmp/_netsnmp", "collectors/store/_librrd", *compiled}
    assert not [
        name
        for name in names
        if name.startswith(("tests", "benchmarks")) or name.endswith("highcharts.js")
    ]


def test_serve_first_run_link_leads_to_chart_of_real_snmpd(server, make_snmpd):
    snmpd = make_snmpd()
    with launch_chromium() as browser, open_checked_page(browser, server.url) as page:
        page.goto(server.link)
        page.get_by_label("Username").fill("ada")
        for field in page.locator("input[type=password]").all():
            field.fill("plum-orbit-41")
        page.get_by_role("button", name="Create and sign in").click()
        page.get_by_role("link", name="Add a device").click()
        page.get_by_label("Address", exact=True).fill(snmpd.address)
        expect(page.get_by_label("Privacy password")).to_be_hidden()
        page.get_by_label("Community").fill(COMMUNITY)
        page.get_by_label("Polling interval").fill("20")
        page.get_by_role("button", name="Add the device").click()
        page.get_by_role("link", name="lo", exact=True).click()
        expect(page.locator("h1")).to_contain_text("real-agent lo")
        expect(page.locator(".now dd").first).to_contain_text("b/s", timeout=75_000)
        assert (
            page.locator(".plot-image").first.evaluate(
                "image => image.decode().then(() => image.naturalWidth)"
            )
            == 1300
        )

    rates = server.run_json("series", "real-agent", "lo", "--from", "now-5m")["series"]["in_bps"][
        "max"
    ]
    assert max(filter(None, rates)) > 0  # the polls themselves use lo
    path = wait_until(lambda: next(server.data_dir.glob("series/port/*/*-traffic.rrd"), None))
    assert b'ds[in_bps].type = "GAUGE"' in subprocess.check_output(["rrdtool", "info", path])

    assert stat.S_IMODE(server.data_dir.stat().st_mode) == 0o700
    assert COMMUNITY not in server.log.read_text()
    for path in filter(Path.is_file, server.data_dir.rglob("*")):
        with suppress(FileNotFoundError):  # a temporary file that has since been renamed
            assert not path.stat().st_mode & 0o077, path
            assert COMMUNITY.encode() not in path.read_bytes(), path
    assert "Traceback" not in server.log.read_text()


def test_serve_listens_only_on_loopback_and_rejects_second_instance(server):
    addresses = {
        (socket.laddr.ip, socket.laddr.port)
        for process in server.process.children(recursive=True)
        for socket in process.net_connections("tcp")
        if socket.status == psutil.CONN_LISTEN
    }
    assert [f"{ip}:{port}" for ip, port in addresses] == [server.address]
    second = server.run_command("serve", "--listen", "127.0.0.1:1")
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert "already using" in second.stderr


def test_serve_forked_processes_are_named_and_inherit_no_database(server):
    titles = {process.cmdline()[0] for process in server.list_processes()}
    assert {"peakhold poller", "peakhold writer", "peakhold flowdecoder"} < titles
    (supervisor,) = server.process.children()
    assert [file.path for file in supervisor.open_files()] == []


def test_serve_killed_children_are_restarted(server):
    children = server.list_processes()
    assert len(children) == 8
    for process in children:
        process.kill()
    psutil.wait_procs(children, 10)
    wait_until(server.is_healthy, 60, "health")
    assert len(server.list_processes()) == 8


@pytest.mark.parametrize("stop_method", ["terminate", "kill", "kill the supervisor"])
def test_serve_stopped_leaves_no_process(server, stop_method):
    if server.process.poll() is not None:
        server.start_server()
    processes = [server.process, *server.process.children(recursive=True)]
    assert len(processes) >= 9
    if stop_method == "terminate":
        assert server.stop_server() == 0
    elif stop_method == "kill":
        server.process.kill()
    else:
        (supervisor,) = server.process.children()
        supervisor.kill()

    def list_live_processes():
        return [
            process
            for process in processes
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        ]

    wait_until(lambda: not list_live_processes(), 20, "the end of every process")
    server.process.wait(5)
