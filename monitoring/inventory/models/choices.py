"""Stored codes, with their labels."""

from django.db import models


class PortRole(models.TextChoices):
    """In descending priority. Every role but ACCESS alerts, and is polled every 20 s."""

    EXTERNAL = "external", "External"
    CORE = "core", "Core"
    UPLINK = "uplink", "Uplink"
    SERVER = "server", "Server"
    ACCESS = "access", "Access"


class RoleBasis(models.TextChoices):
    """The evidence that a port's role was inferred from."""

    DEFAULT = "default", "the default"
    DESCRIPTION = "description", "inferred from its description"
    ADJACENCY = "adjacency", "inferred from its adjacency"
    SUBNET = "subnet", "inferred from a point-to-point subnet with no monitored remote port"
    LAG = "lag", "inferred from LAG membership"
    SUBINTERFACE = "subinterface", "inferred from its subinterface"
    SPEED = "speed", "inferred from its speed"


class DeviceStatus(models.TextChoices):
    """Derived, not stored. The codes are the values of "state" in the API and in `--json`."""

    NEW = "new", "discovering"
    UP = "ok", "up"
    DOWN = "silent", "down"
    PAUSED = "paused", "paused"
    RETIRED = "retired", "retired"


class AdjacencyBasis(models.TextChoices):
    """The evidence that two ports are connected."""

    LLDP = "lldp", "LLDP"
    CDP = "cdp", "CDP"
    SUBNET = "subnet", "point-to-point subnet"
    LAG = "bundle", "adjacent LAG members"
