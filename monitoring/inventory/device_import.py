"""Imports devices from CSV, whether exported by a spreadsheet or written by hand."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from django.db import transaction

from collectors.errors import InputError
from collectors.snmp.agent import (
    AUTH_PROTOCOLS,
    PRIV_PROTOCOLS,
    VERSIONS,
    Credentials,
    Endpoint,
    normalise_choice,
)
from monitoring.core.csv_cells import parse_integer
from monitoring.core.csv_reader import CsvFormat
from monitoring.core.text_files import decode_file_content
from monitoring.core.zones import parse_zone_name
from monitoring.inventory import devices
from monitoring.inventory.models import RETIRED, Device

MAX_DEVICES = 20_000
_HEADINGS = {
    "address": (
        "address ip ipaddress ipaddr managementip managementaddress mgmtip mgmtaddress primaryip "
        "primaryipv4 ipv4 ipv4address primaryipv6 ipv6 ipv6address host fqdn dnsname hostname"
    ),
    "name": "name devicename device displayname sysname hostname",
    "port": "port snmpport udpport",
    "interval": "interval intervals intervalseconds pollinterval pollinginterval",
    "zone": "pollerzone pollingzone",
    "version": "version snmpversion snmpver snmp",
    "community": "community snmpcommunity communitystring rocommunity readcommunity",
    "user": "user username snmpuser securityname v3user authname",
    "auth_protocol": "authprotocol authenticationprotocol authalgo authproto",
    "auth_password": "authpassword authenticationpassword authpass authpassphrase",
    "priv_protocol": "privprotocol privacyprotocol cryptoalgo privproto",
    "priv_password": "privpassword privacypassword privpass privpassphrase cryptopass",
    "context": "context contextname",
}
_CSV_FORMAT = CsvFormat(
    _HEADINGS, required_field="address", is_header_optional=True, coalesced_fields=("address",)
)
_ALLOWED_VALUES = {
    "version": VERSIONS,
    "auth_protocol": AUTH_PROTOCOLS,
    "priv_protocol": PRIV_PROTOCOLS,
}
_V3_FIELDS = ("user", "auth_protocol", "auth_password", "priv_protocol", "priv_password", "context")


class ImportResult(NamedTuple):
    added: list[Device]
    monitored_count: int  # devices in the file that were already monitored
    warnings: list[str]


def import_device_list(
    content: bytes, defaults: Mapping[str, str], timeout_s: float | None = None
) -> ImportResult:
    """Add the file's devices that are not yet monitored, or none if any row is invalid.

    `defaults` holds the credential fields for rows that omit them.
    """
    warnings: list[str] = []
    settings_by_endpoint = parse_device_list(content, defaults, warnings.append, timeout_s)
    with transaction.atomic():  # after parsing, which takes seconds for a long list
        monitored = set(
            Device.objects.exclude_removed().exclude(RETIRED).values_list("host", "udp_port")
        )
        added = devices.add_devices(
            [
                settings
                for endpoint, settings in settings_by_endpoint.items()
                if (endpoint.host, endpoint.port) not in monitored
            ]
        )
    return ImportResult(added, len(settings_by_endpoint) - len(added), warnings)


def parse_device_list(
    content: bytes,
    defaults: Mapping[str, str],
    warn: Callable[[str], None],
    timeout_s: float | None = None,
) -> dict[Endpoint, devices.DeviceSettings]:
    """Call `warn` for ignored columns and lines. An InputError names the invalid line.

    No message has a cell's value, which may be a community in the wrong column.
    """
    rows = _CSV_FORMAT.read_rows(decode_file_content(content), warn)
    communities = {fields.get("community") for fields in (defaults, *(row.cells for row in rows))}
    communities -= {None, ""}
    settings_by_endpoint: dict[Endpoint, devices.DeviceSettings] = {}
    line_numbers: dict[Endpoint, int] = {}
    for line_number, cells in rows:
        try:
            _check_columns(cells, communities)
            credentials = _parse_credentials(cells, defaults, has_communities=bool(communities))
            endpoint, settings = _parse_row(cells, credentials, timeout_s)
        except InputError as error:
            raise InputError(f"Line {line_number}: {error}") from None
        first_line_number = line_numbers.setdefault(endpoint, line_number)
        if settings_by_endpoint.setdefault(endpoint, settings) != settings:
            raise InputError(
                f"Lines {first_line_number} and {line_number} both give one address, "
                "with different settings."
            )
        if len(settings_by_endpoint) > MAX_DEVICES:
            raise InputError(f"A device list has at most {MAX_DEVICES:,} devices.")
    if not settings_by_endpoint:
        raise InputError("The file lists no devices.")
    return settings_by_endpoint


def _check_columns(cells: dict[str, str], communities: Collection[str | None]) -> None:
    if "address" not in cells:
        raise InputError("The address is missing.")
    for field in ("address", "name", "zone"):
        if "community" not in cells and field in cells and cells[field] in communities:
            raise InputError(f"The {field} is a community, so a cell is probably missing.")


def _parse_row(
    cells: dict[str, str], credentials: Credentials, timeout_s: float | None
) -> tuple[Endpoint, devices.DeviceSettings]:
    address = re.sub(r"/\d{1,3}$", "", cells["address"])  # strips a prefix length
    port = _parse_integer(cells, "port") or Endpoint.port
    try:
        endpoint = Endpoint.from_text(address, port)
    except InputError:
        raise InputError(
            "The address is neither an IP address nor a host name, or its port is invalid."
        ) from None
    return endpoint, devices.DeviceSettings(
        endpoint=endpoint,
        credentials=credentials,
        name=" ".join(unicodedata.normalize("NFC", cells.get("name", "")).split()) or None,
        interval_s=_parse_integer(cells, "interval"),
        timeout_s=timeout_s,
        zone=parse_zone_name(cells["zone"]) if "zone" in cells else None,
    )


def _parse_credentials(
    cells: dict[str, str], defaults: Mapping[str, str], *, has_communities: bool
) -> Credentials:
    fields = {name: cells[name] for name in ("version", "community", *_V3_FIELDS) if name in cells}
    for name in fields.keys() & _ALLOWED_VALUES:
        fields[name] = normalise_choice(_ALLOWED_VALUES[name], fields[name])
    default_version = defaults.get("version", Credentials.version)
    # A user without an SNMP password, in a list with communities, is a login for SSH.
    has_password = "auth_password" in (fields if "community" in fields else {**defaults, **fields})
    if "user" in fields and (has_password or not has_communities):
        default_version = "3"
    elif "community" in fields and default_version == "3":
        default_version = "2c"
    fields = {**defaults, "version": default_version, **fields}
    if fields["version"] != "3":
        fields = {name: value for name, value in fields.items() if name not in _V3_FIELDS}
    return Credentials.from_dict(fields)


def _parse_integer(cells: dict[str, str], column: str) -> int | None:
    """Also accept "20 s". Return None if the row has no such cell."""
    if column not in cells:
        return None
    if (number := parse_integer(cells[column].removesuffix("s").strip())) is None:
        raise InputError(f"The {column} is not an integer.")
    return number
