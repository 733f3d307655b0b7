"""Lists commands, URL patterns and settings. It runs in the child process of `RestoredSite`."""

import re
from argparse import ArgumentParser
from unittest import mock

from django.core.management import get_commands
from django.urls import URLResolver, get_resolver
from pydantic_settings import BaseSettings

from tests.formats.site_process import run_command

_DOCUMENTED_LIBRARY_COMMANDS = ("changepassword", "axes_reset")
_MAX_POSITIONAL_COUNT = 3


def describe_commands():
    descriptions = {}
    for name, app in sorted(get_commands().items()):
        if name in _DOCUMENTED_LIBRARY_COMMANDS:
            descriptions[name] = {"from": [app]}
        elif not app.startswith(("django.", "axes")):
            descriptions |= _describe_parser(name, _capture_parser(name))
    return descriptions


def _capture_parser(name):
    """`--help` is not enough, since it omits flags that are accepted for old scripts."""
    parsers = []

    def print_help(parser, *_):
        parsers.append(parser)

    with mock.patch.object(ArgumentParser, "print_help", print_help):
        run_command([name, "--help"], {})
    return parsers[0]


def _describe_parser(name, parser):
    description = {"flags": [], "options": []}
    descriptions, min_count, max_count = {name: description}, 0, 0
    for action in parser._actions:
        if action.option_strings:
            description["flags" if action.nargs == 0 else "options"] += action.option_strings
            if action.choices:
                description[action.option_strings[-1]] = list(map(str, action.choices))
        elif isinstance(action.choices, dict):
            for subcommand, subparser in action.choices.items():
                descriptions |= _describe_parser(f"{name} {subcommand}", subparser)
            return {key: value for key, value in descriptions.items() if key != name}
        else:
            min_count += action.nargs in (None, "+")
            max_count += _MAX_POSITIONAL_COUNT if action.nargs in ("*", "+") else 1
    description["flags"].remove("-h")
    description["flags"].remove("--help")
    counts = range(min_count, min(max_count, _MAX_POSITIONAL_COUNT) + 1)
    description["positional counts"] = list(map(str, counts))
    return descriptions


def list_url_patterns(resolver=None, prefix="/"):
    """Each placeholder is given as `*`, since its name and converter are not in the URL."""
    patterns = []
    for entry in (resolver or get_resolver()).url_patterns:
        pattern = prefix + re.sub(r"<[^>]+>", "*", str(entry.pattern))
        patterns += (
            list_url_patterns(entry, pattern) if isinstance(entry, URLResolver) else [pattern]
        )
    return patterns


def list_setting_names():
    return [
        (field.validation_alias or settings.model_config["env_prefix"] + name).upper()
        for settings in BaseSettings.__subclasses__()
        if settings.model_config["env_prefix"] == "PEAKHOLD_"
        for name, field in settings.model_fields.items()
    ]
