"""Stores any tool's output as evidence, and charts iperf3's JSON on the incident's time axis."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from collectors.errors import InputError
from collectors.store.layout import STEP_S, ceil_to_step, floor_to_step
from collectors.store.rrd import RrdRows
from collectors.store.table import Floats, Grid, SeriesTable
from monitoring.core import units
from monitoring.core.units import Unit
from monitoring.graphs.charts.spec import Chart, Style
from monitoring.incidents.models import Evidence, Incident
from monitoring.incidents.serializers import EvidenceContent, encode_content
from monitoring.incidents.snapshots import MAX_INCIDENT_S
from monitoring.timeseries.summary import Summary

MAX_ATTACHMENT_LENGTH = 2_000_000  # characters
MAX_ATTACHMENTS = 50
_IPERF3_KEY = '"intervals"'
_MAX_POINT_COUNT = 4000
_MAX_OFFSET_S = 10**9  # between the starts of the run and the incident
_MAX_RATE_BPS = 10**15
# What parsing arbitrary text as an iperf3 run can raise.
_PARSE_ERRORS = ValueError, LookupError, TypeError, RecursionError, ArithmeticError, AttributeError


def add_attachment(incident: Incident, title: str, text: str) -> None:
    if not 0 < len(text.strip()) <= MAX_ATTACHMENT_LENGTH:
        raise InputError(f"Paste or upload text of 1 to {MAX_ATTACHMENT_LENGTH:,} characters.")
    if incident.evidence.filter(kind=Evidence.Kind.ATTACHMENT).count() >= MAX_ATTACHMENTS:
        raise InputError(f"An incident has at most {MAX_ATTACHMENTS} attachments.")
    content = EvidenceContent(texts=[text])
    with suppress(*_PARSE_ERRORS):
        run, end_index = json.JSONDecoder().raw_decode(text, text.index("{"))
        description, chart = _parse_iperf3_run(incident, run)
        content.lines.append(description)
        content.charts.append(chart)
        if _IPERF3_KEY in text[end_index:]:
            content.notes.append("Only the first run is drawn. Attach each run separately.")
        if "sum_bidir_reverse" in run["intervals"][0]:
            content.notes.append("The reverse direction of this bidirectional run is not drawn.")
    if not content.charts and _IPERF3_KEY in text:
        content.notes.append("This is not a complete, valid iperf3 run, so it is not drawn.")
    Evidence.objects.create(
        incident=incident,
        kind=Evidence.Kind.ATTACHMENT,
        title=title.strip() or ("iperf3" if content.charts else "Output"),
        content=encode_content(content),
    )


def _parse_iperf3_run(incident: Incident, run: dict[str, Any]) -> tuple[str, Chart]:
    """A description and a chart. Raises one of `_PARSE_ERRORS` if `run` is invalid."""
    started_at = float(run["start"]["timestamp"]["timesecs"])
    intervals = [interval["sum"] for interval in run["intervals"]]
    lengths_s = np.array([interval["seconds"] for interval in intervals], float)
    rates_bps = np.array([[interval["bits_per_second"]] for interval in intervals], float)
    if not (
        abs(started_at - incident.start) < _MAX_OFFSET_S
        and lengths_s.sum() < MAX_INCIDENT_S
        and (lengths_s > 0).all()
        and (abs(rates_bps) < _MAX_RATE_BPS).all()
    ):
        raise ValueError("timesecs, seconds or bits_per_second is out of range")
    # The intervals' own offsets are not used, since they restart after `--omit`.
    edges = started_at + np.append(0, lengths_s.cumsum())
    mean_bps = float(rates_bps[:, 0] @ lengths_s / lengths_s.sum())
    connection = run["start"]["connected"][0]
    rate = units.format_quantity(mean_bps, Unit.BITS_PER_SECOND)
    description = (
        f"iperf3 between {connection['local_host']} and {connection['remote_host']}: "
        f"{rate} for {units.format_duration(lengths_s.sum())}"
    )
    retransmit_count = run.get("end", {}).get("sum_sent", {}).get("retransmits")
    if retransmit_count is not None:
        description += f", with {units.format_count(retransmit_count)} retransmissions"
    description += "."

    start = int(edges[0])
    end = ceil_to_step(edges[-1], 1)
    incident_start = floor_to_step(incident.start, STEP_S)
    incident_end = ceil_to_step(incident.end, STEP_S)
    if edges[-1] <= incident_start or edges[0] >= incident_end:
        description += " It ran outside this incident's time range."
    else:
        start = min(start, incident_start)
        end = max(end, incident_end)
    grid = Grid(start, end, ceil_to_step((end - start) / _MAX_POINT_COUNT, 1))
    return description, _build_iperf3_chart(grid, edges, rates_bps, mean_bps)


def _build_iperf3_chart(grid: Grid, edges: Any, rates_bps: Floats, mean_bps: float) -> Chart:
    """`edges` holds fractional timestamps, unlike those of stored rows."""
    rows = RrdRows(edges[:-1], edges[1:], rates_bps, rates_bps, np.ones(len(rates_bps)))
    peak_index = int(rates_bps.argmax())
    summary = Summary(
        coverage=1,
        mean=mean_bps,
        peak=float(rates_bps[peak_index, 0]),
        peak_from=int(edges[peak_index]),
        peak_to=ceil_to_step(edges[peak_index + 1], 1),
    )
    chart = Chart.create_empty("iperf3", Style("Throughput", "b/s", "b/s"), "iperf3", grid)
    chart.resolution_s = grid.step_s
    chart.add_line("iperf3_bps", "iperf3", SeriesTable.from_rows(rows, grid), 0, summary)
    return chart
