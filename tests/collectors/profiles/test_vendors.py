"""Vendor tables that no recording contains, polled from a simulated agent."""

import asyncio

import pytest
from pysnmp.proto.rfc1902 import Counter32, Counter64, Gauge32, ObjectIdentifier

from collectors.discovery.scan import scan_device
from collectors.profiles.loader import load_profiles
from collectors.snmp.values import parse_oid
from collectors.store.gaps import GapReason
from collectors.store.layout import DAY_S
from monitoring.demo.agent import SnmpResponse
from monitoring.inventory.discovery import scans


def configure_vendor(switch, enterprise, objects):
    switch.object_id = parse_oid(f"1.3.6.1.4.1.{enterprise}")
    switch.cpu_percent = []
    switch.add_objects(objects)
    return switch


def index_by_name(document):
    return {entry["name"]: entry for entry in document["series"].values() if "name" in entry}


def test_load_profiles_built_in_are_valid_with_standard_last():
    profiles = load_profiles()
    assert (profiles.problems, list(profiles.by_name)[-1]) == ([], "standard")


@pytest.mark.parametrize(
    ("enterprise", "objects", "expected"),
    [
        (
            "9",
            {"E.9.9.803.1.1.1.1.5.4.0": 31, "E.9.9.803.1.1.1.1.8.4.0": -1, "E.9.5.1.1.8.0": 9},
            [("fabric", None, "Channel 4.0 in", 31)],
        ),
        ("9", {"E.9.5.1.1.8.0": 9}, [("fabric", None, "Backplane", 9)]),
        (
            "9",
            {"E.9.9.580.1.5.1.1.4.2.2.3.1": Counter64(7)},
            [("queue_drops", 2, "Queue 3, threshold 1", 7)],
        ),
        (
            "9",
            {
                "E.9.9.166.1.15.1.1.14.80.5": Counter64(7),
                "E.9.9.166.1.1.1.1.4.80": 2,
                "E.9.9.166.1.5.1.1.2.80.5": Gauge32(900),
                "E.9.9.166.1.7.1.1.1.900": "VOICE",
            },
            [("queue_drops", 2, "VOICE", 7)],
        ),
        (
            "2636",
            {"E.2636.3.15.4.1.53.1.3": Counter64(0), "E.2636.3.15.4.1.11.1.3": Counter64(0)},
            [("queue_drops", 1, "Queue 3", 0)],
        ),
        ("2636", {"E.2636.3.60.1.2.1.1.6.1.2": -310}, [("rx_power", 1, "Lane 2", -3.1)]),
        (
            "30065",
            {"E.30065.3.6.1.2.1.6.2.7.0": Counter64(4)},
            [("queue_drops", 2, "Queue 7, type 0", 4)],
        ),
        (
            "11.2.3.7.11.1",
            {
                "E.11.2.14.11.5.1.82.1.1.1.1.15.1": -99999999,
                "E.11.2.14.11.5.1.82.1.1.1.1.14.1": -2500,
            },
            [("rx_power", 1, "Whole port", -40), ("tx_power", 1, "Whole port", -2.5)],
        ),
        (
            "2011",
            {
                "E.2011.5.25.31.1.1.3.1.8.70": -480,
                "M.47.1.3.2.1.2.70.0": ObjectIdentifier("1.3.6.1.2.1.2.2.1.1.2"),
            },
            [("rx_power", 2, "Whole port", -4.8)],
        ),
        (
            "6527",
            {"E.6527.3.1.2.1.1.12.1.2.1": 100, "E.6527.3.1.2.1.1.12.1.2.60": 8750},
            [("cpu", None, "CPU 1", 12.5)],
        ),
        (
            "6527",
            {"E.6527.3.1.2.2.4.31.1.21.1.2": 1000, "E.6527.3.1.2.2.4.31.1.40.1.2": 2},
            [("rx_power", 2, "Whole port", -10)],
        ),
        ("14988", {"E.14988.1.1.19.1.1.10.1": -5123}, [("rx_power", 1, "Whole port", -5.123)]),
        ("1916", {"E.1916.1.32.1.4.1.8.2": "12.5"}, [("card_cpu", None, "Slot 2", 12.5)]),
        ("47196", {"E.47196.4.1.1.3.22.1.0.1.1.10.1.97.1.49": 14}, [("cpu", None, "CPU 1", 14)]),
        ("14823", {"E.14823.2.2.1.2.1.13.1.3.1": 6}, [("cpu", None, "CPU 1", 6)]),
        (
            "1",
            {"M.10.7.2.1.19.1": 2, "M.10.7.2.1.8.1": Counter32(0), "M.10.7.2.1.8.2": Counter32(0)},
            [("late_collisions", 1, "Late collisions", 0)],
        ),
    ],
)
def test_scan_device_vendor_table_finds_its_sensors(switch, enterprise, objects, expected):
    scan = asyncio.run(scan_device(configure_vendor(switch, enterprise, objects).agent.target))
    sensors = [
        (sensor.kind, sensor.ifindex, sensor.name, pytest.approx(sensor.value))
        for sensor in scan.sensors
        if not sensor.is_idle
    ]
    assert (sensors, scan.problems) == (expected, [])


@pytest.mark.parametrize(
    ("enterprise", "counter", "others"),
    [
        ("1", "M.16.1.1.1.8.55", {"M.16.1.1.1.2.55": ObjectIdentifier("1.3.6.1.2.1.2.2.1.1.1")}),
        ("9", "E.9.2.2.1.1.12.1", {}),
        ("2636", "E.2636.3.3.1.1.32.1", {}),
        ("14988", "E.14988.1.1.14.1.1.45.1", {}),
    ],
)
def test_crc_errors_without_etherlike_use_rmon_or_vendor_counter(
    harness, switch, clock, enterprise, counter, others
):
    switch.ports[0].missing_columns = {
        parse_oid("1.3.6.1.2.1.10.7.2.1.3"),
        parse_oid("1.3.6.1.2.1.10.7.11.1.2"),
    }
    device = harness.start_monitoring(
        configure_vendor(
            switch,
            enterprise,
            {counter: lambda: Counter32(int(clock.get_monotonic_time() * 3)), **others},
        )
    )
    harness.run_polls(polls=1)
    assert harness.read_means(device, source="crc_errors") == [3]


def test_rx_power_after_consolidation_retains_minimum(harness, switch, clock, admin_client):
    rx = "E.2636.3.60.1.1.1.1.5.1"
    device = harness.start_monitoring(configure_vendor(switch, "2636", {rx: -300}))
    for level in (-300, -2150, -300):
        switch.add_objects({rx: level})
        harness.run_polls(polls=1)
    entry = index_by_name(harness.read_series(device, "eth1", points=1))["Whole port"]
    assert (entry["min"], entry["max"], entry["mean"]) == (
        [-21.5],
        [-3],
        [pytest.approx(-27.5 / 3)],
    )
    clock.advance_time(500 * DAY_S)
    harness.run_polls(polls=1)
    clock.advance_time(3600)
    harness.flush_store()
    path = f"{device.ports.first().get_absolute_url()}rx_power"
    (line,) = admin_client.get(f"{path}.json?from=now-600d").json()["lines"]
    assert line["summary"]["peak"] == min(filter(None, line["min"])) == -21.5
    assert admin_client.get(f"{path}.png?from=now-600d").status_code == 200


def test_queue_sensor_without_drops_reads_zero_and_has_no_file(harness, switch):
    drops = "E.2636.3.15.4.1.53.1.3"
    device = harness.start_monitoring(configure_vendor(switch, "2636", {drops: Counter64(50)}))
    harness.run_polls(polls=2)
    assert index_by_name(harness.read_series(device, "eth1"))["Queue 3"]["max"] == [0, 0]
    assert list(harness.store.root.glob("tally/*/*")) == []
    for count in (450, 0, 20):
        switch.add_objects({drops: Counter64(count)})
        harness.run_polls(polls=1)
    entry = index_by_name(harness.read_series(device, "eth1"))["Queue 3"]
    assert (entry["max"], [gap["reason"] for gap in entry["gaps"]]) == (
        [0, 0, 20, None, 1],
        [GapReason.COUNTER_RESET.text],
    )


def test_sonet_errors_across_quarter_hour_reset_are_counted(harness, switch):
    def set_counters(current, previous, elapsed_s):
        switch.add_objects(
            {
                "M.10.39.1.2.1.1.5.1": Gauge32(current),
                "M.10.39.1.2.2.1.5.1.1": Gauge32(previous),
                "M.10.39.1.1.1.1.2.1": elapsed_s,
            }
        )

    set_counters(100, 7, 860)
    device = harness.start_monitoring(switch)
    for reading in ((120, 7, 880), (200, 160, 1), (200, 160, 21)):
        set_counters(*reading)
        harness.run_polls(polls=1)
    assert index_by_name(harness.read_series(device, "eth1"))["Section (B1)"]["max"] == [
        1,
        (40 + 200) / 20,
        0,
    ]


def test_custom_profile_sensors_are_polled_and_graphed(
    harness, switch, clock, settings, admin_client
):
    directory = settings.STATE_DIR / "profiles"
    directory.mkdir()
    (directory / "ups.toml").write_text(
        """
        [[sensor]]
        kind = "temperature"
        title = "Inlet <temperature>"
        unit = "°C"
        oid = ".1.3.6.1.4.1.32473.9.1"
        name = "Probe {0}"
        [[sensor]]
        kind = "denials"
        type = "counter"
        oid = "1.3.6.1.4.1.32473.9.2"
        """
    )
    (directory / "typo.toml").write_text('[[sensor]]\nkind = "x"\noid = "ifInOctets"')
    switch.add_objects(
        {
            "E.32473.9.1.4": "-2.5",
            "E.32473.9.2.0": lambda: Counter32(int(clock.get_monotonic_time() * 2)),
        }
    )
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=1)
    series = index_by_name(harness.read_series(device))
    assert (series["Probe 4"]["mean"], series["Denials 1"]["mean"]) == ([-2.5], [2])
    page = admin_client.get(device.get_absolute_url()).text
    assert "Inlet &lt;temperature&gt;" in page
    assert "-2.5 °C" in page
    assert "typo.toml is not used. At sensor 1 oid" in admin_client.get("/health/").text


@pytest.mark.parametrize("failure", ["timeout", "error"])
def test_scan_device_failing_table_is_reported_and_others_are_read(
    harness, switch, make_switch, failure
):
    other = make_switch(name="other")
    switch.add_lldp_neighbour(switch.ports[0], other, other.ports[0])
    device = harness.add_device(
        configure_vendor(
            switch, "2636", {"E.2636.3.60.1.1.1.1.5.1": -300, "E.2636.3.1.13.1.8.9.1.0.0": 5}
        )
    )
    failing_column = parse_oid("1.3.6.1.4.1.2636.3.60.1.1.1.1.5")

    def inject_fault(names, repetitions):
        if failing_column not in names:
            return switch.agent.handle_default(names, repetitions)
        if failure == "timeout":
            return None
        return SnmpResponse(
            switch.agent.handle_default(names, None).varbinds, 5, names.index(failing_column) + 1
        )

    switch.agent.fault = inject_fault
    type(device).objects.update(timeout_s=0.1)
    device.refresh_from_db()
    scans.scan_device_now(device)
    assert ["2636.3.60.1.1.1.1.5" in note for note in device.inventory_warnings] == [True]
    assert sorted(device.sensors.filter(removed_at=None).values_list("kind", flat=True)) == [
        "cpu",
        "response",
        "rx_power",
        "uptime",
    ]
    assert device.ports.first().neighbours.filter_current().count() == 1
