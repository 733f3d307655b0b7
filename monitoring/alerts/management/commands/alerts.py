import sys
from argparse import Namespace

from collectors.errors import InputError
from monitoring.alerts import actions
from monitoring.alerts.notifications import channels
from monitoring.core.commands import PeakholdCommand, declare_argument, declare_subcommand

_MAX_RESOLVED_ALERTS = 200


class Command(PeakholdCommand):
    summary = "list or acknowledge alerts, or add a notification channel"
    help = "Lists and acknowledges alerts, and adds notification channels."

    @declare_subcommand(
        "list", declare_argument("--open", action="store_true", help="only the open alerts")
    )
    def list_alerts(self, options: Namespace) -> None:
        """List the open alerts, and the last 200 resolved alerts."""
        alerts = list(actions.list_alerts("open"))
        if not options.open:
            alerts += actions.list_alerts("resolved")[:_MAX_RESOLVED_ALERTS]
        self.print_records(
            options, [actions.serialize_alert(alert) for alert in alerts], actions.COLUMNS
        )

    @declare_subcommand("acknowledge", declare_argument("id", type=int, metavar="ID"))
    def acknowledge_alert(self, options: Namespace) -> None:
        """Acknowledge an alert."""
        alert = actions.list_alerts().filter(pk=options.id).first()
        if not alert:
            raise InputError(f"There is no alert {options.id}; see peakhold alerts list.")
        actions.acknowledge_alert(alert)
        self.print_records(options, [actions.serialize_alert(alert)], actions.COLUMNS)

    @declare_subcommand(
        "channel",
        declare_argument("name", metavar="NAME"),
        declare_argument("url", nargs="?", metavar="URL", help="a secret; default: standard input"),
    )
    def add_channel(self, options: Namespace) -> None:
        """Add a channel for an Apprise URL, and send a test notification."""
        channel = channels.add_channel(options.name, options.url or sys.stdin.readline())
        error = channels.send_test_message(channel)
        record = {"name": channel.name, "service": channel.service, "test_was_sent": not error}
        self.print_records(options, [record], list(record))
