"""Traps and informs from net-snmp's snmptrap."""

import os
import random
import socket
import subprocess
from contextlib import suppress

import pytest

from collectors.snmp.agent import Credentials, Endpoint
from monitoring.core import processes
from monitoring.core.sockets import bind_udp
from monitoring.events.models import Event
from monitoring.events.trap_receiver import TrapReceiver
from monitoring.inventory import devices
from tests.support.switch import COMMUNITY

LINK_DOWN = ["1.3.6.1.6.3.1.1.5.3", "1.3.6.1.2.1.2.2.1.1.2", "i", "2"]
V2C = ["-v2c", "-c", COMMUNITY]


@pytest.fixture
def device(harness, switch, clock):
    device = harness.start_monitoring(switch)
    clock.advance_time(60)
    return device


@pytest.fixture
def udp_socket():
    with bind_udp(Endpoint("127.0.0.1", 0)) as udp_socket:
        udp_socket.settimeout(0.05)
        yield udp_socket


@pytest.fixture
def send(udp_socket, device, tmp_path):
    receiver = TrapReceiver(udp_socket)

    def send_trap(flags, trap_arguments=LINK_DOWN, source="127.0.0.1", uptime=("",)):
        """Return whether snmptrap succeeded, which for an inform means it was acknowledged."""
        command = [
            "snmptrap",
            "-r0",
            "-t2",
            f"--clientaddr={source}",
            *flags,
            f"127.0.0.1:{udp_socket.getsockname()[1]}",
            *uptime,
            *trap_arguments,
        ]
        environment = os.environ | {"MIBS": "", "SNMP_PERSISTENT_DIR": str(tmp_path / "snmp")}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as sender:
            while sender.poll() is None:
                with suppress(TimeoutError):
                    receiver.receive_datagram()
        with suppress(TimeoutError):
            receiver.receive_datagram()
        return sender.returncode == 0

    send_trap.receiver = receiver
    return send_trap


def list_events():
    return [
        (event.get_kind_display(), event.port and event.port.name)
        for event in Event.objects.order_by("pk")
    ]


def test_receiver_generic_traps_are_stored_as_events_and_request_a_scan(
    send, device, clock, admin_client
):
    send(V2C)
    send(V2C, ["1.3.6.1.6.3.1.1.5.4", "1.3.6.1.2.1.2.2.1.8.1", "i", "1"])
    assert send([*V2C, "-Ci"], ["1.3.6.1.6.3.1.1.5.1"])
    send(["-v1", "-c", COMMUNITY], ["1.3.6.1.4.1.32473", "127.0.0.1", "1", "0", ""], uptime=())
    send(V2C, ["1.3.6.1.4.1.32473.0.1"])
    assert list_events() == [
        ("link down", "eth2"),
        ("link up", "eth1"),
        ("cold start", None),
        ("warm start", None),
    ]
    device.refresh_from_db()
    assert device.inventory_due_at == clock.get_wall_time()
    assert [event.kind for event in Event.objects.order_by("pk")] == [
        "link_down",
        "link_up",
        "cold_start",
        "warm_start",
    ]
    path = device.ports.last().get_absolute_url()
    assert [mark["text"] for mark in admin_client.get(f"{path}traffic.json").json()["marks"]] == [
        "link down",
        "cold start",
        "warm start",
    ]
    assert admin_client.get(f"{path}traffic.png").status_code == 200


@pytest.mark.parametrize(
    "pdu_flags", [["-e", "0x8000000001020304"], ["-Ci"]], ids=["trap", "inform"]
)
@pytest.mark.parametrize(
    ("auth", "priv"),
    [("SHA-1", "AES-128"), ("MD5", "DES"), ("SHA-256", "AES-256-C"), ("SHA-1", "AES-256")],
)
def test_receiver_v3_requires_the_devices_passwords_and_security_level(
    send, device, pdu_flags, auth, priv
):
    devices.edit_device(
        device,
        devices.DeviceSettings(
            credentials=Credentials("3", "", "ops", auth, "auth-secret", priv, "priv-secret")
        ),
    )
    user_flags = ["-v3", *pdu_flags, "-u", "ops", "-a", auth, "-x", priv, "-X", "priv-secret"]
    send([*user_flags, "-l", "authPriv", "-A", "wrong-secret"])
    send([*user_flags, "-l", "noAuthNoPriv"])
    send([*user_flags, "-l", "authNoPriv", "-A", "auth-secret"])
    assert list_events() == []
    assert send([*user_flags, "-l", "authPriv", "-A", "auth-secret"])
    assert list_events() == [("link down", "eth2")]


def test_receiver_unknown_source_or_wrong_community_is_counted_and_ignored(
    send, clock, admin_client
):
    send(V2C, source="127.0.0.77")
    send(["-v2c", "-c", "guess"])
    clock.advance_time(10)
    send(V2C, ["1.3.6.1.4.1.32473.0.1"])
    assert (list_events(), len(processes.read_status("traps")["refused"])) == ([], 2)
    page = admin_client.get("/health/").text
    assert "127.0.0.77</th><td>is not a known device" in page
    assert "guess" not in page


def test_receiver_corrupt_datagrams_are_skipped(send, udp_socket):
    subprocess.run(
        ["snmptrap", *V2C, f"127.0.0.1:{udp_socket.getsockname()[1]}", "", *LINK_DOWN],
        env=os.environ | {"MIBS": ""},
        check=True,
    )
    valid_datagram = udp_socket.recv(4096)
    rng = random.Random(14)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for _ in range(300):
            corrupt = bytearray(
                valid_datagram[: rng.randint(len(valid_datagram) - 20, len(valid_datagram))]
            )
            corrupt[rng.randrange(len(corrupt))] = rng.randrange(256)
            sender.sendto(corrupt, udp_socket.getsockname())
            send.receiver.receive_datagram()
    Event.objects.all().delete()
    send(V2C)
    assert list_events() == [("link down", "eth2")]
