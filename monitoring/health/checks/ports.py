"""The health checks of ports."""

from typing import Any

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from collectors.mibs import OperStatus
from monitoring.core import units
from monitoring.core.units import Unit
from monitoring.health.results import (
    MAX_LISTED_FAILURES,
    CheckResult,
    CheckType,
    build_check_failure,
    build_check_result,
)
from monitoring.inventory.models import CAPACITY_BPS, Port

_NO_SPEED_TYPES = (24, 53, 131, 135, 136, 1, 150)  # loopback, virtual, tunnel, VLAN, other, MPLS


def _filter_up_ports() -> QuerySet[Any]:
    ports = Port.objects.filter(
        status=OperStatus.UP, removed_at=None, device__removed_at=None, device__paused=False
    )
    return (
        ports.alias(capacity=CAPACITY_BPS)
        .select_related("device", "link")
        .order_by("device", "ifindex")
    )


def check_counter_wraps() -> CheckResult:
    candidates = (
        _filter_up_ports()
        # Searching the text first spares parsing the JSON of every port.
        .alias(counters_text=Cast("counters", TextField()))
        .filter(counters_text__contains="32")
        .filter(Q(counters__in_octets=32) | Q(counters__out_octets=32))
        .filter(~Q(if_type__in=_NO_SPEED_TYPES) | Q(capacity__isnull=False))
        .defer("polled_objects", "identity")
    )
    return build_check_result(
        CheckType.COUNTER_WRAPS,
        "At high rates these can wrap more than once between polls, and such samples are stored "
        "as unknown. Use SNMP v2c or v3 for 64-bit counters. If a port has no speed, set its "
        "capacity.",
        (
            build_check_failure(port, _describe_polling(port))
            for port in candidates
            if port.may_wrap_twice
        ),
    )


def _describe_polling(port: Port) -> str:
    speed = (
        units.format_quantity(port.line_bps, Unit.BITS_PER_SECOND) if port.line_bps else "no speed"
    )
    return f"{speed}, polled every {units.format_duration(port.interval_s)}"


def check_unknown_speeds() -> CheckResult:
    ports = (
        _filter_up_ports()
        .filter(capacity=None, counters__has_key="in_octets")
        .exclude(if_type__in=_NO_SPEED_TYPES)
    )
    listed_ports = list(ports[:MAX_LISTED_FAILURES])
    return build_check_result(
        CheckType.UNKNOWN_SPEEDS,
        "Without a capacity a link has no utilisation, and is never among the top links. Set one "
        "under Edit on its page.",
        (build_check_failure(port, port.alias) for port in listed_ports),
        ports.count() if len(listed_ports) == MAX_LISTED_FAILURES else None,
    )
