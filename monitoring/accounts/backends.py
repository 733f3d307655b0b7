"""The authentication backends. Sessions store their dotted paths."""

from typing import Any

from axes.backends import AxesStandaloneBackend
from django.contrib.auth.backends import ModelBackend, RemoteUserBackend
from django.contrib.auth.models import User
from django.db.models import QuerySet

from monitoring.accounts import users
from monitoring.accounts.models import Role
from monitoring.core.prepared_queries import prepare_query

# For `auth.login` without `auth.authenticate`, as after a one-time link.
DEFAULT_BACKEND = "monitoring.accounts.backends.LockoutBackend"


@prepare_query
def _select_active_user(user_id: int) -> QuerySet[User]:
    return User.objects.filter(pk=user_id, is_active=True).select_related("profile")


class _ProfileBackend(ModelBackend):
    def get_user(self, user_id: int) -> User | None:
        """Load a session's user and profile in one query, since every request needs both."""
        return next(iter(_select_active_user(user_id)), None)


class LockoutBackend(_ProfileBackend):
    """Checks the password, unless django-axes has locked out the username and address."""

    # Without **kwargs, so that Django skips this backend and the lockout for `remote_user`.
    def authenticate(  # type: ignore[override]
        self, request: Any, username: str | None = None, password: str | None = None
    ) -> Any:
        AxesStandaloneBackend().authenticate(request, username=username, password=password)
        return super().authenticate(request, username=username, password=password)


class ProxyUserBackend(_ProfileBackend, RemoteUserBackend):
    """Creates an unknown user that the trusted proxy names, as a project user."""

    def configure_user(self, request: Any, user: Any, created: bool = True) -> Any:
        if created:
            users.save_user(user, Role.PROJECT, sees_flows=False, groups=[], is_new=True)
        return user
