"""Seeded corruption of what the compiled parsers read."""

import asyncio
import random
import socket

import pytest

from collectors.snmp.agent import Credentials, Endpoint
from collectors.snmp.channel import Channel
from collectors.snmp.library import lib
from collectors.snmp.values import OidBlock, pack_oid
from collectors.snmp.varbinds import ColumnWalk, ValueBuffer, append_rows, decode_values
from tests.support import udp_agent
from tests.support.udp_agent import encode_oid, encode_value

COLUMN = (1, 3, 6, 1, 4, 1, 32473, 5, 1)
SEQUENCE = 0x30
RESPONSE = 0xA2
ENCODED_VALUES = {
    -(2**31): encode_value(udp_agent.INTEGER, b"\x80\0\0\0"),
    2**32 - 1: encode_value(udp_agent.COUNTER32, b"\0" + b"\xff" * 4),
    2**64 - 1: encode_value(udp_agent.COUNTER64, b"\0" + b"\xff" * 8),
    b"x" * 130: encode_value(udp_agent.STRING, b"x" * 130),
    b"\xc0\0\2\1": encode_value(udp_agent.IP_ADDRESS, b"\xc0\0\2\1"),
    COLUMN: encode_oid(COLUMN),
}
NAMES = [(*COLUMN, row) for row in range(len(ENCODED_VALUES))]


def encode_varbinds(values):
    pairs = zip(NAMES, values, strict=False)
    return b"".join(encode_value(SEQUENCE, encode_oid(name) + value) for name, value in pairs)


def corrupt_bytes(content, rng):
    corrupted = bytearray(content[: rng.choice([None, rng.randrange(1, len(content))])])
    for _ in range(2):
        corrupted[rng.randrange(len(corrupted))] = rng.choice([0, 0x80, 0x88, rng.randrange(256)])
    return bytes(corrupted)


def test_decode_values_extreme_values_are_exact():
    values = decode_values(encode_varbinds(ENCODED_VALUES.values()))
    assert values == dict(zip(NAMES, ENCODED_VALUES, strict=True))


@pytest.mark.parametrize(
    "value",
    [
        encode_value(udp_agent.COUNTER64, b"\1" * 9),
        encode_value(udp_agent.INTEGER, b"\1" * 9),
        encode_value(udp_agent.IP_ADDRESS, b"\1" * 16),
        b"\6\2\x2b\x81",
        b"\x5e\1\1",
    ],
)
def test_decode_values_invalid_value_loses_only_that_value(value):
    assert list(decode_values(encode_varbinds([value, b"\2\1\7"])).values()) == [None, 7]


def test_varbind_readers_corrupted_list_agree_with_each_other():
    rng = random.Random(1)
    valid_varbinds = encode_varbinds(ENCODED_VALUES.values())
    for _ in range(10_000):
        encoded = corrupt_bytes(valid_varbinds, rng)
        values = decode_values(encoded)
        buffer = ValueBuffer(len(NAMES))
        buffer.store_values(OidBlock.from_oids(NAMES), encoded, 1)
        assert buffer.list_numbers(0) == [
            value if isinstance(value := values.get(name), int) else None for name in NAMES
        ]
        walk = ColumnWalk(COLUMN, 100)
        append_rows([walk], encoded, False)
        assert [COLUMN + index for index in walk.rows] == list(values)[: len(walk.rows)]


def test_channel_corrupted_response_is_ignored_or_gives_its_own_bytes():
    rng = random.Random(2)
    varbinds = encode_varbinds(ENCODED_VALUES.values())

    async def count_ignored_responses(agent):
        channel = Channel(Endpoint(*agent.getsockname()), Credentials(community="x"))
        ignored_count = 0
        for _ in range(1000):
            request = asyncio.ensure_future(
                channel.send_request(lib.SNMP_MSG_GET, [pack_oid(COLUMN)], 60)
            )
            await asyncio.sleep(0)
            message, sender = agent.recvfrom(100)
            request_id = message[10 : 12 + message[11]]
            pdu = request_id + b"\2\1\0" * 2 + encode_value(SEQUENCE, varbinds)
            response = encode_value(SEQUENCE, b"\2\1\1\4\1x" + encode_value(RESPONSE, pdu))
            corrupted = corrupt_bytes(response[:32], rng) + response[32:]
            agent.sendto(corrupted, sender)
            for _ in range(4):  # the loop reads the socket, and then resumes the request
                await asyncio.sleep(0)
            if request.done():
                assert request.result().varbinds in corrupted
            ignored_count += request.cancel()
        channel.close()
        return ignored_count

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as agent:
        agent.bind(("127.0.0.1", 0))
        assert 500 < asyncio.run(count_ignored_responses(agent)) < 1000
