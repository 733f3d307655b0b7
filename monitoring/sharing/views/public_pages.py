"""Renders a share's page and frame. Their URLs are relative, so they work on any listener."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.http import Http404, QueryDict
from django.template.loader import render_to_string

from collectors.store.layout import TRAFFIC
from monitoring.core.page_range import PageRange
from monitoring.core.times import parse_time
from monitoring.graphs.charts.legends import format_period, format_value
from monitoring.graphs.charts.spec import Chart
from monitoring.sharing.access import ShareAccess
from monitoring.sharing.models import Share, SharedLink
from monitoring.sharing.share_urls import build_share_url
from monitoring.timeseries.summary import read_latest_values

# The label and `from` value of each time range that the page offers.
_RANGES = (
    ("Hour", "now-1h"),
    ("Day", "now-1d"),
    ("Week", "now-7d"),
    ("Month", "now-31d"),
    ("Year", "now-365d"),
)
# The width and height of the page's images.
WIDE_SIZE = (900, 220)
NARROW_SIZE = (380, 190)
_POINTS = 100


class Snippet(NamedTuple):
    """Text to copy into another site. `code` is part of its element ID."""

    code: str
    label: str
    text: str


def render_page(
    access: ShareAccess, page_range: PageRange, query: QueryDict, *, is_frame: bool
) -> bytes:
    """A frame shows only the chart that the `chart` parameter names, if there is one."""
    selected_chart = query.get("chart", "") if is_frame else ""
    sections = []
    for shared_link in access.links:
        names = [
            name for name in access.list_chart_names(shared_link) if selected_chart in ("", name)
        ]
        if names:
            sections.append(
                {
                    "link": shared_link,
                    "rates": _list_current_rates(access, shared_link),
                    "panels": [_build_panel(access, name, page_range) for name in names],
                }
            )
    shows_headroom = access.has_headroom and selected_chart in ("", "headroom")
    if selected_chart and not (sections or shows_headroom):
        raise Http404
    starts = [parse_time(start, access.readers.now, page_range.zone) for _, start in _RANGES]
    # Offer the ranges up to the first that begins before the shared history.
    range_count = sum(start >= access.since for start in starts) + 1
    context = {
        "share": access.share,
        "is_frame": is_frame,
        "range": page_range,
        "ranges": _RANGES[:range_count],
        "sections": sections,
        "headroom": _build_panel(access, "headroom", page_range) if shows_headroom else None,
        "snippets": list_snippets(access),
    }
    return render_to_string("sharing/public_share.html", context).encode()


def list_snippets(access: ShareAccess) -> list[Snippet]:
    names = [name for shared_link in access.links for name in access.list_chart_names(shared_link)]
    if not names:
        return []
    url = build_share_url(access.share)
    chart_url = url + ("headroom" if access.has_headroom else names[0])
    data_snippet = Snippet("data", "Data", f"{chart_url}.csv?from=now-1d")
    # Browsers do not send the session cookie with requests embedded in other sites.
    if access.share.audience == Share.Audience.GROUPS:
        return [data_snippet]
    title = "Network traffic"
    iframe = f'<iframe src="{url}embed" title="{title}" width="940" height="420"></iframe>'
    snippets = [
        Snippet("frame", "Frame", iframe),
        Snippet("image", "Image", f'<a href="{url}"><img src="{chart_url}.png" alt="{title}"></a>'),
        Snippet("markdown", "Markdown", f"[![{title}]({chart_url}.png)]({url})"),
        data_snippet,
    ]
    if access.share.is_feed:
        snippets.append(Snippet("feed", "Feed", f"{url}feed.json"))
    return snippets


def _list_current_rates(access: ShareAccess, shared_link: SharedLink) -> list[dict[str, Any]]:
    if "traffic" not in access.share.metrics:
        return []
    series = access.build_series(shared_link)
    now = access.readers.now
    bps_by_direction = dict(
        zip(("in", "out"), read_latest_values(series, TRAFFIC, now), strict=True)
    )
    capacity = next((span.value for span in series.list_capacity_spans(now - 1, now)), None)
    rates = []
    for direction, name in shared_link.direction_names.items():
        bps = bps_by_direction[direction]
        utilisation = bps / capacity if bps is not None and capacity else None
        rates.append({"name": name, "bps": bps, "capacity": capacity, "utilisation": utilisation})
    return rates


def _build_panel(access: ShareAccess, name: str, page_range: PageRange) -> dict[str, Any]:
    chart = access.build_chart(name, page_range.window, _POINTS)
    return {
        "name": name,
        "chart": chart,
        "query": page_range.build_query(),  # relative, so that all clients share one cached image
        "export_query": page_range.build_export_query(chart.samples_until),
        "rows": _list_legend_rows(chart, page_range),
        "wide_query": _build_image_query(WIDE_SIZE, page_range.now),
        "narrow_query": _build_image_query(NARROW_SIZE, page_range.now),
    }


def _build_image_query(size: tuple[int, int], now: float) -> str:
    """`t` changes every 20 s, so that a live page reloads the image."""
    width, height = size
    return urlencode({"bare": 1, "width": width, "height": height, "t": int(now) // 20})


def _list_legend_rows(chart: Chart, page_range: PageRange) -> list[tuple[str, str, str, str]]:
    """Return the label, mean, peak and peak time of each line."""
    rows = []
    for line in chart.lines:
        summary = line.summary
        peak_time = ""
        if summary.peak_from and summary.peak_to:
            peak_time = format_period(summary.peak_from, summary.peak_to, page_range.zone)
        mean = format_value(chart, summary.mean)
        rows.append((line.label, mean, format_value(chart, summary.peak), peak_time))
    return rows
