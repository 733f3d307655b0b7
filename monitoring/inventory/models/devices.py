"""The current state of devices, ports and sensors."""

from typing import Any, Self

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Coalesce
from django.urls import reverse

from collectors.mibs import ADMIN_DOWN, FULL_DUPLEX, HALF_DUPLEX, OperStatus
from collectors.poller import wraps
from collectors.poller.cache_detection import align_interval
from collectors.poller.targets import DEFAULT_INTERVAL_S, MIN_INTERVAL_S
from collectors.profiles.sensor_types import SENSOR_KINDS, SensorKind
from collectors.snmp.agent import (
    DEFAULT_TIMEOUT_S,
    MAX_REPETITIONS,
    MAX_VALUES,
    Agent,
    Endpoint,
    RequestLimits,
)
from monitoring.core.encryption import decrypt_credentials
from monitoring.inventory.models.choices import DeviceStatus, PortRole, RoleBasis

# Port.capacity_bps, for queries.
CAPACITY_FIELDS = ("capacity_override_bps", "lag_speed_bps", "speed_bps")
CAPACITY_BPS = Coalesce(*CAPACITY_FIELDS)
RETIRED = Q(encrypted_credentials="")  # Device.is_retired, for queries


class DeviceQuerySet(models.QuerySet["Device"]):
    def exclude_removed(self) -> Self:
        return self.filter(removed_at=None)

    def bump_revision(self, **changes: Any) -> int:
        """Apply `changes` and increment `revision`, which makes the poller reload the devices."""
        return self.update(revision=F("revision") + 1, **changes)


class Device(models.Model):
    # Set by the operator.
    name = models.CharField(max_length=255, db_index=True)
    name_is_custom = models.BooleanField(default=False)
    host = models.CharField(max_length=255)
    udp_port = models.PositiveIntegerField()
    encrypted_credentials = models.TextField(db_column="sealed_credentials")
    # The source of `encrypted_credentials`. A change to the set is copied to its devices.
    credential_set = models.ForeignKey(
        "CredentialSet", models.SET_NULL, null=True, related_name="devices"
    )
    map_x = models.FloatField(null=True)
    map_y = models.FloatField(null=True)
    interval_override_s = models.PositiveIntegerField(null=True)
    fast_polling_until = models.FloatField(null=True)
    timeout_s = models.FloatField(default=DEFAULT_TIMEOUT_S)
    parallel_requests = models.PositiveIntegerField(default=1)
    zone = models.CharField(max_length=64)
    paused = models.BooleanField(default=False)
    added_at = models.FloatField()
    removed_at = models.FloatField(null=True)
    revision = models.PositiveIntegerField(default=0)

    # Set by the inventory scan.
    sys_name = models.CharField(max_length=255)
    sys_descr = models.TextField()
    sys_object_id = models.TextField()
    location = models.TextField()
    engine_id = models.CharField(max_length=64)
    chassis_id = models.CharField(max_length=255)
    table_marks = models.JSONField(default=list)
    inventoried_at = models.FloatField(null=True)
    inventory_due_at = models.FloatField(default=0)
    inventory_claimed_at = models.FloatField(null=True)
    inventory_error = models.TextField()
    inventory_warnings = models.JSONField(default=list)

    # Set by the poller.
    max_values = models.PositiveIntegerField(default=MAX_VALUES)
    max_repetitions = models.PositiveIntegerField(default=MAX_REPETITIONS)
    booted_at = models.FloatField(null=True)
    # The agent's counter cache period: 0 if it does not cache, null if unknown.
    refresh_s = models.FloatField(null=True)
    slow_poll_s = models.FloatField(default=0)
    last_late_poll_at = models.FloatField(null=True)
    problem = models.TextField()
    down_since = models.FloatField(null=True)

    objects = DeviceQuerySet.as_manager()

    class Meta:
        ordering = ["name", "id"]
        constraints = [models.UniqueConstraint(fields=["host", "udp_port"], name="one_per_agent")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("device", args=[self.pk])

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.host, self.udp_port)

    @property
    def agent(self) -> Agent:
        credentials = decrypt_credentials(self.encrypted_credentials)
        return Agent(self.endpoint, credentials, self.timeout_s, self.parallel_requests)

    @property
    def interval_s(self) -> int:
        if self.fast_polling_until:
            return self.min_interval_s
        return align_interval(self.interval_override_s or DEFAULT_INTERVAL_S, self.refresh_s)

    @property
    def min_interval_s(self) -> int:
        return align_interval(MIN_INTERVAL_S, self.refresh_s)

    @property
    def limits(self) -> RequestLimits:
        return RequestLimits(self.max_values, self.max_repetitions)

    @property
    def down_reason(self) -> str:
        """Empty unless the device is down. A scan's error is more specific than a poll's."""
        if not self.problem:
            return ""
        return self.inventory_error or self.problem

    @property
    def is_retired(self) -> bool:
        """Whether it was created only to hold imported history, and has never been polled."""
        return not self.encrypted_credentials

    @property
    def state(self) -> DeviceStatus:
        if self.is_retired:
            return DeviceStatus.RETIRED
        if self.paused:
            return DeviceStatus.PAUSED
        if self.problem:
            return DeviceStatus.DOWN
        return DeviceStatus.UP if self.inventoried_at else DeviceStatus.NEW


class Port(models.Model):
    """An interface, whose ID survives a change of ifIndex. `PortAttribute` has its history."""

    device = models.ForeignKey(Device, models.CASCADE, related_name="ports")
    ifindex = models.BigIntegerField()
    name = models.CharField(max_length=255)
    descr = models.CharField(max_length=255)
    alias = models.CharField(max_length=255)
    mac = models.CharField(max_length=64)
    if_type = models.BigIntegerField(null=True)
    mtu = models.BigIntegerField(null=True)
    status = models.PositiveSmallIntegerField(null=True)
    admin_status = models.PositiveSmallIntegerField(null=True)
    speed_bps = models.BigIntegerField(null=True)
    duplex = models.PositiveSmallIntegerField(null=True)
    # For a LAG, the sum of the speeds of the members that are up.
    lag_speed_bps = models.BigIntegerField(null=True)
    is_trunk = models.BooleanField(default=False)  # connected to another network device
    counters = models.JSONField(default=dict)
    polled_objects = models.JSONField(default=dict)
    identity = models.JSONField(default=dict)
    discovered_at = models.FloatField()
    first_up_at = models.FloatField(null=True)
    removed_at = models.FloatField(null=True)

    # `role_override` if it is set, else `inferred_role`. Stored, so that queries can use it.
    role = models.CharField(max_length=8, choices=PortRole, default=PortRole.ACCESS)
    inferred_role = models.CharField(max_length=8, choices=PortRole, default=PortRole.ACCESS)
    role_basis = models.CharField(max_length=16, choices=RoleBasis, default=RoleBasis.DEFAULT)
    # Since when the port has been up without the evidence for its inferred role.
    role_unconfirmed_at = models.FloatField(null=True)

    # Set by the operator.
    role_override = models.CharField(max_length=8, choices=PortRole, blank=True)
    interval_override_s = models.PositiveIntegerField(null=True)
    fast_polling_until = models.FloatField(null=True)
    capacity_override_bps = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["ifindex", "id"]

    def __str__(self) -> str:
        return f"{self.device} {self.name}"

    def get_absolute_url(self) -> str:
        return self.link.get_absolute_url()

    @property
    def interval_s(self) -> int:
        if self.fast_polling_until or self.device.fast_polling_until:
            return self.device.min_interval_s
        default_s = DEFAULT_INTERVAL_S if self.role == PortRole.ACCESS else MIN_INTERVAL_S
        requested_s = self.interval_override_s or self.device.interval_override_s or default_s
        if self.has_32_bit_octets:
            requested_s = wraps.limit_interval(requested_s, self.line_bps)
        return align_interval(requested_s, self.device.refresh_s)

    @property
    def min_line_bps(self) -> int | None:
        return max(self.lag_speed_bps or 0, self.capacity_override_bps or 0) or None

    @property
    def line_bps(self) -> int | None:
        """The maximum possible rate. Unlike `capacity_bps`, never less than its speed."""
        return max(self.speed_bps or 0, self.min_line_bps or 0) or None

    @property
    def capacity_bps(self) -> int | None:
        return self.capacity_override_bps or self.lag_speed_bps or self.speed_bps

    @property
    def role_explanation(self) -> str:
        return "set by an operator" if self.role_override else RoleBasis(self.role_basis).label

    @property
    def is_shut_down(self) -> bool:
        return self.admin_status == ADMIN_DOWN

    @property
    def duplex_text(self) -> str:
        return {HALF_DUPLEX: "half duplex", FULL_DUPLEX: "full duplex"}.get(self.duplex or 0, "")

    @property
    def status_text(self) -> str:
        """The value of "status" in the API and in `--json`."""
        if self.removed_at:
            return "gone"
        if self.status is None and self.device.removed_at:
            return "removed"
        return OperStatus(self.status or OperStatus.UNKNOWN).text

    @property
    def counter_bits(self) -> int | None:
        bits: int | None = self.counters.get("in_octets")
        return bits

    @property
    def has_32_bit_octets(self) -> bool:
        return 32 in (self.counters.get("in_octets"), self.counters.get("out_octets"))

    @property
    def may_wrap_twice(self) -> bool:
        """Whether its samples can be unknown at high rates, although no poll is missed."""
        line_bps = self.line_bps or wraps.UNKNOWN_LINE_BPS
        return self.has_32_bit_octets and line_bps * self.interval_s / 8 >= wraps.WRAP


class Sensor(models.Model):
    """A series that a profile defines, such as CPU utilisation or a port's optical power."""

    device = models.ForeignKey(Device, models.CASCADE, related_name="sensors")
    kind = models.CharField(max_length=32)
    key = models.CharField(max_length=255)
    name = models.CharField(max_length=255)
    port = models.ForeignKey(Port, models.CASCADE, null=True, related_name="sensors")
    source = models.TextField()
    oids = models.JSONField(default=list)
    rule = models.JSONField(default=dict)
    description = models.JSONField(default=list)  # the sensor type, for profile-defined types
    discovered_at = models.FloatField()
    removed_at = models.FloatField(null=True)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["device", "kind", "key"], name="one_per_key")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def sensor_type(self) -> SensorKind:
        return SENSOR_KINDS.get(self.kind) or SensorKind.from_list(self.description)
