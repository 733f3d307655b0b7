"""Resolving hops to links, in each case where they do not correspond one to one."""

import pytest
from pysnmp.proto.rfc1902 import IpAddress

from collectors.store.layout import DAY_S
from monitoring.inventory.models import Device
from monitoring.paths import forwarding_tables
from monitoring.paths.models import FdbEntry
from monitoring.paths.serializers import list_segment_notes
from tests.support import datagrams

HOST_MAC = b"\2\0\0\x09\x09\x09"
REMOTE = "203.0.113.50"
A_IN = "a eth1 in measured"
A_TO_B = "a eth2 out measured"
B_OUT = "b eth2 out measured"


def add_loopback_to_b(campus):
    campus.add_address("b:5", "198.51.100.255/32")
    campus.set_if_type("b:5", 24)


def test_resolver_shared_subnets_give_each_link_and_border(routers):
    routers.scan_devices()
    segments = routers.format_segments(f"192.0.2.1 198.51.100.2 198.51.100.6 203.0.113.1 {REMOTE}")
    assert segments == [A_IN, A_TO_B, B_OUT, "unknown", "unknown"]
    return_segments = routers.format_segments("203.0.113.9 198.51.100.5 198.51.100.1 192.0.2.77")
    assert return_segments == [
        "unknown",
        "b eth2 in measured",
        "b eth1 out measured",
        "a eth1 out measured",
    ]


def test_resolver_loopback_reply_lists_all_parallel_links(routers):
    add_loopback_to_b(routers)
    routers.scan_devices()
    trace = "192.0.2.1 198.51.100.255 198.51.100.6"
    assert routers.format_segments(trace) == [A_IN, "a eth2 out inferred", B_OUT]
    routers.add_routed_link("a:3", "b:3", "198.51.100.8/30")
    routers.scan_devices()
    assert routers.format_segments(trace)[1] == "a eth2 out|a eth3 out ambiguous"


def test_resolver_flows_select_parallel_link_and_unnumbered_border(routers, collector, clock):
    add_loopback_to_b(routers)
    routers.add_routed_link("a:3", "b:3", "198.51.100.8/30")
    routers.scan_devices()
    clock.advance_time(10)
    for sender, out_if in (("127.0.9.1", 3), ("127.0.9.2", 4)):
        collector.send_datagrams(
            datagrams.build_v5_datagram(
                clock.get_wall_time(), {datagrams.DST: REMOTE, datagrams.OUT_IF: out_if}
            ),
            sender=sender,
        )
    segments = routers.format_segments(f"192.0.2.1 198.51.100.255 203.0.113.1 {REMOTE}")
    assert segments[1:3] == ["a eth3 out inferred", "b eth4 out inferred"]


def test_resolver_reply_from_return_interface_is_inferred(routers):
    routers.scan_devices()
    report = routers.build_report("192.0.2.1 198.51.100.5")
    assert routers.format_segments("192.0.2.1 198.51.100.5")[1] == "a eth2 out inferred"
    assert "does not face" in report.segments[1].notes[0]


def test_resolver_ecmp_lists_every_branch_and_no_other_link(campus):
    campus.add_address("a:1", "192.0.2.1/24")
    for number, name in ((2, "b"), (3, "c")):
        campus.add_routed_link(f"a:{number}", f"{name}:1", f"198.51.100.{number * 4}/30")
        campus.add_routed_link(f"{name}:2", f"d:{number}", f"198.51.100.{number * 16}/30")
    campus.scan_devices()
    segments = campus.format_segments(
        "192.0.2.1\n198.51.100.10 198.51.100.14\n198.51.100.34 198.51.100.50"
    )
    assert segments[1:] == ["a eth2 out|a eth3 out ambiguous", "b eth2 out|c eth2 out ambiguous"]


def test_resolver_unresponsive_hop_is_router_facing_next_hop(routers):
    routers.add_routed_link("b:3", "c:1", "198.51.100.8/30")
    routers.scan_devices()
    inferred = ["a eth2 out inferred", "b eth3 out inferred"]
    assert routers.format_segments("192.0.2.1 * 198.51.100.10")[1:] == inferred
    assert routers.format_segments("192.0.2.1 * 198.51.100.6")[1:] == [
        inferred[0],
        "b eth2 out inferred",
    ]
    assert routers.format_segments(f"192.0.2.1 * * {REMOTE} * *")[1:] == ["unknown"] * 4


def test_resolver_mpls_or_tunnel_segment_is_unknown(routers):
    routers.add_address("c:1", "198.51.100.130/30")
    routers.add_routed_link("a:4", "d:4", "198.51.100.64/30")
    routers.set_if_type("a:4", 131)
    routers.scan_devices()
    for hop, expected_text in (("198.51.100.130", "MPLS"), ("198.51.100.66", "tunnel")):
        (_, hidden) = routers.build_report(f"192.0.2.1 {hop}").segments
        assert (hidden.confidence, expected_text in hidden.notes[0]) == ("unknown", True)


@pytest.mark.parametrize(
    "build_objects",
    [
        lambda is_active: {
            "M.68.1.3.1.3.1.7": 3 if is_active else 2,
            "M.68.1.4.1.2.1.7.192.0.2.254": 1,
        },
        lambda is_active: {
            "M.207.1.1.1.1.6.1.7.1": 3 if is_active else 2,
            "M.207.1.1.2.1.2.1.7.1.4.192.0.2.254": 1,
        },
        lambda is_active: {
            "E.9.9.106.1.2.1.1.11.1.7": IpAddress("192.0.2.254"),
            "E.9.9.106.1.2.1.1.15.1.7": 6 if is_active else 5,
        },
    ],
    ids=["vrrp", "vrrpv3", "hsrp"],
)
def test_resolver_virtual_address_is_router_active_in_window(campus, clock, build_objects):
    for number, name in enumerate("ab", 1):
        campus.add_address(f"{name}:1", f"192.0.2.{number}/24")
        campus.get_switch(name).add_objects(build_objects(name == "a"))
    campus.scan_devices()
    forwarding_tables.read_due_tables()
    clock.advance_time(600)
    for name in "ab":
        campus.get_switch(name).add_objects(build_objects(name == "b"))
    forwarding_tables.read_due_tables()
    failover_at = clock.get_wall_time()
    clock.advance_time(600)
    windows = [
        (failover_at - 600, failover_at - 1),
        (failover_at + 1, failover_at + 600),
        (failover_at - 600, failover_at + 600),
    ]
    assert [
        campus.format_segments(f"192.0.2.254 {REMOTE}", window=window)[0] for window in windows
    ] == [
        "a eth1 in measured",
        "b eth1 in measured",
        "a eth1 in|b eth1 in ambiguous",
    ]


def test_resolver_anycast_gateway_is_ambiguous(campus):
    for name in "ab":
        campus.add_address(f"{name}:1", "192.0.2.1/24")
    campus.scan_devices()
    assert campus.format_segments(f"192.0.2.1 {REMOTE}")[0] == "a eth1 in|b eth1 in ambiguous"


def test_resolver_past_window_uses_its_topology(routers, clock):
    routers.scan_devices()
    started_at = clock.get_wall_time()
    clock.advance_time(DAY_S)
    routers.get_switch("a").extra_objects.clear()
    routers.add_address("a:1", "192.0.2.1/24")
    routers.add_address("a:4", "198.51.100.1/30")
    routers.scan_devices()
    clock.advance_time(7200)
    assert routers.format_segments("192.0.2.1 198.51.100.2")[1] == "a eth4 out measured"
    assert (
        routers.format_segments("192.0.2.1 198.51.100.2", window=(started_at, started_at + 3600))[1]
        == A_TO_B
    )


def test_resolver_subinterface_resolves_to_lag_with_members(campus):
    campus.add_address("a:1", "192.0.2.1/24")
    campus.add_routed_link("a:5", "b:1", "198.51.100.0/30")
    campus.set_if_type("a:5", 135)
    campus.set_if_type("a:4", 161)
    campus.stack_interfaces("a:5", 4)
    campus.stack_interfaces("a:4", 2, 3)
    campus.scan_devices()
    report = campus.build_report("192.0.2.1 198.51.100.2")
    assert (report.loads[1].name, "other VLANs" in report.segments[1].notes[0]) == (
        "a eth4 out",
        True,
    )
    assert [load.name for load in report.member_loads[report.loads[1]]] == [
        "a eth2 out",
        "a eth3 out",
    ]


@pytest.fixture
def ring(campus):
    """Routers a and b in VLAN 20, joined through the switch x, and through y and z."""
    campus.add_address("a:1", "192.0.2.1/24")
    campus.add_address("b:5", "203.0.113.1/24")
    campus.macs = [
        campus.add_vlan(name, 20, f"198.51.100.{number}/24") for number, name in enumerate("ab", 1)
    ]
    for ports in ("a:2 x:1", "x:2 b:1", "a:3 y:1", "y:2 z:1", "z:2 b:2"):
        campus.connect_ports(*ports.split())
    return campus


def test_resolver_switches_between_routers_follow_mac_tables(ring):
    ring.scan_devices()
    assert ring.format_segments("192.0.2.1 198.51.100.2")[1:] == [
        "a eth2 out inferred",
        "x eth2 out inferred",
    ]
    for port in ("a:3", "y:2", "z:2"):
        ring.add_fdb_entry(port, 20, ring.macs[1])
    ring.add_fdb_entry("a:2", 30, ring.macs[1])
    ring.add_fdb_entry("y:2", 20, HOST_MAC)
    ring.scan_devices()
    assert ring.format_segments("192.0.2.1 198.51.100.2")[1:] == [
        f"{port} out measured" for port in ("a eth3", "y eth2", "z eth2")
    ]
    assert FdbEntry.objects.count() == 4  # a host's address on a trunk is not stored


def test_resolver_moved_host_has_access_port_of_window(ring, clock):
    ring.add_arp_entry("a:20", "198.51.100.77", HOST_MAC)
    for port, mac in (("z:4", HOST_MAC), ("z:1", ring.macs[0]), ("y:1", ring.macs[0])):
        ring.add_fdb_entry(port, 20, mac)
    ring.scan_devices()
    started_at = clock.get_wall_time()
    trace = "198.51.100.1 192.0.2.9"
    assert ring.format_segments(trace) == ["unknown", "a eth1 out measured"]
    inbound = ["z eth4 in measured", "z eth1 out measured", "y eth1 out measured"]
    assert ring.format_segments(trace, "198.51.100.77")[:3] == inbound
    outbound = ["a eth3 out measured", "y eth2 out measured", "z eth4 out measured"]
    assert ring.format_segments("192.0.2.1 198.51.100.77")[1:] == outbound
    clock.advance_time(DAY_S)
    ring.add_fdb_entry("x:5", 20, HOST_MAC)
    ring.scan_devices()
    clock.advance_time(7200)
    assert ring.format_segments(trace, "198.51.100.77")[0] == "x eth5 in measured"
    assert (
        ring.format_segments(trace, "198.51.100.77", (started_at, started_at + 60))[:3] == inbound
    )


def test_segment_notes_speed_mismatch_is_reported(routers):
    routers.get_port("b:1").speed_bps = 10**8
    routers.scan_devices()
    report = routers.build_report("192.0.2.1 198.51.100.2")
    assert "differ in speed" in list_segment_notes(report.segments[1], report)[0]
    assert report.loads[1].min_capacity_bps == 10**8


def test_resolver_duplicate_private_addresses_are_matched_by_neighbours(routers):
    routers.add_routed_link("b:3", "c:1", "10.0.0.0/30")
    routers.connect_ports("b:3", "c:1")
    routers.add_routed_link("d:1", "e:1", "10.0.0.0/30")
    routers.add_routed_link("d:2", "e:2", "10.0.1.0/30")
    routers.scan_devices()
    report = routers.build_report("192.0.2.1 198.51.100.2 10.0.0.2")
    assert [node.label for node in report.route.nodes[1:3]] == ["a", "b"]
    assert report.loads[-1].name == "b eth3 out"
    campus_hops = "192.0.2.1 198.51.100.2 198.51.100.6"
    for external_hops in ("203.0.113.1 10.0.1.2", "203.0.113.1 203.0.113.5 10.0.0.1 10.0.1.2"):
        assert set(routers.format_segments(f"{campus_hops} {external_hops} {REMOTE}")[3:]) == {
            "unknown"
        }
    home_report = routers.build_report(f"10.0.1.1 203.0.113.1 {REMOTE}")
    assert (home_report.loads, "private address too" in home_report.route.nodes[1].note) == (
        [],
        True,
    )


def test_resolver_private_campus_is_matched(campus):
    campus.add_address("a:1", "10.1.0.1/24")
    campus.add_routed_link("a:2", "b:1", "10.0.0.0/30")
    campus.add_address("b:2", "10.2.0.1/24")
    campus.scan_devices()
    assert campus.format_segments("10.1.0.1 10.0.0.2 10.2.0.9") == [A_IN, A_TO_B, B_OUT]


def test_resolver_parallel_links_uses_link_in_same_vrf(routers):
    add_loopback_to_b(routers)
    routers.add_routed_link("a:3", "b:3", "198.51.100.8/30")
    routers.get_switch("a").add_objects(
        {f"M.10.166.11.1.2.1.1.5.3.108.97.98.{port}": 1 for port in (1, 3)}
    )
    routers.scan_devices()
    assert routers.format_segments("192.0.2.1 198.51.100.255")[1] == "a eth3 out inferred"


@pytest.mark.parametrize(
    ("name", "is_monitored"),
    [
        ("core.net.example.edu", True),
        ("te1-1.CORE.net.example.edu", True),
        ("hundredge-0-0-1.core.net.e", True),
        ("core", True),
        ("ae1.core.net.example.org", False),
    ],
)
def test_resolver_hop_without_address_is_matched_by_name(routers, name, is_monitored):
    routers.scan_devices()
    Device.objects.filter(name="b").update(name="core.net.example.edu", sys_name="")
    segments = routers.format_segments(f" 1  192.0.2.1  1 ms\n 2  {name}  2 ms")[1]
    assert segments == ("a eth2 out inferred" if is_monitored else "unknown")
