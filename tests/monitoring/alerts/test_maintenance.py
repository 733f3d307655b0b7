import pytest

from monitoring.alerts import actions
from monitoring.alerts.models import Alert, Notification
from monitoring.alerts.notifications import delivery
from monitoring.alerts.scopes import Members
from monitoring.core.times import Window
from tests.support.alerting import add_override, pop_titles


@pytest.fixture
def schedule(clock):
    def schedule_maintenance(members, duration_s=3600):
        window = Window(clock.get_wall_time(), clock.get_wall_time() + duration_s)
        return actions.schedule_maintenance(window, "new optics", Members.from_text(members))

    return schedule_maintenance


@pytest.fixture
def two_devices(watch, campus, receiver):
    campus.connect_ports("core:1", "hall:1")
    watch.start_monitoring(receiver.url)


@pytest.fixture
def one_device(watch, campus, receiver):
    campus.get_switch("a")
    watch.start_monitoring(receiver.url)


@pytest.mark.parametrize("members", ["hall eth1", "hall eth2", "core eth1"])
def test_port_maintenance_device_stops_sends_device_alert(watch, two_devices, schedule, members):
    schedule(members)
    watch.set_reachable(False, "hall")
    watch.run_for(120)
    (title,) = watch.pop_titles()
    assert title.startswith("Device down: hall")


def test_port_maintenance_own_device_loses_power_sends_device_alert(watch, two_devices, schedule):
    schedule("hall eth1")
    watch.set_status(False, "core:1")
    watch.set_reachable(False, "hall")
    watch.run_for(120)
    (title,) = watch.pop_titles()
    assert title.startswith("Device down: hall")


def test_port_maintenance_isolates_remote_device_sends_nothing(watch, two_devices, schedule):
    window = schedule("core eth1")
    watch.set_status(False, "core:1")
    watch.set_reachable(False, "hall")
    watch.run_for(120)
    assert watch.list_open_kinds() == ["link_down", "silent"]
    watch.set_status(True, "core:1")
    watch.run_for(60)
    watch.set_reachable(True, "hall")
    watch.run_for(80)
    actions.end_silence(window)
    watch.run_for(80)
    assert (watch.list_open_kinds(), watch.pop_titles()) == ([], [])


def test_port_maintenance_dual_homed_device_loses_power_sends_alert(watch, campus, schedule):
    campus.connect_ports("core:1", "hall:1")
    campus.connect_ports("core:2", "hall:2")
    watch.start_monitoring()
    schedule("core eth1")
    watch.set_status(False, "core:1", "core:2")
    watch.set_reachable(False, "hall")
    watch.run_for(120)
    (title,) = watch.pop_titles()
    assert title.startswith("Device down: hall")


@pytest.mark.parametrize("is_maintained", [True, False])
def test_suppression_neighbour_is_not_notified_sends_own_alert(
    watch, two_devices, schedule, is_maintained
):
    if is_maintained:
        schedule("core")
    else:
        add_override("silent", "core", is_on=False)
    watch.set_reachable(False, "core", "hall")
    watch.run_for(180)
    (title,) = watch.pop_titles()
    assert title.startswith("Device down: hall")


@pytest.mark.parametrize("members", ["a eth1", "a", ""])
def test_maintenance_notified_fault_ends_defers_recovery(
    watch, one_device, receiver, schedule, members
):
    watch.set_status(False, "a:1")
    watch.run_and_deliver(100)
    (title,) = pop_titles(receiver)
    schedule(members, 200)
    watch.set_status(True, "a:1")
    watch.run_and_deliver(160)
    assert (watch.list_open_kinds(), pop_titles(receiver)) == ([], [])
    watch.run_and_deliver(80)
    assert pop_titles(receiver) == [f"Resolved: {title}"]


def test_maintenance_fault_ends_and_recurs_sends_only_recurrence(
    watch, one_device, receiver, schedule
):
    watch.set_status(False, "a:1")
    watch.run_and_deliver(100)
    (title,) = pop_titles(receiver)
    window = schedule("a")
    for is_up in (True, False):
        watch.set_status(is_up, "a:1")
        watch.run_and_deliver(100)
    actions.end_silence(window)
    delivery.send_due_notifications()
    watch.run_and_deliver(100)
    assert pop_titles(receiver) == [title]
    assert not Notification.objects.exists()


@pytest.mark.parametrize("is_repaired", [True, False])
def test_maintenance_queued_message_falls_due_sends_what_is_true(
    watch, one_device, receiver, schedule, is_repaired
):
    receiver.status = 503
    watch.set_status(False, "a:1", "a:2")
    watch.run_and_deliver(100)
    window = schedule("a eth1")
    receiver.status = 200
    watch.set_status(is_repaired, "a:1")
    watch.run_and_deliver(140)
    assert pop_titles(receiver) == ["Port down: a eth2: server"]
    actions.end_silence(window)
    delivery.send_due_notifications()
    watch.run_and_deliver(100)
    assert pop_titles(receiver) == ([] if is_repaired else ["Port down: a eth1: server"])
    assert not Notification.objects.exists()


def test_silence_of_one_alert_fault_ends_sends_recovery_at_once(watch, one_device, receiver):
    watch.set_status(False, "a:1")
    watch.run_and_deliver(100)
    (title,) = pop_titles(receiver)
    actions.silence_alert(Alert.objects.get(), hours=24)
    watch.run_and_deliver(80)
    watch.set_status(True, "a:1")
    watch.run_and_deliver(80)
    assert pop_titles(receiver) == [f"Resolved: {title}"]
