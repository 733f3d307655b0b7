"""The public URLs of shares. Every request is authorised, even if its response is cached."""

import zlib
from functools import lru_cache, partial
from ipaddress import ip_network

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.csp import CSP
from django.views.decorators.csp import csp_override
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe

from collectors.clock import Clock
from collectors.errors import InputError
from flows.errors import FlowError
from monitoring.accounts import middleware, remote_user
from monitoring.core import runtime
from monitoring.core.page_range import PageRange, parse_int_param
from monitoring.core.serializers import dump_json
from monitoring.graphs.views.downloads import FILE_CSP, build_chart_response, build_file_response
from monitoring.sharing import feeds, usage
from monitoring.sharing.access import (
    LoginRequiredError,
    ShareAccess,
    authorise_token,
    list_indexed_shares,
)
from monitoring.sharing.models import Share
from monitoring.sharing.render_cache import RateLimitError, RenderCache
from monitoring.sharing.views import public_pages
from monitoring.timeseries.base import ReaderCache

# The cache lifetime of a standard request, by its `from` parameter.
_TTLS_S = {"now-1h": 15, "now-1d": 30, "now-7d": 120, "now-31d": 300, "now-365d": 300, "": 30}
_CUSTOM_TTL_S = 15
_SIZES = [public_pages.WIDE_SIZE, public_pages.NARROW_SIZE]
# The parameter values that share pages use. A request with any other value is custom.
_STANDARD_VALUES = {
    "from": _TTLS_S.keys() - {""},
    "to": {"now"},
    "theme": {"light", "dark"},
    "bare": {"1"},
    "width": {str(width) for width, _ in _SIZES},
    "height": {str(height) for _, height in _SIZES},
}
_MAX_VALUES = {"width": 2000, "height": 800, "points": 5000}
_PARAMETERS = (*_STANDARD_VALUES, "points", "tz", "chart", "as_of", "samples_until")
_FEED_DEFAULT_AGE_S = 1800  # selects a default range of one hour
# Without frame-ancestors, so that other sites can embed the page.
_EMBED_CSP = {
    "default-src": [CSP.NONE],
    "script-src": [CSP.SELF],
    "style-src": [CSP.SELF],
    "img-src": [CSP.SELF],
    "connect-src": [CSP.SELF],
}


@csrf_exempt
@require_safe
def serve_share(request: HttpRequest, token: str, name: str = "") -> HttpResponse:
    """`name` is empty for the page, `embed` for the frame, or a file name."""
    try:
        access = authorise_token(token, partial(_identify_user, request))
        if name == "embed" and access.share.audience != Share.Audience.GROUPS:
            return _serve_embeddable_page(request, access, name)
        if name in ("", "embed"):
            return _serve_from_cache(request, access, name)
        return _serve_file(request, access, name)
    except LoginRequiredError:
        return redirect_to_login(request.get_full_path())
    except Http404:
        return handle_not_found(request)
    except InputError as error:
        return _build_text_response(str(error), 400)
    except FlowError:  # its message may reveal a file path
        return _build_text_response("Flow data is temporarily unavailable.", 503)
    except RateLimitError:
        response = _build_text_response("Too many chart requests. Try again shortly.", 429)
        response["Retry-After"] = "10"
        return response


@require_safe
def show_index(request: HttpRequest) -> HttpResponse:
    user = None if settings.ONLY_SHARES else middleware.authenticate_user(request)
    if user:
        return render(request, "sharing/user_index.html", {"shares": list_indexed_shares(user)})
    context = {"shares": list_indexed_shares(None), "can_sign_in": not settings.ONLY_SHARES}
    return HttpResponse(render_to_string("sharing/public_index.html", context))


def handle_not_found(_request: HttpRequest, exception: Exception | None = None) -> HttpResponse:
    return _build_text_response("Nothing is shared here. It may have expired or moved.", 404)


def handle_bad_request(_request: HttpRequest, exception: Exception | None = None) -> HttpResponse:
    return _build_text_response("Bad request.", 400)


def handle_server_error(_request: HttpRequest) -> HttpResponse:
    return _build_text_response("Internal server error.", 500)


def _build_text_response(text: str, status: int) -> HttpResponse:
    return HttpResponse(f"{text}\n", "text/plain; charset=utf-8", status)


def _identify_user(request: HttpRequest) -> User | None:
    if settings.ONLY_SHARES:  # the share listener has no sign-in
        raise Http404
    return middleware.authenticate_user(request)


@lru_cache(maxsize=1)
def _get_render_cache(clock: Clock) -> RenderCache:
    return RenderCache(clock)


@csp_override(_EMBED_CSP)
def _serve_embeddable_page(request: HttpRequest, access: ShareAccess, name: str) -> HttpResponse:
    return _serve_from_cache(request, access, name)


@csp_override(FILE_CSP)
def _serve_file(request: HttpRequest, access: ShareAccess, name: str) -> HttpResponse:
    return _serve_from_cache(request, access, name)


def _serve_from_cache(request: HttpRequest, access: ShareAccess, name: str) -> HttpResponse:
    share = access.share
    params = {key: request.GET[key] for key in _PARAMETERS if request.GET.get(key)}
    is_standard = all(
        value in _STANDARD_VALUES.get(key, ()) for key, value in params.items() if key != "chart"
    )
    cached = _get_render_cache(runtime.get_series_store().clock).get_response(
        key=(share.token, share.revision, name, *params.items()),
        ttl_s=_TTLS_S[params.get("from", "")] if is_standard else _CUSTOM_TTL_S,
        client=_build_client_key(remote_user.get_client_address(request)),
        is_standard=is_standard,
        render=partial(_render_resource, access, name, params),
    )
    usage.count_request(share)
    if request.headers.get("If-None-Match") == cached.headers["ETag"]:
        return HttpResponse(status=304, headers=cached.headers)
    return HttpResponse(cached.body, headers=cached.headers)


def _build_client_key(address: str) -> str:
    """An IPv6 client is identified by its /64, since it can use any address in it."""
    is_ipv6 = ":" in address and "." not in address
    return str(ip_network(f"{address}/64", strict=False)) if is_ipv6 else address


def _render_resource(
    access: ShareAccess, name: str, params: dict[str, str]
) -> tuple[bytes, dict[str, str]]:
    share = access.share
    query = QueryDict(mutable=True)
    query.update(params)
    for key, max_value in _MAX_VALUES.items():
        parse_int_param(query, key, range(1, max_value + 1), 1)  # only validates
    access.readers = ReaderCache.from_query(query)
    now = access.readers.now
    is_feed = name == "feed.json" and share.is_feed
    page_range = PageRange.from_query(
        query, now, data_since=now - _FEED_DEFAULT_AGE_S if is_feed else 0
    )
    if name in ("", "embed"):
        page = public_pages.render_page(access, page_range, query, is_frame=name == "embed")
        response = HttpResponse(page)
    elif is_feed:
        feed = dump_json(feeds.serialize_feed(access, page_range.window))
        response = build_file_response(feed, "feed", "json", page_range.window)
    else:
        chart_name, _, suffix = name.rpartition(".")
        build_chart = partial(access.build_chart, chart_name, page_range.window)
        response = build_chart_response(query, page_range, suffix, build_chart)
    body = response.content
    headers = dict(response.items())
    # Caches must revalidate every time, so that revoking takes effect immediately.
    headers["Cache-Control"] = "private, no-cache"
    headers["ETag"] = f'"{zlib.crc32(body):x}-{len(body):x}"'
    if share.audience != Share.Audience.PUBLIC:
        headers["X-Robots-Tag"] = "noindex"
    if share.audience != Share.Audience.GROUPS:
        headers["Access-Control-Allow-Origin"] = "*"
    return body, headers
