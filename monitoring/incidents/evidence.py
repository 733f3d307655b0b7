"""Renders an incident's evidence for its page, its report and its CSV file."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from monitoring.core.serializers import format_csv
from monitoring.core.units import Unit
from monitoring.graphs.charts.legends import build_legend
from monitoring.graphs.charts.spec import Chart
from monitoring.graphs.rendering import images
from monitoring.incidents.models import Evidence, Incident
from monitoring.incidents.serializers import decode_content

_CSV_ONLY_LINK_CHARTS = ("packets", "cpu")
_IMAGE_WIDTH = 1100
_TRAFFIC_IMAGE_HEIGHT = 200
_IMAGE_HEIGHT = 120
_KIND_ORDER = (Evidence.Kind.PATH, Evidence.Kind.DEVICE, Evidence.Kind.ATTACHMENT)
_HEADINGS = ("evidence", "series", "label", "unit", "from", "to", "mean", "min", "max", "known_s")
_MAX_SCREEN_CHARACTERS = 100_000  # of each text, which a browser can still lay out quickly


def list_evidence(incident: Incident, *, with_flows: bool) -> list[Evidence]:
    """In display order."""

    def get_sort_key(item: Evidence) -> int:
        return _KIND_ORDER.index(item.kind) if item.kind in _KIND_ORDER else len(_KIND_ORDER)

    excluded_kinds = [] if with_flows else [Evidence.Kind.FLOWS]
    return sorted(incident.evidence.exclude(kind__in=excluded_kinds), key=get_sort_key)


def group_missing_evidence(items: list[Evidence]) -> list[tuple[str, list[str]]]:
    """Each reason, with the titles of the evidence that is missing for it."""
    titles_by_reason = defaultdict(list)
    for item in items:
        if item.missing_reason:
            titles_by_reason[item.missing_reason].append(item.title)
    return list(titles_by_reason.items())


def render_sections(items: list[Evidence], zone: ZoneInfo) -> Iterator[dict[str, Any]]:
    """The template context of each of `items` that is not missing."""
    for item in items:
        if item.missing_reason:
            continue
        content = decode_content(item.content)
        figures = []
        zero_titles = []
        csv_only_titles = []
        for chart in content.charts:
            if item.kind == Evidence.Kind.LINK and chart.name in _CSV_ONLY_LINK_CHARTS:
                csv_only_titles.append(chart.title)
            elif chart.has_zero_count:
                zero_titles.append(chart.title)
            else:
                figures.append(_render_figure(chart, zone))
        notes = list(content.notes)
        if zero_titles:
            notes.append(f"{'; '.join(zero_titles)}: none.")
        if csv_only_titles:
            notes.append(f"Only in the CSV: {'; '.join(csv_only_titles)}.")
        yield {
            "evidence": item,
            "lines": content.lines,
            "figures": figures,
            "tables": content.tables,
            "texts": [
                (text[:_MAX_SCREEN_CHARACTERS], text[_MAX_SCREEN_CHARACTERS:], len(text))
                for text in content.texts
            ],
            "notes": notes,
        }


def _render_figure(chart: Chart, zone: ZoneInfo) -> dict[str, Any]:
    height = _TRAFFIC_IMAGE_HEIGHT if chart.unit == Unit.BITS_PER_SECOND else _IMAGE_HEIGHT
    options = images.ImageOptions(zone, _IMAGE_WIDTH, height, bare=True)
    image = b64encode(images.render_png(chart, options)).decode()
    return {
        "title": chart.title,
        "image_url": f"data:image/png;base64,{image}",
        "legend": build_legend(chart, zone),
    }


def export_csv(incident: Incident, zone: ZoneInfo) -> bytes:
    """A row for each sample, and one for each piece of missing evidence."""
    return format_csv(_HEADINGS, _generate_csv_rows(incident, zone))


def _generate_csv_rows(incident: Incident, zone: ZoneInfo) -> Iterator[tuple[object, ...]]:
    for item in list_evidence(incident, with_flows=False):
        if item.missing_reason:
            cells = item.title, "missing", item.missing_reason
            yield (*cells, *[None] * (len(_HEADINGS) - len(cells)))
        for chart in decode_content(item.content).charts:
            times = [
                datetime.fromtimestamp(edge, zone).isoformat() for edge in chart.edges.tolist()
            ]
            for line in chart.lines:
                minima = [None] * len(line.mean) if line.min is None else line.min.tolist()
                for sample in zip(
                    times[:-1],
                    times[1:],
                    line.mean.tolist(),
                    minima,
                    line.max.tolist(),
                    line.known_s.tolist(),
                    strict=True,
                ):
                    yield (item.title, line.key, line.label, chart.unit, *sample)
