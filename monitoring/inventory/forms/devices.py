from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from django import forms
from django.conf import settings

from collectors.errors import InputError
from collectors.poller.targets import (
    INTERVAL_MULTIPLE_S,
    MAX_INTERVAL_S,
    MIN_INTERVAL_S,
)
from collectors.snmp.agent import (
    AUTH_PROTOCOLS,
    DEFAULT_TIMEOUT_S,
    PRIV_PROTOCOLS,
    VERSIONS,
    Credentials,
    Endpoint,
)
from monitoring.core import runtime
from monitoring.core.text_files import MAX_BYTES
from monitoring.core.times import format_time, parse_time
from monitoring.core.units import parse_bits_per_second
from monitoring.inventory import device_import, devices, ports
from monitoring.inventory.models import Device, Port, PortAttribute, PortRole

ZONE_HELP = "The zone of the remote pollers that can reach it. Empty for this server."
_SECRET_FIELDS = ("community", "auth_password", "priv_password")
_SECURITY_LEVELS = (
    ("priv", "Authentication and privacy (authPriv)"),
    ("auth", "Authentication only (authNoPriv)"),
    ("none", "Neither (noAuthNoPriv)"),
)
_PASSWORDS_BY_LEVEL = {
    "priv": ("auth_password", "priv_password"),
    "auth": ("auth_password",),
    "none": (),
}


def _build_choice_field(label: str, names: Iterable[str], initial: str) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, choices=[(name, name) for name in names], initial=initial)


def _build_secret_field(label: str) -> forms.CharField:
    widget = forms.PasswordInput(attrs={"autocomplete": "new-password"})
    return forms.CharField(label=label, required=False, strip=False, widget=widget)


def _build_interval_field(**options: Any) -> forms.IntegerField:
    return forms.IntegerField(
        label="Polling interval (seconds)",
        min_value=MIN_INTERVAL_S,
        max_value=MAX_INTERVAL_S,
        step_size=INTERVAL_MULTIPLE_S,
        **options,
    )


class CredentialsForm(forms.Form):
    """Secrets are never sent back to the browser; an empty one keeps its stored value."""

    version = _build_choice_field("SNMP version", VERSIONS, Credentials.version)
    community = _build_secret_field("Community")
    user = forms.CharField(label="User", required=False)
    level = forms.ChoiceField(label="Security level", choices=_SECURITY_LEVELS, initial="priv")
    auth_protocol = _build_choice_field(
        "Authentication protocol", AUTH_PROTOCOLS, Credentials.auth_protocol
    )
    auth_password = _build_secret_field("Authentication password")
    priv_protocol = _build_choice_field(
        "Privacy protocol", PRIV_PROTOCOLS, Credentials.priv_protocol
    )
    priv_password = _build_secret_field("Privacy password")
    context = forms.CharField(label="Context", required=False)

    _stored_fields: Mapping[str, str] = {}

    def set_initial_credentials(self, credentials: Credentials) -> None:
        self._stored_fields = credentials.to_dict()
        for name, value in self._stored_fields.items():
            if name not in _SECRET_FIELDS:
                self.initial[name] = value
            elif value:
                self.fields[name].widget.attrs["placeholder"] = "unchanged"
        if credentials.version == "3" and not credentials.priv_password:
            self.initial["level"] = "auth" if credentials.auth_password else "none"

    def build_credentials(self) -> Credentials:
        data = self.cleaned_data
        if data["version"] != "3":
            return Credentials(data["version"], self._get_secret("community"))
        fields = {
            name: data[name]
            for name in ("version", "user", "auth_protocol", "priv_protocol", "context")
        }
        for name in _PASSWORDS_BY_LEVEL[data["level"]]:
            fields[name] = self._get_secret(name)
            if not fields[name]:
                raise InputError(f"This security level needs the {str(self[name].label).lower()}.")
        return Credentials.from_dict(fields)

    def _get_secret(self, name: str) -> str:
        return self.cleaned_data[name] or self._stored_fields.get(name, "")


class DeviceForm(CredentialsForm):
    address = forms.CharField(
        label="Address",
        help_text="A host name or an IP address, with :PORT if that is not 161.",
        widget=forms.TextInput(attrs={"autofocus": True, "autocomplete": "off"}),
    )
    name = forms.CharField(label="Name", required=False, help_text="Empty to use the sysName.")
    interval_s = _build_interval_field(
        required=False,
        help_text="Empty for 60 s on access ports, and 20 s on all others.",
    )
    timeout_s = forms.FloatField(
        label="Timeout (seconds)",
        initial=DEFAULT_TIMEOUT_S,
        help_text="For the first of three attempts; each retry waits longer.",
    )
    zone = forms.CharField(label="Zone", required=False, help_text=ZONE_HELP)
    parallel_requests = forms.IntegerField(
        label="Parallel requests",
        initial=1,
        min_value=1,
        max_value=devices.MAX_PARALLEL_REQUESTS,
        help_text="More than one speeds up a large or distant device, and loads its CPU.",
    )

    def __init__(self, data: Any, device: Device | None) -> None:
        super().__init__(data)
        self.device = device
        if device:
            self.initial = {
                "address": str(device.endpoint),
                "name": device.name if device.name_is_custom else "",
                "interval_s": device.interval_override_s,
                "zone": device.zone,
                "timeout_s": device.timeout_s,
                "parallel_requests": device.parallel_requests,
            }
            with suppress(InputError):
                self.set_initial_credentials(device.agent.credentials)

    def save(self) -> Device:
        data = self.cleaned_data
        device_settings = devices.DeviceSettings(
            endpoint=Endpoint.from_text(data["address"]),
            credentials=self.build_credentials(),
            name=data["name"],
            interval_s=data["interval_s"] or 0,
            timeout_s=data["timeout_s"],
            parallel_requests=data["parallel_requests"],
            zone=data["zone"],
        )
        if self.device:
            return devices.edit_device(self.device, device_settings)
        return devices.add_device(device_settings)


class DeviceImportForm(forms.Form):
    file = forms.FileField(label="CSV file")
    community = _build_secret_field("Community for rows without credentials")

    def save(self) -> device_import.ImportResult:
        content = self.cleaned_data["file"].read(MAX_BYTES + 1)
        return device_import.import_device_list(
            content, {"community": self.cleaned_data["community"]}
        )


class PortForm(forms.Form):
    role = forms.ChoiceField(
        label="Role",
        required=False,
        help_text="Every role but Access alerts when the port goes down, and is polled every 20 s.",
    )
    interval_s = _build_interval_field(
        required=False, help_text="Empty to use the device's interval."
    )
    capacity = forms.CharField(
        label="Capacity",
        required=False,
        help_text="Like 2.5G, for a circuit slower than its port. Empty for the port's speed.",
    )
    since = forms.CharField(
        label="Capacity since",
        required=False,
        help_text="Like 2027-01-31 14:00, or now. Empty for all of the port's history.",
    )

    def __init__(self, data: Any, port: Port) -> None:
        capacity_row = port.attributes.filter(kind=PortAttribute.Kind.CAPACITY, until=None).first()
        initial = {
            "role": port.role_override,
            "interval_s": port.interval_override_s,
            "capacity": port.capacity_override_bps and f"{port.capacity_override_bps / 1e6:.12g}M",
            "since": capacity_row
            and capacity_row.since
            and format_time(capacity_row.since, settings.DISPLAY_ZONE),
        }
        super().__init__(data, initial=initial)
        self.port = port
        inferred_label = f"Automatic: {PortRole(port.inferred_role).label}"
        self.fields["role"].choices = [("", inferred_label), *PortRole.choices]  # type: ignore[attr-defined]

    def save(self) -> Port:
        data = self.cleaned_data
        if {"capacity", "since"} & set(self.changed_data):
            capacity_bps = parse_bits_per_second(data["capacity"]) if data["capacity"] else None
            since = None
            if data["since"]:
                since = parse_time(data["since"], runtime.get_current_time(), settings.DISPLAY_ZONE)
            devices.set_capacity(self.port, capacity_bps, since or None)
        ports.set_role(self.port, PortRole(data["role"]) if data["role"] else None)
        devices.set_port_interval(self.port, data["interval_s"])
        return self.port
