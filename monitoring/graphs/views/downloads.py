"""Chart downloads as PNG, SVG, CSV or JSON."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.utils.csp import CSP
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.views.decorators.csp import csp_override

from collectors.errors import InputError
from monitoring.core.page_range import PageRange, parse_int_param
from monitoring.core.times import Window
from monitoring.graphs import serializers
from monitoring.graphs.charts.providers import ChartProvider
from monitoring.graphs.charts.serialization import dump_chart_json
from monitoring.graphs.charts.spec import DEFAULT_POINTS, MAX_POINTS, Chart
from monitoring.graphs.rendering import images
from monitoring.graphs.rendering.palettes import PALETTES
from monitoring.timeseries.base import ReaderCache

# cairo sets the colours of an SVG in style attributes, which `SECURE_CSP` forbids.
FILE_CSP = {
    "default-src": [CSP.NONE],
    "style-src": [CSP.UNSAFE_INLINE],
    "frame-ancestors": [CSP.NONE],
}
_CONTENT_TYPES = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "png": "image/png",
    "svg": "image/svg+xml",
}


def download_chart(
    request: HttpRequest, provider_class: type[ChartProvider], pk: int, name: str, suffix: str
) -> HttpResponse:
    readers = ReaderCache.from_query(request.GET)
    provider = provider_class.load(pk, readers)
    if not provider.has_chart(name):
        raise Http404
    page_range = PageRange.from_query(request.GET, readers.now)
    return build_chart_response(
        request.GET, page_range, suffix, partial(provider.build_chart, name, page_range.window)
    )


def build_chart_response(
    query: QueryDict, page_range: PageRange, suffix: str, build_chart: Callable[[int], Chart]
) -> HttpResponse:
    """Return the chart `build_chart(point_count)` in the format `suffix`, or raise `Http404`."""
    if suffix not in _CONTENT_TYPES:
        raise Http404
    if suffix in ("png", "svg"):
        options = _parse_image_options(query, page_range)
        chart = build_chart(options.points)
        body = (
            images.render_png(chart, options)
            if suffix == "png"
            else images.render_svg(chart, options)
        )
    else:
        points = parse_int_param(query, "points", range(1, MAX_POINTS + 1), DEFAULT_POINTS)
        chart = build_chart(points)
        body = (
            dump_chart_json(chart)
            if suffix == "json"
            else serializers.format_chart_csv(chart, page_range.zone)
        )
    return build_file_response(body, f"{chart.subject} {chart.name}", suffix, page_range.window)


def build_file_name(title: str, suffix: str, window: Window | None = None) -> str:
    """Return an ASCII name like `core-et-0-0-0-traffic-20270104T000000Z-20270105T000000Z.csv`."""
    stem = slugify(title.replace("/", "-").replace(".", "-"))[:100]
    if window:
        start, end = (datetime.fromtimestamp(bound, UTC) for bound in (window.start, window.end))
        stem += f"-{start:%Y%m%dT%H%M%SZ}-{end:%Y%m%dT%H%M%SZ}"
    return f"{stem}.{suffix}"


@csp_override(FILE_CSP)
def build_file_response(
    body: bytes, title: str, suffix: str, window: Window | None = None
) -> HttpResponse:
    """Return `body` as a file named by `build_file_name`. Only CSV is sent as an attachment."""
    file_name = build_file_name(title, suffix, window)
    disposition = content_disposition_header(suffix == "csv", file_name)
    headers = {"Content-Disposition": disposition}
    return HttpResponse(body, _CONTENT_TYPES[suffix], headers=headers)


def _parse_image_options(query: QueryDict, page_range: PageRange) -> images.ImageOptions:
    theme = query.get("theme") or images.ImageOptions.theme
    if theme not in PALETTES:
        raise InputError(f"theme must be light or dark, got {theme[:20]!r}.")
    return images.ImageOptions(
        page_range.zone,
        parse_int_param(query, "width", images.WIDTHS, images.ImageOptions.width),
        parse_int_param(query, "height", images.HEIGHTS, images.ImageOptions.height),
        theme,
        bare=bool(parse_int_param(query, "bare", range(2), 0)),
    )
