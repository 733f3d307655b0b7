"""The child process of `RestoredSite`: Peakhold on an injected clock.

Every import of Peakhold's own modules in the format and interface tests is in this file, so a
rename changes this file and no expected value.
"""

import contextlib
import io
import os
import sys
from datetime import UTC, datetime
from importlib.metadata import entry_points
from typing import NamedTuple
from unittest import mock

import django

from tests.support.clock import FakeClock


class CommandResult(NamedTuple):
    error: str | int | None
    stdout: str
    stderr: str


class Response(NamedTuple):
    status: int
    content_type: str
    body: bytes

    @property
    def text(self):
        return self.body.decode("utf-8-sig")


def initialize_site(environment, working_directory, timestamp):
    os.environ.update(environment)
    os.chdir(working_directory)
    django.setup()
    from django.utils import timezone

    from monitoring.core import runtime

    clock = FakeClock(timestamp)
    clock.current_boot_id = "boot after the restore"
    runtime.use_clock(clock)
    timezone.now = lambda: datetime.fromtimestamp(clock.get_wall_time(), UTC)  # for session expiry


def run_main(arguments):
    sys.argv = ["peakhold", *arguments]
    entry_points(group="console_scripts")["peakhold"].load()()


def run_service(name, *initialize_arguments):
    initialize_site(*initialize_arguments)
    run_main([name])


def run_command(arguments, environment):
    stdout, stderr, error = io.TextIOWrapper(io.BytesIO()), io.StringIO(), None
    with (
        mock.patch.dict(os.environ, environment),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            run_main(arguments)
        except SystemExit as exit_request:
            error = exit_request.code
    stdout.seek(0)
    return CommandResult(error, stdout.read(), stderr.getvalue())


def send_request(method, url, headers, body, content_type):
    from django.test import Client

    response = Client(headers={"Host": "localhost"} | headers).generic(
        method, url, body, content_type, HTTP_COOKIE=headers.get("Cookie", "")
    )
    return Response(response.status_code, response.get("Content-Type", ""), response.getvalue())


def deliver_notifications():
    from monitoring.alerts.notifications.delivery import send_due_notifications

    send_due_notifications()


def fetch_feeds():
    """As of two minutes later, when the stored peer is due."""
    from monitoring.core import runtime
    from monitoring.paths.peers.client import fetch_due_feeds

    with mock.patch.object(
        runtime.get_series_store().clock,
        "get_wall_time",
        return_value=runtime.get_current_time() + 120,
    ):
        fetch_due_feeds()


def deliver_outbox(path, poller_name):
    """Sends the outbox as a remote poller does. The task's name and arguments are an interface."""
    from config.celery import app
    from monitoring.cluster.outbox import Outbox
    from monitoring.core import data_format

    app.loader.import_default_modules()
    store_polls = app.tasks["monitoring.cluster.tasks.store_polls"]
    store_polls(poller_name, "receipt", data_format.VERSION, Outbox(path).read_oldest_batch().rows)


def rewrite_demo_state(directory):
    from django.test import override_settings

    from monitoring.demo.state import DemoState

    with override_settings(STATE_DIR=directory):
        DemoState.load_state().save_state()


def poll_switch(name, address, readings, in_bps):
    """Polls a simulated switch for three minutes, with no inventory. The clock advances."""
    from monitoring.core import runtime
    from tests.support.harness import PollerHarness
    from tests.support.switch import Switch

    clock = runtime.get_series_store().clock
    switch, harness = (
        Switch(clock, name, ports=5, host=address[0], port=address[1]),
        PollerHarness(clock),
    )
    switch.add_port(100, "Po1")
    switch.ports[0].set_rates(in_bps)
    switch.add_objects(readings)
    harness.runs_scans = False
    end = clock.get_wall_time() + 180
    while clock.get_wall_time() < end:
        harness.run_polls(polls=1)
    harness.close()
    switch.agent.stop()


def run_watcher_steps(step_count):
    """Then saves the baselines. The clock advances by 20 s for each step."""
    from monitoring.alerts.evaluator import AlertEvaluator
    from monitoring.core import runtime

    watcher = AlertEvaluator()
    for _ in range(step_count):
        watcher.run_step()
        runtime.get_series_store().clock.advance_time(20)
    watcher.save_baselines()
