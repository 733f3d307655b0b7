import pytest

from monitoring.inventory import devices, links
from monitoring.inventory.lookup import find_device, find_port
from tests.support.switch import G


def get_port(device_name, port_name):
    return find_port(find_device(device_name), port_name)


def is_reversed(link):
    return link.bindings.filter_current().get().reversed


@pytest.fixture
def link(campus):
    campus.connect_ports("a:1", "b:1")
    campus.get_port("a:1").set_rates(1 * G, 2 * G)
    campus.get_port("b:1").set_rates(2 * G, 1 * G)
    campus.scan_devices()
    return links.create_link("Campus", [(get_port("a", "eth1"), False)])


def test_link_move_to_the_remote_end_and_back_keeps_in_and_out(campus, link, peakhold):
    campus.run_poller(100)
    for old, new in ("ab", "ba"):
        peakhold("link", "move", "--link", "Campus", "--from", old, "eth1", "--to", new, "eth1")
        campus.run_poller(80)
    series = peakhold("series", "--link", "Campus", "--from", "now-200s", "--json")["series"]
    for source, expected_bps in (("in_bps", 1 * G), ("out_bps", 2 * G)):
        means = list(filter(None, series[source]["mean"]))
        assert len(means) >= 8
        assert means == pytest.approx([expected_bps] * len(means))


def test_link_move_from_a_removed_device_to_its_remote_end_is_reversed(link, peakhold, clock):
    devices.remove_device(find_device("a"), force=True)
    clock.advance_time(3600)
    peakhold("link", "move", "--link", "Campus", "--from", "a", "eth1", "--to", "b", "eth1")
    assert is_reversed(link)


def test_link_move_dated_before_the_adjacency_was_found_is_reversed(link, clock):
    links.move_link(
        link, get_port("a", "eth1"), get_port("b", "eth1"), clock.get_wall_time() - 7200
    )
    assert is_reversed(link)


def test_link_move_to_the_lag_of_the_remote_end_is_reversed(campus, link):
    campus.set_if_type("b:5", 161)
    campus.stack_interfaces("b:5", 1, 2)
    campus.scan_devices()
    links.move_link(link, get_port("a", "eth1"), get_port("b", "eth5"), None)
    assert is_reversed(link)


def test_link_move_to_a_former_remote_end_is_not_reversed(campus, link, clock):
    clock.advance_time(3600)
    for name in "ab":
        campus.get_switch(name).extra_objects.clear()
    campus.connect_ports("a:1", "c:1")
    campus.scan_devices()
    clock.advance_time(3600)
    links.move_link(link, get_port("a", "eth1"), get_port("b", "eth1"), None)
    assert not is_reversed(link)


@pytest.mark.parametrize("is_far_end", [False, True])
def test_link_move_page_without_adjacency_follows_the_checkbox(link, admin_client, is_far_end):
    form_data = {"name": "Campus", "device": "b", "interface": "eth2", "is_far_end": is_far_end}
    admin_client.post(f"/links/{link.pk}/move/{get_port('a', 'eth1').pk}/", form_data)
    assert link.bindings.filter_current().get().port == get_port("b", "eth2")
    assert is_reversed(link) == is_far_end
