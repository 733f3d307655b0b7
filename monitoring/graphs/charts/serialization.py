"""The JSON format of a chart.

The keys are an interface: chart downloads return them, `charts.js` reads them, and incident
evidence stores them. They must not change when a field is renamed.
"""

from typing import Any

import numpy as np

from monitoring.core.serializers import dump_json
from monitoring.graphs.charts.spec import Band, Chart, Line
from monitoring.timeseries.summary import Summary


def dump_chart_json(chart: Chart) -> bytes:
    return dump_json(serialize_chart(chart))


def serialize_chart(chart: Chart) -> dict[str, Any]:
    """Return `chart` as a dict for `dump_json`. Series remain NumPy arrays, with NaN as unknown."""
    return {
        "name": chart.name,
        "title": chart.title,
        "subject": chart.subject,
        "unit": chart.unit,
        "shown_unit": chart.display_unit,
        "scale": chart.scale,
        "total": chart.total_type,
        "ceiling": chart.ceiling,
        "low_is_bad": chart.low_is_bad,
        "step": chart.step,
        "edges": chart.edges,
        "lines": [_serialize_line(line) for line in chart.lines],
        "stack": [_serialize_band(band) for band in chart.stack],
        "gaps": chart.gaps,
        "capacity": chart.capacity,
        "marks": chart.marks,
        "resolution_s": chart.resolution_s,
        "max_is_upper_bound": chart.max_is_upper_bound,
        "lacks_peaks": chart.lacks_peaks,
        "imported_ends": chart.imported_ends,
        "samples_until": chart.samples_until,
    }


def parse_chart(record: dict[str, Any]) -> Chart:
    """Invert `serialize_chart`. Evidence from earlier releases may lack the optional keys."""
    return Chart(
        name=record["name"],
        title=record["title"],
        subject=record["subject"],
        unit=record["unit"],
        display_unit=record["shown_unit"],
        scale=record["scale"],
        total_type=record["total"],
        ceiling=record["ceiling"],
        low_is_bad=record["low_is_bad"],
        step=record["step"],
        edges=np.array(record["edges"], np.int64),
        lines=[_parse_line(line) for line in record["lines"]],
        stack=[_parse_band(band) for band in record.get("stack", [])],
        gaps=record.get("gaps", []),
        capacity=record.get("capacity", []),
        marks=record.get("marks", []),
        resolution_s=record.get("resolution_s", 0),
        max_is_upper_bound=record.get("max_is_upper_bound", False),
        lacks_peaks=record.get("lacks_peaks", False),
        imported_ends=record.get("imported_ends", []),
        samples_until=record.get("samples_until"),
    )


def _serialize_line(line: Line) -> dict[str, Any]:
    return {
        "key": line.key,
        "label": line.label,
        "mean": line.mean,
        "max": line.max,
        "known_s": line.known_s,
        "summary": _serialize_summary(line.summary),
        "unsupported": line.unsupported,
        "min": line.min,
    }


def _parse_line(record: dict[str, Any]) -> Line:
    return Line(
        key=record["key"],
        label=record["label"],
        mean=np.array(record["mean"], np.float64),
        max=np.array(record["max"], np.float64),
        known_s=np.array(record["known_s"], np.float64),
        summary=_parse_summary(record["summary"]),
        unsupported=record.get("unsupported", False),
        min=None if record["min"] is None else np.array(record["min"], np.float64),
    )


def _serialize_band(band: Band) -> dict[str, Any]:
    return {"label": band.label, "mean": band.mean, "colour": band.colour}


def _parse_band(record: dict[str, Any]) -> Band:
    return Band(record["label"], np.array(record["mean"], np.float64), record["colour"])


def _serialize_summary(summary: Summary) -> dict[str, Any]:
    return {
        "coverage": summary.coverage,
        "mean": summary.mean,
        "total": summary.total,
        "peak": summary.peak,
        "peak_from": summary.peak_from,
        "peak_to": summary.peak_to,
        "peak_utilisation": summary.peak_utilisation,
        "p95": summary.p95,
        "p95_coverage": summary.p95_coverage,
    }


def _parse_summary(record: dict[str, Any]) -> Summary:
    return Summary(
        coverage=record["coverage"],
        mean=record.get("mean"),
        total=record.get("total"),
        peak=record.get("peak"),
        peak_from=record.get("peak_from"),
        peak_to=record.get("peak_to"),
        peak_utilisation=record.get("peak_utilisation"),
        p95=record.get("p95"),
        p95_coverage=record.get("p95_coverage"),
    )
