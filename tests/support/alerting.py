"""Runs the alert evaluator on a polled campus, with real webhook and SMTP receivers."""

import email
import email.policy
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from monitoring.alerts import rules
from monitoring.alerts.evaluator import AlertEvaluator
from monitoring.alerts.models import Alert, Notification
from monitoring.alerts.notifications import channels, delivery, queue
from monitoring.alerts.scopes import Members
from monitoring.core import runtime
from monitoring.events.models import Anomaly
from monitoring.inventory.models import Device, Port


class AlertHarness:
    def __init__(self, campus):
        self.campus = campus
        self.evaluator = None

    def start_monitoring(self, url="json://127.0.0.1:9/"):
        self.campus.scan_devices()
        self.channel = channels.add_channel("nowhere", url)
        self.run_for(60)

    def run_for(self, seconds):
        self.evaluator = self.evaluator or AlertEvaluator()
        for _ in range(seconds // 20):
            self.campus.run_poller(19.9)
            self.evaluator.run_step()

    def run_and_deliver(self, seconds):
        for _ in range(seconds // 20):
            self.run_for(20)
            delivery.send_due_notifications()

    def set_status(self, is_up, *port_names):
        for name in port_names:
            self.campus.get_switch(name.partition(":")[0]).set_status(
                self.campus.get_port(name), is_up
            )

    def set_reachable(self, is_reachable, *device_names):
        """An unreachable device gets a short timeout, because timeouts elapse in real time."""
        timeout_s = 0.3 if is_reachable else 0.02
        Device.objects.filter(name__in=device_names).bump_revision(timeout_s=timeout_s)
        for name in device_names:
            self.campus.get_switch(name).set_unresponsive(not is_reachable)

    def pop_titles(self):
        """Return the titles of the notifications queued since the last call."""
        titles = list(Notification.objects.order_by("pk").values_list("title", flat=True))
        Notification.objects.all().delete()
        return titles

    def list_open_kinds(self):
        return sorted(Alert.objects.filter(resolved_at=None).values_list("kind", flat=True))

    def list_anomalies(self, kind):
        self.evaluator.recorder.save_anomalies(0)
        return list(Anomaly.objects.filter(kind=kind).order_by("start"))


@contextmanager
def run_webhook_server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.get_status(message)
            if status == 200:
                server.received.append(message)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received = []
        server.status = 200
        server.get_status = lambda _message: server.status
        server.url = f"json://127.0.0.1:{server.server_port}/hook-secret?rto=2"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def pop_titles(server):
    """Return the titles that a webhook has received since the last call."""
    titles = [message["title"] for message in server.received]
    server.received.clear()
    return titles


@contextmanager
def run_mail_server():
    class Inbox(list):
        refused_text = None

        async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
            if self.refused_text and self.refused_text in envelope.content:
                return "552 Message refused"
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    inbox = Inbox()
    server = Controller(inbox, "127.0.0.1", port, server_hostname="localhost")
    inbox.url = f"mailto://127.0.0.1:{port}?from=peakhold@example.edu&to=noc@example.edu"
    server.start()
    yield inbox
    server.stop()


def get_default_rule(kind):
    return next(rule for rule in rules.list_rules() if rule.kind == kind and not rule.scope)


def add_override(kind, members, **changes):
    rule = get_default_rule(kind)
    rule.pk = None
    for field, value in changes.items():
        setattr(rule, field, value)
    rules.save_rule(rule, Members.from_text(members))
    return rule


def get_port(name):
    """For a name like "a:2", as in `Campus`."""
    device, number = name.split(":")
    return Port.objects.get(device__name=device, ifindex=number)


def queue_alert(text):
    """Open an alert with no evaluator, and queue its opening for every channel."""
    times = dict.fromkeys(("started_at", "opened_at"), runtime.get_current_time())
    alert = Alert.objects.create(kind="drops", subject=text, text=text, page="/links/1/", **times)
    queue.queue_openings([alert])
    return alert
