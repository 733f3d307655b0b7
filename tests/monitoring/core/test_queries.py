import pytest

from monitoring.core import queries
from monitoring.inventory.models import Device

pytestmark = pytest.mark.django_db


def test_insert_instances_over_several_statements_stores_what_the_orm_would():
    def build_device(number, udp_port):
        warnings = ["100%s 'é'", {"number": number}]
        return Device(
            host=str(number), udp_port=udp_port, added_at=0.5, inventory_warnings=warnings
        )

    devices = [build_device(number, 1) for number in range(300)]
    queries.insert_instances(Device, devices)
    Device.objects.bulk_create(build_device(number, 2) for number in range(300))
    rows = list(Device.objects.order_by("pk").values())
    assert [(row["id"], row["host"]) for row in rows[:300]] == [(d.pk, d.host) for d in devices]
    contents = [row | {"id": None, "udp_port": None} for row in rows]
    assert contents[:300] == contents[300:]
