"""Sums whose members were added later, have never been up, or were removed."""

import csv
import io
import re

import pytest

from monitoring.inventory import devices, links
from monitoring.sharing import shares
from tests.monitoring.graphs.test_pages import extract_text


@pytest.fixture
def get_chart(harness, admin_client):
    def fetch_chart(link, start, end=None):
        time_range = {"from": start, "to": end or harness.newest_end}
        return admin_client.get(f"{link.get_absolute_url()}traffic.json", time_range).json()

    return fetch_chart


def list_means(chart):
    """The inbound means in Gb/s, without consecutive repeats."""
    means = [mean and round(mean / 1e9, 3) for mean in chart["lines"][0]["mean"]]
    return [mean for index, mean in enumerate(means) if not index or mean != means[index - 1]]


@pytest.fixture
def annex(make_switch):
    annex = make_switch(name="annex", ports=1)
    annex.ports[0].set_rates(3e9, 3e9)
    annex.add_port(2, "eth2", is_up=False)
    annex.publish_objects()
    return annex


def test_sum_before_a_member_was_monitored_is_unknown_everywhere(
    harness, switch, annex, admin_client, get_chart
):
    first_port = harness.start_monitoring(switch).ports.first()
    start = harness.window_start
    harness.run_polls(polls=30)
    added_at = harness.newest_end
    link = links.create_link(
        "Both", [(first_port, False), (harness.add_device(annex).ports.first(), False)]
    )
    harness.run_polls(polls=12)
    chart = get_chart(link, start)
    assert list_means(chart)[:2] == [None, 4]
    assert chart["lines"][0]["summary"]["mean"] == pytest.approx(4e9)
    assert (chart["gaps"][0]["from"], chart["gaps"][0]["reason"]) == (start, "not monitored then")

    before = {"from": start, "to": added_at}
    report = admin_client.get("/reports/report.csv", before | {"links": "Both"}).text
    assert [row["volume_bytes"] for row in csv.DictReader(io.StringIO(report))] == ["", ""]
    share = shares.create_share([shares.ShareEntry(link)], shares.ShareSettings(is_feed=True))
    feed = admin_client.get(f"/s/{share.token}/feed.json", before).json()
    assert set(feed["links"][0]["in_bps"]) == {None}
    assert list_means(admin_client.get(f"/s/{share.token}/1-traffic.json", before).json()) == [None]

    page = extract_text(admin_client.get(link.get_absolute_url(), {"from": start}))
    assert re.search(r"annex eth1 has been monitored since .{16}, so the sum is unknown", page)
    assert re.search(r"annex eth1 \w+ up 75% 60%", page)


def test_sum_counts_a_port_that_was_never_up_as_zero_while_its_device_is_up(
    harness, switch, annex, get_chart
):
    first_port = harness.add_device(switch).ports.first()
    standby_port = harness.add_device(annex).ports.last()
    link = links.create_link("Both", [(first_port, False), (standby_port, False)])
    harness.run_polls(polls=6)
    start = harness.newest_end
    harness.run_polls(polls=6)
    annex.set_unresponsive()
    harness.run_polls(polls=6)
    chart = get_chart(link, start, harness.newest_end - 20)
    assert list_means(chart) == [1, None]
    assert [gap["reason"] for gap in chart["gaps"]] == ["the device did not answer"]


def test_sum_across_the_first_time_a_member_is_up_loses_no_sample(harness, annex, get_chart):
    device = harness.start_monitoring(annex)
    link = links.create_link("Both", [(port, False) for port in device.ports.all()])
    harness.run_polls(polls=3)
    annex.set_status(annex.ports[1], True)
    annex.ports[1].set_rates(2e9)
    harness.run_polls(polls=4)
    means = list_means(get_chart(link, harness.window_start))
    member_chart = get_chart(device.ports.last().link, harness.window_start)
    assert (means[0], means[-1]) == (3, 5)
    assert get_chart(link, harness.window_start)["lines"][0]["mean"].count(pytest.approx(5e9)) == (
        member_chart["lines"][0]["mean"].count(pytest.approx(2e9))
    )


@pytest.mark.parametrize("has_other_member", [True, False])
def test_link_after_its_device_is_removed_reports_removed_member(
    harness, switch, annex, admin_client, clock, get_chart, has_other_member
):
    first_port = harness.add_device(switch).ports.first()
    removed_device = harness.add_device(annex)
    members = [(removed_device.ports.first(), False), (first_port, False)]
    link = links.create_link("Transit", members[: 1 + has_other_member])
    harness.run_polls(polls=8)
    start = harness.newest_end
    harness.run_polls(polls=4)
    devices.remove_device(removed_device, force=True)
    harness.restart_poller()
    harness.run_polls(polls=10)
    chart = get_chart(link, start)
    assert list_means(chart) == [3 + has_other_member, None]
    assert {gap["reason"] for gap in chart["gaps"]} == {"a member was removed"}
    response = admin_client.get(link.get_absolute_url(), {"from": start})
    page = extract_text(response)
    assert "A member was removed: annex eth1, on 2027-01-04" in page
    assert "was not polling" not in page
    assert not re.search(r"annex eth1 \w+ up", page)
    assert removed_device.ports.first().get_absolute_url() not in response.text
    assert "Transit a member was removed" in extract_text(admin_client.get("/links/"))
