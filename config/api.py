"""The REST API and the Prometheus endpoint. Both take a token, or a session for a GET."""

from typing import Any

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.utils.csp import CSP
from django.utils.decorators import method_decorator
from django.views.decorators.csp import csp_override
from ninja import NinjaAPI, Swagger
from ninja.errors import AuthenticationError, AuthorizationError, HttpError, ValidationError

from config.middleware import (
    INPUT_ERRORS,
    UNAVAILABLE_ERRORS,
    build_unavailable_response,
    format_input_error,
)
from monitoring.core.api import ScopeAuth
from monitoring.core.permissions import Permission, require_permission
from monitoring.health import metrics

_APPS = ("inventory", "graphs", "traffic", "paths", "alerts", "sharing")
_REQUEST_ERRORS = (Http404, HttpError, ValidationError, AuthenticationError, AuthorizationError)
_MAX_VALIDATION_ERRORS = 5
_DOCS_CSP: dict[str, list[str]] = {
    "default-src": [CSP.NONE],
    "script-src": [CSP.SELF],
    "style-src": [CSP.SELF, CSP.UNSAFE_INLINE],
    "img-src": [CSP.SELF, "data:"],
    "connect-src": [CSP.SELF],
    "frame-ancestors": [CSP.NONE],
}


@method_decorator(csp_override(_DOCS_CSP), "render_page")
class _LocalSwagger(Swagger):
    """Loads Swagger UI from Ninja's static files instead of a CDN."""

    template_cdn = str(settings.NINJA_DIR / "templates" / Swagger.template)


def _build_error_response(_request: HttpRequest, error: Any) -> HttpResponse:
    status = getattr(error, "status_code", 400)
    if isinstance(error, Http404):
        status = 404
        message = "Not found."
    elif isinstance(error, ValidationError):  # without the input value, which may be a secret
        details = error.errors[:_MAX_VALIDATION_ERRORS]
        message = "; ".join(f"{detail['loc'][-1]}: {detail['msg']}" for detail in details)
    elif isinstance(error, AuthenticationError):
        message = "Send a valid token as Authorization: Bearer TOKEN."
    else:
        message = format_input_error(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JsonResponse({"error": message}, status=status, headers=headers)


def _build_api() -> NinjaAPI:
    ninja_api = NinjaAPI(
        title="Peakhold",
        version="1",
        description="Send a token as Authorization: Bearer TOKEN. Each operation names the scope "
        "that it needs as x-scope. Times are epoch seconds, and unknown is null.",
        docs=_LocalSwagger(settings={"validatorUrl": None, "showExtensions": True}),
    )
    for error_type in (*INPUT_ERRORS, *_REQUEST_ERRORS):
        ninja_api.add_exception_handler(error_type, _build_error_response)
    for unavailable_error_type in UNAVAILABLE_ERRORS:
        ninja_api.add_exception_handler(unavailable_error_type, build_unavailable_response)
    for app_name in _APPS:
        ninja_api.add_router("", f"monitoring.{app_name}.api.router")
    return ninja_api


def export_metrics(request: HttpRequest) -> HttpResponse:
    try:
        if not ScopeAuth(Permission.METRICS)(request):
            raise AuthenticationError
    except HttpError as error:
        return _build_error_response(request, error)
    return HttpResponse(metrics.render_metrics(), metrics.CONTENT_TYPE)


api = _build_api()
_patterns, _app_name, _namespace = api.urls
urlpatterns = [
    path("api/v1/", (require_permission(Permission.API, *_patterns), _app_name, _namespace)),
    *require_permission(Permission.API, path("metrics", export_metrics)),
]
