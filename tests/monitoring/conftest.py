import pytest

from monitoring.inventory.lookup import find_port
from monitoring.inventory.models import Port, PortAttribute
from monitoring.sharing import shares
from tests.support.alerting import run_webhook_server
from tests.support.clock import MIDNIGHT


@pytest.fixture
def receiver():
    with run_webhook_server() as server:
        yield server


@pytest.fixture
def ports(harness, switch, clock):
    """Two 10 Gb/s ports that were discovered at MIDNIGHT, and have no samples yet."""
    clock.advance_to_time(MIDNIGHT)
    harness.add_device(switch)
    assert set(PortAttribute.objects.values_list("since", flat=True)) == {MIDNIGHT}
    return list(Port.objects.all())


@pytest.fixture
def secret_switch(harness, make_switch):
    """A switch whose names all contain "secret". Port 1 carries 1 and 2 Gb/s, port 2 7.77."""
    switch = make_switch(name="secret-switch", ports=3)
    for port, bps in zip(switch.ports, ((1e9, 2e9), (7.77e9, 7.77e9), (3e9, 4e9)), strict=True):
        port.name, port.alias = f"secret{port.ifindex}", "secret description"
        port.set_rates(*bps)
    switch.publish_objects()
    switch.device = harness.start_monitoring(switch)
    harness.run_polls(polls=6)
    switch.link = find_port(switch.device, "secret1").link
    return switch


@pytest.fixture
def share(secret_switch):
    return shares.create_share(
        [shares.ShareEntry(secret_switch.link, "Uplink", "from CERN", "to CERN")],
        shares.ShareSettings("Physics"),
    )
