"""A report's JSON, as the commands, the API and report.json give it."""

from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings

from collectors.traces.trace import Trace
from monitoring.core.times import Window
from monitoring.paths import saved_paths
from monitoring.paths.analysis import summary
from monitoring.paths.analysis.asymmetry import list_asymmetries
from monitoring.paths.analysis.headroom import Bottleneck
from monitoring.paths.analysis.load import LoadLocation, LoadSource, PortLoad
from monitoring.paths.analysis.report import PathReport
from monitoring.paths.analysis.tcp import TcpOverrides, TcpRequirements
from monitoring.paths.resolver.segments import Segment
from monitoring.timeseries.base import ReaderCache

_BRANCH_KEYS = (
    "device",
    "interface",
    "direction",
    "source",
    "mean_bps",
    "peak_bps",
    "capacity_bps",
    "min_capacity_bps",
    "max_utilisation_percent",
    "down_s",
    "drops",
    "crc_errors",
)


def analyse_traces(
    forward_trace: Trace,
    return_trace: Trace | None,
    source: str,
    window: Window,
    *,
    uses_flows: bool = True,
    tcp_overrides: TcpOverrides | None = None,
) -> dict[str, Any]:
    """Analyse traces that are not stored, and serialize their report."""
    source = saved_paths.parse_address(source)
    forward_trace, return_trace = saved_paths.fill_endpoints(forward_trace, return_trace, source)
    readers = ReaderCache()

    def build_report(trace: Trace) -> PathReport:
        return PathReport(
            trace,
            window,
            readers,
            uses_flows=uses_flows,
            tcp_overrides=tcp_overrides or TcpOverrides(),
        )

    return_report = build_report(return_trace) if return_trace else None
    return serialize_report(build_report(forward_trace), settings.DISPLAY_ZONE, return_report)


def serialize_report(
    report: PathReport, zone: ZoneInfo, return_report: PathReport | None = None
) -> dict[str, Any]:
    """The result holds NumPy arrays."""
    headroom = report.headroom
    by_means = headroom.bottleneck
    by_peaks = headroom.bottleneck_by_peaks
    requirements = report.tcp_requirements
    paragraphs = [*summary.format_summary(report, zone), *summary.format_tcp_requirements(report)]
    return {
        "from": report.grid.start,
        "to": report.grid.end,
        "source": report.trace.source or None,
        "destination": report.trace.destination or None,
        "hops": [hop.to_dict() for hop in report.trace.hops],
        "segments": [_serialize_segment(segment, report) for segment in report.segments],
        "measured_segments": len(report.measured_segments),
        "bottleneck": _serialize_bottleneck(by_means) if by_means else None,
        "headroom_bps": by_means.headroom_bps if by_means else None,
        "headroom_by_peaks_bps": by_peaks.headroom_bps if by_peaks else None,
        "headroom": {
            "step": headroom.grid.step_s,
            "time": headroom.grid.edges[1:],
            "by_means": headroom.by_means,
            "by_peaks": headroom.by_peaks,
        },
        "smallest_mtu": report.smallest_mtu.size_bytes if report.smallest_mtu else None,
        "tcp": _serialize_tcp(requirements, report.loss_fraction) if requirements else None,
        "verdict": "\n".join(paragraphs),
        "back": serialize_report(return_report, zone) if return_report else None,
        "asymmetries": (
            list_asymmetries(report.route, return_report.route) if return_report else None
        ),
    }


def _serialize_tcp(requirements: TcpRequirements, loss_fraction: float | None) -> dict[str, Any]:
    return {
        "rate_bps": requirements.rate_bps,
        "rtt_ms": requirements.rtt_ms,
        "mss_bytes": requirements.mss_bytes,
        "window_bytes": requirements.window_bytes,
        "needed_window_bytes": requirements.required_window_bytes,
        "ceiling_bps": requirements.max_rate_bps,
        "packets_per_loss": requirements.packets_per_loss,
        "loss_seen": loss_fraction,
    }


def _serialize_location(location: LoadLocation) -> dict[str, Any]:
    return {
        "device": location.device,
        "interface": location.interface,
        "direction": location.direction,
        "source": location.peer_name,
    }


def _serialize_bottleneck(bottleneck: Bottleneck) -> dict[str, Any]:
    location = _serialize_location(bottleneck.load.location)
    return location | {"from": bottleneck.start, "to": bottleneck.end}


def _serialize_load(load: LoadSource) -> dict[str, Any]:
    """`capacity_bps` is the capacity at the time of `peak_bps`."""
    peak = load.peak
    return _serialize_location(load.location) | {
        "mean_bps": load.mean_bps,
        "peak_bps": peak.bps if peak else None,
        "capacity_bps": peak.capacity_bps if peak else load.min_capacity_bps,
        "min_capacity_bps": load.min_capacity_bps,
        "max_utilisation_percent": load.max_utilisation_percent,
        "down_s": load.down_s if isinstance(load, PortLoad) else None,
    }


def _serialize_branch(load: LoadSource, report: PathReport) -> dict[str, Any]:
    faults = report.faults[load]
    return _serialize_load(load) | {
        "drops": faults.discard_count,
        "crc_errors": faults.crc_error_count,
        "members": [_serialize_load(member) for member in report.member_loads.get(load, ())],
    }


def _serialize_segment(segment: Segment, report: PathReport) -> dict[str, Any]:
    """The top-level figures are those of the branch with the highest utilisation."""
    loads = sorted(
        report.get_segment_loads(segment), key=lambda load: -(load.max_utilisation_percent or 0)
    )
    branches = [_serialize_branch(load, report) for load in loads]
    empty_branch: dict[str, Any] = dict.fromkeys(_BRANCH_KEYS) | {"members": []}
    return (branches[0] if branches else empty_branch) | {
        "basis": segment.confidence.value,
        "from": segment.start.label,
        "to": segment.end.label,
        "is_corrected": segment.is_overridden,
        "notes": list_segment_notes(segment, report),
        "branches": branches if len(branches) > 1 else [],
    }


def list_segment_notes(segment: Segment, report: PathReport) -> list[str]:
    notes = [*segment.notes, segment.end.note]
    loads = report.get_segment_loads(segment)
    if any(isinstance(load, PortLoad) and load.has_speed_mismatch for load in loads):
        notes.append("The link's two ends differ in speed, so other equipment may lie between.")
    if len(segment.links) > 1:
        if any(link.until for link in segment.links):
            notes.append("The link changed within this range.")
        else:
            notes.append("The traffic may have used any one of these links.")
    return list(dict.fromkeys(filter(None, notes)))
