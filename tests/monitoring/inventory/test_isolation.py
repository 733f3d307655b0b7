"""An invalid value affects no other value, and a failing device affects no other device."""

import asyncio
import random
from dataclasses import replace

import pytest
from pysnmp.proto import rfc1902
from pysnmp.proto.rfc1902 import Counter64, Integer

from collectors import mibs
from collectors.poller.runner import DeviceRunner
from collectors.poller.targets import DeviceChanges, PortState, SensorTarget
from collectors.snmp.agent import MAX_VALUES
from collectors.store.gaps import GapReason
from monitoring.demo import mib_objects
from monitoring.demo.agent import SnmpResponse
from monitoring.health.checks import system
from monitoring.inventory import devices
from monitoring.inventory.discovery import scans, sync
from monitoring.inventory.lookup import find_port
from monitoring.inventory.models import Device
from monitoring.polling.targets import DatabaseInventory, build_device_target

GEN_ERR = 5
INVALID_VALUES = (
    Counter64(2**64 - 1),
    Counter64(2**63),
    Integer(-(2**31)),
    rfc1902.Gauge32(2**32 - 1),
    rfc1902.OctetString(b""),
    rfc1902.OctetString(b"\0\xff" * 300),
    rfc1902.IpAddress("255.0.255.0"),
    rfc1902.ObjectIdentifier((1, 3, 2**32 - 1)),
    rfc1902.Opaque(b"\1"),
)


def list_health_items(device_name):
    checks = system.run_network_checks()
    return [item.detail for check in checks for item in check.failures if item.name == device_name]


@pytest.fixture
def switches(site, make_switch):
    """Three devices whose scans are due together."""
    switches = [make_switch(name=name) for name in "abc"]
    for switch in switches:
        agent = switch.agent.target
        devices.add_device(devices.DeviceSettings(agent.endpoint, agent.credentials, switch.name))
    return switches


def test_inventory_mtu_of_2_64_minus_1_loses_only_that_value(switches):
    switches[0].extra_objects[(*mibs.IF_MTU, 1)] = Counter64(2**64 - 1)
    switches[0].publish_objects()
    scans.scan_due_devices()
    mtus = [[port.mtu for port in device.ports.all()] for device in Device.objects.all()]
    assert mtus == [[None, 9000], [9000, 9000], [9000, 9000]]
    assert list_health_items("a") == [
        "The value of 1.3.6.1.2.1.2.2.1.4.1 is ignored: wrong type, or out of range."
    ]


def test_inventory_exception_while_storing_one_device_does_not_affect_others(switches, monkeypatch):
    real_sync = sync._match_sensors

    def fail_for_device_b(device, *arguments):
        if device.scan.sys_name == "b":
            raise OverflowError
        return real_sync(device, *arguments)

    monkeypatch.setattr(sync, "_match_sensors", fail_for_device_b)
    scans.scan_due_devices()
    assert [device.ports.count() for device in Device.objects.all()] == [2, 0, 2]
    assert not Device.objects.exclude(inventory_claimed_at=None).exists()
    assert (
        "Storing its inventory failed inside Peakhold (OverflowError)" in list_health_items("b")[0]
    )


def test_poller_state_that_cannot_be_stored_does_not_affect_others(switches, clock):
    scans.scan_due_devices()
    ports = [find_port(device, "eth1") for device in Device.objects.all()]
    DatabaseInventory().record_changes(
        [
            DeviceChanges(
                port.device_id,
                clock.get_wall_time(),
                ports=[PortState(port.pk, 2, bps, None, True, 1)],
            )
            for port, bps in zip(ports, (2**64, 1, 1), strict=True)
        ]
    )
    assert [find_port(device, "eth1").status for device in Device.objects.all()] == [1, 2, 2]
    assert "Storing its state failed" in list_health_items("a")[0]


def test_poller_device_that_cannot_be_loaded_does_not_affect_others(switches):
    scans.scan_due_devices()
    Device.objects.get(name="a").sensors.update(rule={"unknown": 1})  # not a list
    assert len(DatabaseInventory().read_targets()[0]) == 2
    assert "Polling failed inside Peakhold (TypeError)" in list_health_items("a")[0]


def test_runner_exception_is_reported_until_polling_recovers(harness, switch, clock):
    target = build_device_target(harness.add_device(switch))
    problems = []
    runner = DeviceRunner(target, clock, lambda _, changes: problems.append(changes.problem))

    async def run_steps():
        runner.set_target(replace(target, sensors=[SensorTarget(1, "cpu", ["not an OID"])]))
        assert min([await runner.try_step() for _ in range(2)]) > 0
        runner.set_target(target)
        await runner.try_step()
        runner.close()

    asyncio.run(run_steps())
    assert ["(ValueError)" in problem for problem in problems[:2]] == [True, True]
    assert problems[2:] == [""]


@pytest.mark.parametrize("value", [Counter64(2**64 - 1), Integer(-1)])
def test_poller_cpu_load_out_of_range_is_a_gap(harness, switch, value):
    device = harness.start_monitoring(switch)
    switch.extra_objects[(*mibs.HR_PROCESSOR_LOAD, 768)] = value
    switch.publish_objects()
    harness.run_polls(polls=1)
    (cpu,) = (
        series for name, series in harness.read_series(device)["series"].items() if "cpu" in name
    )
    assert cpu["max"] == [None]
    assert [gap["reason"] for gap in cpu["gaps"]] == [GapReason.MISSING.text]
    assert harness.read_means(device) == [1e9]


def test_poller_if_number_of_2_64_minus_1_requests_no_endless_inventories(harness, switch):
    switch.extra_objects[mibs.IF_NUMBER] = Counter64(2**64 - 1)
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=8)
    inventoried_at = Device.objects.get(pk=device.pk).inventoried_at
    harness.run_polls(polls=5)
    assert Device.objects.get(pk=device.pk).inventoried_at == inventoried_at


def test_inventory_and_poller_random_invalid_values_raise_nothing(harness, switch, make_switch):
    switch.add_lldp_neighbour(switch.ports[0], make_switch(name="other"), switch.ports[0])
    switch.extra_objects |= mib_objects.build_address_objects(1, "192.0.2.1/30") | {
        (*mibs.LAG_ATTACHED_TO, 1): Integer(2)
    }
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    rng = random.Random(15)
    oids = sorted(switch.agent.objects)
    valid_extra = dict(switch.extra_objects)
    for value in INVALID_VALUES * 3:
        switch.extra_objects = valid_extra | dict.fromkeys(rng.sample(oids, len(oids) // 3), value)
        switch.publish_objects()
        harness.run_polls(polls=1)
        device.refresh_from_db()
        assert (device.inventory_error, device.problem) == ("", "")
        scans.scan_device_now(device)
        assert device.inventory_error == ""


def test_inventory_interface_walk_truncated_marks_no_port_as_removed(harness, switch):
    device = harness.add_device(switch)

    def fail_after_the_first_row(names, repetitions):
        response = switch.agent.handle_default(names, repetitions)
        is_broken = any(name[-1] == 2 and len(name) >= 11 for name, _ in response.varbinds)
        return SnmpResponse(response.varbinds, GEN_ERR) if is_broken else response

    switch.agent.fault = fail_after_the_first_row
    scans.scan_device_now(device)
    assert "stopped early" in device.inventory_warnings[0]
    assert [port.removed_at for port in device.ports.all()] == [None, None]


@pytest.mark.parametrize(("slow_poll_s", "expected_limit"), [(0, 8), (6, MAX_VALUES)])
def test_inventory_of_a_slow_device_retries_large_requests(
    harness, switch, slow_poll_s, expected_limit
):
    device = harness.add_device(switch)
    Device.objects.update(max_values=8, slow_poll_s=slow_poll_s)
    device.refresh_from_db()
    scans.scan_device_now(device)
    assert device.max_values == expected_limit
