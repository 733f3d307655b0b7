"""Zero-length integers, which libnetsnmp would reject, or read as 0."""

import asyncio
from dataclasses import replace

import pytest
from pysnmp.entity import config
from pysnmp.proto import rfc1902

from collectors import mibs
from collectors.snmp.agent import Credentials
from collectors.snmp.session import Session
from collectors.snmp.values import OidBlock, parse_oid
from collectors.snmp.varbinds import ValueBuffer
from collectors.store.gaps import GapReason
from collectors.traps.decoder import TrapDecoder
from collectors.traps.trap_types import TrapType
from tests.support import udp_agent
from tests.support.live_agent import PysnmpAgent
from tests.support.udp_agent import UdpAgent, encode_oid, encode_value

COLUMN = (1, 3, 6, 1, 4, 1, 32473, 5, 1)
NAMES = [(*COLUMN, row) for row in range(1, 5)]
# A string, and a number, whose octets look like an empty integer.
DECOYS = [b"\x30\x02\x41\0", 0x4100]


def build_empty_value(value_class):
    """Return a string with the tag of `value_class`, which pysnmp encodes with no content."""
    return rfc1902.OctetString(b"", tagSet=value_class.tagSet)


def assert_only_second_value_is_unknown(target):
    async def read_values():
        buffer = ValueBuffer(len(NAMES))
        with Session(target) as session:
            await session.read_numbers(OidBlock.from_oids(NAMES), buffer)
            (rows,) = await session.walk_columns([COLUMN])
            return await session.get_values(NAMES), list(rows.values()), buffer

    values, walked_values, buffer = asyncio.run(read_values())
    assert values == walked_values == [0, None, *DECOYS]
    assert buffer.list_numbers(0) == [0, None, None, DECOYS[1]]


@pytest.mark.parametrize("version", ["1", "2c"])
@pytest.mark.parametrize(
    "type_name", ["INTEGER", "COUNTER32", "GAUGE", "TIME_TICKS", "COUNTER64", "IP_ADDRESS"]
)
def test_session_empty_value_with_community_loses_only_that_value(version, type_name):
    values = [
        encode_value(udp_agent.COUNTER32, 0),
        encode_value(getattr(udp_agent, type_name), b""),
        encode_value(udp_agent.STRING, DECOYS[0]),
        encode_value(udp_agent.GAUGE, DECOYS[1]),
    ]
    with UdpAgent(dict(zip(NAMES, values, strict=True)), version=version) as agent:
        assert_only_second_value_is_unknown(agent.target)


@pytest.mark.parametrize("priv_protocol", [None, "AES-128", "DES"])
def test_session_empty_value_with_v3_loses_only_that_value(priv_protocol):
    protocols = {"AES-128": config.USM_PRIV_CFB128_AES, "DES": config.USM_PRIV_CBC56_DES}
    priv_password = "privacy-secret" if priv_protocol else ""
    credentials = Credentials(
        "3", "", "reader3", "SHA-1", "auth-secret", priv_protocol or "DES", priv_password
    )
    agent = PysnmpAgent({})
    try:
        config.add_v3_user(
            agent._agent.engine,
            "reader3",
            config.USM_AUTH_HMAC96_SHA,
            "auth-secret",
            protocols.get(priv_protocol, config.USM_PRIV_NONE),
            priv_password or None,
        )
        for value_class in (rfc1902.Counter32, rfc1902.Counter64):
            values = [
                rfc1902.Counter32(0),
                build_empty_value(value_class),
                rfc1902.OctetString(DECOYS[0]),
                rfc1902.Gauge32(DECOYS[1]),
            ]
            agent.set_objects(dict(zip(NAMES, values, strict=True)))
            assert_only_second_value_is_unknown(
                replace(agent.target, credentials=credentials, timeout_s=5)
            )
    finally:
        agent.stop()


def test_poller_value_empty_from_the_start_loses_only_that_series(harness, switch):
    switch.ports[0].set_rates(out_errors=3)
    switch.add_objects({"M.2.2.1.14.1": build_empty_value(rfc1902.Counter32)})
    device = harness.start_monitoring(switch)
    assert device.inventory_warnings == [
        "The value of 1.3.6.1.2.1.2.2.1.14.1 is ignored: it is empty."
    ]
    harness.run_polls(polls=2)
    series = harness.read_series(device, "eth1")["series"]
    assert [series[source]["mean"] for source in ("in_errors", "out_errors", "in_bps")] == [
        [None, None],
        pytest.approx([3, 3]),
        pytest.approx([1e9, 1e9]),
    ]


def test_poller_counter64_empty_once_is_a_gap_and_no_counter_reset(harness, switch):
    device = harness.start_monitoring(switch)
    switch.add_objects({"M.31.1.1.1.7.1": build_empty_value(rfc1902.Counter64)})
    harness.run_polls(polls=1)
    switch.extra_objects.clear()
    switch.publish_objects()
    harness.run_polls(polls=2)
    assert harness.read_means(device, source="in_pps") == [None, 125_000, 125_000]
    assert harness.read_gap_reasons(device, source="in_pps") == [GapReason.MISSING.text]
    assert harness.read_means(device) == [1e9] * 3


def test_decode_datagram_empty_ifindex_takes_it_from_the_oid():
    link_down = parse_oid("1.3.6.1.6.3.1.1.5.3")
    varbinds = b"".join(
        encode_value(0x30, encode_oid(oid) + value)
        for oid, value in {
            mibs.SYS_UPTIME: encode_value(udp_agent.TIME_TICKS, b""),
            parse_oid("1.3.6.1.6.3.1.1.4.1.0"): encode_oid(link_down),
            (*mibs.IF_INDEX, 7): encode_value(udp_agent.INTEGER, b""),
        }.items()
    )
    pdu = encode_value(0xA7, b"\2\1\0" * 3 + encode_value(0x30, varbinds))
    decoder = TrapDecoder(Credentials(community="public"), [], b"", b"")
    trap = decoder.decode_datagram(encode_value(0x30, b"\2\1\1\4\6public" + pdu))
    assert trap.notification == (TrapType.LINK_DOWN, 7)
