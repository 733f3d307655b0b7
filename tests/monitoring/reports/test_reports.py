import csv
import html
import io
import re
import sys

import pytest

from collectors.mibs import OperStatus
from collectors.store.layout import DAY_S
from monitoring.alerts import replay
from monitoring.alerts.models import Notification
from monitoring.alerts.notifications import channels
from monitoring.alerts.scopes import Members
from monitoring.core.times import Window
from monitoring.inventory import dependents, devices
from monitoring.inventory.models import Device, PortAttribute
from monitoring.reports import builder, schedules
from monitoring.reports.models import ReportSchedule
from tests.support.alerting import get_default_rule, get_port


@pytest.fixture
def port(watch, campus):
    port = campus.get_port("a:1")
    port.set_rates(8e8, 0, crc_errors=1)
    campus.get_switch("b")
    watch.start_monitoring()
    return port


def count_executed_lines(function):
    line_count = 0

    def trace(_frame, event, _argument):
        nonlocal line_count
        line_count += event == "line"
        return trace

    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(None)
    return line_count


def store_flaps(window, flap_count):
    port = get_port("a:1")
    step_s = window.length_s / flap_count / 2
    port.attributes.filter(kind=PortAttribute.Kind.STATUS).delete()
    PortAttribute.objects.bulk_create(
        PortAttribute(
            port=port,
            kind=PortAttribute.Kind.STATUS,
            value=int(OperStatus.DOWN if index % 2 else OperStatus.UP),
            since=window.start + index * step_s,
            until=window.start + (index + 1) * step_s,
        )
        for index in range(flap_count * 2)
    )


def test_report_and_preview_port_flaps_cost_is_linear(watch, campus, port):
    start = campus.harness.newest_end
    watch.run_for(200)
    window = Window(start, campus.harness.newest_end)
    members = Members.from_text("a eth1")

    def build_report_and_preview():
        assert builder.build_report(members, window)[0].availability_percent == pytest.approx(50)
        assert replay.preview_rule(get_default_rule("link_down"), None).alerts == []

    line_counts = []
    for flap_count in (250, 1000):
        store_flaps(window, flap_count)
        line_counts.append(count_executed_lines(build_report_and_preview))
    assert line_counts[1] < line_counts[0] * 4.2


@pytest.mark.parametrize(("outage", "expected_percent"), [("device", 50), ("pause", 100)])
def test_availability_no_samples_counts_only_failed_polls(
    watch, campus, port, outage, expected_percent
):
    start = campus.harness.newest_end
    watch.run_for(200)
    if outage == "device":
        watch.set_reachable(False, "a")
    else:
        watch.set_status(False, "a:1")
        devices.set_paused(Device.objects.get(name="a"), True)
    watch.run_for(200)
    row, _ = builder.build_report(
        Members.from_text("a eth1"), Window(start, campus.harness.newest_end)
    )
    assert row.availability_percent == pytest.approx(expected_percent, abs=3)


def test_report_csv_fetched_later_has_range_and_figures_of_page(watch, port, admin_client):
    watch.run_for(200)
    page = admin_client.get("/reports/?links=a+eth1&from=now-3m")
    url = html.unescape(re.search(r'href="(/reports/report\.csv[^"]*)"', page.text)[1])
    port.set_rates(5e9, crc_errors=50)
    watch.set_status(False, "a:1")
    watch.run_for(300)
    response = admin_client.get(url)
    window = page.context["range"].window
    expected = builder.format_csv(page.context["rows"], window, page.context["range"].zone)
    assert response.content == expected
    row = next(csv.DictReader(io.StringIO(response.text)))
    assert float(row["peak_bps"]) == pytest.approx(8e8)
    assert row["from"] < row["to"]


def test_scheduled_report_over_page_limit_sends_every_overdue_period(port, clock, monkeypatch):
    monkeypatch.setattr(builder, "MAX_LINKS", 2)
    channel = channels.add_channel("reports", "json://127.0.0.1:9/", takes_alerts=False)
    schedules.create_schedule("Daily", Members.from_text("a"), "day", channel)
    clock.advance_time(
        builder.get_last_period("day", clock.get_wall_time()).end
        + 3.5 * DAY_S
        - clock.get_wall_time()
    )
    for _ in range(2):
        schedules.queue_due_reports()
    assert [
        bytes(notification.csv).count(b"\n") for notification in channel.notifications.all()
    ] == [11] * 3


def test_scheduled_report_clock_was_ahead_is_sent_next_period(watch, port, clock):
    schedules.create_schedule("Daily", Members.from_text("a eth1"), "day", watch.channel)
    ReportSchedule.objects.update(sent_until=clock.get_wall_time() + 10 * DAY_S)
    schedules.queue_due_reports()
    clock.advance_time(DAY_S + 600)
    schedules.queue_due_reports()
    assert Notification.objects.exclude(csv=None).count() == 1


def test_link_dependents_listed_through_tag_names_report(watch, port, admin_client):
    admin_client.post("/alerts/tags/new/", {"name": "transit", "members": "a eth1"})
    schedules.create_schedule("Daily", Members.from_text("tag:transit"), "day", watch.channel)
    labels = [item.label for item in dependents.list_link_dependents([get_port("a:1").link.pk])]
    assert labels == ["tag transit", "scheduled report Daily"]
