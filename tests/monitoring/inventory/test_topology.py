import pytest
from pysnmp.proto.rfc1902 import Integer

from collectors import mibs
from collectors.errors import InputError
from monitoring.core.times import Window
from monitoring.demo import mib_objects
from monitoring.graphs.weathermap import frames
from monitoring.inventory import devices, topology
from monitoring.inventory.discovery import scans
from monitoring.inventory.lookup import find_port
from monitoring.inventory.models import Address, Adjacency
from tests.support.switch import G


@pytest.fixture
def switches(make_switch):
    return make_switch(name="a", ports=3), make_switch(name="b", ports=3)


def format_adjacencies(adjacencies=None):
    if adjacencies is None:
        adjacencies = Adjacency.objects.filter_current()
    return sorted(f"{adjacency} by {adjacency.basis}" for adjacency in adjacencies)


def test_interval_of_adjacent_ports_is_20_s_unless_overridden(harness, switches):
    for port in (*switches[0].ports, *switches[1].ports):
        port.speed_bps = G
    switches[0].connect_port(1, switches[1], 2)
    device_a, device_b = (harness.add_device(switch, interval_s=0) for switch in switches)

    def list_intervals(device):
        device.refresh_from_db()
        return [port.interval_s for port in device.ports.all()]

    assert (list_intervals(device_a), list_intervals(device_b)) == ([20, 60, 60], [60, 20, 60])
    devices.edit_device(device_a, devices.DeviceSettings(interval_s=60))
    devices.set_port_interval(find_port(device_b, "eth2"), 300)
    scans.scan_device_now(device_a)
    assert (list_intervals(device_a), list_intervals(device_b)) == ([60, 60, 60], [60, 300, 60])


def test_adjacencies_and_addresses_after_recabling_keep_their_history(harness, switches, clock):
    switch_a, switch_b = switches
    switch_a.extra_objects |= mib_objects.build_address_objects(1, "192.0.2.1/24")
    switch_a.connect_port(1, switch_b, 1)
    added_devices = [harness.add_device(switch) for switch in switches]
    yesterday = clock.get_wall_time() + 1
    clock.advance_time(86400)
    switch_a.extra_objects = mib_objects.build_address_objects(2, "192.0.2.1/24")
    switch_b.extra_objects = {}
    switch_a.connect_port(2, switch_b, 3)
    for device in added_devices:
        scans.scan_device_now(device)
    assert (
        format_adjacencies(Adjacency.objects.filter_overlapping(yesterday, yesterday + 1)),
        format_adjacencies(),
    ) == (
        ["a eth1 to b eth1 by lldp"],
        ["a eth2 to b eth3 by lldp"],
    )
    assert [
        address.port.name
        for address in Address.objects.filter_overlapping(yesterday, yesterday + 1)
    ] == ["eth1"]
    assert [address.port.name for address in Address.objects.filter_current()] == ["eth2"]


def test_adjacency_of_down_ports_is_retained(harness, switches):
    switches[0].connect_port(1, switches[1], 1)
    added_devices = [harness.add_device(switch) for switch in switches]
    for switch, device in zip(switches, added_devices, strict=True):
        switch.extra_objects = {}
        switch.set_status(switch.ports[0], is_up=False)
        scans.scan_device_now(device)
    assert format_adjacencies() == ["a eth1 to b eth1 by lldp"]


def test_adjacency_without_neighbour_tables_comes_from_point_to_point_subnet(harness, switches):
    for switch, host in zip(switches, (0, 1), strict=True):
        switch.extra_objects = mib_objects.build_address_objects(
            1, f"192.0.2.{host}/31"
        ) | mib_objects.build_address_objects(2, f"198.51.100.{host + 1}/24")
        switch.publish_objects()
        harness.add_device(switch)
    assert format_adjacencies() == ["a eth1 to b eth1 by subnet"]


def test_adjacency_same_name_with_other_chassis_is_not_created(harness, switches):
    switch_a, switch_b = switches
    switch_a.extra_objects = mib_objects.build_lldp_neighbour(1, "b", b"\2other", "eth1", "")
    switch_a.publish_objects()
    harness.add_device(switch_a)
    harness.add_device(switch_b)
    assert format_adjacencies() == []


def test_adjacency_long_port_name_matches_its_abbreviation(harness, switches):
    switch_a, switch_b = switches
    switch_b.ports[1].name = "Gi1/0/2"
    switch_b.publish_objects()
    switch_a.add_objects(
        {
            "E.9.9.23.1.2.1.1.6.3.1": "B.example.org",
            "E.9.9.23.1.2.1.1.7.3.1": "GigabitEthernet1/0/2",
        }
    )
    harness.add_device(switch_a)
    harness.add_device(switch_b)
    assert format_adjacencies() == ["a eth3 to b Gi1/0/2 by cdp"]


def test_mismatch_in_speed_or_duplex_is_reported(harness, switches, admin_client):
    switch_a, switch_b = switches
    switch_b.ports[0].speed_bps = G
    switch_a.connect_port(1, switch_b, 1)
    switch_a.add_objects({"M.10.7.2.1.19.1": 3})
    switch_b.add_objects({"M.10.7.2.1.19.1": 3})
    harness.add_device(switch_a)
    device = harness.start_monitoring(switch_b)
    assert [mismatch.text for mismatch in topology.find_mismatches()] == [
        "Speed mismatch: a eth1 runs at 10 Gb/s, and b eth1 at 1 Gb/s."
    ]
    switch_b.add_objects({"M.10.7.2.1.19.1": 2})
    switch_b.set_status(switch_b.ports[0], is_up=True)
    harness.runs_scans = False
    harness.run_polls(polls=2)
    page = admin_client.get(find_port(device, "eth1").get_absolute_url()).text
    assert "Duplex mismatch: a eth1 runs at full duplex, and b eth1 at half duplex." in page
    assert "Remote port" in page


def add_lag(switch, membership_table):
    port = switch.add_port(9, "Po1", speed_bps=20 * G)
    for member in (1, 2):
        switch.extra_objects |= (
            {(*mibs.IF_STACK_STATUS, 9, member): Integer(1)}
            if membership_table == "stack"
            else {(*mibs.LAG_ATTACHED_TO, member): Integer(9)}
        )
    switch.publish_objects()
    return port


@pytest.mark.parametrize("membership_table", ["stack", "lag"])
def test_lag_capacity_is_the_sum_of_members_that_were_up(
    harness, switches, admin_client, membership_table
):
    switch = switches[0]
    add_lag(switch, membership_table).set_rates(4 * G)
    switch.ports[0].set_rates(3 * G)
    switch.ports[1].set_rates(G)
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=2)
    page = " ".join(admin_client.get(find_port(device, "Po1").get_absolute_url()).text.split())
    assert page.index("75%") < page.index("25%")
    switch.extra_objects.popitem()  # the agent no longer lists it
    switch.set_status(switch.ports[1], is_up=False)
    harness.run_polls(polls=2)
    scans.scan_device_now(device)
    switch.set_status(switch.ports[1], is_up=True)
    harness.runs_scans = False
    harness.run_polls(polls=3)
    assert [span["bps"] for span in harness.read_series(device, "Po1")["capacity"]] == [
        20 * G,
        10 * G,
        20 * G,
    ]


def test_lag_without_counters_is_the_sum_of_its_members(harness, switches, admin_client):
    switch = switches[0]
    add_lag(switch, "stack").missing_columns = {
        column for columns in mibs.COUNTER_COLUMNS.values() for column in columns
    }
    switch.ports[0].set_rates(3 * G)
    switch.ports[1].set_rates(G)
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=1)
    assert harness.read_means(device, "Po1") == [4 * G]
    for path in (device.get_absolute_url(), find_port(device, "Po1").get_absolute_url()):
        assert "4 Gb/s" in admin_client.get(path).text


@pytest.fixture
def lag_devices(harness, switches):
    for switch in switches:
        add_lag(switch, "stack").set_rates(2 * G, 2 * G)
    for number in (1, 2):
        switches[0].connect_port(number, switches[1], number)
    return [harness.add_device(switch) for switch in switches]


@pytest.mark.parametrize(
    "ports",
    [
        "a Po1 --port a eth1",
        "a eth1 --reversed-port b eth1",
        "a Po1 --port b eth2",
        "a eth3 --port a eth3",
    ],
)
def test_link_create_ports_with_the_same_traffic_are_refused(peakhold, lag_devices, ports):
    with pytest.raises(InputError, match=r"same traffic|already part"):
        peakhold("link", "create", "Twice", "--port", *ports.split())
    assert peakhold("link", "list", "--json") == []


def test_weathermap_lag_is_drawn_once_and_replayed(harness, lag_devices, switches, clock):
    harness.run_polls(polls=4)
    start = clock.get_wall_time()
    switches[0].ports[-1].set_rates(2 * G, 19 * G, out_discards=5)
    harness.run_polls(polls=2)
    switches[0].ports[-1].set_rates(2 * G, 2 * G, out_discards=0)
    harness.run_polls(polls=6)
    (live,) = frames.build_live_map()["links"]
    assert (live["ports"], live["capacity_bps"][0], live["out_bps"][0], live["in_bps"][0]) == (
        ["Po1", "Po1"],
        20 * G,
        19 * G,
        2 * G,
    )
    (replayed,) = frames.build_replay_map(Window(start, clock.get_wall_time() - 20))["links"]
    assert (replayed["out_bps"].max(), replayed["out_bps"][-1], replayed["drops"].sum()) == (
        19 * G,
        2 * G,
        live["drops"][0],
    )
    assert live["drops"][0] == 100


def test_link_commands_create_a_sum_and_move_a_circuit(peakhold, harness, switches, admin_client):
    switch_a, switch_b = switches
    switch_a.ports[0].set_rates(G, 0)
    switch_a.ports[1].set_rates(7 * G, 0)
    switch_b.ports[0].set_rates(0, 2 * G)
    switch_a.ports[0].alias = "To CERN"
    switch_a.publish_objects()
    harness.add_device(switch_b)
    device = harness.start_monitoring(switch_a)
    page = find_port(device, "eth1").get_absolute_url()
    peakhold("link", "create", "Both", "--port", "a", "eth1", "--reversed-port", "b", "eth1")
    harness.run_polls(polls=6)
    peakhold("link", "move", "--from", "a", "eth1", "--to", "a", "eth2")
    harness.run_polls(polls=6)

    def list_distinct_rates(*arguments):
        maxima = peakhold("series", *arguments, "--json")["series"]["in_bps"]["max"]
        return list(dict.fromkeys(filter(None, maxima)))

    assert list_distinct_rates("--link", "both") == [3 * G]
    assert list_distinct_rates("--link", "To CERN") == [G, 7 * G]
    assert list_distinct_rates("a", "eth1") == [G]
    assert "<h1>To CERN" in admin_client.get(page).text
    assert all(name in admin_client.get("/links/").text for name in ("Both", "To CERN"))


def test_link_pages_create_edit_move_and_delete_a_link(harness, lag_devices, admin_client):
    edit_url = admin_client.post(
        "/links/new/", {"name": "Uplinks", "device": "a", "interface": "eth3"}
    ).url
    path = edit_url.removesuffix("edit/")
    response = admin_client.post(f"{path}add/", {"device": "b", "interface": "eth3"}, follow=True)
    assert "same traffic" not in response.text
    response = admin_client.post(f"{path}add/", {"device": "b", "interface": "eth8"})
    assert "no interface" in response.text
    assert "Sum of 2 ports" in admin_client.get(path).text
    admin_client.post(f"{path}drop/{find_port(lag_devices[0], 'eth3').pk}/", {"at": "now"})
    admin_client.post(
        f"{path}move/{find_port(lag_devices[1], 'eth3').pk}/",
        {"name": "Moved", "device": "b", "interface": "Po1"},
    )
    assert "now on <a" in admin_client.get(path).text
    assert "Moved" in admin_client.get("/search/?q=move").text
    assert admin_client.get("/ports/names.json?device=b").json()["names"][-1] == ["Po1", ""]
    admin_client.post(f"{path}delete/")
    assert admin_client.get(path).status_code == 404
