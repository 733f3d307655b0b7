"""The inventory's models. Times are epoch seconds, as in the series store."""

from monitoring.inventory.models.choices import AdjacencyBasis, DeviceStatus, PortRole, RoleBasis
from monitoring.inventory.models.devices import (
    CAPACITY_BPS,
    CAPACITY_FIELDS,
    RETIRED,
    Device,
    Port,
    Sensor,
)
from monitoring.inventory.models.discoveries import (
    CredentialSet,
    Discovery,
    DiscoveryResult,
    ExcludedDevice,
)
from monitoring.inventory.models.pollers import RemotePoller
from monitoring.inventory.models.temporal import (
    Address,
    Adjacency,
    Binding,
    InterfaceStack,
    Link,
    Neighbour,
    PortAttribute,
    TemporalModel,
)

__all__ = [
    "CAPACITY_BPS",
    "CAPACITY_FIELDS",
    "RETIRED",
    "Address",
    "Adjacency",
    "AdjacencyBasis",
    "Binding",
    "CredentialSet",
    "Device",
    "DeviceStatus",
    "Discovery",
    "DiscoveryResult",
    "ExcludedDevice",
    "InterfaceStack",
    "Link",
    "Neighbour",
    "Port",
    "PortAttribute",
    "PortRole",
    "RemotePoller",
    "RoleBasis",
    "Sensor",
    "TemporalModel",
]
