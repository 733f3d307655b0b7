import pytest

from collectors.events import thresholds
from collectors.mibs import COUNTER_COLUMNS
from monitoring.alerts import rules
from monitoring.alerts.models import Alert
from monitoring.inventory import devices, ports
from monitoring.inventory.models import Device, PortRole
from tests.support.alerting import add_override, get_default_rule, get_port, pop_titles

TOLERANCE_S = 30  # one poll, and the rounding of its sample to the 20 s grid


@pytest.fixture(autouse=True)
def two_devices(watch, campus, receiver):
    campus.get_switch("a")
    campus.get_switch("b")  # the harness needs one device that is still polled
    watch.start_monitoring(receiver.url)


@pytest.fixture
def set_fault(watch, campus):
    return lambda kind, is_faulty: {
        "silent": lambda: watch.set_reachable(not is_faulty, "a"),
        "link_down": lambda: watch.set_status(not is_faulty, "a:1"),
        "crc": lambda: campus.get_port("a:1").set_rates(crc_errors=int(is_faulty)),
    }[kind]()


def turn_off_rule(kind):
    rule = get_default_rule(kind)
    rule.is_on = False
    rules.save_rule(rule, None)


ACTIONS = {
    "the device was paused": lambda _: devices.set_paused(Device.objects.get(name="a"), True),
    "the device was removed": lambda _: devices.remove_device(Device.objects.get(name="a")),
    "its rule was turned off": turn_off_rule,
}


@pytest.mark.parametrize("kind", ["silent", "link_down", "crc"])
@pytest.mark.parametrize("reason", ACTIONS)
def test_alert_monitoring_stops_closes_as_unmonitored(watch, receiver, set_fault, kind, reason):
    set_fault(kind, True)
    watch.run_and_deliver(100)
    (title,) = pop_titles(receiver)
    ACTIONS[reason](kind)
    watch.run_and_deliver(20)
    (message,) = receiver.received
    assert (message["title"], message["type"]) == (f"No longer monitored: {title}", "warning")
    assert reason in message["message"]
    alert = Alert.objects.get()
    assert (alert.resolution, alert.ended_at, alert.duration_s) == ("unmonitored", None, None)


@pytest.mark.parametrize("change", ["shutdown", "role", "override"])
def test_port_alert_port_is_excluded_closes_as_unmonitored(watch, campus, admin_client, change):
    watch.set_status(False, "a:1")
    watch.run_for(100)
    (title,) = watch.pop_titles()
    if change == "shutdown":
        campus.get_switch("a").disable_port(campus.get_port("a:1"))
        campus.scan_devices()
    elif change == "role":
        ports.set_role(get_port("a:1"), PortRole.ACCESS)
    else:
        add_override("link_down", "a eth1", is_on=False)
    watch.run_for(40)
    assert watch.pop_titles() == [f"No longer monitored: {title}"]
    assert "No longer monitored" in admin_client.get("/alerts/").text


def test_device_alert_pause_and_resume_between_steps_stays_open(watch, set_fault, clock):
    set_fault("silent", True)
    watch.run_for(100)
    watch.pop_titles()
    for is_paused in (True, False):
        devices.set_paused(Device.objects.get(name="a"), is_paused)
    for _ in range(4):  # with no poll
        clock.advance_time(20)
        watch.evaluator.run_step()
    assert (watch.list_open_kinds(), watch.pop_titles()) == (["silent"], [])


def test_threshold_alert_counter_disappears_closes_as_unmonitored(watch, campus, monkeypatch):
    monkeypatch.setattr(thresholds, "UNKNOWN_TIMEOUT_S", 100)
    campus.get_port("a:1").set_rates(crc_errors=1)
    watch.run_for(100)
    (title,) = watch.pop_titles()
    watch.set_reachable(False, "a")
    watch.run_for(160)
    assert watch.list_open_kinds() == ["crc", "silent"]
    campus.get_port("a:1").missing_columns |= set(COUNTER_COLUMNS["crc_errors"])
    campus.get_switch("a").publish_objects()
    watch.set_reachable(True, "a")
    watch.run_for(160)
    assert f"No longer monitored: {title}" in watch.pop_titles()


@pytest.mark.parametrize("kind", ["silent", "link_down", "crc"])
@pytest.mark.parametrize("is_restarted", [False, True])
def test_alert_times_with_delay_are_those_of_the_fault(
    watch, clock, receiver, peakhold, set_fault, kind, is_restarted
):
    add_override(kind, "a", hold_s=120)
    started_at = clock.get_wall_time()
    set_fault(kind, True)
    watch.run_and_deliver(200)
    ended_at = clock.get_wall_time()
    set_fault(kind, False)
    if is_restarted:
        watch.campus.run_poller(120)
        watch.evaluator = None
    watch.run_and_deliver(160)
    (record,) = peakhold("alerts", "list", "--json")
    assert record["started_at"] == pytest.approx(started_at, abs=TOLERANCE_S)
    assert record["ended_at"] == pytest.approx(ended_at, abs=TOLERANCE_S)
    assert record["duration_s"] == pytest.approx(ended_at - started_at, abs=TOLERANCE_S)
    assert record["opened_at"] >= started_at + 100
    assert record["resolution"] == "recovered"
    assert "Duration: 3 min" in receiver.received[-1]["message"]
