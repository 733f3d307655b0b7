"""The template context for one direction of a path: its diagram and its strips."""

from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from monitoring.graphs.charts.serialization import dump_chart_json
from monitoring.graphs.rendering import highcharts
from monitoring.paths.analysis import summary
from monitoring.paths.analysis.load import PortLoad
from monitoring.paths.analysis.report import PathReport
from monitoring.paths.chart_provider import RETURN_PREFIX, PathChartProvider
from monitoring.paths.charts import build_fault_strips
from monitoring.paths.resolver.domains import assign_domains
from monitoring.paths.resolver.segments import PathNode, Segment
from monitoring.paths.serializers import list_segment_notes


class DiagramNode(NamedTuple):
    """A node, and the segment that leads to it."""

    node: PathNode
    segment: Segment | None = None
    anchor: str = ""
    max_utilisation_percent: float | None = None
    is_bottleneck: bool = False
    is_down: bool = False


def build_plot_context(provider: PathChartProvider, name: str, export_query: str) -> dict[str, Any]:
    chart = provider.build_chart(name)
    return {
        "id": name,
        "chart": chart,
        "spec": dump_chart_json(chart).decode() if highcharts.get_active_version() else "",
        "export_query": export_query,
        "path": f"{provider.path.get_absolute_url()}{name}",
        "is_unsupported": False,
    }


def build_direction_context(
    provider: PathChartProvider, report: PathReport, zone: ZoneInfo, export_query: str
) -> dict[str, Any]:
    """For paths/direction.html. `report` is one of `provider.reports`."""
    is_return = report is provider.return_report
    prefix = RETURN_PREFIX if is_return else ""

    def build_plot(name: str) -> dict[str, Any]:
        return build_plot_context(provider, f"{prefix}{name}", export_query)

    diagram_nodes = [DiagramNode(report.segments[0].start)]
    rows = []
    for number, segment in enumerate(report.segments, 1):
        anchor = f"{prefix}segment-{number}"
        diagram_nodes.append(_build_diagram_node(report, segment, anchor))
        strips = [
            {
                "load": load,
                "port": load.port if isinstance(load, PortLoad) else None,
                "is_bottleneck": load is report.bottleneck_load,
                "plot": build_plot(f"strip-{report.loads.index(load)}"),
                "faults": report.faults[load],
                "fault_strips": build_fault_strips(report.faults[load]),
                "members": report.member_loads.get(load, ()),
            }
            for load in report.get_segment_loads(segment)
        ]
        rows.append(
            {
                "segment": segment,
                "anchor": anchor,
                "notes": list_segment_notes(segment, report),
                "strips": strips,
                "override_query": _build_override_query(segment),
            }
        )
    domains = assign_domains(report.route)
    groups = groupby(diagram_nodes, lambda diagram_node: domains[diagram_node.node])
    return {
        "report": report,
        "is_return": is_return,
        "prefix": prefix,
        "headline": summary.build_headline(report),
        "paragraphs": summary.format_summary(report, zone),
        "domains": [(domain.label, list(group)) for domain, group in groups],
        "headroom_plot": build_plot("headroom") if report.headroom.bottleneck else None,
        "rows": rows,
    }


def _build_diagram_node(report: PathReport, segment: Segment, anchor: str) -> DiagramNode:
    loads = report.get_segment_loads(segment)
    percents = [load.max_utilisation_percent or 0 for load in loads if load.is_measured]
    return DiagramNode(
        segment.end,
        segment,
        anchor,
        max_utilisation_percent=max(percents, default=None),
        is_bottleneck=report.bottleneck_load in loads,
        is_down=any(load.down_s for load in loads),
    )


def _build_override_query(segment: Segment) -> str:
    devices = segment.start.devices
    return urlencode(
        {
            "after": segment.key.after,
            "before": segment.key.before,
            "place": segment.key.segment_index,
            "device": devices[0].name if devices else "",
        }
    )
