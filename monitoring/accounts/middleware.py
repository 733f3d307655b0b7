"""Authenticates each request, and checks the permission that its URL pattern requires."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from monitoring.accounts import api_tokens, users
from monitoring.accounts.remote_user import ProxyUserMiddleware
from monitoring.core import audit
from monitoring.core.permissions import Permission, get_permissions


class PermissionMiddleware:
    """Denies access to a view whose URL pattern declares no permission."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        with ExitStack() as exit_stack:
            vars(request)["exit_stack"] = exit_stack
            return self._get_response(request)

    def process_view(self, request: HttpRequest, view: Any, *_: Any) -> HttpResponse | None:
        permission = getattr(view, "permission", None)
        if permission == Permission.API:
            _authenticate_api_request(request)
        if permission in (Permission.ANYONE, Permission.API):
            return None
        if not authenticate_user(request):
            return redirect_to_login(request.get_full_path())
        required = {permission}
        if permission and request.method not in ("GET", "HEAD"):
            required.add(view.write_permission)
        missing = required - get_permissions(request)
        if not missing:
            return None
        if request.resolver_match and request.resolver_match.url_name == "home":
            return redirect("shared")
        return render(request, "403.html", {"missing": missing}, status=403)


def authenticate_user(request: HttpRequest) -> User | None:
    """Return the user of the session or the proxy's header, and set the request's permissions."""
    ProxyUserMiddleware(lambda _request: HttpResponse()).process_request(request)
    user = request.user
    if not isinstance(user, User):
        return None
    _set_identity(request, users.get_user_permissions(user), user.username)
    return user


def _authenticate_api_request(request: HttpRequest) -> None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        if request.method == "GET":  # the API has no CSRF check, so a session is read-only
            authenticate_user(request)
    elif token := api_tokens.find_token(secret.strip()):
        request.user = token.user
        _set_identity(
            request, api_tokens.get_token_permissions(token), f"{token.user} (token {token})"
        )


def _set_identity(request: HttpRequest, permissions: frozenset[Permission], actor: str) -> None:
    """`actor` applies to the audit log until the response is returned."""
    vars(request)["permissions"] = permissions
    vars(request)["exit_stack"].enter_context(audit.use_actor(actor))
