"""The version of the stored data. Raise it when an older release could misread the data."""

from pathlib import Path

from collectors.errors import InputError

VERSION = 2
VERSION_FILE = "format"
DATABASE_FILE = "peakhold.sqlite3"
MOVED_DATABASE_FILE = f"{DATABASE_FILE}.moved"  # the SQLite file after a move to PostgreSQL
STAMP_FILE = "migrated"  # exists if the database is migrated and matches the series files


def check_version(directory: Path, description: str) -> None:
    """Raise an InputError, which starts with `description`, if the data has a newer format."""
    path = directory / VERSION_FILE
    text = path.read_text(errors="replace").strip() if path.exists() else str(VERSION)
    if not text.isdecimal():
        raise InputError(f"{path} must contain the data format's version number.")
    if int(text) > VERSION:
        raise InputError(
            f"{description} has format {text}, from a newer Peakhold; this one reads up to "
            f"{VERSION}. Upgrade Peakhold. Nothing was changed."
        )
