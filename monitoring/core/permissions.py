"""The permissions of users and API tokens. Every URL pattern declares the one that it requires."""

from enum import StrEnum
from functools import wraps
from typing import Any

from django.http import HttpRequest
from django.urls import URLPattern


class Permission(StrEnum):
    """`ApiToken.scopes` stores the values."""

    ANYONE = "anyone"  # the view checks access
    API = "api"  # the API operation checks the token's or the session's permissions
    SIGNED_IN = "signed_in"
    VIEW = "view"
    FLOWS = "flows"
    METRICS = "metrics"
    OPERATE = "operate"
    ADMINISTER = "administer"


def require_permission(
    permission: Permission, *patterns: Any, write_permission: Permission = Permission.OPERATE
) -> list[URLPattern]:
    """Mark the views of `patterns` for PermissionMiddleware, and return the patterns.

    A method other than GET or HEAD also requires `write_permission`.
    """
    for pattern in patterns:
        pattern.callback = _mark_view(pattern.callback, permission, write_permission)
    return list(patterns)


def _mark_view(view: Any, permission: Permission, write_permission: Permission) -> Any:
    """Return a wrapper, since several patterns can share `view`."""

    @wraps(view)
    def call_view(*args: Any, **kwargs: Any) -> Any:
        return view(*args, **kwargs)

    vars(call_view).update(permission=permission, write_permission=write_permission)
    return call_view


def get_permissions(request: HttpRequest) -> frozenset[Permission]:
    """Return the permissions that PermissionMiddleware found; none before authentication."""
    return frozenset(getattr(request, "permissions", ()))
