from collectors import mibs
from monitoring.inventory import ports
from monitoring.inventory.lookup import find_port
from monitoring.inventory.models import PortAttribute, PortRole


def test_admin_status_port_shut_down_is_recorded_with_the_oper_status(harness, switch):
    device = harness.start_monitoring(switch)
    harness.runs_scans = False
    switch.disable_port(switch.ports[0])
    harness.run_polls(polls=1)
    port = find_port(device, "eth1")
    assert port.is_shut_down
    assert port.status == mibs.OperStatus.DOWN
    history = port.attributes.filter(kind=PortAttribute.Kind.ADMIN_STATUS).order_by("pk")
    assert [attribute.value for attribute in history] == [mibs.ADMIN_UP, mibs.ADMIN_DOWN]


def test_admin_status_failed_port_shut_down_and_enabled_is_followed(harness, switch):
    device = harness.start_monitoring(switch)
    harness.runs_scans = False
    ports.set_role(find_port(device, "eth1"), PortRole.EXTERNAL)
    switch.set_status(switch.ports[0], False)
    harness.run_polls(polls=4)
    assert not find_port(device, "eth1").is_shut_down
    switch.disable_port(switch.ports[0])
    harness.run_polls(polls=1)
    assert find_port(device, "eth1").is_shut_down
    switch.enable_port(switch.ports[0])
    harness.run_polls(polls=1)
    assert not find_port(device, "eth1").is_shut_down
