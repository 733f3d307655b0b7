import pytest
from django.db import connection

from collectors.errors import InputError
from collectors.snmp.errors import SnmpError
from collectors.store.layout import DAY_S
from monitoring.inventory import retention
from monitoring.inventory.discovery import scans
from monitoring.inventory.models import Device, Port
from tests.support.switch import COMMUNITY
from tests.support.waiting import find_free_port


@pytest.fixture
def added_device(peakhold, switch):
    peakhold("device", "add", switch.address, "--community", COMMUNITY)
    return Device.objects.get()


def test_device_add_reachable_agent_is_stored_under_its_sysname_with_ports(
    peakhold, switch, added_device
):
    (record,) = peakhold("device", "list", "--json")
    assert (record["name"], record["address"], record["interval_s"]) == (
        "switch",
        switch.address,
        60,
    )
    ports = peakhold("port", "list", "switch", "--json")
    assert [(port["name"], port["status"], port["counter_bits"]) for port in ports] == [
        ("eth1", "up", 64),
        ("eth2", "up", 64),
    ]
    assert "eth2" in peakhold("port", "list", switch.address)


def test_device_add_unreachable_agent_is_stored_under_its_address_with_the_error(peakhold):
    address = f"127.0.0.1:{find_free_port()}"
    (device,) = peakhold("device", "add", address, "--community", "x", "--timeout", "0.1", "--json")
    assert (device["name"], device["state"]) == (address, "silent")
    assert "nothing listens" in device["problem"]
    assert "nothing listens" in peakhold.printed.err


def test_device_add_community_is_stored_encrypted(added_device):
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM inventory_device")
        assert COMMUNITY not in repr(cursor.fetchall())
    assert added_device.agent.credentials.community == COMMUNITY


def test_device_edit_after_key_loss_accepts_new_credentials(peakhold, added_device, settings):
    settings.CREDENTIALS_KEY = "A" * 43 + "="
    peakhold("device", "refresh", "switch")
    assert "keys/credentials" in peakhold.printed.err
    peakhold("device", "edit", "switch", "--community", COMMUNITY)
    assert peakhold.printed.err == ""


def test_probe_community_from_environment_is_used(peakhold, switch, monkeypatch):
    monkeypatch.setenv("PEAKHOLD_COMMUNITY", COMMUNITY)
    result = peakhold("probe", switch.address, "--json")
    assert (result["sys_name"], result["cpus"]) == (
        "switch",
        [{"name": "CPU 1", "percent": 10, "polled_percent": 10}],
    )
    assert (
        result["interfaces"][0].items()
        >= {
            "ifindex": 1,
            "name": "eth1",
            "speed_bps": 10**10,
            "counter_bits": 64,
            "has_crc": True,
        }.items()
    )
    assert "eth2" in peakhold("probe", switch.address)
    assert not Device.objects.exists()


def test_v3_flags_alternative_spellings_are_accepted(peakhold, make_snmpd):
    snmpd = make_snmpd(
        "createUser ops SHA-256 first-secret AES-256-C other-secret", "rouser ops priv"
    )
    flags = [
        "--user",
        "ops",
        "--auth-protocol",
        "sha256",
        "--priv-protocol",
        "AES256C",
        "--priv-password",
        "other-secret",
    ]
    with pytest.raises(SnmpError, match="authentication password"):
        peakhold("probe", snmpd.address, *flags, "--auth-password", "wrong-secret")
    peakhold("device", "add", snmpd.address, *flags, "--auth-password", "wrong-secret")
    (record,) = peakhold(
        "device", "edit", snmpd.address, "--auth-password", "first-secret", "--json"
    )
    assert (record["name"], record["state"]) == ("real-agent", "ok")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("device add 127.0.0.1:9", "needs a community"),
        (
            "device add 127.0.0.1:9 --community c --interval 25",
            "multiple of 10 seconds from 20 to 3600",
        ),
        ("device add 127.0.0.1:9 --community c --interval 10", "multiple of 10 seconds"),
        ("device add 127.0.0.1:9 --community c --timeout nan", "timeout"),
        ("device add 127.0.0.1:9 --comunity secret", "^unknown option --comunity; see"),
        ("device add {address} --community c", "already monitored, as switch"),
        ("device pause nowhere", "no device 'nowhere'"),
        ("device", "required"),
        ("port edit switch eth7 --interval 20", "no interface 'eth7'"),
        ("port edit switch eth1 --interval 20 --capacity 10GB", "not a capacity"),
        ("series switch eth1 --from yesterday", "not a time"),
        ("series switch eth1 --from now --to now-1h", "range is empty"),
        ("series switch eth1 --points 0", "at least 1"),
    ],
)
def test_command_invalid_input_gives_one_line_error_and_changes_nothing(
    peakhold, switch, added_device, arguments, expected_message
):
    with pytest.raises(InputError, match=expected_message) as exception_info:
        peakhold(*arguments.format(address=switch.address).split())
    assert "\n" not in str(exception_info.value)
    assert Device.objects.get().revision == added_device.revision


def test_lookup_ambiguous_name_is_refused_with_its_candidates(peakhold, make_switch, added_device):
    duplicate = make_switch()
    duplicate.ports[1].name = "eth1"
    duplicate.publish_objects()
    (second,) = peakhold("device", "add", duplicate.address, "--community", COMMUNITY, "--json")
    with pytest.raises(
        InputError, match=f"id:{added_device.pk} .*id:{second['id']} .switch at {duplicate.address}"
    ):
        peakhold("series", "switch", "eth1")
    with pytest.raises(InputError, match=r"ifIndex 1.*ifIndex 2"):
        peakhold("series", second["id"], "eth1")


def test_edit_commands_change_name_interval_capacity_and_state(peakhold, added_device):
    peakhold("device", "edit", "switch", "--name", "Core A", "--interval", "30")
    peakhold("device", "refresh", "core a")
    peakhold("port", "edit", "Core A", "ETH1", "--interval", "20", "--capacity", "2.5G")
    ports = peakhold("port", "list", added_device.pk, "--json")
    assert [(port["interval_s"], port["capacity_bps"]) for port in ports] == [
        (20, 2.5e9),
        (30, 1e10),
    ]
    assert peakhold("device", "pause", "Core A", "--json")[0]["state"] == "paused"
    assert peakhold("device", "resume", "Core A", "--json")[0]["state"] == "ok"
    assert peakhold("device", "edit", "Core A", "--name", "", "--json")[0]["name"] == "switch"


def test_device_add_after_removal_restores_history_until_purged(peakhold, harness, switch, clock):
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=1)
    peakhold("device", "remove", "switch")
    assert peakhold("device", "list", "--json") == []
    retention.purge_expired_rows()
    assert (
        peakhold("device", "add", switch.address, "--community", COMMUNITY, "--json")[0]["id"]
        == device.pk
    )
    assert harness.read_means(device) == [1e9]
    peakhold("device", "remove", "switch")
    clock.advance_time(31 * DAY_S)
    retention.purge_expired_rows()
    assert (Port.objects.count(), list(harness.store.root.glob("*/*/*.rrd"))) == (0, [])


def test_scan_after_its_interval_is_repeated(site, switch, added_device, clock):
    switch.ports[0].alias = "New description"
    switch.publish_objects()
    for wait_s, alias in (
        (scans.SCAN_INTERVAL_S * 0.8, ""),
        (scans.SCAN_INTERVAL_S * 0.4, "New description"),
    ):
        clock.advance_time(wait_s)
        scans.scan_due_devices()
        assert added_device.ports.first().alias == alias


def test_scan_claimed_by_killed_worker_runs_after_release(site, switch, added_device, clock):
    Device.objects.update(
        inventory_claimed_at=clock.get_wall_time(), inventory_due_at=0, inventoried_at=None
    )
    scans.scan_due_devices()
    assert Device.objects.get().inventoried_at is None
    scans.release_claims()
    scans.scan_due_devices()
    assert Device.objects.get().inventoried_at == clock.get_wall_time()


def test_series_json_has_the_documented_keys(peakhold, harness, switch):
    harness.start_monitoring(switch)
    harness.run_polls(polls=5)
    result = peakhold(
        "series", "switch", "eth1", "--from", "now-15m", "--to", "now", "--points", "9", "--json"
    )
    assert len(result["time"]) <= 9
    assert {
        later - earlier for earlier, later in zip(result["time"], result["time"][1:], strict=False)
    } == {result["step"]}
    names = [
        "in_bps",
        "out_bps",
        "in_pps",
        "out_pps",
        "in_discards",
        "out_discards",
        "in_errors",
        "out_errors",
        "crc_errors",
    ]
    assert [result["series"][name]["max"][0] for name in names] == [None] * 9
    assert [result["series"][name]["max"][-1] for name in names] == [
        1e9,
        2e9,
        125e3,
        250e3,
        0,
        0,
        0,
        0,
        0,
    ]
    assert [gap["reason"] for gap in result["gaps"]] == ["not monitored then"]
    assert "2G" in peakhold("series", "switch", "eth1")
    assert {"uptime_s", "response_s"} < peakhold("series", "switch", "--json")["series"].keys()
