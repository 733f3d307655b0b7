import pytest

from collectors.errors import InputError
from monitoring.alerts.scopes import Members
from monitoring.inventory.lookup import find_device
from monitoring.inventory.models import Device, Link, Port

pytestmark = pytest.mark.django_db


def create_device(name, host, udp_port=161, **fields):
    return Device.objects.create(name=name, host=host, udp_port=udp_port, added_at=1, **fields)


def test_find_device_by_each_kind_of_key_prefers_current_devices():
    core = create_device("Core.lab.example", "192.0.2.1", 1161)
    removed = create_device("core", "192.0.2.2", removed_at=2)
    texts = ("core.LAB.example", "core.lab", "core", "192.0.2.1", "192.0.2.1:1161", f"id:{core.pk}")
    assert {find_device(text, includes_removed=True) for text in texts} == {core}
    assert find_device("192.0.2.2", includes_removed=True) == removed
    for text in ("192.0.2.2", "192.0.2.1:161", "cor"):
        with pytest.raises(InputError, match="There is no device"):
            find_device(text)
    create_device("core.other", "192.0.2.3")
    with pytest.raises(InputError, match=r"ambiguous.*core\.other at 192\.0\.2\.3"):
        find_device("core")


def test_members_from_text_query_count_is_independent_of_the_lines(django_assert_max_num_queries):
    devices = [create_device(f"switch {number}", str(number)) for number in range(20)][::-1]
    ports = [device.ports.create(name="Gi 1", ifindex=1, discovered_at=1) for device in devices]
    links = [Link.objects.create(port=port) for port in ports]
    text = "\n".join(map(str, [*ports, *devices, *Port.objects.all()]))
    with django_assert_max_num_queries(7):
        assert Members.from_text(text) == (devices, links, [])
