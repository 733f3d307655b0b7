"""The settings that an operator can change, as PEAKHOLD_* environment variables."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import tzlocal
from pydantic import BeforeValidator, Field, IPvAnyNetwork, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from collectors.errors import InputError
from monitoring.core.zones import parse_zone_name


def _split_list(text: object) -> object:
    return text.replace(",", " ").split() if isinstance(text, str) else text


def _parse_base_url(text: str) -> str:
    if text and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~-]+)*/?", text, re.ASCII):
        raise ValueError("give a URL like https://noc.example.edu/peakhold")
    return text.rstrip("/")


StringList = Annotated[list[str], NoDecode, BeforeValidator(_split_list)]
NetworkList = Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_split_list)]
Url = Annotated[str, BeforeValidator(_parse_base_url)]
Days = Annotated[int, Field(ge=1, le=36_525)]


def _get_default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "peakhold"


class EnvironmentSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PEAKHOLD_", env_ignore_empty=True)

    data_dir: Path = Field(default_factory=_get_default_data_dir)
    demo: bool = False
    database_url: str = ""
    broker_url: str = ""
    zone: Annotated[str, BeforeValidator(parse_zone_name)] = ""
    listen: str = "127.0.0.1:8000"
    url: Url = ""
    share_listen: str = ""
    share_url: Url = ""
    only_shares: bool = False
    trusted_proxies: NetworkList = []
    user_header: str = ""
    groups_header: str = ""
    trap_listen: str = ""
    trap_communities: StringList = []
    flow_listen: str = ""
    flow_allow: NetworkList = []
    flow_as_file: Path | None = None
    flow_dns: bool = False
    flow_disk_gb: Annotated[float, Field(gt=0, le=10**6)] | None = None
    keep_flows_days: Days | None = None
    keep_flow_rollups_days: Days | None = None
    allowed_hosts: StringList = ["localhost", "127.0.0.1", "[::1]"]
    charts: Literal["highcharts", "images"] = "highcharts"
    time_zone: ZoneInfo = Field(
        default_factory=lambda: ZoneInfo(tzlocal.get_localzone_name() or "UTC")
    )

    @property
    def resolved_data_dir(self) -> Path:
        return self.data_dir.expanduser().resolve()

    @property
    def state_dir(self) -> Path:
        return self.resolved_data_dir / "demo" if self.demo else self.resolved_data_dir

    @property
    def flow_retention_settings(self) -> dict[str, int]:
        """Only the values that are set. The retention in force is stored with the flows."""
        values = {
            "records_days": self.keep_flows_days,
            "rollup_days": self.keep_flow_rollups_days,
            "budget_bytes": self.flow_disk_gb and round(self.flow_disk_gb * 10**9),
        }
        return {name: int(value) for name, value in values.items() if value is not None}


SETTING_NAMES = frozenset(f"PEAKHOLD_{name.upper()}" for name in EnvironmentSettings.model_fields)
# Commands read these in place of their flags.
_CREDENTIAL_NAMES = {"PEAKHOLD_COMMUNITY", "PEAKHOLD_AUTH_PASSWORD", "PEAKHOLD_PRIV_PASSWORD"}


def _reject_unknown_settings() -> None:
    """A misspelt name would silently leave the default in force."""
    known_names = SETTING_NAMES | _CREDENTIAL_NAMES
    for name in sorted(os.environ):
        if name.upper().startswith("PEAKHOLD_") and name.upper() not in known_names:
            matches = get_close_matches(name.upper(), known_names, n=1, cutoff=0.75)
            hint = f"Did you mean {matches[0]}?" if matches else "Unset it."
            raise InputError(f"{name} is not a setting. {hint}")


def read_environment_settings() -> EnvironmentSettings:
    _reject_unknown_settings()
    try:
        environment = EnvironmentSettings()
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        reason = error["msg"].removeprefix("Value error, ").rstrip(".")
        raise InputError(f"PEAKHOLD_{str(error['loc'][0]).upper()}: {reason}.") from None
    if environment.broker_url and not environment.broker_url.startswith(
        ("redis://", "rediss://", "redis+socket://")
    ):
        raise InputError("PEAKHOLD_BROKER_URL must have the form redis://:PASSWORD@HOST:6379/0.")
    if environment.demo:  # it must never share the real site's servers
        environment.database_url = ""
        environment.broker_url = ""
        environment.zone = ""
    if environment.user_header and not environment.trusted_proxies:
        raise InputError(
            "PEAKHOLD_USER_HEADER needs PEAKHOLD_TRUSTED_PROXIES, the proxies that may set it."
        )
    return environment
