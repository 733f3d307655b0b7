"""Access control for shares. Every public page, file and feed reads through `ShareAccess`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from django.contrib.auth.models import User
from django.http import Http404

from collectors.errors import InputError
from collectors.store.gaps import Gap, GapReason, clip_gaps, merge_gaps
from collectors.store.layout import DAY_S, FIVE_MINUTES_S, STEP_S, ceil_to_step, floor_to_step
from monitoring.accounts import users
from monitoring.core.permissions import Permission
from monitoring.core.times import Window
from monitoring.graphs.charts.links import build_link_chart, compute_ceiling
from monitoring.graphs.charts.spec import Chart, serialize_visible_gaps
from monitoring.inventory.models import Binding, Link
from monitoring.paths.analysis.headroom import (
    build_chart_grid,
    build_headroom_grid,
    compute_headroom,
)
from monitoring.paths.analysis.load import LinkLoad
from monitoring.paths.charts import build_headroom_chart
from monitoring.sharing import port_reassignment, reroutes, shares
from monitoring.sharing.models import Share, SharedLink
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.traffic.charts import build_stacked_chart
from monitoring.traffic.query.request import FlowRequest

_MAX_SERVICES = 7
# What follows the direction's name in the label of a line, by the line's key.
_LABEL_SUFFIXES = {
    "in_nonunicast_pps": ", non-unicast",
    "out_nonunicast_pps": ", non-unicast",
    "in_errors": ", errors",
    "out_errors": ", errors",
    "crc_errors": ", CRC errors",
}


class LoginRequiredError(Exception):
    pass


def authorise_token(token: str, get_user: Callable[[], User | None]) -> ShareAccess:
    """Return access to the share with `token`. `get_user` is called only for a group share.

    A revoked, expired or forbidden share raises `Http404`, exactly as an unknown token does.
    """
    matches = Share.objects.filter(token=token).order_by()[:1]
    if not matches or shares.get_state(matches[0]) != "live":
        raise Http404
    share = matches[0]
    if share.audience == Share.Audience.GROUPS:
        if not (user := get_user()):
            raise LoginRequiredError
        if not (
            Permission.OPERATE in users.get_user_permissions(user)
            or share.groups.filter(user=user).exists()
        ):
            raise Http404
    return ShareAccess(share)


def list_indexed_shares(user: User | None) -> list[Share]:
    """Return the live public shares, and those of the groups of `user`."""
    candidates = Share.objects.filter(audience=Share.Audience.PUBLIC)
    if user:
        candidates |= Share.objects.filter(audience=Share.Audience.GROUPS, groups__user=user)
    candidates = candidates.distinct().order_by("title")
    return [share for share in candidates if shares.get_state(share) == "live"]


class ShareAccess:
    """Reads a share's series and charts, restricted to its time range, links and directions."""

    def __init__(self, share: Share) -> None:
        self.share = share
        self.since = ceil_to_step(share.created_at - share.days_back * DAY_S, STEP_S)
        self._bindings: dict[int, list[Binding]] = {}

    @cached_property
    def readers(self) -> ReaderCache:
        return ReaderCache()

    @cached_property
    def links(self) -> list[SharedLink]:
        return list(self.share.links.all())

    @property
    def has_headroom(self) -> bool:
        return self.share.is_path and "traffic" in self.share.metrics and bool(self.links)

    def list_chart_names(self, shared_link: SharedLink) -> list[str]:
        names = []
        for metric in self.share.metrics:
            name = f"{shared_link.number}-{metric}"
            if metric == "services":
                names += [f"{name}-{direction}" for direction in shared_link.direction_names]
            else:
                names.append(name)
        return names

    def build_series(
        self, shared_link: SharedLink, step_s: int = STEP_S, excluded: Sequence[Window] = ()
    ) -> LinkSeries:
        """Return the series under its public label, for the time in which its ports are shared.

        It omits `excluded`, and any sample or slot of `step_s` that straddles a binding's end.
        """
        if shared_link.pk not in self._bindings:
            self._bindings[shared_link.pk] = self._load_bindings(shared_link)
        bindings = [
            Binding(
                port=part.port,
                reversed=part.reversed,
                since=ceil_to_step(part.since or 0, step_s),
                until=part.until and floor_to_step(part.until, step_s),
            )
            for binding in self._bindings[shared_link.pk]
            for part in reroutes.exclude_periods(binding, excluded)
        ]
        return LinkSeries(Link(name=shared_link.label), bindings, self.readers)

    def build_chart(self, name: str, window: Window, points: int) -> Chart:
        """`name` is `headroom` or like `1-traffic`. Raise `Http404` if it is not shared."""
        window = self._clip_window(window)
        if name == "headroom" and self.has_headroom:
            return self._build_headroom_chart(window, points)
        number, _, metric = name.partition("-")
        shared_link = next((link for link in self.links if str(link.number) == number), None)
        if not shared_link or name not in self.list_chart_names(shared_link):
            raise Http404
        if metric.startswith("services"):
            return self._build_services_chart(shared_link, metric.rpartition("-")[2], window)
        series = self.build_series(shared_link)
        chart = build_link_chart(metric, series, window, points, self.readers)
        return _redact_chart(chart, shared_link)

    def _clip_window(self, window: Window) -> Window:
        start = max(window.start, self.since)
        end = min(window.end, self.readers.now + STEP_S)
        if start >= end:
            raise InputError("Nothing is shared for that range.")
        return Window(start, end)

    def _load_bindings(self, shared_link: SharedLink) -> list[Binding]:
        """Return the link's bindings, shortened in memory to the time that may be published."""
        bindings = list(
            Binding.objects.filter(link=shared_link.link_id).select_related("port__device")
        )
        reassignments = port_reassignment.find_reassignments(shared_link, bindings)
        for binding in bindings:
            interval_s = binding.port.interval_s
            straddle_s = interval_s - STEP_S
            ends = [binding.until]
            if reassignment := reassignments.get(binding.port_id):
                # A poll's timestamp may be one interval from the time the change was detected.
                ends.append(reassignment.since - interval_s)
            binding.since = max((binding.since or 0) + straddle_s, self.since)
            binding.until = min((end - straddle_s for end in ends if end), default=None)
        return bindings

    def _build_headroom_chart(self, window: Window, points: int) -> Chart:
        excluded = reroutes.list_reroutes(self.share, window, self.readers)
        directed_series = [
            (self.build_series(shared_link, excluded=excluded), direction)
            for shared_link in self.links
            for direction in shared_link.direction_names
        ]
        interval_s = max(series.interval_s for series, _ in directed_series)
        grid = build_headroom_grid(window, interval_s, self.readers)
        loads = [LinkLoad(grid, series, direction) for series, direction in directed_series]
        headroom = compute_headroom(loads, grid, interval_s)
        chart = build_headroom_chart(
            headroom, build_chart_grid(grid, points, self.readers), self.share.title
        )
        sample_ends = (series.find_samples_until(grid.end) for series, _ in directed_series)
        gaps = [
            Gap(int(period.start), int(period.end), GapReason.NOT_MONITORED) for period in excluded
        ]
        gaps = clip_gaps(merge_gaps(gaps, []), grid.start, grid.end)
        chart.gaps += [
            gap | {"reason": "the route was different"} for gap in serialize_visible_gaps(gaps)
        ]
        return replace(chart, samples_until=max(filter(None, sample_ends), default=None))

    def _build_services_chart(
        self, shared_link: SharedLink, direction: str, window: Window
    ) -> Chart:
        flow_request = FlowRequest(
            window,
            self.readers,
            "",
            ["service"],
            limit=_MAX_SERVICES,
            series=self.build_series(shared_link, FIVE_MINUTES_S),
            direction=direction,
            prefers_rollups=True,
        )
        chart = build_stacked_chart(flow_request, flow_request.query_top_rows())
        subject = f"{shared_link.label}, {shared_link.direction_names[direction]}"
        return replace(chart, title="Top services", subject=subject)


def _redact_chart(chart: Chart, shared_link: SharedLink) -> Chart:
    """Remove the directions that are not shared, and apply the public labels."""
    lines = []
    for line in chart.lines:
        direction = "out" if line.key.startswith("out_") else "in"
        if name := shared_link.direction_names.get(direction):
            lines.append(replace(line, label=name + _LABEL_SUFFIXES.get(line.key, "")))
    gaps = [
        gap | {"reason": "no data"} if gap["reason"] == GapReason.NOT_POLLED.text else gap
        for gap in chart.gaps
    ]
    chart = replace(chart, title=shares.METRICS[chart.name], lines=lines, gaps=gaps)
    # Otherwise the axis would reveal the peak of a direction that is not shared.
    chart.ceiling = compute_ceiling(chart)
    return chart
