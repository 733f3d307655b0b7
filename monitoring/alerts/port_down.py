"""Which ports alert when they go down, and the periods in which they were down."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
from django.db.models import Max, Q
from numpy.typing import NDArray

from collectors.mibs import ADMIN_DOWN, OperStatus
from monitoring.alerts.conditions import AlertCondition
from monitoring.alerts.targets import RuleTargets
from monitoring.core.times import Window
from monitoring.events import inventory_cache
from monitoring.events.inventory_cache import DOWN_STATUSES, REMOVED_PORT_TIMEOUT_S, InventoryCache
from monitoring.inventory import port_attributes
from monitoring.inventory.models import Port, PortAttribute
from monitoring.inventory.port_attributes import Span

# A stored status is stale after a restart or a resume, until the port has been polled again.
_MIN_OBSERVED_S = 40


class PortDownDetector:
    def __init__(self, inventory: InventoryCache) -> None:
        self._inventory = inventory
        # By port ID, from the rule that applies to the port.
        self._is_on = np.zeros(0, bool)
        self._includes_access = np.zeros(0, bool)
        self._is_listed = np.zeros(0, bool)
        self._start_times: dict[int, float] = {}

    def apply_rules(self, targets: list[RuleTargets]) -> None:
        """`targets` must be ordered from the widest to the narrowest."""
        device_ids = self._inventory.ports[:, inventory_cache.DEVICE]
        port_ids = np.arange(len(device_ids), dtype=float)
        self._is_on, self._includes_access, self._is_listed = np.zeros((3, len(port_ids)), bool)
        for rule_targets in targets:
            rule = rule_targets.rule
            mask = rule_targets.get_mask(device_ids, port_ids)
            is_override = rule_targets.port_ids is not None
            self._is_on[mask] = rule.is_on
            self._includes_access[mask] = is_override and not rule.skips_access_ports
            self._is_listed[mask] = np.isin(port_ids[mask], list(rule_targets.listed_port_ids))

    def get_enabled_mask(self, index: slice = slice(None)) -> NDArray[np.bool_]:
        """Return whether each port in `index`, a slice of IDs, would alert if it were down."""
        ports = self._inventory.ports[index]
        is_selected = (ports[:, inventory_cache.IS_ACCESS] == 0) | self._includes_access[index]
        is_selected &= ports[:, inventory_cache.IS_IN_SERVICE] > 0
        is_selected |= self._is_listed[index]
        return np.asarray(is_selected & self._is_on[index] & (ports[:, inventory_cache.DEVICE] > 0))

    def is_enabled(self, port_id: int) -> bool:
        return bool(self.get_enabled_mask(slice(port_id, port_id + 1)).any())

    def find_conditions(self, now: float) -> Iterator[AlertCondition]:
        ports = self._inventory.ports
        is_removed = ports[:, inventory_cache.REMOVED_AT] > 0
        is_down = np.where(
            is_removed,
            ports[:, inventory_cache.REMOVED_AT] > now - REMOVED_PORT_TIMEOUT_S,
            ports[:, inventory_cache.IS_DOWN] > 0,
        )
        is_down &= self.get_enabled_mask() & (ports[:, inventory_cache.IS_SHUT_DOWN] == 0)
        down_ports = np.flatnonzero(is_down).tolist()
        if new_ports := set(down_ports) - self._start_times.keys():
            self._start_times |= _load_start_times(new_ports)
        self._start_times = {port: self._start_times.get(port, math.inf) for port in down_ports}
        for port, started_at in self._start_times.items():
            yield AlertCondition(
                "link_down",
                str(port),
                int(ports[port, inventory_cache.DEVICE]),
                port,
                "removed from the interface table" if is_removed[port] else "",
                started_at=started_at,
                min_observed_s=_MIN_OBSERVED_S,
            )


def _load_start_times(port_ids: Collection[int]) -> dict[int, float]:
    """Return when each port was last up or shut down, or else when it was discovered."""
    start_times = dict(Port.objects.filter(pk__in=port_ids).values_list("pk", "discovered_at"))
    was_expected = Q(kind=PortAttribute.Kind.STATUS, value=int(OperStatus.UP))
    was_expected |= Q(kind=PortAttribute.Kind.ADMIN_STATUS, value=ADMIN_DOWN)
    previous_states = PortAttribute.objects.filter(
        was_expected, port__in=port_ids, until__isnull=False
    )
    return start_times | dict(previous_states.values_list("port").annotate(Max("until")))


def find_outages(port_ids: Collection[int], window: Window) -> dict[int, list[Span]]:
    """Return the periods in `window` in which each port was down, and not shut down."""
    spans: dict[int, list[Span]] = defaultdict(list)
    overlapping = PortAttribute.objects.filter_overlapping(window.start, window.end).filter(
        port__in=port_ids
    )
    is_down = Q(kind=PortAttribute.Kind.STATUS, value__in=[int(status) for status in DOWN_STATUSES])
    for is_fault, query in (
        (True, is_down),
        (False, Q(kind=PortAttribute.Kind.ADMIN_STATUS, value=ADMIN_DOWN)),
    ):
        for port, since, until in overlapping.filter(query).values_list("port", "since", "until"):
            start, end = max(since or 0, window.start), min(until or window.end, window.end)
            spans[port].append(Span(start, end, is_fault))
    return {
        port: port_attributes.merge_spans(port_spans, lambda values: all(values) or None)
        for port, port_spans in spans.items()
    }
