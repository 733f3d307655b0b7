import pytest
from pysnmp.proto.rfc1902 import Integer

from collectors import mibs
from collectors.mibs import OperStatus
from monitoring.alerts import replay
from monitoring.alerts.models import Alert, Rule
from monitoring.alerts.scopes import Members
from monitoring.events.inventory_cache import REMOVED_PORT_TIMEOUT_S
from monitoring.inventory import ports
from monitoring.inventory.models import PortRole
from tests.support.alerting import add_override, get_default_rule, get_port, pop_titles
from tests.support.switch import G

LAG_TYPE = 161
SUBINTERFACE_TYPE = 135


@pytest.fixture
def access_switch(campus):
    """The device a, all of whose ports have the role access."""
    for port in campus.get_switch("a").ports:
        port.speed_bps = G
    return campus.get_switch("a")


def report_status(switch, ifindex, status):
    switch.extra_objects[(*mibs.IF_OPER_STATUS, ifindex)] = Integer(status)
    switch.publish_objects()


def test_provider_port_goes_down_sends_alert_and_recovery(watch, campus, access_switch, receiver):
    campus.add_address("a:1", "192.0.2.1/30")
    watch.start_monitoring(receiver.url)
    watch.set_status(False, "a:1", "a:2")
    watch.run_and_deliver(100)
    assert pop_titles(receiver) == ["Port down: a eth1: external"]
    assert [anomaly.port.name for anomaly in watch.list_anomalies("flap")] == ["eth1"]
    watch.evaluator = None
    campus.scan_devices()
    watch.run_and_deliver(100)
    assert pop_titles(receiver) == []
    watch.set_status(True, "a:1")
    watch.run_and_deliver(80)
    assert pop_titles(receiver) == ["Resolved: Port down: a eth1: external"]


def test_ports_of_each_role_go_down_all_but_access_alert(watch, access_switch):
    watch.start_monitoring()
    for number, role in enumerate(PortRole, 1):
        ports.set_role(get_port(f"a:{number}"), role)
        watch.set_status(False, f"a:{number}")
    watch.run_for(100)
    assert [title.rpartition(" ")[2] for title in watch.pop_titles()] == PortRole.values[:-1]


def test_port_is_shut_down_alerts_only_once_enabled(watch, campus, clock):
    switch = campus.get_switch("a")
    watch.start_monitoring()
    switch.disable_port(switch.ports[0])
    watch.run_for(140)
    assert not Alert.objects.exists()
    switch.enable_port(switch.ports[0])
    enabled_at = clock.get_wall_time()
    campus.scan_devices()
    watch.run_for(100)
    assert Alert.objects.get().started_at == pytest.approx(enabled_at, abs=21)


def test_remote_port_is_shut_down_sends_nothing(watch, campus):
    campus.connect_ports("a:1", "b:1")
    watch.start_monitoring()
    campus.get_switch("b").disable_port(campus.get_port("b:1"))
    watch.set_status(False, "a:1")
    watch.run_for(140)
    assert (Alert.objects.get().held_for, watch.pop_titles()) == ("b eth1 is shut down", [])


def test_down_port_gets_role_alerts_with_start_of_fault(watch, access_switch, clock):
    watch.start_monitoring()
    down_at = clock.get_wall_time()
    watch.set_status(False, "a:1")
    watch.run_for(200)
    ports.set_role(get_port("a:1"), PortRole.EXTERNAL)
    watch.run_for(80)
    assert Alert.objects.get().started_at == pytest.approx(down_at, abs=21)


def test_port_never_up_alerts_only_when_operator_selects_it(watch, campus):
    for name in ("a:1", "a:2", "a:3"):
        campus.get_port(name).is_up = False
        campus.get_port(name).alias = "Transit: planned"
    watch.start_monitoring()
    watch.run_for(100)
    assert (get_port("a:1").role, watch.pop_titles()) == (PortRole.EXTERNAL, [])
    ports.set_role(get_port("a:2"), PortRole.EXTERNAL)
    add_override("link_down", "a eth3")
    watch.run_for(100)
    assert sorted(Alert.objects.values_list("port__name", flat=True)) == ["eth2", "eth3"]


@pytest.mark.parametrize("status", [OperStatus.LOWER_LAYER_DOWN, OperStatus.NOT_PRESENT])
def test_port_status_is_not_up_alert_stays_open(watch, campus, status):
    switch = campus.get_switch("a")
    watch.start_monitoring()
    for next_status, expected in ((status, 1), (OperStatus.DORMANT, 1), (OperStatus.UP, 0)):
        report_status(switch, 1, next_status)
        watch.run_for(100)
        assert len(watch.list_open_kinds()) == expected
    assert len(watch.pop_titles()) == 2


@pytest.mark.parametrize("returns", [True, False])
def test_port_leaves_interface_table_alerts_until_return_or_timeout(watch, campus, clock, returns):
    switch = campus.get_switch("a")
    watch.start_monitoring()
    port = switch.ports.pop()
    campus.scan_devices()
    watch.run_for(100)
    (title,) = watch.pop_titles()
    assert title == "Port down: a eth5: server, removed from the interface table"
    if returns:
        switch.ports.append(port)
        campus.scan_devices()
    else:
        clock.advance_time(REMOVED_PORT_TIMEOUT_S)
    watch.run_for(80)
    assert watch.pop_titles() == [f"{'Resolved' if returns else 'No longer monitored'}: {title}"]


def test_lag_fails_member_by_member_sends_member_then_lag(watch, campus):
    for name in "ab":
        campus.set_if_type(f"{name}:5", LAG_TYPE)
        campus.stack_interfaces(f"{name}:5", 1, 2)
    campus.connect_ports("a:1", "b:1")
    campus.connect_ports("a:2", "b:2")
    watch.start_monitoring()
    watch.set_status(False, "a:1", "b:1")
    watch.run_for(120)
    (title,) = watch.pop_titles()
    assert " eth1" in title
    watch.set_status(False, "a:2", "b:2", "a:5", "b:5")
    watch.run_for(180)
    (title,) = watch.pop_titles()
    assert " eth5" in title
    assert len(watch.list_open_kinds()) == 6


@pytest.mark.parametrize("has_stack_table", [True, False])
def test_port_with_routed_subinterface_goes_down_sends_one_message(watch, campus, has_stack_table):
    campus.set_if_type("a:1", SUBINTERFACE_TYPE)
    if has_stack_table:
        campus.stack_interfaces("a:1", 2)
    else:
        campus.get_port("a:1").name = "eth2.0"
    campus.add_address("a:1", "192.0.2.1/30")
    watch.start_monitoring()
    watch.set_status(False, "a:1", "a:2")
    watch.run_for(180)
    assert watch.list_open_kinds() == ["link_down"] * 2
    (title,) = watch.pop_titles()
    assert title.startswith("Port down: a eth2: ")


@pytest.mark.parametrize(
    ("members", "skips_access_ports", "expected"),
    [("a eth1", False, ["eth1"]), ("a", False, ["eth1", "eth2"]), ("a\na eth2", True, ["eth2"])],
)
def test_override_covers_access_ports_alerts_as_previewed(
    watch, access_switch, members, skips_access_ports, expected
):
    watch.start_monitoring()
    rule = add_override("link_down", members, skips_access_ports=skips_access_ports)
    watch.set_status(False, "a:1", "a:2")
    access_switch.disable_port(access_switch.ports[2])
    watch.run_for(100)
    assert sorted(Alert.objects.values_list("port__name", flat=True)) == expected
    assert set(expected) <= {anomaly.port.name for anomaly in watch.list_anomalies("flap")}
    alerts = replay.preview_rule(rule, Members.from_text(members)).alerts
    assert sorted(alert.target.name for alert in alerts) == expected
    assert replay.preview_rule(get_default_rule("link_down"), None).alerts == []


def test_override_default_rule_is_off_turns_it_on_for_slow_access_port(watch, campus):
    port = campus.get_port("a:1")
    port.speed_bps = 10**7
    campus.connect_ports("a:2", "b:2")
    for name, duplex in (("a", 2), ("b", 3)):
        campus.get_switch(name).add_objects({"M.10.7.2.1.19.2": duplex})
    watch.start_monitoring()
    Rule.objects.update(is_on=False)
    for kind in ("utilisation", "drops", "crc"):
        rule = add_override(kind, "a eth1", is_on=True, hold_s=60)
    add_override("duplex", "b eth2", is_on=True, hold_s=60)  # the adjacency's remote port
    port.set_rates(9.9e6, out_discards=10, crc_errors=1)
    campus.get_port("a:3").set_rates(9.9e9, out_discards=10, crc_errors=1)
    watch.run_for(200)
    assert watch.list_open_kinds() == ["crc", "drops", "duplex", "utilisation"]
    assert len(replay.preview_rule(rule, Members.from_text("a eth1")).alerts) == 1


def test_override_of_device_rule_lists_port_is_refused(watch, access_switch, admin_client):
    watch.start_monitoring()
    url = f"/alerts/rules/{get_default_rule('silent').pk}/narrow/"
    response = admin_client.post(url, {"members": "a eth1", "hold_s": 60, "is_on": "on"})
    assert "List the device of a eth1" in response.text


def test_recorder_burst_below_capacity_is_recorded_unless_role_is_access(watch, access_switch):
    watch.start_monitoring()
    ports.set_role(get_port("a:1"), PortRole.EXTERNAL)
    for port in access_switch.ports[:2]:
        port.set_rates(1e7)
    watch.run_for(60)
    watch.evaluator.threshold_evaluator.detector.baseline_bps[:, 2] = (
        3600  # as if the baseline were an hour old
    )
    for port in access_switch.ports[:2]:
        port.set_rates(5e8)
    watch.run_for(20)
    assert [anomaly.port.name for anomaly in watch.list_anomalies("burst")] == ["eth1"]
