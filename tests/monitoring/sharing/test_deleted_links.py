import pytest

from collectors.errors import InputError
from monitoring.inventory import links
from monitoring.inventory.dependents import list_link_dependents
from monitoring.sharing import shares


def test_share_that_loses_its_last_link_is_revoked(secret_switch, client):
    ports = secret_switch.device.ports.all()[:2]
    first, second = (links.create_link(f"Circuit {port.pk}", [(port, False)]) for port in ports)
    share = shares.create_share(
        [shares.ShareEntry(first), shares.ShareEntry(second)], shares.ShareSettings("Physics")
    )
    (dependent,) = list_link_dependents([first.pk])
    assert dependent.label == f"share Physics ({share.pk})"
    share_path = f"/s/{share.token}/"
    assert "Link 1" in client.get(share_path).text
    first.delete()
    page = client.get(share_path).text
    assert ("Link 1" in page, "Link 2" in page) == (False, True)
    second.delete()
    assert client.get(share_path).status_code == 404
    with pytest.raises(InputError, match="no links left"):
        shares.rotate_share(share)
