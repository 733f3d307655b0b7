"""Default headers, the request size limit, and the responses for errors."""

import logging
import sqlite3
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.db import DataError, OperationalError
from django.db.models import BigIntegerField
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin

from collectors.errors import InputError, get_first_line
from collectors.store.locks import StoreBusyError
from flows.errors import FlowError

logger = logging.getLogger(__name__)

INPUT_ERRORS = (InputError, FlowError, DataError)
# A lock that timed out, or a database that is down.
UNAVAILABLE_ERRORS = (StoreBusyError, OperationalError, sqlite3.OperationalError)
_RETRY_AFTER_S = 15
View = Callable[[HttpRequest], HttpResponse]


def disable_caching(get_response: View) -> View:
    def handle_request(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.setdefault("Cache-Control", "private, no-store")
        return response

    return handle_request


def limit_body_size(get_response: View) -> View:
    """Django would write an upload of any size to disk before authentication."""
    max_bytes = settings.DATA_UPLOAD_MAX_MEMORY_SIZE

    def handle_request(request: HttpRequest) -> HttpResponse:
        if int(request.headers.get("Content-Length") or 0) <= max_bytes:
            return get_response(request)
        reason = f"A form with its files, or a request, may have at most {max_bytes >> 20} MB."
        if request.path_info.startswith("/api/"):
            return JsonResponse({"error": reason}, status=413)
        return HttpResponse(f"{reason}\n", "text/plain; charset=utf-8", 413)

    return handle_request


class InputErrorMiddleware(MiddlewareMixin):
    def process_view(
        self, _request: HttpRequest, _view: View, _args: Any, kwargs: dict[str, Any]
    ) -> None:
        """No row has an ID above the range of a bigint, and the database drivers reject one."""
        numbers = (value for value in kwargs.values() if isinstance(value, int))
        if any(number > BigIntegerField.MAX_BIGINT for number in numbers):
            raise Http404

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, UNAVAILABLE_ERRORS):
            return build_unavailable_response(request, error)
        if not isinstance(error, INPUT_ERRORS):
            return None
        if _is_data_request(request):
            return JsonResponse({"error": format_input_error(error)}, status=400)
        return render(request, "400.html", {"reason": format_input_error(error)}, status=400)


def build_unavailable_response(request: HttpRequest, error: Any) -> HttpResponse:
    """The log has the details, which a share's public users must not see."""
    logger.error("Responded with 503: %s", get_first_line(error))
    source = "series store" if isinstance(error, StoreBusyError) else "database"
    reason = f"The {source} is busy or unreachable."
    headers = {"Retry-After": str(_RETRY_AFTER_S)}
    if _is_data_request(request):
        return JsonResponse({"error": reason}, status=503, headers=headers)
    context = {"reason": reason, "retry_s": _RETRY_AFTER_S if request.method == "GET" else None}
    return HttpResponse(render_to_string("503.html", context), status=503, headers=headers)


def _is_data_request(request: HttpRequest) -> bool:
    return request.path_info.startswith("/api/") or "." in request.path.rpartition("/")[2]


def format_input_error(error: Exception) -> str:
    if isinstance(error, DataError):  # PostgreSQL's message would quote the statement
        return "A number is too large, or a string contains a NUL character."
    return str(error)
