"""The settings that `serve` last ran with, saved for comparison after a restore."""

import os

import orjson
from django.conf import settings

from collectors.files import write_atomically

FILE = "settings.json"
# Only their names are saved, since their values hold passwords or communities.
_SECRET_NAMES = ("PEAKHOLD_DATABASE_URL", "PEAKHOLD_BROKER_URL", "PEAKHOLD_TRAP_COMMUNITIES")


def save_settings() -> None:
    with write_atomically(settings.STATE_DIR / FILE, fsync=False) as temp_path:
        temp_path.write_bytes(orjson.dumps(_read_environment(), option=orjson.OPT_INDENT_2))


def list_differing_settings() -> list[str]:
    """Return NAME=VALUE, or NAME for a secret, for each saved setting that now differs."""
    path = settings.STATE_DIR / FILE
    saved = orjson.loads(path.read_bytes()) if path.exists() else {}
    current = _read_environment()
    return [
        name if value is None else f"{name}={value}"
        for name, value in saved.items()
        if (name, value) not in current.items()
    ]


def _read_environment() -> dict[str, str | None]:
    environment = {name.upper(): value for name, value in os.environ.items() if value}
    return {
        name: None if name in _SECRET_NAMES else environment[name]
        for name in sorted(settings.SETTING_NAMES - {"PEAKHOLD_DATA_DIR"})
        if name in environment
    }
