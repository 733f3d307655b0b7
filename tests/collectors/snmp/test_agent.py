import random

import pytest

from collectors.errors import InputError
from collectors.snmp.agent import Credentials, Endpoint


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        (" 192.0.2.1 ", "192.0.2.1", 161),
        ("Core-1.Example.org:1161", "core-1.example.org", 1161),
        ("2001:DB8:0::1", "2001:db8::1", 161),
        ("[::1]:1161", "::1", 1161),
        ("[fe80::1%eth0]", "fe80::1%eth0", 161),
    ],
)
def test_endpoint_valid_text_parses_and_round_trips(text, host, port):
    assert (
        Endpoint.from_text(text)
        == Endpoint(host, port)
        == Endpoint.from_text(str(Endpoint(host, port)))
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a b",
        "host:0",
        "host:70000",
        "host:",
        "192.0.2.300",
        "192.0.2",
        "unix:/tmp/s",
        "tcp:host:1",
        "-x",
        "0x7f.1",
    ],
)
def test_endpoint_invalid_text_raises(text):
    with pytest.raises(InputError):
        Endpoint.from_text(text)


def test_endpoint_random_text_raises_or_round_trips():
    rng = random.Random(2)
    accepted_count = 0
    for _ in range(3000):
        text = "".join(rng.choices("a1f.:[]-% é\n", k=rng.randrange(9)))
        try:
            endpoint = Endpoint.from_text(text)
        except InputError:
            continue
        accepted_count += 1
        assert Endpoint.from_text(str(endpoint)) == endpoint
    assert accepted_count > 50


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({}, "needs a community"),
        ({"version": "3"}, "needs a user"),
        ({"version": "3", "user": "u", "auth_password": "short"}, "at least 8"),
        (
            {"version": "3", "user": "u", "priv_password": "long enough"},
            "authentication password too",
        ),
    ],
)
def test_credentials_incomplete_raises_with_missing_field(kwargs, message):
    with pytest.raises(InputError, match=message):
        Credentials(**kwargs)


def test_credentials_repr_omits_secrets():
    assert "hush" not in repr(
        Credentials("3", "hush", "u", auth_password="hush hush", priv_password="hush hush")
    )
