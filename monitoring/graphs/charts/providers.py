"""Chart providers: the devices and links whose charts a URL identifies by ID and name."""

from collections.abc import Collection
from functools import cached_property
from typing import Protocol, Self

from django.http import Http404
from django.shortcuts import get_object_or_404

from collectors.profiles.sensor_types import SENSOR_KINDS
from monitoring.core.times import Window
from monitoring.graphs.charts.annotations import Marks, list_marks
from monitoring.graphs.charts.links import LINK_CHARTS, build_link_chart
from monitoring.graphs.charts.sensors import build_sensor_chart
from monitoring.graphs.charts.spec import Chart
from monitoring.inventory.models import Device, Port, Sensor
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries, select_bindings


class ChartProvider(Protocol):
    @classmethod
    def load(cls, pk: int, readers: ReaderCache) -> Self:
        """Load the provider for `pk`, or raise `Http404`."""

    def has_chart(self, name: str) -> bool: ...

    def build_chart(self, name: str, window: Window, points: int) -> Chart: ...


def _list_sensor_kinds(sensors: Collection[Sensor]) -> list[str]:
    """Return the kinds that profiles define, by name, and then the built-in kinds in order."""
    built_in_kinds = list(SENSOR_KINDS)
    return sorted(
        {sensor.kind for sensor in sensors},
        key=lambda kind: (built_in_kinds.index(kind) if kind in built_in_kinds else -1, kind),
    )


def _build_chart_for_kind(
    kind: str,
    sensors: list[Sensor],
    subject: str,
    window: Window,
    points: int,
    readers: ReaderCache,
) -> Chart:
    sensors_of_kind = [sensor for sensor in sensors if sensor.kind == kind]
    sensor_type = sensors_of_kind[-1].sensor_type if sensors_of_kind else SENSOR_KINDS[kind]
    charted_sensors = [
        sensor
        for sensor in sensors_of_kind
        if sensor.sensor_type.series_type is sensor_type.series_type
        and (sensor.removed_at or window.end) > window.start
    ]
    return build_sensor_chart(kind, sensor_type, charted_sensors, subject, window, points, readers)


class DeviceChartProvider:
    def __init__(self, device: Device, readers: ReaderCache) -> None:
        self.device = device
        self._readers = readers

    @classmethod
    def load(cls, pk: int, readers: ReaderCache) -> Self:
        return cls(get_object_or_404(Device.objects.exclude_removed(), pk=pk), readers)

    @cached_property
    def sensors(self) -> list[Sensor]:
        return list(self.device.sensors.filter(port=None))

    @property
    def chart_names(self) -> list[str]:
        return list(dict.fromkeys(["cpu", *_list_sensor_kinds(self.sensors)]))

    def has_chart(self, name: str) -> bool:
        return name in self.chart_names

    def build_chart(self, name: str, window: Window, points: int) -> Chart:
        chart = _build_chart_for_kind(
            name, self.sensors, self.device.name, window, points, self._readers
        )
        if name == "cpu":
            chart.marks = list_marks([(self.device.pk, None, window.start, window.end)], window)
        return chart


class LinkChartProvider:
    def __init__(self, series: LinkSeries, readers: ReaderCache) -> None:
        self.series = series
        self._readers = readers
        self._marks_by_window: dict[Window, Marks] = {}

    @classmethod
    def load(cls, pk: int, readers: ReaderCache) -> Self:
        bindings = select_bindings(pk)
        if not bindings:
            raise Http404
        link = bindings[0].link
        if link.port_id == bindings[0].port_id:
            link.port = bindings[0].port
        if link.port and link.port.device.removed_at:
            raise Http404
        return cls(LinkSeries(link, bindings, readers), readers)

    @property
    def port(self) -> Port | None:
        """The link's current port, or None if it is a sum of several."""
        ports = self.series.ports
        return self.series.link.port or (ports[0] if len(ports) == 1 else None)

    @cached_property
    def sensors(self) -> list[Sensor]:
        return list(self.port.device.sensors.filter(port=self.port)) if self.port else []

    @property
    def chart_names(self) -> list[str]:
        names = [*LINK_CHARTS, *_list_sensor_kinds(self.sensors)]
        return [*names, "cpu"] if self.port else names

    def has_chart(self, name: str) -> bool:
        return name in LINK_CHARTS or name in self.chart_names

    def build_chart(self, name: str, window: Window, points: int) -> Chart:
        if name == "cpu" and self.port:
            return DeviceChartProvider(self.port.device, self._readers).build_chart(
                name, window, points
            )
        if name in LINK_CHARTS:
            chart = build_link_chart(name, self.series, window, points, self._readers)
        else:
            chart = _build_chart_for_kind(
                name, self.sensors, str(self.series.link), window, points, self._readers
            )
        if window not in self._marks_by_window:
            self._marks_by_window[window] = self._list_marks(window)
        chart.marks = self._marks_by_window[window]
        return chart

    def _list_marks(self, window: Window) -> Marks:
        scopes = [
            (
                binding.port.device_id,
                binding.port_id,
                max(binding.since or 0, window.start),
                min(binding.until or window.end, window.end),
            )
            for binding in self.series.bindings
        ]
        return list_marks(scopes, window)
