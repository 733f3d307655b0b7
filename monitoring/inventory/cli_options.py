"""The command-line options for an agent's SNMP credentials and timeout."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from copy import copy
from functools import partial
from getpass import getpass

from collectors.errors import InputError
from collectors.snmp.agent import (
    AUTH_PROTOCOLS,
    PRIV_PROTOCOLS,
    VERSIONS,
    Credentials,
    normalise_choice,
)

_SECRET_VARIABLES = {
    "community": "PEAKHOLD_COMMUNITY",
    "auth_password": "PEAKHOLD_AUTH_PASSWORD",
    "priv_password": "PEAKHOLD_PRIV_PASSWORD",
}
_PROMPT = "\0"  # the value of a secret flag without an argument; argv cannot contain NUL


def add_agent_arguments(parser: ArgumentParser, *, multiple: bool = False) -> None:
    """With `multiple`, --community can be repeated and there is no --timeout."""
    group = parser.add_argument_group(
        "SNMP",
        "A secret flag with no value prompts for it. Secrets can also come from "
        "PEAKHOLD_COMMUNITY, PEAKHOLD_AUTH_PASSWORD and PEAKHOLD_PRIV_PASSWORD.",
    )
    group.add_argument(
        "--snmp-version",
        dest="version",
        type=partial(normalise_choice, VERSIONS),
        choices=VERSIONS,
        help="default: 3 with --user, else 2c",
    )
    group.add_argument(
        "--community",
        action="append" if multiple else "store",
        nargs="?",
        const=_PROMPT,
        metavar="SECRET",
    )
    group.add_argument("--user", help="the v3 user")
    for prefix, protocols, default in (
        ("auth", AUTH_PROTOCOLS, Credentials.auth_protocol),
        ("priv", PRIV_PROTOCOLS, Credentials.priv_protocol),
    ):
        group.add_argument(
            f"--{prefix}-protocol",
            type=partial(normalise_choice, protocols),
            choices=protocols,
            help=f"default: {default}",
        )
        group.add_argument(f"--{prefix}-password", nargs="?", const=_PROMPT, metavar="SECRET")
    group.add_argument("--context", help="the v3 context")
    if not multiple:
        group.add_argument(
            "--timeout",
            type=float,
            metavar="SECONDS",
            help="the timeout of the first of three attempts",
        )


def read_credential_fields(options: Namespace) -> dict[str, str]:
    """Return the serialized credential fields that `options` or the environment sets."""
    fields = _read_flags(options)
    for name, variable in _SECRET_VARIABLES.items():
        if secret := os.environ.get(variable):
            fields.setdefault(name, secret)
    return fields


def build_credentials(options: Namespace) -> Credentials:
    """On a terminal, prompt for a missing community."""
    fields = read_credential_fields(options)
    if fields.get("version") != "3" and "community" not in fields and sys.stdin.isatty():
        fields["community"] = _prompt_for_secret("community")
    return Credentials.from_dict(fields)


def build_credential_sets(options: Namespace) -> list[Credentials]:
    """Return the v3 user's credentials, if any, and then each community's in argument order."""
    credentials = []
    if options.user:
        user_options = copy(options)
        user_options.community = None
        credentials.append(build_credentials(user_options))
    for community in options.community or ([] if options.user else [None]):
        community_options = copy(options)
        community_options.community = community
        community_options.user = None
        community_options.version = None if options.user else options.version
        credentials.append(build_credentials(community_options))
    return credentials


def merge_credentials(
    options: Namespace, load_stored: Callable[[], Credentials]
) -> Credentials | None:
    """Return the stored credentials with the flags applied, or None if no flag sets any."""
    changed_fields = _read_flags(options)
    if not changed_fields:
        return None
    try:
        stored_fields = load_stored().to_dict()
    except InputError:
        stored_fields = {}  # the encryption key is lost, so they are being entered again
    if "community" in changed_fields and stored_fields.get("version") == "3":
        stored_fields = {}
    return Credentials.from_dict(stored_fields | changed_fields)


def _read_flags(options: Namespace) -> dict[str, str]:
    values = {
        "version": options.version,
        "community": options.community,
        "user": options.user,
        "auth_protocol": options.auth_protocol,
        "auth_password": options.auth_password,
        "priv_protocol": options.priv_protocol,
        "priv_password": options.priv_password,
        "context": options.context,
    }
    fields = {name: value for name, value in values.items() if value is not None}
    for name, variable in _SECRET_VARIABLES.items():
        if fields.get(name) == _PROMPT:
            fields[name] = os.environ.get(variable) or _prompt_for_secret(name)
    if "user" in fields:
        fields.setdefault("version", "3")
    return fields


def _prompt_for_secret(name: str) -> str:
    label = name.replace("_", " ")
    if not sys.stdin.isatty():
        raise InputError(
            f"There is no terminal to prompt for the {label}; set {_SECRET_VARIABLES[name]}."
        )
    return getpass(f"SNMP {label}: ")
