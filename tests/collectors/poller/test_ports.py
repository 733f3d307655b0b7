"""Ports that go down, come up, appear and disappear."""

from collectors import mibs
from collectors.store.gaps import GapReason
from collectors.store.layout import PORT, TRAFFIC
from monitoring.demo.agent import SnmpResponse
from monitoring.inventory.lookup import find_port


def test_poller_port_staying_down_requests_only_status(harness, switch):
    switch.set_status(switch.ports[1], is_up=False)
    device = harness.start_monitoring(switch)
    switch.agent.requests.clear()
    harness.run_polls(polls=1)
    (requested_oids,) = switch.agent.requests
    assert {name[:-1] for name in requested_oids if name[-1] == 2} == {
        mibs.IF_OPER_STATUS,
        mibs.IF_LAST_CHANGE,
    }
    harness.run_polls(polls=1)
    assert (harness.read_means(device, "eth2"), harness.read_gap_reasons(device, "eth2")) == (
        [None, None],
        [GapReason.NEVER_UP.text],
    )
    ids_with_files = {path.name.split("-")[0] for path in harness.store.root.glob("port/*/*")}
    assert ids_with_files == {str(find_port(device, "eth1").pk)}


def test_poller_port_coming_up_records_first_interval(harness, switch):
    port = switch.ports[1]
    switch.set_status(port, is_up=False)
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=1)
    switch.set_status(port, is_up=True)
    port.set_rates(3e8)
    harness.run_polls(polls=2)
    assert harness.read_means(device, "eth2") == [None, 3e8, 3e8]
    stored_port = find_port(device, "eth2")
    assert [
        attribute.value
        for attribute in stored_port.attributes.filter(kind="status").order_by("since")
    ] == [
        2,
        1,
    ]
    assert PORT.get_rrd_path(harness.store.root, stored_port.pk, TRAFFIC) in map(
        str, harness.store.root.glob("port/*/*")
    )


def test_poller_down_port_records_zero_and_detects_flap_between_polls(harness, switch):
    device = harness.start_monitoring(switch)
    port = switch.ports[0]
    port.set_rates(0, 0)
    switch.set_status(port, is_up=False)
    harness.run_polls(polls=3)
    port.set_counters(
        in_octets=port.read_counter("in_octets") + 2000,
        crc_errors=port.read_counter("crc_errors") + 40,
    )
    switch.set_status(port, is_up=False)
    harness.run_polls(polls=2)
    assert harness.read_means(device) == [0, 0, 0, 800, 0]
    assert harness.read_means(device, source="crc_errors") == [0, 0, 0, 2, 0]


def test_poller_down_port_with_traffic_is_measured(harness, switch):
    switch.set_status(switch.ports[0], is_up=False)
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=3)
    assert harness.read_means(device) == [1e9] * 3


def test_poller_changed_interface_table_triggers_rescan(harness, switch):
    device = harness.start_monitoring(switch)
    switch.add_port(9, "eth9").set_rates(4e8)
    harness.run_polls(polls=4)
    assert harness.read_means(device, "eth9")[-1] == 4e8
    assert harness.read_means(device) == [1e9] * 4
    del switch.ports[0]
    switch.publish_objects()
    harness.run_polls(polls=4)
    assert find_port(device, "eth1").status_text == "gone"
    assert harness.read_means(device) == [1e9] * 4 + [None] * 4


def test_poller_request_size_limit_persists_across_restart(harness, switch):
    device = harness.start_monitoring(switch)
    agent = switch.agent
    agent.fault = lambda names, count: (
        SnmpResponse([], 1) if len(names) > 10 else agent.handle_default(names, count)
    )
    harness.run_polls(polls=1)
    harness.restart_poller()
    agent.requests.clear()
    harness.run_polls(polls=1)
    assert max(map(len, agent.requests)) <= 10
    assert harness.read_means(device)[0] == 1e9
