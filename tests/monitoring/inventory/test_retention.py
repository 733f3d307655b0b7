from pathlib import Path

import pytest

from collectors.store.backfill_rows import IMPORTED
from collectors.store.layout import DAY_S, PORT, TRAFFIC, Retention
from monitoring.inventory import links
from monitoring.inventory.discovery import scans
from monitoring.inventory.lookup import find_port
from monitoring.inventory.models import Port, PortAttribute, Sensor
from monitoring.inventory.tasks import purge_expired_inventory

RETENTION_DAYS = 10


@pytest.fixture
def device(harness, switch):
    """Its port eth2 and one of its CPUs have series, and have just been removed."""
    harness.store.set_retention(Retention(1, 2, 3, RETENTION_DAYS))
    switch.cpu_percent = [10, 20]
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=2)
    harness.flush_store()
    del switch.ports[1], switch.cpu_percent[1]
    switch.publish_objects()
    scans.scan_device_now(device)
    return device


def advance_and_purge(clock, day_count):
    clock.advance_time(day_count * DAY_S)
    purge_expired_inventory()


def list_series_files(store):
    return {str(path) for path in store.root.glob("*/*/*.rrd")}


def test_purge_removed_port_and_sensor_are_deleted_only_after_their_retention(device, site, clock):
    port = find_port(device, "eth2")
    sensor = Sensor.objects.get(removed_at__gt=0)
    files_before = list_series_files(site)
    advance_and_purge(clock, RETENTION_DAYS - 1)
    assert (Port.objects.count(), list_series_files(site)) == (2, files_before)
    advance_and_purge(clock, 2)
    assert [port.name for port in Port.objects.all()] == ["eth1"]
    assert not PortAttribute.objects.filter(port=port.pk).exists()
    assert [sensor.removed_at for sensor in Sensor.objects.filter(kind="cpu")] == [None]
    deleted_names = {Path(path).name for path in files_before - list_series_files(site)}
    assert deleted_names == {
        *(f"{port.pk}-{name}.rrd" for name in ("traffic", "packets")),
        f"{sensor.pk}-reading.rrd",
    }


def test_purge_clock_stepped_ahead_deletes_nothing(device, site, clock):
    clock.step_wall_time(3650 * DAY_S)
    purge_expired_inventory()
    assert Path(PORT.get_rrd_path(site.root, find_port(device, "eth2").pk, TRAFFIC)).exists()


def test_purge_port_with_imported_history_is_retained(device, site, clock):
    Path(PORT.get_backfill_path(site.root, find_port(device, "eth2").pk, IMPORTED)).touch()
    advance_and_purge(clock, RETENTION_DAYS + 1)
    assert Port.objects.count() == 2


def test_purge_member_of_a_named_link_is_retained_until_its_binding_expires(device, clock):
    removed_port = find_port(device, "eth2")
    link = links.create_link("Circuit", [(removed_port, False)])
    advance_and_purge(clock, RETENTION_DAYS + 1)
    assert Port.objects.count() == 2
    links.move_link(link, removed_port, find_port(device, "eth1"), None)
    advance_and_purge(clock, RETENTION_DAYS + 1)
    assert Port.objects.count() == link.bindings.count() == 1


def test_purge_ended_temporal_rows_expire_and_current_ones_stay(device, switch, make_switch, clock):
    switch.add_lldp_neighbour(switch.ports[0], make_switch(name="other"), switch.ports[0])
    scans.scan_device_now(device)
    switch.extra_objects.clear()
    switch.ports[0].alias = "renamed"
    switch.publish_objects()
    scans.scan_device_now(device)
    port = find_port(device, "eth1")
    aliases = port.attributes.filter(kind=PortAttribute.Kind.ALIAS)
    advance_and_purge(clock, RETENTION_DAYS - 1)
    assert (aliases.count(), port.neighbours.count()) == (2, 1)
    advance_and_purge(clock, 2)
    assert ([attribute.value for attribute in aliases], port.neighbours.count()) == (["renamed"], 0)
