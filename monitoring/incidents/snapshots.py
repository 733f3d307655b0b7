"""Copies a window's samples, anomalies, flows and traces into an incident.

Every piece of evidence is first stored as missing, and then filled in. A failure, a limit or a
killed request therefore leaves a visible entry, which `copy_missing_evidence` can retry.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.core.exceptions import ObjectDoesNotExist
from django.db import transaction
from django.db.models import F, Q
from django.forms import model_to_dict

from collectors.errors import InputError
from collectors.store.layout import DAY_S
from flows.errors import FlowError
from monitoring.alerts.scopes import Members
from monitoring.core import runtime
from monitoring.core.times import Window
from monitoring.events.anomalies import filter_anomalies
from monitoring.incidents.evidence_content import Snapshotter
from monitoring.incidents.models import Evidence, Incident
from monitoring.incidents.serializers import EvidenceContent, encode_content
from monitoring.inventory.models import Adjacency, Device, Link, PortRole
from monitoring.paths.models import Path
from monitoring.timeseries.base import ReaderCache

logger = logging.getLogger(__name__)

MAX_INCIDENT_S = 2 * DAY_S
# The limits of one request.
MAX_LINKS = 64
TIMEOUT_S = 20
_NOT_ATTEMPTED = f"Not copied yet: one request copies at most {MAX_LINKS} links, for {TIMEOUT_S} s."
_RETURN_SUFFIX = ":return"


class _EvidenceRequest(NamedTuple):
    kind: str
    source: str
    title: str
    # Format 1 stored no `source`, so its evidence is identified by the title that it had then.
    format_1_title: str


def validate_window(window: Window, now: float) -> Window:
    """Return the part of `window` before `now`. Raises `InputError` if it is empty or too long."""
    if window.start >= now:
        raise InputError("An incident cannot start in the future.")
    window = Window(window.start, min(window.end, math.ceil(now)))
    if window.length_s > MAX_INCIDENT_S:
        raise InputError(
            f"An incident covers at most {MAX_INCIDENT_S // DAY_S} days. Zoom in first."
        )
    return window


def save_incident(incident: Incident, members: Members, paths: Sequence[Path]) -> Incident:
    """Save `incident`, add the evidence that it lacks, and return the stored incident.

    A path adds the links that it used; a device adds its links and their remote ports.
    """
    requests = list(_list_requests(incident.window, members, paths))
    with transaction.atomic():
        if not incident.pk:  # a form that is submitted twice creates one incident
            fields = model_to_dict(incident, exclude=["id", "created_at"])
            incident = Incident.objects.filter(**fields).first() or incident
        incident.save()
        stored_sources = set(incident.evidence.values_list("kind", "source"))
        format_1_titles = set(incident.evidence.filter(source="").values_list("kind", "title"))
        Evidence.objects.bulk_create(
            Evidence(
                incident=incident,
                kind=request.kind,
                title=request.title,
                source=request.source,
                content=encode_content(EvidenceContent()),
                missing_reason=_NOT_ATTEMPTED,
            )
            for request in requests
            if (request.kind, request.source) not in stored_sources
            and (request.kind, request.format_1_title) not in format_1_titles
        )
    copy_missing_evidence(incident, retry_failed=False)
    return incident


def copy_missing_evidence(incident: Incident, *, retry_failed: bool) -> None:
    """Copy up to `MAX_LINKS` links within `TIMEOUT_S`, the least attempted evidence first."""
    clock = runtime.get_series_store().clock
    snapshotter = Snapshotter(incident.window, ReaderCache())
    deadline = clock.get_monotonic_time() + TIMEOUT_S
    missing = incident.evidence.exclude(missing_reason="")
    pending = missing if retry_failed else missing.filter(attempt_count=0)
    link_count = 0
    # Flows are last, so that slow queries do not use up the time for the samples.
    is_flows = Q(kind=Evidence.Kind.FLOWS)
    for evidence in pending.alias(is_flows=is_flows).order_by("attempt_count", "is_flows", "pk"):
        if clock.get_monotonic_time() > deadline:
            return
        if evidence.kind == Evidence.Kind.LINK:
            link_count += 1
            if link_count > MAX_LINKS:
                continue
        content, reason = _try_copy(evidence, snapshotter)
        missing.filter(pk=evidence.pk).update(
            content=encode_content(content),
            missing_reason=reason,
            attempt_count=F("attempt_count") + 1,
        )


def _list_requests(
    window: Window, members: Members, paths: Sequence[Path]
) -> Iterator[_EvidenceRequest]:
    """The most relevant first."""
    snapshotter = Snapshotter(window, ReaderCache())
    devices, links, _ = members.expand_tags()
    for device in dict.fromkeys(devices):
        yield _EvidenceRequest(Evidence.Kind.DEVICE, str(device.pk), str(device), str(device))
    for path in paths:
        provider = snapshotter.load_path(path)
        yield _EvidenceRequest(
            Evidence.Kind.PATH, str(path.pk), f"{path}, forward path", f"{path}, the way there"
        )
        if provider.return_report:
            source = f"{path.pk}{_RETURN_SUFFIX}"
            yield _EvidenceRequest(
                Evidence.Kind.PATH, source, f"{path}, return path", f"{path}, the way back"
            )
        for report in provider.reports:
            links += [load.port.link for load in report.port_loads]
    for link in dict.fromkeys([*links, *_list_device_links(devices, window)]):
        yield _EvidenceRequest(Evidence.Kind.LINK, str(link.pk), str(link), str(link))
        title = f"Top flows on {link}"
        yield _EvidenceRequest(Evidence.Kind.FLOWS, str(link.pk), title, title)


def _list_device_links(devices: list[Device], window: Window) -> list[Link]:
    """Includes the remote ports, which were still polled if a device was down.

    Access ports without an anomaly are last.
    """
    adjacencies = Adjacency.objects.filter_overlapping(window.start, window.end)
    remote_links = Link.objects.filter(
        Q(port__in=adjacencies.filter(near__device__in=devices).values("far"))
        | Q(port__in=adjacencies.filter(far__device__in=devices).values("near"))
    )
    anomalies = filter_anomalies(window).filter(device__in=devices)
    anomalous_port_ids = set(anomalies.values_list("port", flat=True))
    return sorted(
        [*Members(devices, [], []).list_links(), *remote_links.select_related("port__device")],
        key=lambda link: (
            bool(link.port and link.port.role == PortRole.ACCESS)
            and link.port_id not in anomalous_port_ids
        ),
    )


def _try_copy(evidence: Evidence, snapshotter: Snapshotter) -> tuple[EvidenceContent, str]:
    """The content of `evidence`; or empty content, and the reason why it is missing."""
    try:
        return _copy_evidence(evidence, snapshotter), ""
    except ObjectDoesNotExist:
        reason = "It was deleted before it could be copied."
    except (InputError, FlowError) as error:
        reason = str(error)
    except Exception as error:  # one corrupt file must not fail the rest of the incident
        logger.exception(
            "Copying evidence %r of incident %s failed", evidence.title, evidence.incident_id
        )
        reason = f"Reading it failed with {type(error).__name__}; see the log."
    return EvidenceContent(), reason


def _copy_evidence(evidence: Evidence, snapshotter: Snapshotter) -> EvidenceContent:
    source_id = int(evidence.source.removesuffix(_RETURN_SUFFIX))
    match evidence.kind:
        case Evidence.Kind.DEVICE:
            return snapshotter.copy_device(Device.objects.get(pk=source_id))
        case Evidence.Kind.PATH:
            is_return = evidence.source.endswith(_RETURN_SUFFIX)
            return snapshotter.copy_path(Path.objects.get(pk=source_id), is_return=is_return)
        case Evidence.Kind.LINK:
            return snapshotter.copy_link(Link.objects.get(pk=source_id))
        case _:
            return snapshotter.copy_flows(Link.objects.get(pk=source_id))
