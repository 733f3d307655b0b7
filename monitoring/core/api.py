"""Schemas, authentication and route options for the apps' API routers."""

from collections.abc import Callable
from typing import Annotated, Any

import orjson
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from ninja import Field, Schema
from ninja import Path as InPath
from ninja.errors import AuthorizationError
from ninja.pagination import LimitOffsetPagination
from ninja.security import HttpBearer
from pydantic import ConfigDict

from monitoring.core import runtime
from monitoring.core.permissions import Permission, get_permissions
from monitoring.core.times import Window

PathId = Annotated[int, InPath(ge=1, le=2**31 - 1)]
PositiveId = Annotated[int, Field(ge=1, le=2**31 - 1)]
Rates = list[float | None]
_TIME_DESCRIPTION = "ISO 8601, epoch seconds, now, or a relative time such as now-15m"


class ErrorOut(Schema):
    error: str


class RequestBody(Schema):
    """The base of every request body. An unknown field is rejected by name."""

    # With a length limit, pydantic also rejects a string that holds a lone surrogate.
    model_config = ConfigDict(extra="forbid", str_max_length=settings.DATA_UPLOAD_MAX_MEMORY_SIZE)


class TimeRangeIn(Schema):
    start: str = Field("now-1h", alias="from", description=_TIME_DESCRIPTION, max_length=60)
    end: str = Field("now", alias="to", description=_TIME_DESCRIPTION, max_length=60)

    def parse_window(self) -> Window:
        return Window.from_text(
            self.start, self.end, runtime.get_current_time(), settings.DISPLAY_ZONE
        )


class Pagination(LimitOffsetPagination):
    """For `@paginate`. `serialize` converts each row, unless the response schema resolves it."""

    class Input(LimitOffsetPagination.Input):
        limit: int = Field(100, ge=1, le=1000)
        offset: int = Field(0, ge=0, le=2**31 - 1)

    class Output(Schema):
        count: int
        items: list[Any]

    def __init__(self, serialize: Callable[[Any], Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._serialize = serialize

    def paginate_queryset(self, *args: Any, **kwargs: Any) -> Any:
        page = super().paginate_queryset(*args, **kwargs)
        if self._serialize:
            page["items"] = [self._serialize(row) for row in page["items"]]
        return page


class ScopeAuth(HttpBearer):
    """Requires a permission. PermissionMiddleware has already read the token or the session."""

    def __init__(self, permission: Permission) -> None:
        super().__init__()
        self._permission = permission

    def __call__(self, request: HttpRequest) -> bool:
        return self.authenticate(request, "")

    def authenticate(self, request: HttpRequest, token: str) -> bool:
        if (permissions := get_permissions(request)) and self._permission not in permissions:
            raise AuthorizationError(message=f"This needs the scope {self._permission}.")
        return bool(permissions)


def build_route_options(
    permission: Permission,
    response_type: Any,
    status: int = 200,
    *error_statuses: int,
    operation_id: str,
) -> dict[str, Any]:
    """Return the keyword arguments of a Ninja route decorator.

    `operation_id` is part of the API, so it does not depend on the function's name.
    """
    return {
        "operation_id": operation_id,
        "auth": ScopeAuth(permission),
        "response": {
            status: response_type,
            frozenset({400, 401, 403, 404, *error_statuses}): ErrorOut,
        },
        "openapi_extra": {"x-scope": str(permission)},
        "by_alias": True,
    }


def build_json_response(document: object) -> HttpResponse:
    """Return `document` without validating it against its schema, which is slow for series."""
    return HttpResponse(
        orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY), "application/json"
    )
