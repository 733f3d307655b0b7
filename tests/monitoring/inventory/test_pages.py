import pytest

from monitoring.demo import mib_objects
from monitoring.inventory.discovery import scans
from monitoring.inventory.models import Device
from monitoring.inventory.search import search_inventory
from tests.support.switch import COMMUNITY

FORM_DEFAULTS = {
    "version": "2c",
    "level": "priv",
    "auth_protocol": "SHA-1",
    "priv_protocol": "AES-128",
    "interval_s": 60,
    "timeout_s": 2,
    "parallel_requests": 1,
}


def test_device_pages_add_edit_pause_and_remove_a_device(site, admin_client, switch):
    page = admin_client.post(
        "/devices/add/",
        FORM_DEFAULTS | {"address": switch.address, "community": COMMUNITY},
        follow=True,
    )
    assert "Discovering interfaces" in page.text
    scans.scan_due_devices()
    path = Device.objects.get().get_absolute_url()
    assert "eth2" in admin_client.get(path).text
    assert COMMUNITY not in admin_client.get(f"{path}edit/").text
    admin_client.post(f"{path}edit/", FORM_DEFAULTS | {"address": switch.address, "interval_s": 20})
    device = Device.objects.get()
    assert (device.interval_s, device.agent.credentials.community) == (20, COMMUNITY)
    assert "is paused" in admin_client.post(f"{path}pause/", follow=True).text
    assert admin_client.get(f"{path}resume/").status_code == 405
    assert "Removed switch" in admin_client.post(f"{path}remove/", follow=True).text
    assert admin_client.get(path).status_code == 404


@pytest.mark.parametrize(
    ("form_data", "expected_message"),
    [
        (
            {"address": "no such thing", "community": "top-secret"},
            "neither an IP address nor a host name",
        ),
        ({"address": "192.0.2.1"}, "needs a community"),
        (
            {"address": "192.0.2.1", "version": "3", "user": "u", "auth_password": "top-secret"},
            "needs the privacy password",
        ),
        (
            {"address": "192.0.2.1", "community": "top-secret", "interval_s": 25},
            "multiple of step size 10",
        ),
    ],
)
def test_device_form_invalid_input_shows_the_error_and_no_secret(
    site, admin_client, form_data, expected_message
):
    page = admin_client.post("/devices/add/", FORM_DEFAULTS | form_data).text
    assert expected_message in page
    assert "top-secret" not in page
    assert not Device.objects.exists()


def test_port_form_sets_interval_and_capacity(harness, admin_client, switch):
    port = harness.add_device(switch).ports.first()
    path = f"/ports/{port.pk}/edit/"
    page = admin_client.post(path, {"interval_s": 40, "capacity": "2.5 Gb/s"}, follow=True).text
    assert "2.5 Gb/s (override)" in page
    assert "polling interval 40 s" in page
    assert 'value="2500M"' in admin_client.get(path).text


@pytest.mark.parametrize(
    ("query", "expected_devices", "expected_ports"),
    [
        ("SWI", ["switch"], []),
        ("rack", ["switch"], []),
        ("eth2", [], ["eth2"]),
        ("switch eth1", [], ["eth1"]),
        ("cern", [], ["eth1"]),
        ("192.0.2.9", ["switch"], ["eth2"]),
        ("192.0.2.10", [], ["eth2"]),
        ("192.0.2.", [], ["eth2"]),
        ("192.0.2.99", [], []),
        ("0200.0000.0002", [], ["eth2"]),
        ("%", [], []),
        ("", [], []),
    ],
)
def test_search_matches_devices_ports_descriptions_and_addresses(
    harness, switch, query, expected_devices, expected_ports
):
    switch.ports[0].alias = "Circuit to CERN"
    switch.extra_objects = mib_objects.build_address_objects(2, "192.0.2.9/30")
    switch.publish_objects()
    harness.add_device(switch)
    results = search_inventory(query)
    assert [device.name for device in results.devices] == expected_devices
    assert [port.name for port in results.ports] == expected_ports
