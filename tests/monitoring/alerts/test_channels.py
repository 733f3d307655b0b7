import pytest

from monitoring.alerts import actions
from monitoring.alerts.models import Channel, Notification, Scope
from monitoring.alerts.notifications import channels, delivery, queue
from monitoring.alerts.scopes import Members
from monitoring.core.models import AuditEntry
from monitoring.health.checks.channels import run_channel_checks
from monitoring.reports import schedules
from monitoring.reports.models import ReportSchedule
from tests.support.alerting import pop_titles, queue_alert, run_mail_server


@pytest.fixture
def channel(site, receiver):
    return channels.add_channel("hook", receiver.url)


def reject_messages(receiver, status):
    receiver.get_status = lambda message: status if "bad" in message["message"] else 200


def deliver_rounds(clock, round_count):
    for _ in range(round_count):
        delivery.send_due_notifications()
        clock.advance_time(delivery.MAX_RETRY_DELAY_S)


def get_health_details():
    return [[item.detail for item in check.failures] for check in run_channel_checks()]


@pytest.mark.parametrize(("status", "round_count"), [(400, 1), (413, 1), (403, 3), (500, 3)])
def test_delivery_one_message_is_rejected_sends_later_ones(
    channel, receiver, clock, status, round_count
):
    reject_messages(receiver, status)
    for text in ("bad", "second", "third"):
        queue_alert(text)
    deliver_rounds(clock, round_count)
    assert pop_titles(receiver) == ["second", "third"]
    assert get_health_details() == [[f"rejected (HTTP {status}): bad"], []]


def test_delivery_consecutive_messages_are_rejected_sends_later_ones(channel, receiver, clock):
    reject_messages(receiver, 500)
    for text in ("bad 1", "bad 2", "bad 3", "good"):
        queue_alert(text)
    deliver_rounds(clock, 5)
    assert pop_titles(receiver) == ["good"]
    queue_alert("later")
    deliver_rounds(clock, 4)
    assert pop_titles(receiver) == ["later"]


@pytest.mark.parametrize("status", [401, 404, 429, 503])
def test_delivery_whole_channel_fails_keeps_every_message(channel, receiver, clock, status):
    receiver.status = status
    for text in ("error=400", "second"):
        queue_alert(text)
    deliver_rounds(clock, 4)
    assert get_health_details() == [[], [f"HTTP {status}; 2 queued"]]
    receiver.status = 200
    deliver_rounds(clock, 1)
    assert pop_titles(receiver) == ["error=400", "second"]


def test_delivery_digest_has_rejected_message_sends_the_rest(channel, receiver):
    reject_messages(receiver, 400)
    for number in range(24):
        queue_alert("bad" if number == 7 else f"alert <{number}>")
    delivery.send_due_notifications()
    bodies = "".join(message["message"] for message in receiver.received)
    assert [bodies.count(f"<{number}>") for number in range(24)] == [n != 7 for n in range(24)]
    assert Notification.objects.get().title == "bad"
    assert len(receiver.received) < 8


def test_delivery_smtp_server_rejects_message_sends_later_ones(site):
    with run_mail_server() as inbox:
        channels.add_channel("mail", inbox.url)
        inbox.refused_text = b"Subject: bad"
        for text in ("bad", "second"):
            queue_alert(text)
        delivery.send_due_notifications()
    assert [mail["Subject"] for mail in inbox] == ["second"]
    assert get_health_details()[0] == ["rejected (SMTP 552): bad"]


def test_failed_messages_retry_sends_those_still_true(channel, receiver, admin_client, clock):
    receiver.status = 400
    queue_alert("still open")
    closed = queue_alert("closed since")
    delivery.send_due_notifications()
    assert "2 failed" in admin_client.get("/alerts/channels/").text
    assert "2 notifications were rejected" in admin_client.get("/alerts/").text
    assert "rejected (HTTP 400): still open" in admin_client.get("/health/").text
    closed.resolved_at = closed.ended_at = clock.get_wall_time()
    closed.save()
    queue.queue_closing(closed, is_silenced=False)
    receiver.status = 200
    admin_client.post(f"/alerts/channels/{channel.pk}/", {"retry": ""})
    delivery.send_due_notifications()
    assert pop_titles(receiver) == ["still open", "Resolved: closed since"]
    assert not Notification.objects.exists()


def test_failed_messages_dismiss_keeps_pending_ones(channel, receiver, admin_client):
    receiver.status = 400
    queue_alert("failed")
    delivery.send_due_notifications()
    queue_alert("pending")
    admin_client.post(f"/alerts/channels/{channel.pk}/", {"dismiss": ""})
    assert Notification.objects.get().title == "pending"
    assert AuditEntry.objects.latest("pk").action == "dismissed 1 failed messages"


def test_channel_deletion_with_reports_confirms_and_audits(channel, admin_client):
    actions.save_tag(tag := Scope(), "transit", Members.from_text(""))
    schedules.create_schedule(
        "Monthly <transit>", Members.from_text("tag:transit"), "month", channel
    )
    queue_alert("pending")
    url = f"/alerts/channels/{channel.pk}/"
    page = admin_client.post(url, {"delete": ""}, follow=True).text
    assert "Monthly &lt;transit&gt;" in page
    assert "1 undelivered message" in page
    assert ReportSchedule.objects.exists()
    assert [admin_client.post(f"{url}delete/").status_code for _ in range(2)] == [302, 404]
    assert not Channel.objects.exists()
    assert list(Scope.objects.all()) == [tag]
    assert list(AuditEntry.objects.filter(actor="admin").values_list("subject", "action")) == [
        ("Monthly <transit>", "no longer scheduled for hook"),
        ("hook", "deleted, with 1 undelivered messages"),
    ]
