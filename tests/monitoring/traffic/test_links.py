"""A link's flows, compared with its SNMP counters."""

import re
from html import unescape

import pytest

from collectors.errors import InputError
from monitoring.inventory.lookup import find_port
from tests.support import datagrams
from tests.support.datagrams import Router

FIELDS = datagrams.BASIC_FIELDS | {
    datagrams.BYTES: 8,
    datagrams.DIRECTION: 1,
    datagrams.START_MS: 8,
    datagrams.END_MS: 8,
}
IN_BYTES = 25 * 10**9  # in the ten polls of `polled_device`


@pytest.fixture
def polled_device(harness, switch):
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=10)
    return device


@pytest.fixture
def export(collector, harness, clock):
    """Each flow lasts from the first sample to the newest, unless it says otherwise."""

    def send_flows(*rows, rate=1, sender="127.0.0.1"):
        clock.advance_to_time(max(harness.newest_end, clock.get_wall_time()))
        router = Router(clock, 10)
        times = {
            datagrams.START_MS: int(harness.window_start * 1000),
            datagrams.END_MS: int(harness.newest_end * 1000),
        }
        announced = [router.build_options_sets({datagrams.INTERVAL: rate})] if rate else []
        template = router.build_template_set(fields=FIELDS)
        data = router.build_data_set(*(times | {datagrams.PACKETS: 10**6} | row for row in rows))
        collector.send_datagrams(router.build_datagram(template, *announced, data), sender=sender)

    return send_flows


@pytest.fixture
def query_sources(peakhold, harness):
    def get_bytes_by_source(device="switch", port="eth1", direction="in"):
        window = "--from", int(harness.window_start), "--to", int(harness.newest_end)
        link = "--link", device, port, "--direction", direction
        result = peakhold("flows", "query", "--by", "srcip", *window, *link, "--json")
        return {row["srcip"]: row["bytes"] for row in result["rows"]}

    return get_bytes_by_source


@pytest.fixture
def get_coverage_text(admin_client, polled_device, harness, clock):
    def get_text():
        clock.advance_time(3600)
        query = {
            "from": int(harness.window_start),
            "to": int(harness.newest_end),
            "direction": "in",
        }
        page = admin_client.get(
            f"/links/{find_port(polled_device, 'eth1').link.pk}/talkers/", query
        )
        paragraph = re.search(r'id="agreement">(.*?)<span', page.text, re.DOTALL)[1]
        return unescape(" ".join(re.sub("<.*?>", "", paragraph).split()))

    return get_text


def test_link_flows_each_direction_has_separate_sources(polled_device, export, query_sources):
    export(
        {datagrams.SRC: "10.0.0.1"},
        {datagrams.SRC: "10.0.0.2", datagrams.IN_IF: 2, datagrams.OUT_IF: 1},
        {datagrams.IN_IF: 7},
    )
    assert (query_sources(), query_sources(direction="out")) == (
        {"10.0.0.1": 1000},
        {"10.0.0.2": 1000},
    )


def test_link_flows_sampled_on_ingress_and_egress_count_once(polled_device, export, query_sources):
    export({datagrams.BYTES: IN_BYTES}, {datagrams.BYTES: IN_BYTES, datagrams.DIRECTION: 1})
    assert query_sources() == {"192.0.2.1": IN_BYTES}


def test_link_flows_remote_exporter_is_used_until_local_one_sends(
    harness, make_switch, export, query_sources
):
    near = make_switch()
    far = make_switch(name="far", host="127.0.0.2")
    near.ports[0].set_rates(1e9, 0)
    near.connect_port(1, far, 2)
    harness.add_device(far)
    harness.start_monitoring(near)
    harness.run_polls(polls=10)
    octets = int((harness.newest_end - harness.window_start) * 1e9 / 8)
    export({datagrams.BYTES: octets, datagrams.IN_IF: 1, datagrams.OUT_IF: 2}, sender="127.0.0.2")
    assert query_sources() == {"192.0.2.1": octets}
    export({datagrams.BYTES: octets, datagrams.SRC: "10.0.0.9"})
    assert query_sources() == {"10.0.0.9": octets}


def test_link_flows_changed_ifindex_map_by_ifindex_of_their_time(
    harness, switch, polled_device, export, query_sources, clock
):
    export({datagrams.SRC: "10.0.0.1"}, {datagrams.SRC: "10.0.0.2", datagrams.IN_IF: 2})
    switch.ports[0].ifindex, switch.ports[1].ifindex = 2, 1
    switch.reboot()
    harness.run_polls(polls=4)
    later = {datagrams.START_MS: int(harness.newest_end * 1000)}
    harness.run_polls(polls=2)
    export(
        later | {datagrams.SRC: "10.0.0.3", datagrams.IN_IF: 2},
        later | {datagrams.SRC: "10.0.0.4", datagrams.IN_IF: 1},
    )
    assert query_sources() == {"10.0.0.1": 1000, "10.0.0.3": 1000}


@pytest.mark.parametrize(
    ("row", "rate", "expected_percent", "expected_reason"),
    [
        ({datagrams.BYTES: IN_BYTES // 100}, 100, 100, ""),
        ({datagrams.BYTES: IN_BYTES // 500}, None, 0.2, "suggest about 1 in 500"),
        ({datagrams.BYTES: IN_BYTES}, 100, 10_000, "scale its own counters"),
        ({datagrams.BYTES: IN_BYTES * 2}, 1, 200, "reported twice"),
        ({datagrams.BYTES: IN_BYTES // 200}, 100, 50, "not sampled"),
        ({datagrams.BYTES: IN_BYTES // 140, datagrams.PACKETS: 2}, 100, 71, "too few samples"),
        ({datagrams.IN_IF: 2}, 1, 0, "No flow has the ifIndex of switch eth1"),
    ],
)
def test_link_coverage_flows_differ_from_counters_states_percent_and_reason(
    get_coverage_text, export, row, rate, expected_percent, expected_reason
):
    export(row, rate=rate)
    text = get_coverage_text()
    assert float(re.search(r"explain ([\d,.]+)%", text)[1].replace(",", "")) == pytest.approx(
        expected_percent, 0.01
    )
    assert expected_reason in text if expected_reason else text.endswith(").")


def test_default_rate_corrects_stored_flows(get_coverage_text, export, admin_client):
    export({datagrams.BYTES: IN_BYTES // 500}, rate=None)
    admin_client.post("/flows/exporters/127.0.0.1/", {"rate": "1:500", "kind": "default"})
    assert "explain 100%" in get_coverage_text()


def test_link_flows_no_exporter_is_not_reported_as_idle(polled_device, query_sources, admin_client):
    page = admin_client.get(f"/links/{find_port(polled_device, 'eth1').link.pk}/talkers/")
    assert "Neither end of this link has sent flows" in page.text
    with pytest.raises(InputError, match="No exporter observes this link"):
        query_sources()
