"""No segment gets a link, or the basis `measured`, that the trace and the tables do not support."""

import pytest

from collectors.store.layout import DAY_S
from collectors.traces.parser import parse_trace
from monitoring.inventory.models import Device
from monitoring.paths import forwarding_tables, saved_paths
from monitoring.paths.models import ArpEntry, FdbEntry

HOST = "192.0.2.77"
HOST_MAC = b"\2\0\0\x09\x09\x09"
REMOTE = "203.0.113.50"


@pytest.mark.parametrize("source", ["", "203.0.113.200"])
@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        ("198.51.100.1 198.51.100.2", ["unknown", "a eth2 out measured"]),
        ("198.51.100.5 198.51.100.6", ["unknown", "b eth2 out measured"]),
        (f"198.51.100.5 {REMOTE}", ["unknown", "unknown"]),
        ("198.51.100.2 198.51.100.6", ["unknown", "b eth2 out measured"]),
    ],
    ids=["to a monitored router", "to a provider", "egress unknown", "uplink not crossed"],
)
def test_first_hop_replies_from_uplink_has_no_link_before_it(routers, trace, source, expected):
    routers.scan_devices()
    assert routers.format_segments(trace, source) == expected


def test_first_hop_replies_from_uplink_with_source_finds_gateway_port(routers):
    routers.scan_devices()
    segments = routers.format_segments("198.51.100.1 198.51.100.2", HOST)
    assert segments == ["a eth1 in measured", "a eth2 out measured"]


def test_first_hop_replies_from_transit_vlan_has_no_link_before_it(campus):
    campus.add_address("a:2", "198.51.100.1/24")
    campus.add_address("b:1", "198.51.100.2/24")
    campus.add_address("b:5", "203.0.113.255/32")
    campus.set_if_type("b:5", 24)
    campus.scan_devices()
    for next_hop in ("198.51.100.2", "203.0.113.255"):
        assert campus.format_segments(f"198.51.100.1 {next_hop}")[0] == "unknown"


def test_first_hop_on_point_to_point_host_link_is_measured(routers):
    routers.scan_devices()
    assert routers.format_segments("198.51.100.5 198.51.100.1")[0] == "b eth2 in measured"


def test_first_hop_source_outside_its_subnets_is_inferred(routers):
    routers.scan_devices()
    assert (
        routers.format_segments("192.0.2.1 198.51.100.2", "203.0.113.200")[0]
        == "a eth1 in inferred"
    )


@pytest.mark.parametrize("previous_hop", ["*", "203.0.113.9"])
def test_later_hop_replies_from_egress_has_no_link_before_it(routers, previous_hop):
    routers.scan_devices()
    for hops in ("198.51.100.1 198.51.100.2", "198.51.100.5 198.51.100.6"):
        assert routers.format_segments(f"203.0.113.1 {previous_hop} {hops}")[:-1] == ["unknown"] * 3


def test_destination_is_router_address_names_no_ingress(routers):
    routers.scan_devices()
    trace = "traceroute to 192.0.2.1 (192.0.2.1), 30 hops max\n1 203.0.113.1 1 ms\n2 192.0.2.1 2 ms"
    assert routers.format_segments(trace) == ["unknown", "unknown"]


@pytest.fixture
def access_layer(campus):
    """Router a, with switches x and y in VLAN 20. The host is on x eth4."""
    campus.add_vlan("a", 20, "192.0.2.1/24")
    campus.connect_ports("a:1", "x:1")
    campus.connect_ports("a:2", "y:1")
    campus.add_arp_entry("a:20", HOST, HOST_MAC)
    move_host(campus, "x:4")
    return campus


def move_host(campus, port):
    """Removes the host from every MAC table but that of `port`."""
    for device in campus.switches.values():
        device.extra_objects = {
            oid: value for oid, value in device.extra_objects.items() if oid[-6:] != tuple(HOST_MAC)
        }
    if port:
        campus.add_fdb_entry(port, 20, HOST_MAC)
    campus.scan_devices()


def get_access_segment(campus, window=None):
    return campus.format_segments(f"192.0.2.1 {REMOTE}", HOST, window)[0]


def test_host_moved_between_switches_in_range_is_ambiguous(access_layer, clock):
    clock.advance_time(1800)
    move_host(access_layer, "y:3")
    clock.advance_time(600)
    assert get_access_segment(access_layer) == "x eth4 in|y eth3 in ambiguous"
    clock.advance_time(7200)
    assert get_access_segment(access_layer) == "y eth3 in measured"


def test_host_returned_to_first_switch_is_found_there(access_layer, clock):
    for port in ("y:3", "x:4"):
        clock.advance_time(5 * DAY_S)
        move_host(access_layer, port)
    clock.advance_time(7200)
    assert get_access_segment(access_layer) == "x eth4 in measured"


def test_host_last_seen_days_before_range_is_inferred(access_layer, clock):
    clock.advance_time(10 * DAY_S)
    move_host(access_layer, None)
    assert get_access_segment(access_layer) == "x eth4 in inferred"


def test_purge_host_of_saved_path_keeps_its_access_port(access_layer, clock):
    window = clock.get_wall_time(), clock.get_wall_time() + 3600
    path = saved_paths.create_path([parse_trace(f"192.0.2.1 {REMOTE}")], source=HOST)
    saved_paths.update_path(path, "To the lab", HOST, "", 0)
    clock.advance_time(200 * DAY_S)
    forwarding_tables.purge_expired_entries()
    assert get_access_segment(access_layer, window) == "x eth4 in measured"
    path.delete()
    forwarding_tables.purge_expired_entries()
    assert not ArpEntry.objects.exists()


def test_link_readdressed_in_range_is_not_measured_for_all_of_it(routers, clock):
    routers.scan_devices()
    clock.advance_time(1800)
    routers.get_switch("a").extra_objects.clear()
    routers.add_address("a:2", "198.51.100.1/30")
    routers.scan_devices()
    clock.advance_time(600)
    assert routers.format_segments("192.0.2.1 198.51.100.2")[0] == "a eth1 in inferred"


def test_read_tables_one_device_fails_stores_others(access_layer, monkeypatch):
    store_rows = forwarding_tables._store_entries

    def store_rows_or_fail(model, device, *arguments):
        if device.name == "a":
            raise OverflowError
        store_rows(model, device, *arguments)

    FdbEntry.objects.all().delete()
    monkeypatch.setattr(forwarding_tables, "_store_entries", store_rows_or_fail)
    forwarding_tables.read_tables(list(Device.objects.all()))
    assert [str(entry.port) for entry in FdbEntry.objects.all()] == ["x eth4"]
