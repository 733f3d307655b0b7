"""Loads, validates and saves alert rules."""

import math

import numpy as np
from django.db import transaction

from collectors.errors import InputError
from collectors.events.anomalies import Floats
from monitoring.alerts.kinds import KINDS
from monitoring.alerts.models import Rule
from monitoring.alerts.scopes import Members
from monitoring.alerts.targets import RuleTargets
from monitoring.core import audit

MAX_DELAY_S = 86_400


def list_rules() -> list[Rule]:
    """Return every rule in the order of KINDS, after creating any missing default rule."""
    if KINDS.keys() - Rule.objects.filter(scope=None).values_list("kind", flat=True):
        _create_default_rules()
    kinds = list(KINDS)
    rules = Rule.objects.select_related("scope")
    return sorted(rules, key=lambda rule: (kinds.index(rule.kind), rule.pk))


@transaction.atomic
def _create_default_rules() -> None:
    for key, kind in KINDS.items():
        defaults: dict[str, float] = {"hold_s": kind.hold_s}
        if kind.threshold:
            defaults |= {"limit": kind.threshold.limit, "clears_at": kind.threshold.clears_at}
        Rule.objects.get_or_create(kind=key, scope=None, defaults=defaults)


def load_targets() -> dict[str, list[RuleTargets]]:
    """Return the targets of each alert kind's rules, widest first."""
    targets_by_kind: dict[str, list[RuleTargets]] = {key: [] for key in KINDS}
    for rule in list_rules():
        members = Members.from_scope(rule.scope) if rule.scope else None
        targets_by_kind[rule.kind].append(RuleTargets.from_members(rule, members))
    for targets in targets_by_kind.values():
        targets.sort(key=_count_ports, reverse=True)
    return targets_by_kind


def _count_ports(targets: RuleTargets) -> float:
    return math.inf if targets.port_ids is None else len(targets.port_ids)


def get_parameters(rule: Rule) -> list[float]:
    """Return the threshold (NaN if `rule` is off), recovery threshold and delay for `Threshold`."""
    spec = KINDS[rule.kind].threshold
    sign = spec.sign if spec else 1
    limit = (rule.limit or 0) * sign if rule.is_on else math.nan
    return [limit, (rule.clears_at or 0) * sign, rule.hold_s]


def build_parameter_table(
    targets: list[RuleTargets], device_ids: Floats, port_ids: Floats
) -> Floats:
    """Return a row of `get_parameters` for each pair of a device ID and a port ID."""
    parameters = np.full((len(device_ids), 3), np.nan)
    for rule_targets in targets:
        parameters[rule_targets.get_mask(device_ids, port_ids)] = get_parameters(rule_targets.rule)
    return parameters


def validate_rule(rule: Rule, members: Members | None) -> None:
    """Raise InputError if `rule` is invalid. Clear its thresholds if its kind has none."""
    spec = KINDS[rule.kind].threshold
    if not 0 <= rule.hold_s <= MAX_DELAY_S:
        raise InputError(f"The delay must be from 0 to {MAX_DELAY_S:,} seconds, not {rule.hold_s}.")
    if not spec:
        rule.limit = None
        rule.clears_at = None
    elif rule.limit is None or rule.clears_at is None:
        raise InputError(f"The threshold and the recovery threshold ({spec.unit}) are required.")
    elif rule.clears_at * spec.sign >= rule.limit * spec.sign:
        side = "above" if spec.is_lower_bound else "below"
        raise InputError(f"The recovery threshold must be {side} the threshold, {rule.limit:g}.")
    if members is not None:
        _validate_members(rule, members)


def _validate_members(rule: Rule, members: Members) -> None:
    """Reject an override that would have no effect on something that it lists."""
    kind = KINDS[rule.kind]
    if kind.target == "site":
        raise InputError(f"The rule {kind.title!r} applies to no device or port.")
    if not any(members):
        raise InputError("An override must list at least one device, link or tag.")
    if kind.target == "device" and (links := members.links):
        raise InputError(f"This rule applies to whole devices. List the device of {links[0]}.")
    if kind.target == "device" and not members.expand_tags().devices:
        raise InputError("This rule applies to whole devices, and the listed tags contain none.")


@transaction.atomic
def save_rule(rule: Rule, members: Members | None) -> None:
    """Validate and save `rule`. `members` is None for a default rule."""
    validate_rule(rule, members)
    if members is not None:
        rule.scope = members.save_scope(rule.scope)
    rule.revision = max(Rule.objects.values_list("revision", flat=True), default=0) + 1
    rule.save()
    audit.record_change("rule", rule, _describe_change(rule))


def _describe_change(rule: Rule) -> str:
    if not rule.is_on:
        return "turned off"
    delay = f"delay {rule.hold_s} s"
    if not KINDS[rule.kind].threshold:
        return f"saved: {delay}"
    return f"saved: threshold {rule.limit}, recovery threshold {rule.clears_at}, {delay}"


def delete_rule(rule: Rule) -> None:
    if not rule.scope:
        raise InputError("A default rule can be turned off, but not deleted.")
    audit.record_change("rule", rule, "deleted")
    rule.scope.delete()
