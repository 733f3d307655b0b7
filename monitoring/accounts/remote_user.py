"""The client address and user that a trusted proxy reports. Other senders' headers are ignored."""

import re
from contextlib import suppress
from ipaddress import ip_address

from django.conf import settings
from django.contrib.auth.middleware import RemoteUserMiddleware
from django.contrib.auth.models import Group, User
from django.http import HttpRequest

from monitoring.accounts import users

_USERNAME = re.compile(r"[\w.@+-]{1,150}")


class ProxyUserMiddleware(RemoteUserMiddleware):
    """Signs in the user that PEAKHOLD_USER_HEADER names, and signs them out once it is absent.

    It is not in MIDDLEWARE, so that public shares and token requests create no session.
    """

    def process_request(self, request: HttpRequest) -> None:
        if not settings.USER_HEADER:
            return
        super().process_request(request)
        if settings.GROUPS_HEADER and isinstance(request.user, User):
            with suppress(KeyError):  # a password session, without the header
                if self.get_username(request) == request.user.username:
                    _sync_groups(request.user, request.headers.get(settings.GROUPS_HEADER, ""))

    def get_username(self, request: HttpRequest) -> str:
        """Return the username in its stored case. A KeyError counts as a missing header."""
        username = request.headers[settings.USER_HEADER]
        is_trusted = _is_trusted_proxy(request.META.get("REMOTE_ADDR", ""))
        if not (is_trusted and _USERNAME.fullmatch(username)):
            raise KeyError(settings.USER_HEADER)
        user = User.objects.filter(username__iexact=username).first()
        if user and not user.is_active:  # a failed authentication would count towards a lockout
            raise KeyError(settings.USER_HEADER)
        return user.username if user else username


def get_client_address(request: HttpRequest) -> str:
    """Return the last address in the forwarding chain that is not a trusted proxy."""
    address: str = request.META.get("REMOTE_ADDR", "")
    for forwarded_address in reversed(request.META.get("HTTP_X_FORWARDED_FOR", "").split(",")):
        if not _is_trusted_proxy(address):
            break
        try:
            address = str(ip_address(forwarded_address.strip()))
        except ValueError:
            break
    return address


def _is_trusted_proxy(address: str) -> bool:
    try:
        parsed_address = ip_address(address)
    except ValueError:
        return False
    parsed_address = getattr(parsed_address, "ipv4_mapped", None) or parsed_address
    return any(parsed_address in network for network in settings.TRUSTED_PROXIES)


def _sync_groups(user: User, header_value: str) -> None:
    names = re.split(r"\s*[;,]\s*", header_value.strip())
    groups = set(Group.objects.filter(name__in=names))
    if groups != set(user.groups.all()):
        profile = users.get_profile(user)
        users.save_user(user, profile.role, sees_flows=profile.sees_flows, groups=groups)
