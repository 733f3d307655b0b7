"""Current rates and Peakhold's own health, for Prometheus. Unknown values are omitted."""

import shutil
from collections.abc import Iterator

from django.conf import settings
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from collectors.store.layout import TRAFFIC
from monitoring.core import process_status, processes, runtime
from monitoring.health.checks.system import run_all_checks
from monitoring.health.port_metrics import format_port_metrics
from monitoring.inventory.models import Device, Link
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.timeseries.summary import read_latest_values

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_DIRECTIONS = ("in", "out")


class _Collector:
    def collect(self) -> Iterator[Metric]:
        yield _collect_link_rates()
        yield from _collect_health_metrics()


def render_metrics() -> bytes:
    port_parts = format_port_metrics(runtime.get_series_store())
    return b"".join([*port_parts, generate_latest(_Collector())])


def _build_gauge(name: str, help_text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"peakhold_{name}", help_text, labels=labels)


def _collect_link_rates() -> Metric:
    rates = _build_gauge(
        "link_bits_per_second", "A named link's latest sample.", "link", "direction"
    )
    readers = ReaderCache()
    for link in Link.objects.filter(port=None):
        series = LinkSeries.from_link(link, readers)
        for direction, bps in zip(
            _DIRECTIONS, read_latest_values(series, TRAFFIC, readers.now), strict=True
        ):
            if bps is not None:
                rates.add_metric((link.name, direction), bps)
    return rates


def _collect_health_metrics() -> Iterator[Metric]:
    process_up = _build_gauge(
        "process_up", "Whether a process of peakhold serve is working.", "process"
    )
    for name in processes.list_background_processes():
        process_up.add_metric([name], process_status.is_healthy(name))
    device_up = _build_gauge("device_up", "Whether a polled device is up.", "id", "device")
    for pk, name, problem in (
        Device.objects.exclude_removed().filter(paused=False).values_list("pk", "name", "problem")
    ):
        device_up.add_metric((str(pk), name), not problem)
    problems = _build_gauge("health_problems", "The number of failures of a health check.", "check")
    for result in run_all_checks():
        problems.add_metric([result.check_type.value], result.failure_count)
    free_bytes = _build_gauge("disk_free_bytes", "Free space under the data directory.")
    free_bytes.add_metric([], shutil.disk_usage(settings.STATE_DIR).free)
    datagrams = CounterMetricFamily(
        "peakhold_flow_datagrams", "Since the receiver started.", labels=["outcome"]
    )
    status = processes.read_status("flowreceiver")
    if status:
        for outcome in ("received", "dropped_by_kernel", "dropped_for_room"):
            datagrams.add_metric([outcome], status[outcome])
    yield from (process_up, device_up, problems, free_bytes, datagrams)
