"""Default and override sampling rates. They apply at query time, so also to stored flows."""

import re
from typing import Any

from django.db.models import QuerySet

from collectors.errors import InputError
from flows.decode.sampling import MAX_RATE
from flows.query.scaling import RateOverrides
from monitoring.core.prepared_queries import prepare_query
from monitoring.traffic.models import RateRule


def load_rate_overrides(*, as_exported: bool = False) -> RateOverrides:
    defaults: dict[tuple[str, str], float] = {}
    overrides: dict[tuple[str, str], float] = {}
    for rule in _fetch_rules():
        rates = overrides if rule.is_override else defaults
        rates[rule.exporter, rule.sampler] = rule.rate
    return RateOverrides(defaults, overrides, as_exported)


@prepare_query
def _fetch_rules() -> QuerySet[RateRule]:
    return RateRule.objects.all()


def parse_rate(text: str) -> int | None:
    """Parse 1000, 1:1000, 1/1,000 or 1 in 1000. Return None for an empty `text` or `none`."""
    if (text := text.strip().lower()) in ("", "none"):
        return None
    match = re.fullmatch(
        r"(?:1 *(?::|/|in|out of) *)?([0-9]{1,9}|[0-9]{1,3}(?:[, ][0-9]{3}){1,2})", text
    )
    if not (match and 1 <= (rate := int(re.sub("[, ]", "", match[1]))) <= MAX_RATE):
        raise InputError(
            f"{text!r} is not a sampling rate: give N, from 1 to {MAX_RATE:,}, for 1 in N."
        )
    return rate


def set_rate(exporter: str, sampler: str, rate: int | None, *, is_override: bool) -> None:
    """Store a default or an override, or with no `rate` delete it. An empty `sampler` is all."""
    if not re.fullmatch(r"([0-9]{1,10}(/[0-9]{1,10})?)?", sampler):
        raise InputError(f"{sampler!r} is not a sampler: give DOMAIN or DOMAIN/SAMPLER, like 0/2.")
    rule: dict[str, Any] = {"exporter": exporter, "sampler": sampler, "is_override": is_override}
    if rate:
        RateRule.objects.update_or_create(**rule, defaults={"rate": rate})
    else:
        RateRule.objects.filter(**rule).delete()
