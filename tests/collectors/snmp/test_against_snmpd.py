import asyncio
import itertools
import socket
import threading
from dataclasses import replace

import pytest

from collectors import mibs
from collectors.discovery.scan import scan_device
from collectors.snmp.agent import AUTH_PROTOCOLS, PRIV_PROTOCOLS, Agent, Endpoint
from collectors.snmp.errors import SnmpError
from collectors.snmp.session import Session
from tests.support.snmpd import COMMUNITY, Snmpd
from tests.support.waiting import find_free_port

AUTH_PASSWORD = "signing-password"
PRIV_PASSWORD = "hiding-password"
PROTOCOL_PAIRS = list(itertools.product(AUTH_PROTOCOLS, PRIV_PROTOCOLS))
USER = {
    "version": "3",
    "user": "SHA-1+AES-128",
    "auth_password": AUTH_PASSWORD,
    "priv_password": PRIV_PASSWORD,
}


def build_user_config(password=AUTH_PASSWORD):
    return [f"createUser clone SHA {password} AES {PRIV_PASSWORD}", "rouser clone priv"]


@pytest.fixture(scope="module")
def snmpd(tmp_path_factory):
    proxied = Snmpd(tmp_path_factory.mktemp("behind"), name="blue-router")
    lines = [
        *(
            f"createUser {auth}+{priv} {auth} {AUTH_PASSWORD} {priv} {PRIV_PASSWORD}"
            for auth, priv in PROTOCOL_PAIRS
        ),
        *(f"rouser {auth}+{priv} priv" for auth, priv in PROTOCOL_PAIRS),
        *(f"createUser signer SHA {AUTH_PASSWORD}", "rouser signer auth"),
        *("createUser anyone", "rouser anyone noauth"),
        f"proxy -Cn blue -v 2c -c {COMMUNITY} {proxied.address} .1.3.6.1.2.1.1",
    ]
    snmpd = Snmpd(tmp_path_factory.mktemp("snmpd"), *lines)
    yield snmpd
    snmpd.stop()
    proxied.stop()


def read_sys_name(agent):
    async def request_name():
        with Session(agent) as session:
            return (await session.get_values([mibs.SYS_NAME]))[0]

    return asyncio.run(request_name())


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
@pytest.mark.parametrize("version", ["1", "2c"])
def test_session_community_over_ipv4_and_ipv6_reads_value(snmpd, host, version):
    assert (
        read_sys_name(snmpd.build_agent(host, version=version, community=COMMUNITY))
        == b"real-agent"
    )


@pytest.mark.parametrize(("auth", "priv"), PROTOCOL_PAIRS)
def test_session_v3_any_protocol_pair_reads_value(snmpd, auth, priv):
    user = USER | {"user": f"{auth}+{priv}", "auth_protocol": auth, "priv_protocol": priv}
    assert read_sys_name(snmpd.build_agent(**user)) == b"real-agent"


@pytest.mark.parametrize(
    "user", [{"user": "signer", "auth_password": AUTH_PASSWORD}, {"user": "anyone"}]
)
def test_session_v3_without_privacy_reads_value(snmpd, user):
    assert read_sys_name(snmpd.build_agent("::1", version="3", **user)) == b"real-agent"


def test_session_v3_context_selects_other_objects(snmpd):
    assert read_sys_name(snmpd.build_agent(**USER, context="blue")) == b"blue-router"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"user": "nobody"}, "does not know this v3 user"),
        ({"auth_password": "another-password"}, "authentication password or protocol is wrong"),
        ({"auth_protocol": "MD5"}, "authentication password or protocol is wrong"),
        ({"priv_password": "another-password"}, "privacy password"),
        ({"user": "signer"}, "not set up for this security level"),
        ({"priv_password": ""}, "denies access"),
        ({"context": "green"}, "context"),
    ],
)
def test_session_v3_wrong_credentials_raise_with_reason(snmpd, overrides, message):
    with pytest.raises(SnmpError, match=message) as failure:
        read_sys_name(snmpd.build_agent(timeout_s=0.15, **USER | overrides))
    assert "another-password" not in str(failure.value)


def test_scan_device_distinguishes_timeout_from_closed_port(snmpd):
    agent = snmpd.build_agent(timeout_s=0.1, community="wrong")
    with pytest.raises(SnmpError, match=r"No response from .* check the community"):
        asyncio.run(scan_device(agent))
    with pytest.raises(SnmpError, match="nothing listens on UDP port"):
        asyncio.run(scan_device(replace(agent, endpoint=Endpoint("127.0.0.1", find_free_port()))))


def test_scan_device_v1_finds_same_ports_with_32_bit_counters(snmpd):
    v1_scan, v2c_scan = (
        asyncio.run(scan_device(snmpd.build_agent(version=version, community=COMMUNITY)))
        for version in ("1", "2c")
    )
    assert [interface.name for interface in v1_scan.interfaces] == [
        interface.name for interface in v2c_scan.interfaces
    ]
    loopback = [
        next(interface for interface in scan.interfaces if interface.name == "lo")
        for scan in (v1_scan, v2c_scan)
    ]
    assert [interface.counter_bits for interface in loopback] == [32, 64]
    assert ("127.0.0.1", loopback[0].ifindex, 8) in v1_scan.addresses
    assert ("::1", loopback[0].ifindex, 128) in v2c_scan.addresses
    assert v1_scan.problems == v2c_scan.problems == []


@pytest.mark.parametrize("tampered", [False, True])
def test_session_v3_wrong_signature_is_rejected(snmpd, tampered):
    def relay_datagrams():
        with relay_socket, socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as upstream:
            relay_socket.settimeout(1.5)
            for _ in range(20):
                try:
                    request, client = relay_socket.recvfrom(4096)
                except TimeoutError:
                    return
                upstream.sendto(request, ("127.0.0.1", snmpd.port))
                reply = upstream.recv(4096)
                relay_socket.sendto(
                    reply.replace(b"real-", b"fake-") if tampered else reply, client
                )

    relay_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    relay_socket.bind(("127.0.0.1", 0))
    signer = snmpd.build_agent(version="3", user="signer", auth_password=AUTH_PASSWORD).credentials
    agent = Agent(Endpoint(*relay_socket.getsockname()), signer, 0.2)
    threading.Thread(target=relay_datagrams, daemon=True).start()
    if tampered:
        with pytest.raises(SnmpError, match="wrong signature"):
            read_sys_name(agent)
    else:
        assert read_sys_name(agent) == b"real-agent"


@pytest.mark.parametrize("engine", [["engineID fixed"], []], ids=["same-id", "new-id"])
def test_session_v3_after_agent_restart_reads_value(make_snmpd, engine):
    snmpd = make_snmpd(*engine, "engineBoots 7", *build_user_config())

    async def request_across_restart():
        with Session(snmpd.build_agent(timeout_s=0.3, **USER | {"user": "clone"})) as session:
            before = await session.get_values([mibs.SYS_NAME])
            snmpd.stop()
            snmpd.write_config(
                *engine, *build_user_config()
            )  # snmpEngineBoots decreases, as after a factory reset
            snmpd.start()
            return before, await session.get_values([mibs.SYS_NAME])

    assert asyncio.run(request_across_restart()) == ([b"real-agent"], [b"real-agent"])


def test_session_v3_shared_engine_id_uses_separate_keys_and_clocks(make_snmpd):
    clones = {
        password: make_snmpd(
            "engineID clone", f"engineBoots {boots}", *build_user_config(password), name=password
        )
        for password, boots in (("first-password", 50), ("second-password", 3))
    }

    async def request_repeatedly(password, snmpd):
        # With this timeout, a single retry would fail the test.
        agent = snmpd.build_agent(
            timeout_s=20, **USER | {"user": "clone", "auth_password": password}
        )
        with Session(agent) as session:
            return [await session.get_values([mibs.SYS_NAME]) for _ in range(20)], session.engine_id

    async def request_from_clones():
        async with asyncio.timeout(15):
            return await asyncio.gather(*itertools.starmap(request_repeatedly, clones.items()))

    (first, first_id), (second, second_id) = asyncio.run(request_from_clones())
    assert first_id == second_id != b""
    assert (first, second) == ([[b"first-password"]] * 20, [[b"second-password"]] * 20)


def test_session_v3_unresponsive_agent_does_not_block_others(snmpd):
    async def request_concurrently():
        unresponsive_agent = Agent(
            Endpoint(*unread_socket.getsockname()), snmpd.build_agent(**USER).credentials, 30
        )
        with (
            Session(unresponsive_agent) as blocked_session,
            Session(snmpd.build_agent(**USER)) as live_session,
        ):
            pending_task = asyncio.create_task(blocked_session.get_values([mibs.SYS_NAME]))
            await asyncio.sleep(0)
            values = await live_session.get_values([mibs.SYS_NAME])
            return values, pending_task.cancel()

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as unread_socket:
        unread_socket.bind(("127.0.0.1", 0))
        assert asyncio.run(request_concurrently()) == ([b"real-agent"], True)
