import asyncio
import random
from dataclasses import replace

import pytest
from pysnmp.proto.rfc1902 import Counter32, Counter64, Gauge32, Integer, OctetString

from collectors import mibs
from collectors.discovery.scan import scan_device
from collectors.snmp import session as session_module
from collectors.snmp.agent import MAX_VALUES
from collectors.snmp.session import Session
from collectors.snmp.values import OidBlock
from collectors.snmp.varbinds import ValueBuffer
from monitoring.demo.agent import SnmpResponse
from tests.support.live_agent import PysnmpAgent

COLUMN = (1, 3, 6, 1, 4, 1, 32473, 5, 1)
NEXT_COLUMN = (1, 3, 6, 1, 4, 1, 32473, 5, 2)
NAMES = [(*COLUMN, row) for row in range(1, 301)]
TOO_BIG = 1
GEN_ERR = 5


@pytest.fixture
def agent():
    objects = {name: Gauge32(name[-1]) for name in NAMES} | {(*NEXT_COLUMN, 1): Integer(-5)}
    agent = PysnmpAgent(objects)
    yield agent
    agent.stop()


def run_session(target, operation):
    async def run_operation():
        with Session(target) as session:
            return await operation(session), session

    return asyncio.run(run_operation())


def read_values(target, names=NAMES):
    value_buffer = ValueBuffer(len(names))
    _, session = run_session(
        target, lambda session: session.read_numbers(OidBlock.from_oids(names), value_buffer)
    )
    return value_buffer.list_numbers(0), session


@pytest.mark.parametrize("parallel_requests", [1, 3])
def test_read_numbers_any_type_and_oid_length_returns_exact_values(agent, parallel_requests):
    rng = random.Random(1)
    objects = {}
    for row in range(600):
        kind, bits = rng.choice([(Counter32, 32), (Gauge32, 32), (Counter64, 64), (Integer, 31)])
        name = (*COLUMN, row, *(rng.getrandbits(32) for _ in range(rng.randrange(12))))
        objects[name] = kind(rng.choice([0, 2**bits - 1, rng.getrandbits(bits)]))
    agent.set_objects(objects | {(*NEXT_COLUMN, 1): OctetString(b"text")})
    target = replace(agent.target, parallel_requests=parallel_requests, timeout_s=2)
    names = [*objects, (*NEXT_COLUMN, 1), (*NEXT_COLUMN, 2)]
    expected = [int(value) for value in objects.values()]
    assert read_values(target, names)[0] == [*expected, None, None]
    assert run_session(target, lambda session: session.get_values(names))[0] == [
        *expected,
        b"text",
        None,
    ]


def test_session_too_big_halves_max_values(agent):
    agent.fault = lambda names, repetitions: (
        SnmpResponse([], TOO_BIG)
        if len(names) * (repetitions or 1) > 20
        else agent.handle_default(names, repetitions)
    )
    values, session = read_values(replace(agent.target, timeout_s=10))  # a loss would shrink it too
    assert values == list(range(1, 301))
    assert session.limits.max_values == 18
    assert sum(len(names) > 20 for names in agent.requests) == 4
    (rows,), _ = run_session(agent.target, lambda session: session.walk_columns([COLUMN]))
    assert list(rows.values()) == values


def test_session_always_too_big_returns_no_values(agent):
    agent.fault = lambda *_: SnmpResponse([], TOO_BIG)
    assert read_values(agent.target, NAMES[:5])[0] == [None] * 5
    (rows,), session = run_session(agent.target, lambda session: session.walk_columns([COLUMN]))
    assert rows == {}
    assert "too large" in session.problems[0]


def test_session_repeated_loss_lowers_max_values(agent):
    agent.fault = lambda names, repetitions: (
        None if len(names) > 60 else agent.handle_default(names, repetitions)
    )
    values, session = read_values(agent.target)
    assert values == list(range(1, 301))
    assert session.limits.max_values == 48


def test_session_single_loss_leaves_max_values(agent):
    agent.fault = lambda names, repetitions: (
        None if len(agent.requests) == 1 else agent.handle_default(names, repetitions)
    )
    values, session = read_values(agent.target)
    assert values == list(range(1, 301))
    assert session.limits.max_values == MAX_VALUES


@pytest.mark.parametrize("has_error_index", [True, False])
def test_read_numbers_one_failing_oid_returns_the_others(agent, has_error_index):
    def fail_on_object(names, repetitions):
        if NAMES[7] not in names:
            return agent.handle_default(names, repetitions)
        error_index = names.index(NAMES[7]) + 1 if has_error_index else 0
        return SnmpResponse(agent.handle_default(names, None).varbinds, GEN_ERR, error_index)

    agent.fault = fail_on_object
    assert read_values(agent.target, NAMES[:20])[0] == [
        None if row == 8 else row for row in range(1, 21)
    ]


def test_read_numbers_reordered_response_matches_by_oid(agent):
    agent.fault = lambda names, _: agent.handle_default([NAMES[99], *names[:0:-1]], None)
    assert read_values(agent.target, NAMES[:4])[0] == [None, 2, 3, 4]


def test_walk_columns_oid_loop_truncates_only_that_column(agent):
    def repeat_oid(names, repetitions):
        pairs = agent.handle_default(names, repetitions).varbinds
        return SnmpResponse(
            [(NAMES[2] if name == NAMES[9] else name, value) for name, value in pairs]
        )

    agent.fault = repeat_oid
    (looping, other), session = run_session(
        agent.target, lambda session: session.walk_columns([COLUMN, NEXT_COLUMN])
    )
    assert (len(looping), other) == (9, {(1,): -5})
    assert session.problems == [
        "The walk of 1.3.6.1.4.1.32473.5.1 stopped early: its OIDs do not increase."
    ]


def test_walk_columns_endless_column_stops_at_max_rows(agent, monkeypatch):
    monkeypatch.setattr(session_module, "MAX_ROWS", 300)
    agent.fault = lambda names, count: SnmpResponse(
        [((*COLUMN, names[0][-1] + row), Integer(1)) for row in range(1, count + 1)]
    )
    (rows,), session = run_session(agent.target, lambda session: session.walk_columns([COLUMN]))
    assert len(rows) == 300
    assert "over 300 rows" in session.problems[0]


def test_scan_device_skipped_rows_lower_max_repetitions(make_switch):
    switch = make_switch(ports=6)

    def skip_rows(names, repetitions):
        pairs = switch.agent.handle_default(names, repetitions).varbinds
        if (repetitions or 0) > 1:
            pairs = switch.agent.handle_default(names, repetitions + 1).varbinds
            del pairs[len(names) : 2 * len(names)]
        return SnmpResponse(pairs)

    switch.agent.fault = skip_rows
    scan = asyncio.run(scan_device(switch.agent.target))
    assert [interface.name for interface in scan.interfaces] == [port.name for port in switch.ports]
    assert all(len(interface.counters) == len(mibs.COUNTERS) for interface in scan.interfaces)
    assert scan.limits.max_repetitions == 1
