import csv
import io

import pytest

from monitoring.alerts.models import Channel, Notification
from monitoring.alerts.notifications import channels, delivery, transport
from monitoring.alerts.scopes import Members
from monitoring.core.models import AuditEntry
from monitoring.core.times import Window
from monitoring.reports import builder, schedules
from tests.support.alerting import queue_alert, run_mail_server, run_webhook_server

UNSAFE_TEXT = "Drops: a <b>eth1</b>\nBcc: x@example.edu"


@pytest.fixture
def hook(site):
    with run_webhook_server() as server:
        channels.add_channel("hook", server.url)
        yield server


def test_mail_unsafe_text_is_plain_text_with_chart_link(site, clock):
    with run_mail_server() as inbox:
        channels.add_channel("mail", inbox.url)
        queue_alert(UNSAFE_TEXT)
        delivery.send_due_notifications()
    (mail,) = inbox
    assert mail["Subject"] == "Drops: a <b>eth1</b> Bcc: x@example.edu"
    assert mail["Bcc"] is None
    body = mail.get_body(("html", "plain"))
    assert "/links/1/?from=" in body.get_content()
    assert body.get_content_type() == "text/plain" or "<b>" not in body.get_content()


def test_delivery_receiver_recovers_sends_all_in_order(hook, clock):
    hook.status = 503
    for text in ("first", "second"):
        queue_alert(text)
        delivery.send_due_notifications()
        clock.advance_time(delivery.MAX_RETRY_DELAY_S)
    assert Channel.objects.get().failures == 2
    hook.status = 200
    for _ in range(2):
        delivery.send_due_notifications()
    assert [message["title"] for message in hook.received] == ["first", "second"]


def test_delivery_worker_dies_sends_after_lease(hook, clock, monkeypatch):
    queue_alert(UNSAFE_TEXT)
    with monkeypatch.context() as patched, pytest.raises(SystemExit):  # noqa: PT012
        patched.setattr(transport, "send_notification", lambda *_: exit())
        delivery.send_due_notifications()
    delivery.send_due_notifications()
    assert not hook.received
    clock.advance_time(delivery.LEASE_S)
    delivery.send_due_notifications()
    assert len(hook.received) == 1


def test_delivery_many_alerts_sends_one_digest(hook, clock):
    for number in range(30):
        queue_alert(f"Drops on {number}")
    delivery.send_due_notifications()
    (digest,) = hook.received
    assert digest["message"].count("Drops on") == 30
    assert not Notification.objects.exists()


def test_channel_test_button_reports_result_and_hides_url(hook, admin_client, caplog):
    channel = Channel.objects.get()
    for hook.status, expected_text in ((200, "was sent"), (500, "test failed")):
        page = admin_client.post(f"/alerts/channels/{channel.pk}/", follow=True).text
        assert expected_text in page
        assert "hook-secret" not in page + caplog.text + channel.encrypted_url
    refused = admin_client.post("/alerts/channels/", {"name": "x", "url": "what://hook-secret"})
    assert "does not support" in refused.text
    assert "hook-secret" not in refused.text + str(list(AuditEntry.objects.values()))


def test_scheduled_report_has_figures_and_is_sent_once(watch, campus, clock, admin_client):
    port = campus.get_port("a:1")
    watch.start_monitoring()
    start = campus.harness.newest_end
    port.set_rates(8e8, 0, out_discards=2, crc_errors=1)
    watch.run_for(900)
    port.set_rates(0, 0, out_discards=0, crc_errors=0)
    campus.get_switch("a").set_status(port, False)
    watch.run_for(300)
    inbound, outbound = builder.build_report(
        Members.from_text("a eth1"), Window(start, campus.harness.newest_end)
    )
    assert inbound.volume_bytes == pytest.approx(9e10, rel=0.001)
    assert (inbound.peak_bps, inbound.p95_bps) == pytest.approx((8e8, 8e8))
    assert (inbound.crc_errors, inbound.discards, outbound.discards) == (900, 0, 1800)
    assert inbound.availability_percent == pytest.approx(75, abs=2)
    assert "90 GB" in admin_client.get("/reports/?links=a+eth1&from=now-1h").text
    assert "is no device" in admin_client.get("/reports/?links=b").text
    Channel.objects.all().delete()
    with run_mail_server() as inbox:
        channel = channels.add_channel("mail", inbox.url, takes_alerts=False)
        form_data = {"name": "Daily", "members": "a eth1", "period": "day", "channel": channel.pk}
        admin_client.post("/reports/mailings/new/", form_data)
        clock.advance_time(
            builder.get_last_period("day", clock.get_wall_time()).end
            + 87_100
            - clock.get_wall_time()
        )
        for _ in range(2):
            schedules.queue_due_reports()
            delivery.send_due_notifications()
    (mail,) = inbox
    file = next(mail.iter_attachments()).get_payload(decode=True).decode("utf-8-sig")
    assert float(next(csv.DictReader(io.StringIO(file)))["crc_errors"]) == 900


def test_channel_command_url_on_standard_input_adds_channel(peakhold, monkeypatch):
    with run_webhook_server() as server:
        monkeypatch.setattr("sys.stdin", io.StringIO(f"{server.url}\n"))
        (added,) = peakhold("alerts", "channel", "hook", "--json")
    assert added == {"name": "hook", "service": "JSON", "test_was_sent": True}
    assert len(server.received) == 1
