"""Stores the names of prefixes."""

import re
from functools import lru_cache
from ipaddress import ip_network

from django.db import transaction
from django.db.models import QuerySet

from flows.query.prefix_names import PrefixNames
from monitoring.core import audit
from monitoring.core.prepared_queries import prepare_query
from monitoring.core.queries import insert_rows
from monitoring.traffic.models import NamedPrefix
from monitoring.traffic.prefix_lists import format_examples, parse_prefix_list

# A name that needs no quotes: it has no separator, and starts like no mask or prefix.
_PLAIN_NAME = re.compile(r'(?!(?:mask|netmask|to) )(?:[^\W\d]|#\d)[^\t;,|":=]*')


def load_prefix_names() -> PrefixNames:
    return _build_prefix_names(tuple(_fetch_prefixes()))


@prepare_query
def _fetch_prefixes() -> QuerySet[NamedPrefix, tuple[str, str]]:
    return NamedPrefix.objects.values_list("prefix", "name")


@lru_cache(maxsize=1)
def _build_prefix_names(rows: tuple[tuple[str, str], ...]) -> PrefixNames:
    return PrefixNames((ip_network(prefix), name) for prefix, name in rows)


def format_prefix_list() -> str:
    """Return the stored names in a form that `parse_prefix_list` reads back."""
    rows = _fetch_prefixes()
    return "".join(f"{prefix} {_quote_name(name)}\n" for prefix, name in rows)


def _quote_name(name: str) -> str:
    if _PLAIN_NAME.fullmatch(name):
        return name
    escaped = name.replace('"', '""')
    return f'"{escaped}"'


def replace_prefix_names(text: str) -> str:
    """Replace all names with those in `text`. Return a summary that lists skipped lines."""
    warnings: list[str] = []
    names = {str(prefix): name for prefix, name in parse_prefix_list(text, warnings.append).items()}
    with transaction.atomic():  # after parsing, which takes seconds for a long list
        change = _store_names(names)
    return " ".join([f"Prefix names: {change}.", *warnings])


def _store_names(names: dict[str, str]) -> str:
    """Return a description of the change."""
    previous = dict(_fetch_prefixes())
    NamedPrefix.objects.all().delete()
    insert_rows(NamedPrefix, ("prefix", "name"), names.items())
    removed = [f"{prefix} {name}" for prefix, name in previous.items() if prefix not in names]
    renamed_count = sum(previous.get(prefix, name) != name for prefix, name in names.items())
    change = (
        f"{len(names.keys() - previous.keys()):,} added, {renamed_count:,} renamed, "
        f"{len(removed):,} removed{format_examples(removed)}"
    )
    if names != previous:
        audit.record_change("flows", "prefix names", change)
    return change
