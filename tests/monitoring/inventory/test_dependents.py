import pytest

from collectors.mibs import OperStatus
from collectors.poller.targets import DeviceChanges, PortState
from monitoring.accounts import api_tokens
from monitoring.core.models import AuditEntry
from monitoring.inventory import devices, links
from monitoring.inventory.dependents import InUseError
from monitoring.inventory.discovery import scans
from monitoring.inventory.lookup import find_device, find_port
from monitoring.inventory.models import Device, Link, PortAttribute
from monitoring.polling.targets import DatabaseInventory
from monitoring.sharing import shares


@pytest.fixture
def link(harness, switch):
    return links.create_link("Internet", [(find_port(harness.add_device(switch), "eth1"), False)])


@pytest.fixture
def share(link):
    return shares.create_share(
        [shares.ShareEntry(link)], shares.ShareSettings(title="Public status")
    )


def list_audit_actions(kind):
    return list(
        AuditEntry.objects.filter(kind=kind).order_by("pk").values_list("action", flat=True)
    )


def test_device_remove_command_used_by_a_link_needs_force(share, peakhold):
    with pytest.raises(InUseError, match=r"link Internet, share Public status .* --force"):
        peakhold("device", "remove", "switch")
    assert Device.objects.exclude_removed().exists()
    peakhold("device", "remove", "switch", "--force")
    assert not Device.objects.exclude_removed().exists()
    assert list_audit_actions("device")[-1].startswith("removed; used by link Internet")


def test_device_remove_api_used_by_a_link_is_409_until_forced(link, client, admin_user):
    secret = api_tokens.create_token(admin_user, "test", ["operate"], None)[1]
    url = f"/api/v1/devices/{find_device('switch').pk}"
    headers = {"Authorization": f"Bearer {secret}"}
    response = client.delete(url, headers=headers)
    assert response.status_code == 409
    assert "link Internet" in response.json()["error"]
    assert client.delete(f"{url}?force=true", headers=headers).status_code == 204


def test_device_remove_page_names_links_and_shares_of_its_ports(link, admin_client):
    device = find_device("switch")
    shares.create_share(
        [shares.ShareEntry(find_port(device, "eth2").link)], shares.ShareSettings(title="Lab")
    )
    page = admin_client.get(f"/devices/{device.pk}/remove/").text
    assert "Link Internet" in page
    assert "Share Lab" in page
    admin_client.post(f"/devices/{device.pk}/remove/")
    assert not Device.objects.exclude_removed().exists()


def test_device_remove_former_member_of_a_link_needs_no_force(link):
    links.remove_port(link, link.bindings.get().port, None)
    devices.remove_device(find_device("switch"))
    assert not Device.objects.exclude_removed().exists()


def test_device_remove_ends_port_status_until_it_is_added_again(link, harness, switch, clock):
    device = find_device("switch")
    port = link.bindings.get().port
    devices.remove_device(device, force=True)
    late_state = PortState(port.pk, OperStatus.UP, 10**9, None, True, None)
    DatabaseInventory().record_changes(
        [DeviceChanges(device.pk, clock.get_wall_time(), ports=[late_state])]
    )
    scans.scan_device_now(device)  # like a scan that started before the removal
    assert link.bindings.get().port.status_text == "removed"
    assert not port.attributes.filter(kind=PortAttribute.Kind.STATUS, until=None).exists()
    harness.add_device(switch)
    assert link.bindings.get().port.status_text == "up"


def test_link_rename_shared_is_audited_and_names_the_share(link, share, admin_client, peakhold):
    url = f"/links/{link.pk}/edit/"
    assert "Share Public status" in admin_client.get(url).text
    response = admin_client.post(url, {"name": "Transit"}, follow=True)
    assert "Renamed to Transit; used by share Public status" in response.text
    peakhold("link", "rename", "Transit", "Transit A")
    assert "share Public status" in peakhold.printed.err
    assert list_audit_actions("link")[-2:] == [
        f"renamed from {name}; used by share Public status ({share.pk})"
        for name in ("Internet", "Transit")
    ]


def test_link_delete_command_shared_needs_force_and_revokes_the_share(link, share, peakhold):
    with pytest.raises(InUseError, match="share Public status"):
        peakhold("link", "delete", "Internet")
    (record,) = peakhold("link", "delete", "Internet", "--force", "--json")
    assert record["id"] == link.pk
    assert list_audit_actions("link")[-1] == f"deleted; used by share Public status ({share.pk})"
    share.refresh_from_db()
    assert shares.get_state(share) == "revoked"


def test_link_delete_page_names_the_share_and_is_audited(link, share, admin_client):
    url = f"/links/{link.pk}/delete/"
    assert "Share Public status" in admin_client.get(url).text
    admin_client.post(url)
    assert not Link.objects.filter(port=None).exists()
    assert list_audit_actions("link")[-1].startswith("deleted")
