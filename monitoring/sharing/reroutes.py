"""The periods in which a shared path no longer crossed the links that were shared."""

from collections.abc import Sequence
from itertools import pairwise

from monitoring.core.times import Window
from monitoring.inventory.models import Binding
from monitoring.paths.chart_provider import PathChartProvider
from monitoring.sharing.models import Share
from monitoring.timeseries.base import ReaderCache

_MAX_ROUTES_RESOLVED = 20  # earlier routes in the window count as reroutes


def list_reroutes(share: Share, window: Window, readers: ReaderCache) -> list[Window]:
    """Return the periods, in time order, in which the path avoided one of the shared links."""
    if not share.path:
        return []
    changes = share.path.runs.filter(
        is_change=True, is_return=False, at__gt=share.created_at, at__lt=window.end
    )
    bounds = [*changes.values_list("at", flat=True), window.end]
    periods = [Window(start, end) for start, end in pairwise(bounds) if end > window.start]
    unresolved_periods = periods[:-_MAX_ROUTES_RESOLVED]
    reroutes = [Window(window.start, period.end) for period in unresolved_periods[-1:]]
    shared_link_ids = {shared_link.link_id for shared_link in share.links.all()}
    for period in periods[-_MAX_ROUTES_RESOLVED:]:
        first_second = Window(period.start, period.start + 1)
        report = PathChartProvider(
            share.path, first_second, readers, uses_flows=False
        ).forward_report
        port_ids = [load.port.pk for load in report.port_loads] if report else []
        bindings = Binding.objects.filter_overlapping(period.start, period.end).filter(
            port__in=port_ids
        )
        if not shared_link_ids <= set(bindings.values_list("link", flat=True)):
            reroutes.append(period)
    return reroutes


def exclude_periods(binding: Binding, periods: Sequence[Window]) -> list[Binding]:
    """Return unsaved copies of `binding` for the time outside the sorted `periods`."""
    starts = [binding.since or 0, *(max(period.end, binding.since or 0) for period in periods)]
    ends = [
        *(min(period.start, binding.until or period.start) for period in periods),
        binding.until,
    ]
    return [
        Binding(port=binding.port, reversed=binding.reversed, since=start, until=end)
        for start, end in zip(starts, ends, strict=True)
    ]
