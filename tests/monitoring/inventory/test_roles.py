import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from monitoring.core.models import AuditEntry
from monitoring.inventory import devices, ports, topology
from monitoring.inventory.lookup import find_device, find_port
from monitoring.inventory.models import Port, PortRole
from monitoring.inventory.roles import assignment
from monitoring.inventory.roles.keywords import parse_role_keywords, parse_role_label
from tests.support.switch import G

PHONE_CAPABILITIES = 0x24


def add_gigabit_switch(campus, name="a"):
    switch = campus.get_switch(name)
    for port in switch.ports:
        port.speed_bps = G
    return switch


def get_port(port_name="eth1", device_name="a"):
    return find_port(find_device(device_name), port_name)


def list_roles(device_name="a"):
    return [port.role for port in find_device(device_name).ports.all()]


@pytest.mark.parametrize(
    ("description", "expected_role"),
    [
        ("Transit: Example Networks, office circuit", "external"),
        ("[core] to r2", "core"),
        ("ISP_A 1G", "external"),
        ("AS64500 via IX", "external"),
        ("vPC peer-link", "core"),
        ("Uplink to core-1", "uplink"),
        ("Uplink, room 210", "uplink"),
        ("esx01 vmnic2", "server"),
        ("Transit office desk 4", "access"),
        ("Internet cafe", "access"),
        ("Server room printer", "access"),
        ("Core facility, room 12", "access"),
        ("spare, was uplink", "access"),
        ("Observer scoreboard, Swan building", None),
        ("", None),
    ],
)
def test_description_parsing_gives_the_expected_role(description, expected_role):
    assert (parse_role_label(description) or parse_role_keywords(description)) == expected_role


def test_inference_gigabit_ports_without_evidence_are_access_at_60_s(campus):
    add_gigabit_switch(campus)
    campus.scan_devices(a=0)
    assert {(port.role, port.interval_s) for port in Port.objects.all()} == {("access", 60)}


@pytest.mark.parametrize("address", ["192.0.2.1/30", "192.0.2.0/31", "192.0.2.2/29"])
def test_inference_subnet_without_monitored_peer_is_external_at_20_s(campus, address):
    add_gigabit_switch(campus)
    campus.add_address("a:1", address)
    campus.add_address("a:2", "10.1.0.1/24")
    campus.add_vlan("a", 30, "10.2.0.1/29")
    campus.scan_devices(a=0)
    assert list_roles() == ["external", *["access"] * 5]
    assert get_port().interval_s == 20
    assert "point-to-point subnet" in get_port().role_explanation


def test_inference_peer_added_later_turns_external_into_core_until_removed(campus):
    add_gigabit_switch(campus)
    campus.add_address("a:1", "10.0.0.1/30")
    campus.scan_devices()
    assert get_port().role == "external"
    campus.add_address("b:1", "10.0.0.2/30")
    campus.scan_devices()
    assert (get_port().role, get_port("eth1", "b").role) == ("core", "core")
    devices.remove_device(find_device("b"))
    assert get_port().role == "external"


def test_inference_adjacency_is_uplink_to_an_edge_switch_and_core_otherwise(campus):
    for name in "abc":
        add_gigabit_switch(campus, name)
    for number in (1, 2, 3):
        campus.connect_ports(f"a:{number}", f"b:{number}")
    campus.connect_ports("a:4", "c:1")
    campus.scan_devices()
    assert list_roles() == ["core", "core", "core", "uplink", "access"]
    assert list_roles("c") == ["uplink", *["access"] * 4]


def test_inference_phone_neighbour_outweighs_description_and_speed(campus, make_switch):
    switch = campus.get_switch("a")
    switch.ports[0].alias = "Transit planning"
    switch.add_lldp_neighbour(
        switch.ports[0], make_switch(), switch.ports[0], capabilities=PHONE_CAPABILITIES
    )
    switch.add_lldp_neighbour(
        switch.ports[1], make_switch(name="unmonitored"), switch.ports[0], "10.9.9.9"
    )
    campus.scan_devices()
    assert list_roles()[:3] == ["access", "uplink", "server"]


@pytest.mark.parametrize(
    ("speeds_gbps", "expected_roles"),
    [
        ([10, 10, 25, 1, 1], ["server", "server", "server", "access", "access"]),
        ([10, 1, 1, 1, 1], ["uplink", "access", "access", "access", "access"]),
        ([10, 10, 25, 2.5, 1], ["access", "access", "server", "access", "access"]),
    ],
)
def test_inference_speed_depends_on_the_other_ports(campus, speeds_gbps, expected_roles):
    for port, speed_gbps in zip(campus.get_switch("a").ports, speeds_gbps, strict=True):
        port.speed_bps = int(speed_gbps * G)
    campus.scan_devices()
    assert list_roles() == expected_roles


def test_inference_speed_of_a_down_or_virtual_port_is_ignored(campus):
    campus.get_port("a:1").is_up = False
    campus.get_port("a:2").name = "veth12ab"
    campus.scan_devices()
    assert list_roles()[:3] == ["access", "access", "server"]


def test_inference_lag_is_server_until_its_subinterface_is_external(campus):
    switch = add_gigabit_switch(campus)
    campus.set_if_type("a:3", 161)
    campus.stack_interfaces("a:3", 1, 2)
    campus.scan_devices()
    assert list_roles() == ["server", "server", "server", "access", "access"]
    switch.ports[3].name = "eth3.0"
    campus.add_address("a:4", "192.0.2.1/30")
    campus.scan_devices()
    assert [get_port(f"eth{name}").role for name in (1, 2, 3, "3.0")] == ["external"] * 4


def test_inference_down_port_keeps_its_role_without_evidence(campus, clock):
    switch = add_gigabit_switch(campus)
    campus.add_address("a:1", "192.0.2.1/30")
    switch.ports[1].speed_bps = 10 * G
    campus.scan_devices()
    expected_roles = list_roles()
    switch.extra_objects.clear()
    for port in switch.ports:
        port.is_up = False
        port.speed_bps = 0
    for _ in range(3):
        clock.advance_time(86_400)
        campus.scan_devices()
    assert list_roles() == expected_roles == ["external", "server", *["access"] * 3]


def test_inference_up_port_loses_its_role_only_after_the_demotion_delay(campus, clock):
    switch = add_gigabit_switch(campus)
    campus.add_address("a:1", "192.0.2.1/30")
    campus.scan_devices()
    switch.extra_objects.clear()
    for is_up in (True, False, True):  # each time it is scanned just after coming up
        switch.ports[0].is_up = is_up
        clock.advance_time(2 * assignment.DEMOTION_DELAY_S)
        campus.scan_devices()
        assert get_port().role == "external"
    clock.advance_time(assignment.DEMOTION_DELAY_S)
    campus.scan_devices()
    assert get_port().role == "access"


def test_port_edit_role_overrides_inference_until_default(campus, peakhold):
    add_gigabit_switch(campus)
    campus.add_address("a:1", "192.0.2.1/30")
    campus.scan_devices(a=0)
    revision = find_device("a").revision
    (record,) = peakhold("port", "edit", "a", "eth1", "--role", "access", "--json")
    assert (record["role"], record["role_override"], record["interval_s"]) == (
        "access",
        "access",
        60,
    )
    assert find_device("a").revision > revision
    campus.add_address("b:1", "192.0.2.2/30")
    campus.scan_devices()
    assert peakhold("port", "list", "a", "--json")[0]["role"] == "access"
    for _ in range(2):
        peakhold("port", "edit", "a", "eth1", "--role", "default")
    assert " core " in peakhold("port", "list", "a")
    actions = AuditEntry.objects.filter(kind="port").order_by("pk").values_list("action", flat=True)
    assert list(actions) == ["role set to access", "role set to the default"]


def test_port_form_sets_and_clears_the_role(campus, admin_client):
    add_gigabit_switch(campus)
    campus.scan_devices()
    url = f"/ports/{get_port().pk}/edit/"
    assert "Automatic: Access" in admin_client.get(url).text
    admin_client.post(url, {"role": "external"})
    assert get_port().role == "external"
    assert "set by an operator" in admin_client.get(url).text
    admin_client.post(url, {"role": ""})
    assert get_port().role == "access"


def test_poller_port_given_a_role_is_polled_every_20_s(harness, switch):
    switch.ports[0].speed_bps = G
    switch.ports[0].set_rates(0.1 * G, 0)
    switch.publish_objects()
    device = harness.start_monitoring(switch, interval_s=0)
    ports.set_role(find_port(device, "eth1"), PortRole.EXTERNAL)
    harness.run_polls(polls=3)
    switch.ports[0].set_rates(0.9 * G)
    harness.run_polls(polls=1)
    switch.ports[0].set_rates(0.1 * G)
    harness.run_polls(polls=3)
    assert max(filter(None, harness.read_means(device))) == 0.9 * G


@pytest.mark.django_db(transaction=True)
def test_migration_from_format_1_infers_roles(campus, clock):
    switch = add_gigabit_switch(campus)
    campus.add_address("a:1", "192.0.2.1/30")
    campus.connect_ports("a:2", "b:1")
    campus.scan_devices()
    switch.ports[0].is_up = False
    switch.extra_objects = {
        name: value for name, value in switch.extra_objects.items() if name[6] != 4
    }
    clock.advance_time(600)
    campus.scan_devices()
    assert not get_port().addresses.filter_current().exists()
    devices.remove_device(find_device("b"))
    Port.objects.filter(device__name="b").update(status=1)
    MigrationExecutor(connection).migrate([("inventory", "0001_initial")])
    call_command("migrate", verbosity=0)
    assert list_roles() == ["external", "uplink", *["access"] * 3]
    assert {port.status for port in Port.objects.filter(device__name="b")} == {None}


def test_partial_refresh_after_each_removal_equals_a_full_refresh(campus):
    for name in "abcd":
        add_gigabit_switch(campus, name)
    for near, far in (("a:1", "b:1"), ("a:2", "b:2"), ("b:3", "c:1"), ("b:4", "c:2")):
        campus.connect_ports(near, far)
    campus.add_address("c:3", "10.0.0.1/30")
    campus.add_address("d:1", "10.0.0.2/30")
    campus.scan_devices()
    for name in "da":
        devices.remove_device(find_device(name))
        partial_rows = list(Port.objects.values())
        topology.rebuild_topology()
        assert list(Port.objects.values()) == partial_rows
