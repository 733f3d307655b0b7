import pytest

from collectors.store.layout import PORT
from monitoring.health.checks import system
from monitoring.inventory.models import Device
from monitoring.timeseries import disk_usage
from tests.support.switch import G


def get_failures():
    return {
        check.title: [item.name for item in check.failures]
        for check in system.run_all_checks()
        if check.failure_count and check.title != "Stopped processes"
    }


def test_checks_healthy_device_has_no_failures(harness, switch):
    harness.start_monitoring(switch)
    assert get_failures() == {}


def test_checks_faulty_devices_are_listed_by_check(
    harness, switch, make_switch, clock, admin_client
):
    clone = make_switch(name="clone", ports=1)
    for device in (switch, clone):
        device.add_objects({"1.3.6.1.6.3.10.2.1.1.0": b"\x80\0\0\0\4same"})
    switch.ports[0].remove_64_bit_counters()
    switch.ports[0].set_rates(G / 100, 0)
    switch.ports[1].speed_bps = 0
    switch.publish_objects()
    Device.objects.filter(pk=harness.add_device(clone).pk).update(
        paused=False, problem="No answer.", down_since=clock.get_wall_time(), refresh_s=30
    )
    harness.add_device(switch)
    assert get_failures() == {
        "Devices down": ["clone"],
        "Agents that cache counters": ["clone"],
        "32-bit counters at risk": ["switch eth1"],
        "Unknown speeds": ["switch eth2"],
        "Duplicate engine IDs": ["clone", "switch"],
    }
    assert "such samples are stored as unknown" in admin_client.get("/health/").text


def test_checks_slow_and_late_polls_are_reported_and_slow_agent_recovers(harness, switch, clock):
    harness.start_monitoring(switch)

    def respond_slowly(*request):
        clock.advance_time(1.5)
        return switch.agent.handle_default(*request)

    switch.agent.fault = respond_slowly
    harness.run_polls(polls=3)
    assert get_failures() == {"Slow agents": ["switch"]}
    switch.agent.fault = None
    clock.advance_time(35)
    harness.run_polls(polls=4)
    assert get_failures() == {"Late polls": ["switch"]}


def test_disk_usage_projection_matches_created_files(harness, switch):
    switch.set_status(switch.ports[1], is_up=False)
    harness.add_device(switch)
    before = disk_usage.measure_disk_usage()
    switch.set_status(switch.ports[1], is_up=True)
    harness.run_polls(polls=3)
    harness.flush_store()
    disk_usage._measure_directory.cache_clear()
    after = disk_usage.measure_disk_usage()
    file_bytes = sum(path.stat().st_size for path in harness.store.root.glob("*/*/*.rrd"))
    assert before.with_every_port_up - before.used == pytest.approx(file_bytes, rel=0.01)
    assert after.with_every_port_up == after.used > file_bytes
    fault_file_bytes = sum(
        harness.store.retention.estimate_size_bytes(file)
        for file in PORT.files
        if file.is_created_on_first_fault
    )
    assert after.with_every_fault - after.used == 2 * fault_file_bytes
