"""Builds a path's reports and charts for one request."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from django.http import Http404, QueryDict

from collectors.errors import InputError
from monitoring.core import units
from monitoring.core.page_range import parse_int_param
from monitoring.core.times import Window
from monitoring.graphs.charts.spec import Chart
from monitoring.paths import charts, saved_paths
from monitoring.paths.analysis import route_changes
from monitoring.paths.analysis.report import DEFAULT_POINT_COUNT, PathReport
from monitoring.paths.analysis.tcp import TcpOverrides
from monitoring.paths.models import Path, TraceRun
from monitoring.paths.serializers import serialize_report
from monitoring.timeseries.base import ReaderCache

RETURN_PREFIX = "back-"  # of the names of the return path's charts


class PathChartProvider:
    def __init__(
        self,
        path: Path,
        window: Window,
        readers: ReaderCache,
        query: QueryDict | None = None,
        point_count: int = DEFAULT_POINT_COUNT,
        *,
        uses_flows: bool = True,
    ) -> None:
        """`query` may select a trace with `run`, and override the TCP parameters."""
        query = query or QueryDict()
        self.path = path
        self._window = window
        self._readers = readers
        self.run: TraceRun | None = None
        self.forward_report: PathReport | None = None
        self.return_report: PathReport | None = None
        run_id = parse_int_param(query, "run", range(2**29), 0)
        if traces := saved_paths.select_traces(path, window, run_id):
            self.run = traces.run
            self.forward_report = PathReport(
                traces.forward_trace,
                window,
                readers,
                point_count,
                uses_flows,
                parse_tcp_overrides(query),
            )
            if traces.return_trace:
                self.return_report = PathReport(
                    traces.return_trace, window, readers, point_count, uses_flows
                )

    @property
    def reports(self) -> list[PathReport]:
        return [report for report in (self.forward_report, self.return_report) if report]

    def pin_samples(self) -> int | None:
        """Limit the readers to the newest sample that every link has, and return its end.

        Call it before reading any figure. An export with that `samples_until` then has the same.
        """
        ends = (load.find_samples_until() for report in self.reports for load in report.loads)
        self._readers.samples_until = min(filter(None, ends), default=None)
        return self._readers.samples_until

    @cached_property
    def route_change_marks(self) -> list[dict[str, float | str]]:
        return route_changes.list_chart_marks(self.path, self._window)

    @cached_property
    def history_charts(self) -> dict[str, Chart]:
        if not self.forward_report:
            return {}
        charts_by_name = route_changes.build_history_charts(
            self.path, self.forward_report.chart_grid
        )
        return {name: self._add_marks(chart) for name, chart in charts_by_name.items()}

    def build_chart(self, name: str) -> Chart:
        """`name` is `rtt`, `loss`, `[back-]headroom` or `[back-]strip-N`; else raises `Http404`."""
        report = self.return_report if name.startswith(RETURN_PREFIX) else self.forward_report
        if not report:
            raise Http404
        if name in route_changes.STYLES:
            return self.history_charts[name]
        name = name.removeprefix(RETURN_PREFIX)
        if name == "headroom":
            chart = charts.build_headroom_chart(report.headroom, report.chart_grid, str(self.path))
            return self._add_marks(chart)
        match = re.fullmatch(r"strip-([0-9]{1,4})", name)
        if not match or int(match[1]) >= len(report.loads):
            raise Http404
        load = report.loads[int(match[1])]
        return self._add_marks(charts.build_strip_chart(load, report.chart_grid))

    def serialize_reports(self, zone: ZoneInfo) -> dict[str, Any]:
        if not self.forward_report:
            raise InputError("This path has no trace yet.")
        return serialize_report(self.forward_report, zone, self.return_report)

    def _add_marks(self, chart: Chart) -> Chart:
        chart.marks = self.route_change_marks
        return chart


def parse_tcp_overrides(params: Mapping[str, Any]) -> TcpOverrides:
    """Parse the optional strings `rate`, `rtt`, `mss` and `window` in `params`."""
    rate, rtt, mss, window = (params.get(name) for name in ("rate", "rtt", "mss", "window"))
    return TcpOverrides(
        rate_bps=units.parse_bits_per_second(rate) if rate else None,
        rtt_ms=_parse_rtt_ms(rtt) if rtt else None,
        mss_bytes=units.parse_bytes(mss) if mss else None,
        window_bytes=units.parse_bytes(window) if window else None,
    )


def _parse_rtt_ms(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) *(?:ms)?", text.strip())
    if not (match and float(match[1])):
        raise InputError(f"{text!r} is not a round-trip time in milliseconds, like 76.")
    return float(match[1])
