"""The real server, and a real exporter."""

import socket
import subprocess
import time

import pytest

from collectors.clock import Clock
from flows.store.store import FlowStore
from tests.support import datagrams
from tests.support.flows import build_udp_frame, write_capture
from tests.support.server import Server
from tests.support.waiting import wait_until

PACKETS = 3000
IP_BYTES = 528


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("live")
    server = Server(directory, PEAKHOLD_FLOW_ALLOW="127.0.0.0/8", PEAKHOLD_CHARTS="images")
    wait_until(server.is_healthy)
    yield server
    server.stop_server()


def count_records(server):
    return sum(
        segment.record_count for segment in FlowStore(server.data_dir / "flows").list_segments()
    )


def query_total(server, text):
    return server.run_json("flows", "query", text)["total"]


@pytest.mark.parametrize(("version", "rate"), [(5, 1), (5, 10), (9, 1), (9, 10), (10, 1), (10, 10)])
def test_softflowd_flows_sum_to_captured_traffic(server, tmp_path, version, rate):
    source = f"10.0.{version}.{rate}"
    initial_count = count_records(server)
    frames = [build_udp_frame(bytes(IP_BYTES - 28), source)] * PACKETS
    write_capture(tmp_path / "t.pcap", frames, time.time(), interval_s=1e-5)
    arguments = f"-d -r t.pcap -v {version} -s {rate} -n 127.0.0.1:{server.flows[1]} -c none -p pid"
    subprocess.run(
        ["/usr/sbin/softflowd", *arguments.split()], cwd=tmp_path, check=True, timeout=30
    )
    wait_until(lambda: count_records(server) > initial_count, 10, "the flow")
    totals = query_total(server, f"src host {source}")
    assert (totals["bytes"], totals["packets"]) == (PACKETS * IP_BYTES, PACKETS)


def test_server_killed_loses_no_datagram_or_template(server):
    clock = Clock()
    router = datagrams.Router(clock)
    initial_count = count_records(server)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.bind(("127.0.0.9", 0))

        def send_flows(count):
            for _ in range(count):
                sender.sendto(router.build_datagram(router.build_data_set({})), server.flows)

        announced = router.build_options_sets({datagrams.INTERVAL: 10})
        sender.sendto(router.build_datagram(router.build_template_set(), announced), server.flows)
        send_flows(20)
        wait_until(lambda: count_records(server) == initial_count + 20, 10)
        send_flows(30)
        spool = server.data_dir / "flows" / "spool"
        last = router.build_datagram(router.build_data_set({}))
        sender.sendto(last, server.flows)
        wait_until(lambda: any(file.read_bytes().endswith(last) for file in spool.iterdir()), 1)
        for process in [*server.process.children(recursive=True), server.process]:
            process.kill()
        server.process.wait()
        server.start_server()
        wait_until(server.is_healthy)
        send_flows(9)
    wait_until(lambda: count_records(server) >= initial_count + 60, 10)
    totals = query_total(server, "exporter 127.0.0.9")
    assert (totals["flows"], totals["bytes"]) == (60, 600_000)
