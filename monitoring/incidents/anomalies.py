"""Loads a window's stored anomalies, and merges them with each other and with the outages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from django.db.models import F, Q, QuerySet

from collectors.events.anomalies import AnomalyType
from collectors.store.layout import DAY_S
from monitoring.core.times import Window
from monitoring.events.anomalies import filter_anomalies
from monitoring.events.models import Anomaly
from monitoring.incidents import outages
from monitoring.inventory.models import Device, Port, PortRole
from monitoring.inventory.port_attributes import Span

MAX_ANOMALIES = 300
_LONG_WINDOW_S = 2 * DAY_S
_FLAP_GAP_S = 600  # outages of one port that are closer than this are one anomaly
# The recorder's weights, for an outage that has no stored anomaly in the window.
_LINK_OUTAGE_WEIGHT = 55
_DEVICE_OUTAGE_WEIGHT = 80
_ONGOING_WEIGHT = 10


@dataclass(eq=False)
class WindowAnomaly:
    """One continuous anomaly of a port or device. `start` and `end` are not clipped to a window."""

    kind: AnomalyType
    device: Device
    port: Port | None
    direction: str
    start: float
    end: float
    weight: float
    records: list[Anomaly] = field(default_factory=list)  # the stored rows that it merges
    down_spans: list[Span] = field(default_factory=list)  # of a port
    is_ongoing: bool = False  # the port or device is down now

    @property
    def location(self) -> Port | Device:
        return self.port or self.device

    @property
    def key(self) -> tuple[AnomalyType, Port | Device, str]:
        return self.kind, self.location, self.direction

    @property
    def rank(self) -> float:
        return self.weight + _ONGOING_WEIGHT if self.is_ongoing else self.weight

    def clip_to_window(self, window: Window) -> Window:
        return Window(max(self.start, window.start), min(self.end, window.end))


def load_anomalies(window: Window, now: float) -> tuple[list[WindowAnomaly], bool]:
    """The top `MAX_ANOMALIES` by rank and every ongoing one; and whether there are more."""
    candidates = filter_anomalies(window)
    if window.length_s > _LONG_WINDOW_S:  # `+ 0` makes it scan the weight index, and stop early
        candidates = Anomaly.objects.alias(until=F("end") + 0).filter(
            until__gte=window.start, start__lt=window.end
        )
    ids = list(candidates.order_by("-weight").values_list("pk", flat=True)[: MAX_ANOMALIES + 1])
    records = Anomaly.objects.filter(pk__in=ids[:MAX_ANOMALIES])
    flapping_ports = records.filter(kind=AnomalyType.FLAP).values("port")
    ports = Port.objects.filter(~Q(role=PortRole.ACCESS) | Q(pk__in=flapping_ports))
    merged = _merge_anomalies(
        [
            *_convert_records(records, window),
            *_load_link_outages(ports, window, now),
            *_load_device_outages(Device.objects.all(), window, now),
        ]
    )
    # Access ports go down every evening, so their outages count only with a stored anomaly.
    anomalies = [
        anomaly
        for anomaly in sorted(merged, key=lambda anomaly: (-anomaly.rank, anomaly.start))
        if anomaly.records or not anomaly.port or anomaly.port.role != PortRole.ACCESS
    ]
    ongoing = [anomaly for anomaly in anomalies[MAX_ANOMALIES:] if anomaly.is_ongoing]
    has_more = max(len(ids), len(anomalies)) > MAX_ANOMALIES
    return [*anomalies[:MAX_ANOMALIES], *ongoing], has_more


def load_port_anomalies(port: Port, window: Window, now: float) -> list[WindowAnomaly]:
    stored = _convert_records(filter_anomalies(window).filter(port=port), window)
    link_outages = _load_link_outages(Port.objects.filter(pk=port.pk), window, now)
    return _merge_anomalies([*stored, *link_outages])


def load_device_anomalies(device: Device, window: Window, now: float) -> list[WindowAnomaly]:
    """Without those of its ports."""
    stored = _convert_records(filter_anomalies(window).filter(device=device, port=None), window)
    device_outages = _load_device_outages(Device.objects.filter(pk=device.pk), window, now)
    return _merge_anomalies([*stored, *device_outages])


def _convert_records(records: QuerySet[Anomaly], window: Window) -> Iterator[WindowAnomaly]:
    for record in records.select_related("device", "port__link", "port__device"):
        if record.end > window.start or record.start == record.end:
            yield WindowAnomaly(
                kind=AnomalyType(record.kind),
                device=record.device,
                port=record.port,
                direction=record.direction,
                start=record.start,
                end=record.end,
                weight=record.weight,
                records=[record],
            )


def _load_link_outages(
    ports: QuerySet[Port], window: Window, now: float
) -> Iterator[WindowAnomaly]:
    spans_by_port = outages.load_down_spans(ports, window, now)
    for port in Port.objects.filter(pk__in=spans_by_port).select_related("device", "link"):
        weight = _LINK_OUTAGE_WEIGHT / (2 if port.role == PortRole.ACCESS else 1)
        is_polled = not (port.device.paused or port.device.removed_at)
        for span in spans_by_port[port.pk]:
            # The last status of a device that is not polled does not apply to later windows.
            if span.end < now or is_polled or span.start >= window.start:
                yield WindowAnomaly(
                    kind=AnomalyType.FLAP,
                    device=port.device,
                    port=port,
                    direction="",
                    start=span.start,
                    end=span.end,
                    weight=weight,
                    down_spans=[span],
                    is_ongoing=span.end >= now and is_polled,
                )


def _load_device_outages(
    devices: QuerySet[Device], window: Window, now: float
) -> Iterator[WindowAnomaly]:
    """Only the ongoing ones, whose stored anomalies may be late or missing."""
    if window.start >= now:
        return
    for device in devices.filter(paused=False, removed_at=None, down_since__lt=window.end):
        yield WindowAnomaly(
            kind=AnomalyType.DEVICE_DOWN,
            device=device,
            port=None,
            direction="",
            start=device.down_since or now,
            end=now,
            weight=_DEVICE_OUTAGE_WEIGHT,
            is_ongoing=True,
        )


def _merge_anomalies(anomalies: Iterable[WindowAnomaly]) -> list[WindowAnomaly]:
    """Merge contiguous anomalies with one key, since the recorder starts a new row each day."""
    merged_by_key: dict[object, list[WindowAnomaly]] = defaultdict(list)
    for anomaly in sorted(anomalies, key=lambda anomaly: anomaly.start):
        merged = merged_by_key[anomaly.key]
        max_gap_s = _FLAP_GAP_S if anomaly.kind == AnomalyType.FLAP else 0
        if merged and anomaly.start <= merged[-1].end + max_gap_s:
            previous = merged[-1]
            previous.end = max(previous.end, anomaly.end)
            previous.weight = max(previous.weight, anomaly.weight)
            previous.records += anomaly.records
            previous.down_spans += anomaly.down_spans
            previous.is_ongoing |= anomaly.is_ongoing
        else:
            merged.append(anomaly)
    return [anomaly for merged in merged_by_key.values() for anomaly in merged]
