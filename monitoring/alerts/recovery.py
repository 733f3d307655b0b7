"""The implementations of `AlertKind.confirm_recovery`. Each returns None if it has no evidence."""

from typing import NamedTuple

from collectors.mibs import OperStatus
from collectors.store.gaps import GapReason
from monitoring.alerts import conditions
from monitoring.alerts.models import Alert
from monitoring.inventory import topology
from monitoring.inventory.models import Device, Port, PortAttribute
from monitoring.timeseries.base import ReaderCache
from monitoring.traffic.exporters.status import list_exporters


class Closure(NamedTuple):
    """How an alert ends: with the time of the recovery, or with why it is no longer monitored."""

    ended_at: float | None = None
    unmonitored_reason: str = ""


def assume_recovery(_alert: Alert, absent_since: float) -> Closure:
    return Closure(absent_since)


def confirm_device_recovery(alert: Alert, _absent_since: float) -> Closure | None:
    """Require a successful poll, since pausing and resuming a device also clears its state."""
    readers = ReaderCache()
    device = Device.objects.get(pk=alert.device_id or 0)
    responses = readers.get_reference_series(device.pk)
    start = int(min(alert.started_at, readers.now))
    end = int(readers.now) + device.interval_s
    failure_times = (
        gap.end
        for gap in responses.list_gaps("value", start, end)
        if gap.reason in (GapReason.NO_RESPONSE, GapReason.AUTH_FAILED)
    )
    last_failure = min(max(failure_times, default=start), end - 1)
    starts, ends = responses.find_measured_spans("value", last_failure, end)
    later_starts = starts[ends > last_failure]
    if not len(later_starts):
        return None
    # A sample covers the interval that precedes its poll.
    return Closure(max(float(later_starts[0]), last_failure) + device.interval_s)


def confirm_port_recovery(alert: Alert, absent_since: float) -> Closure | None:
    up_statuses = PortAttribute.objects.filter_current().filter(
        port=alert.port_id, kind=PortAttribute.Kind.STATUS, value=int(OperStatus.UP)
    )
    status = up_statuses.first()
    return Closure(status.since or absent_since) if status else None


def confirm_duplex_recovery(alert: Alert, absent_since: float) -> Closure:
    port = Port.objects.get(pk=alert.port_id or 0)
    ends = [port, *topology.list_remote_ports(port)]
    if len(ends) == 1 or any(end.status != OperStatus.UP or end.device.paused for end in ends):
        return Closure(unmonitored_reason="the remote port is down or is no longer polled")
    return Closure(conditions.get_last_duplex_change([end.pk for end in ends]) or absent_since)


def confirm_exporter_recovery(alert: Alert, absent_since: float) -> Closure | None:
    exporters = {exporter.address: exporter for exporter in list_exporters()}
    exporter = exporters.get(alert.subject)
    if not (exporter and exporter.stats):
        return Closure(unmonitored_reason="the exporter was forgotten")
    if exporter.is_retired:
        return Closure(unmonitored_reason="the exporter has been idle so long that it is retired")
    return None if exporter.is_idle else Closure(absent_since)
