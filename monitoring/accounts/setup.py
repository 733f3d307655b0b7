"""There is no default password: a one-time link creates the administrator."""

from django.contrib.auth.models import User
from django.db import transaction
from django.urls import reverse

from collectors.errors import InputError
from monitoring.accounts import setup_tokens, users
from monitoring.accounts.models import Role

_PURPOSE = "first-run"


def is_pending() -> bool:
    return not User.objects.filter(is_superuser=True).exists()


def create_first_run_link() -> str | None:
    """Return the path of a new first-run link, or None if an administrator exists."""
    return (
        reverse("first-run", args=[setup_tokens.create_token(_PURPOSE)]) if is_pending() else None
    )


def is_valid_token(token: str) -> bool:
    return setup_tokens.is_valid(_PURPOSE, token) and is_pending()


@transaction.atomic
def create_administrator(user: User) -> None:
    if not is_pending():
        raise InputError("The administrator has already been created.")
    user.save()
    users.save_user(user, Role.ADMINISTRATOR, sees_flows=True, groups=[])
    setup_tokens.revoke_token(_PURPOSE)
