"""Users, groups and the permissions of each role."""

from collections.abc import Iterable

from django.contrib.auth.models import Group, User
from django.db import transaction

from collectors.errors import InputError
from monitoring.accounts.models import Profile, Role
from monitoring.core import audit
from monitoring.core.permissions import Permission

_VIEWER_PERMISSIONS = (Permission.VIEW, Permission.METRICS)
_PERMISSIONS_BY_ROLE: dict[str, tuple[Permission, ...]] = {
    Role.PROJECT: (),
    Role.VIEWER: _VIEWER_PERMISSIONS,
    Role.OPERATOR: (*_VIEWER_PERMISSIONS, Permission.OPERATE),
    Role.ADMINISTRATOR: (*_VIEWER_PERMISSIONS, Permission.OPERATE, Permission.ADMINISTER),
}


def get_profile(user: User) -> Profile:
    """Return the profile, or an unsaved default. A superuser's role is always administrator."""
    default = Profile(sees_flows=user.is_superuser)
    profile: Profile = getattr(user, "profile", default)
    if user.is_superuser:
        profile.role = Role.ADMINISTRATOR
    return profile


def get_user_permissions(user: User) -> frozenset[Permission]:
    if not user.is_active:
        return frozenset()
    profile = get_profile(user)
    permissions = {Permission.ANYONE, Permission.SIGNED_IN, *_PERMISSIONS_BY_ROLE[profile.role]}
    if profile.sees_flows and profile.role != Role.PROJECT:
        permissions.add(Permission.FLOWS)
    return frozenset(permissions)


def find_user(name: str) -> User:
    if user := User.objects.filter(username__iexact=name).first():
        return user
    raise InputError(f"There is no user {name!r}.")


def find_groups(names: Iterable[str]) -> list[Group]:
    groups = {group.name.casefold(): group for group in Group.objects.all()}
    if unknown_names := [name for name in names if name.casefold() not in groups]:
        raise InputError(f"There is no group {unknown_names[0]!r}.")
    return [groups[name.casefold()] for name in names]


@transaction.atomic
def save_user(
    user: User,
    role: str,
    *,
    sees_flows: bool,
    groups: Iterable[Group],
    password: str = "",
    is_new: bool = False,
) -> None:
    """Without a password, a new user can sign in only through the proxy.

    Pass `is_new` for a new user whose row already exists.
    """
    is_new = is_new or user.pk is None
    had_administrator = _has_administrator()
    user.is_superuser = role == Role.ADMINISTRATOR
    if password or is_new:
        user.set_password(password or None)
    user.save()
    Profile.objects.update_or_create(user=user, defaults={"role": role, "sees_flows": sees_flows})
    user.groups.set(groups)
    if had_administrator:
        _require_administrator()
    details = [role]
    if sees_flows:
        details.append("sees flows")
    if not user.is_active:
        details.append("disabled")
    details += [f"in {group}" for group in user.groups.all()]
    if password:
        details.append("password set")
    audit.record_change("user", user, f"{'added' if is_new else 'changed'}: {', '.join(details)}")


@transaction.atomic
def delete_user(user: User) -> None:
    audit.record_change("user", user, "deleted")
    user.delete()
    _require_administrator()


@transaction.atomic
def save_group(group: Group, members: Iterable[User]) -> None:
    is_new = group.pk is None
    group.save()
    group.user_set.set(members)
    member_names = ", ".join(map(str, group.user_set.all())) or "no members"
    audit.record_change("group", group, f"{'added' if is_new else 'changed'}: {member_names}")


def delete_group(group: Group) -> None:
    audit.record_change("group", group, "deleted")
    group.delete()


def _has_administrator() -> bool:
    return User.objects.filter(is_superuser=True, is_active=True).exists()


def _require_administrator() -> None:
    if not _has_administrator():
        raise InputError("That would leave no administrator.")
