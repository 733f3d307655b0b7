import pytest
from pysnmp.proto.rfc1902 import Integer

from collectors.traces.parser import parse_trace
from monitoring.alerts import actions, kinds, suppression
from monitoring.alerts.conditions import AlertCondition
from monitoring.alerts.models import Alert, Rule, Scope, Silence
from monitoring.alerts.notifications import channels
from monitoring.alerts.scopes import Members
from monitoring.core.times import Window
from monitoring.demo import vendor
from monitoring.inventory.models import Device
from monitoring.paths import saved_paths
from monitoring.traffic.exporters.status import IDLE_TIMEOUT_S
from tests.support import datagrams
from tests.support.alerting import get_default_rule


def set_devices_down(campus, names, is_down=True):
    for name in names:
        campus.get_switch(name).set_unresponsive(is_down)


@pytest.fixture
def chain(watch, campus):
    campus.connect_ports("core:1", "hall:1")
    campus.connect_ports("hall:2", "room:1")
    watch.start_monitoring()
    Device.objects.bump_revision(timeout_s=0.02)


@pytest.fixture
def port(watch, campus):
    port = campus.get_port("a:1")
    campus.get_port("a:2").speed_bps = 10**9  # an access port
    watch.start_monitoring()
    return port


def test_crc_alert_constant_errors_opens_within_two_minutes_and_resolves(watch, port):
    port.set_rates(1e8, crc_errors=0.1)
    watch.run_for(100)
    (title,) = watch.pop_titles()
    assert title.startswith("CRC errors: a eth1")
    port.set_rates(crc_errors=0)
    watch.run_for(100)
    assert watch.pop_titles() == [f"Resolved: {title}"]


def test_evaluator_brief_burst_and_access_port_down_opens_no_alert(watch, campus, port):
    port.set_rates(9.9e9, crc_errors=50, out_discards=1000)
    campus.get_switch("a").set_status(campus.get_port("a:2"), False)
    watch.run_for(20)
    port.set_rates(1e8, crc_errors=0, out_discards=0)
    watch.run_for(300)
    assert not Alert.objects.exists()
    assert not watch.list_anomalies("flap")


def test_utilisation_alert_above_recovery_threshold_stays_open(watch, campus, port):
    port.set_rates(9.5e9, out_discards=10)
    campus.get_switch("a").cpu_percent = [97]
    watch.run_for(560)
    assert watch.list_open_kinds() == ["cpu", "drops"]
    watch.run_for(60)
    assert watch.list_open_kinds() == ["cpu", "drops", "utilisation"]
    port.set_rates(8.5e9, out_discards=0)
    campus.get_switch("a").cpu_percent = [10]
    watch.run_for(400)
    assert watch.list_open_kinds() == ["utilisation"]
    port.set_rates(7e9)
    watch.run_for(320)
    assert watch.list_open_kinds() == []


def test_threshold_alert_unknown_samples_and_restart_neither_closes_nor_repeats(
    watch, campus, port
):
    port.set_rates(1e8, crc_errors=1)
    watch.run_for(100)
    Device.objects.bump_revision(timeout_s=0.02)
    set_devices_down(campus, "a")
    watch.run_for(200)
    watch.evaluator = None
    watch.run_for(200)
    assert watch.list_open_kinds() == ["crc", "silent"]
    assert [title.split(":")[0] for title in watch.pop_titles()] == ["CRC errors", "Device down"]
    assert [round(anomaly.total) for anomaly in watch.list_anomalies("crc")] == [100]


def test_suppression_upstream_device_recovers_notifies_downstream_device(watch, campus, chain):
    campus.get_switch("core").set_status(campus.get_port("core:1"), False)
    set_devices_down(campus, ["hall", "room"])
    watch.run_for(200)
    assert watch.list_open_kinds() == ["link_down", "silent", "silent"]
    (title,) = watch.pop_titles()
    assert title.startswith("Device down: hall")
    campus.get_switch("core").set_status(campus.get_port("core:1"), True)
    set_devices_down(campus, ["hall"], False)
    watch.run_for(240)
    resolved, downstream = sorted(watch.pop_titles(), reverse=True)
    assert resolved == f"Resolved: {title}"
    assert downstream.startswith("Device down: room")


def test_root_cause_forty_downstream_switches_is_upstream_switch():
    neighbours = {0: {1}, 1: {0, *range(2, 42)}} | {device: {1} for device in range(2, 42)}
    down_since = {device: 1000 - device for device in range(1, 42)}
    assert suppression._find_root_causes(down_since, neighbours, {}) == dict.fromkeys(down_since, 1)


def test_suppression_old_outage_does_not_suppress_new_outage(watch, campus, chain, clock):
    set_devices_down(campus, ["room"])
    watch.run_for(120)
    clock.advance_time(3600)
    watch.run_for(40)
    watch.pop_titles()
    set_devices_down(campus, ["core", "hall"])
    watch.run_for(120)
    assert sum(title.startswith("Device down") for title in watch.pop_titles()) == 1


def test_port_alert_flapping_link_opens_at_most_twice_for_both_ends(watch, campus, chain):
    for is_up in (False, True) * 4:
        for end in ("core", "hall"):
            campus.get_switch(end).set_status(campus.get_port(f"{end}:1"), is_up)
        watch.run_for(120)
    titles = [title.startswith("Resolved") for title in watch.pop_titles()]
    assert titles == [False, True, False]
    assert Alert.objects.first().is_flapping
    assert [anomaly.total for anomaly in watch.list_anomalies("flap")] == [8, 8]


def test_maintenance_ends_with_fault_present_notifies(watch, campus, port, clock):
    actions.schedule_maintenance(
        Window(clock.get_wall_time(), clock.get_wall_time() + 300),
        "new optics",
        Members.from_text("a"),
    )
    port.set_rates(crc_errors=1)
    campus.get_port("a:2").set_rates(crc_errors=1)
    watch.run_for(100)
    campus.get_port("a:2").set_rates(crc_errors=0)
    watch.run_for(160)
    assert watch.pop_titles() == []
    watch.run_for(120)
    assert [title[:18] for title in watch.pop_titles()] == ["CRC errors: a eth1"]


def test_override_through_tag_takes_precedence(watch, campus, port, admin_client):
    admin_client.post("/alerts/tags/new/", {"name": "lab", "members": "a eth1"})
    rule_data = {"members": "TAG:Lab", "limit": 1, "clears_at": 0, "hold_s": 60}
    assert (
        admin_client.post(
            f"/alerts/rules/{get_default_rule('crc').pk}/narrow/", rule_data
        ).status_code
        == 302
    )
    for name in ("a:1", "a:2"):
        campus.get_port(name).set_rates(crc_errors=1)
    watch.run_for(100)
    assert [title[:18] for title in watch.pop_titles()] == ["CRC errors: a eth2"]
    tag = Scope.objects.get(name="lab")
    assert b"still uses" in admin_client.post(f"/alerts/tags/{tag.pk}/", {"delete": ""}).content


def test_rule_preview_counts_alerts_and_saves_nothing(watch, port, admin_client):
    port.set_rates(6e9)
    watch.run_for(200)
    url = f"/alerts/rules/{get_default_rule('utilisation').pk}/"
    for limit, alert_count in ((50, 1), (70, 0)):
        rule_data = {"limit": limit, "clears_at": 40, "hold_s": 100, "preview": ""}
        assert f"opened {alert_count} time" in admin_client.post(url, rule_data).text
    assert "must be below" in admin_client.post(url, rule_data | {"clears_at": 99}).text
    assert Rule.objects.get(kind="utilisation").limit == 90


def test_alert_page_and_command_show_acknowledged_and_silenced_alert(
    watch, port, admin_client, peakhold
):
    port.set_rates(crc_errors=1)
    watch.run_for(100)
    alert = Alert.objects.get()
    assert "1 alert is open" in admin_client.get("/").text
    admin_client.post(f"/alerts/{alert.pk}/")
    assert "Acknowledged by admin" in admin_client.get("/alerts/").text
    (record,) = peakhold("alerts", "list", "--json")
    assert [record[key] for key in actions.COLUMNS[1:5]] == ["crc", "a", "eth1", "open"]
    admin_client.post(f"/alerts/{alert.pk}/", {"hours": 1})
    watch.run_for(80)
    assert "Silenced: by admin" in admin_client.get("/alerts/").text


def test_health_alert_disk_nearly_full_opens(watch, port, monkeypatch):
    monkeypatch.setattr("monitoring.timeseries.disk_usage._MIN_FREE_BYTES", 1 << 60)
    watch.run_for(300)
    assert "of the disk is free" in watch.pop_titles()[0]


def test_health_alert_processes_starting_does_not_open(watch, campus, monkeypatch):
    monkeypatch.setattr("monitoring.core.processes.is_running", lambda name: name == "serve")
    campus.get_switch("a")
    watch.start_monitoring()
    monkeypatch.setattr("monitoring.core.processes.is_running", lambda _: True)
    watch.run_for(300)
    assert not Alert.objects.exists()


def test_add_channel_with_open_alerts_queues_them(watch, port):
    port.set_rates(crc_errors=1)
    watch.run_for(100)
    titles = watch.pop_titles()
    channels.add_channel("late", "json://127.0.0.1:9/")
    assert watch.pop_titles() == titles != []


def test_duplex_alert_ends_differ_opens(watch, campus):
    campus.connect_ports("a:1", "b:1")
    for name, duplex in (("a", 2), ("b", 3)):
        campus.get_switch(name).add_objects({"M.10.7.2.1.19.1": duplex})
    watch.start_monitoring()
    watch.run_for(200)
    assert watch.list_open_kinds() == ["duplex"]


def test_route_and_exporter_alerts_changed_route_and_idle_exporter_open(
    watch, port, collector, clock
):
    collector.send_datagrams(
        datagrams.build_v5_datagram(clock.get_wall_time() - 30, {}), sender="127.0.9.1"
    )
    path = saved_paths.create_path([parse_trace("192.0.2.1\n192.0.2.2\n192.0.2.9")])
    saved_paths.update_path(path, "To the lab", "", "", 0)
    clock.advance_time(IDLE_TIMEOUT_S)
    saved_paths.add_traces(path, [parse_trace("192.0.2.1\n192.0.2.3\n192.0.2.9")])
    watch.run_for(240)
    assert {"exporter", "route"} <= set(watch.list_open_kinds())
    assert any("To the lab. The routes part after hop 1" in title for title in watch.pop_titles())


def test_rx_power_alert_low_power_opens_only_for_up_port(watch, campus, settings):
    (directory := settings.STATE_DIR / "profiles").mkdir(exist_ok=True)
    (directory / "simulated.toml").write_text(vendor.PROFILE)
    switch = campus.get_switch("a")
    switch.object_id = vendor.ENTERPRISE
    switch.extra_objects |= {
        (*vendor.RX_POWER, n): Integer(dbm * 100) for n, dbm in ((1, -17), (2, -40), (3, -4))
    }
    switch.set_status(switch.ports[1], False)
    watch.start_monitoring()
    watch.run_for(240)
    assert watch.pop_titles() == ["Low Rx power: a eth1: -17 dBm"]


def test_crc_alert_port_goes_down_closes(watch, campus, port):
    port.set_rates(crc_errors=1)
    watch.run_for(100)
    port.set_rates(crc_errors=0)
    campus.get_switch("a").set_status(port, False)
    assert watch.list_open_kinds() == ["crc"]
    watch.run_for(120)
    assert watch.list_open_kinds() == ["link_down"]


def test_maintenance_and_override_pages_create_and_delete(port, admin_client):
    form_data = {"reason": "New optics", "start": "now", "minutes": 30, "members": "a eth1"}
    assert (
        "ends in the past"
        in admin_client.post("/alerts/maintenance/", form_data | {"start": "2020-01-31 22:00"}).text
    )
    assert "New optics" in admin_client.post("/alerts/maintenance/", form_data, follow=True).text
    ended = admin_client.post(f"/alerts/maintenance/{Silence.objects.get().pk}/end/", follow=True)
    assert "New optics" not in ended.text
    rule_data = {"members": "a", "hold_s": 600, "is_on": "on"}
    assert (
        "10 min"
        in admin_client.post(
            f"/alerts/rules/{get_default_rule('silent').pk}/narrow/", rule_data, follow=True
        ).text
    )
    for rule in Rule.objects.filter(kind="silent"):
        admin_client.post(f"/alerts/rules/{rule.pk}/", {"delete": ""})
    assert [rule.hold_s for rule in Rule.objects.filter(kind="silent")] == [60]
    assert not Scope.objects.exists()


def test_alert_kind_one_declaration_gets_rule_alert_and_recovery(watch, campus, monkeypatch):
    conditions = [AlertCondition("example", "subject", detail="the detail")]
    check = kinds.ConditionCheck("example", lambda _: conditions)
    kind = kinds.AlertKind(title="Example", hold_s=20, target="site", checks=(check,))
    monkeypatch.setitem(kinds.KINDS, "example", kind)
    campus.get_switch("a")
    watch.start_monitoring()
    assert get_default_rule("example").hold_s == 20
    assert watch.pop_titles() == ["Example: the detail"]
    conditions.clear()
    watch.run_for(20)
    assert watch.pop_titles() == ["Resolved: Example: the detail"]


def test_alert_kinds_keys_fit_their_column_and_check_names_are_unique():
    assert max(map(len, kinds.KINDS)) <= Alert._meta.get_field("kind").max_length
    names = [check.name for kind in kinds.KINDS.values() for check in kind.checks]
    assert len(names) == len(set(names))
