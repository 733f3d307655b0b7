"""API tokens. A token's permissions are the intersection of its scopes and its user's."""

import secrets
from collections.abc import Collection

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from collectors.errors import InputError
from monitoring.accounts import users
from monitoring.accounts.models import ApiToken
from monitoring.accounts.setup_tokens import hash_token
from monitoring.core import audit, runtime
from monitoring.core.permissions import Permission
from monitoring.core.prepared_queries import prepare_query

SCOPES = {
    Permission.VIEW: "view: read the inventory, series, paths and alerts",
    Permission.FLOWS: "flows: query flows",
    Permission.OPERATE: "operate: change devices, paths and shares",
    Permission.METRICS: "metrics: read /metrics",
}
_USED_AT_RESOLUTION_S = 60


def create_token(
    user: User, name: str, scopes: Collection[str], expires_at: float | None
) -> tuple[ApiToken, str]:
    """Return the token and its secret. Only the secret's hash is stored."""
    allowed_scopes = users.get_user_permissions(user) & SCOPES.keys()
    if not scopes or not allowed_scopes >= set(scopes):
        scope_names = ", ".join(sorted(allowed_scopes)) or "none"
        raise InputError(f"Choose among the scopes that {user} has: {scope_names}.")
    secret = f"ph_{secrets.token_urlsafe(32)}"
    token = user.api_tokens.create(
        name=name[:100],
        digest=hash_token(secret),
        scopes=sorted(scopes),
        created_at=runtime.get_current_time(),
        expires_at=expires_at,
    )
    audit.record_change("token", f"{token} of {user}", f"issued: {', '.join(token.scopes)}")
    return token, secret


def revoke_token(token: ApiToken) -> None:
    audit.record_change("token", f"{token} of {token.user}", "revoked")
    token.delete()


@prepare_query
def _select_valid_token(digest: str, now: float) -> QuerySet[ApiToken]:
    is_unexpired = Q(expires_at=None) | Q(expires_at__gt=now)
    tokens = ApiToken.objects.filter(is_unexpired, digest=digest, user__is_active=True)
    return tokens.select_related("user__profile")


def find_token(secret: str) -> ApiToken | None:
    """Return the unexpired token of an active user, and update its `used_at`."""
    now = runtime.get_current_time()
    token = next(iter(_select_valid_token(hash_token(secret), now)), None)
    if token and abs(now - (token.used_at or 0)) > _USED_AT_RESOLUTION_S:
        ApiToken.objects.filter(pk=token.pk).update(used_at=now)
    return token


def get_token_permissions(token: ApiToken) -> frozenset[Permission]:
    return users.get_user_permissions(token.user) & {Permission.SIGNED_IN, *token.scopes}
