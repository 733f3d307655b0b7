"""The devices and ports that each rule applies to."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.events.anomalies import Floats
from monitoring.alerts.models import Rule
from monitoring.alerts.scopes import Members


class RuleTargets(NamedTuple):
    rule: Rule
    device_ids: set[int] | None  # None for a default rule, which covers everything
    port_ids: set[int] | None
    listed_port_ids: set[int]  # listed themselves, and not only through their device

    @classmethod
    def from_members(cls, rule: Rule, members: Members | None) -> RuleTargets:
        if members is None:
            return cls(rule, None, None, set())
        return cls(rule, *members.get_ids(), members.get_listed_port_ids())

    def covers(self, device_id: int | None, port_id: int | None) -> bool:
        if self.device_ids is None or self.port_ids is None:
            return True
        return device_id in self.device_ids or port_id in self.port_ids

    def get_mask(self, device_ids: Floats, port_ids: Floats) -> NDArray[np.bool_]:
        """Return `covers` for each pair of a device ID and a port ID."""
        if self.device_ids is None or self.port_ids is None:
            return np.ones(len(device_ids), bool)
        return np.isin(device_ids, list(self.device_ids)) | np.isin(port_ids, list(self.port_ids))


def get_precedence(targets: list[RuleTargets], device_id: int | None, port_id: int | None) -> int:
    """Return the index of the narrowest rule that covers the device or port.

    `targets` are those of one alert kind, from the default rule to the narrowest.
    """
    index = len(targets) - 1
    while index and not targets[index].covers(device_id, port_id):
        index -= 1
    return index


def find_enabled_rule(
    targets: list[RuleTargets], device_id: int | None, port_id: int | None
) -> Rule | None:
    """Return the narrowest rule that covers the device or port, or None if that rule is off."""
    rule = targets[get_precedence(targets, device_id, port_id)].rule
    return rule if rule.is_on else None
