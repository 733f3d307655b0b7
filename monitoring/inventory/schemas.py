"""The API's request and response bodies. The commands print the same responses as `--json`."""

from typing import Literal

from django.db.models import QuerySet
from ninja import Field, Schema

from collectors.snmp.agent import Credentials, Endpoint
from monitoring.core.api import RequestBody
from monitoring.inventory.devices import DeviceSettings
from monitoring.inventory.models import Binding, Device, Link, Port, PortRole


class DeviceOut(Schema):
    id: int
    name: str
    address: str
    interval_s: int
    zone: str | None
    state: str
    refresh_s: float | None
    problem: str | None

    @staticmethod
    def resolve_address(device: Device) -> str:
        return str(device.endpoint)

    @staticmethod
    def resolve_zone(device: Device) -> str | None:
        return device.zone or None

    @staticmethod
    def resolve_problem(device: Device) -> str | None:
        return device.down_reason or None


class PortOut(Schema):
    id: int
    device: int
    link: int = Field(description="The ID of the link that has this port's series")
    ifindex: int
    name: str
    description: str
    status: str
    role: PortRole
    role_override: PortRole | None = Field(description="Null if the role is inferred")
    speed_bps: int | None
    capacity_bps: int | None
    interval_s: int
    counter_bits: int | None
    has_crc: bool
    may_wrap_twice: bool

    @staticmethod
    def resolve_device(port: Port) -> int:
        return port.device_id

    @staticmethod
    def resolve_link(port: Port) -> int:
        return port.link.pk

    @staticmethod
    def resolve_description(port: Port) -> str:
        return port.alias

    @staticmethod
    def resolve_status(port: Port) -> str:
        return port.status_text

    @staticmethod
    def resolve_role_override(port: Port) -> str | None:
        return port.role_override or None

    @staticmethod
    def resolve_has_crc(port: Port) -> bool:
        return "crc_errors" in port.counters


class LinkMemberOut(Schema):
    device: str
    interface: str
    reversed: bool
    since: float | None
    until: float | None

    @staticmethod
    def resolve_device(binding: Binding) -> str:
        return binding.port.device.name

    @staticmethod
    def resolve_interface(binding: Binding) -> str:
        return binding.port.name


class LinkOut(Schema):
    id: int
    name: str
    members: list[LinkMemberOut]

    @staticmethod
    def resolve_members(link: Link) -> QuerySet[Binding]:
        return link.bindings.select_related("port__device").order_by("pk")


class CredentialsIn(RequestBody):
    version: str = Field("2c", description="1, 2c or 3")
    community: str = ""
    user: str = ""
    auth_protocol: str = Credentials.auth_protocol
    auth_password: str = ""
    priv_protocol: str = Credentials.priv_protocol
    priv_password: str = ""
    context: str = ""

    def build_credentials(self) -> Credentials:
        return Credentials.from_dict(self.model_dump())


class DeviceIn(RequestBody):
    address: str | None = Field(
        None, description="HOST or HOST:PORT; required for a new device", max_length=300
    )
    credentials: CredentialsIn | None = None
    name: str | None = Field(None, description="Empty to use sysName")
    interval_s: int | None = Field(None, description="0 for the default intervals")
    zone: str | None = Field(None, description="The remote pollers' zone; empty for the server")
    paused: bool | None = None

    def build_settings(self) -> DeviceSettings:
        return DeviceSettings(
            endpoint=None if self.address is None else Endpoint.from_text(self.address),
            credentials=self.credentials.build_credentials() if self.credentials else None,
            name=self.name,
            interval_s=self.interval_s,
            zone=self.zone,
        )


class PortIn(RequestBody):
    role: PortRole | Literal["default"] = Field(description="default restores the inferred role")
