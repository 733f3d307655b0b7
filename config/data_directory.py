"""Prepares the data directory: its permissions, its keys and its database schema."""

import os
import secrets
import stat
from base64 import urlsafe_b64encode
from contextlib import AbstractContextManager
from pathlib import Path

import axes
import django
from django.apps import apps
from django.core.management import call_command

from collectors.errors import InputError
from collectors.files import write_atomically
from monitoring.core import data_format

_SOURCE_DIR = Path(__file__).resolve().parent.parent


def create_private_directories(*directories: Path) -> None:
    """Create `directories` or restrict them to their owner, and set the umask to 077."""
    os.umask(0o077)
    for directory in directories:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            mode = directory.stat().st_mode
            if mode & stat.S_ISVTX:
                raise InputError(f"{directory} is shared; give Peakhold a dedicated directory.")
            if mode & 0o077:
                directory.chmod(0o700)
        except OSError as error:
            raise InputError(
                f"The data directory {directory} cannot be used: {error.strerror}."
            ) from None


def has_site(state_dir: Path) -> bool:
    """Return whether a command has run in `state_dir`. An unreadable one is reported later."""
    try:
        (state_dir / data_format.VERSION_FILE).stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def load_key(state_dir: Path, name: str, *, allow_create: bool = True) -> str:
    """Return keys/`name`: 32 random bytes in base64, generated on first use."""
    path = state_dir / "keys" / name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        if not allow_create:
            raise InputError(f"A remote poller needs the server's keys/{name}, copied to {path}.")
        with _lock_directory(state_dir):
            if not path.exists():
                with write_atomically(path, fsync=True) as temp_path:
                    temp_path.write_bytes(urlsafe_b64encode(secrets.token_bytes(32)))
    return path.read_text().strip()


def migrate_database(state_dir: Path, *, allow_empty: bool = False) -> None:
    """Apply pending migrations. `allow_empty` is for a command that will load the database.

    A stamp file records what is applied, since Django's own check takes half a second.
    """
    from django.conf import settings  # the settings import this module

    if settings.ZONE:  # only the server migrates
        return
    expected_stamp = _build_stamp()
    if _is_migrated(state_dir, expected_stamp):
        return
    with _lock_directory(state_dir):
        if _is_migrated(state_dir, expected_stamp):  # by the previous holder of the lock
            return
        stamp_path = state_dir / data_format.STAMP_FILE
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        (state_dir / data_format.VERSION_FILE).write_text(f"{data_format.VERSION}\n")
        stamp_path.unlink(missing_ok=True)
        if not allow_empty:
            _check_database_matches_files(state_dir)
            stamp_path.write_bytes(expected_stamp)


def _lock_directory(state_dir: Path) -> AbstractContextManager[object]:
    from filelock import FileLock  # slow to import, and most commands need no lock

    return FileLock(state_dir / "prepare.lock", mode=0o600)


def _is_migrated(state_dir: Path, expected_stamp: bytes) -> bool:
    from django.conf import settings

    has_database = settings.DATABASE_URL or (state_dir / data_format.DATABASE_FILE).exists()
    if not (has_database and (state_dir / data_format.VERSION_FILE).exists()):
        return False
    try:
        return (state_dir / data_format.STAMP_FILE).read_bytes() == expected_stamp
    except FileNotFoundError:
        return False


def _build_stamp() -> bytes:
    from django.conf import settings

    database = data_format.DATABASE_FILE
    if settings.DATABASE_URL:
        connection_settings = settings.DATABASES["default"]
        database = " ".join(str(connection_settings.get(key)) for key in ("HOST", "PORT", "NAME"))
    migrations = sorted(path.name for path in _SOURCE_DIR.glob("monitoring/*/migrations/0*.py"))
    return "\n".join([django.__version__, axes.__version__, database, *migrations]).encode()


def _check_database_matches_files(state_dir: Path) -> None:
    """In an empty database, new ports would reuse the IDs, and so the series, of the old ones."""
    from django.conf import settings

    if apps.get_model("inventory", "Device").objects.exists():
        return
    if settings.DATABASE_URL and (state_dir / data_format.DATABASE_FILE).exists():
        raise InputError(f"{state_dir} has an SQLite database. Run peakhold database move.")
    was_moved = (state_dir / data_format.MOVED_DATABASE_FILE).exists()
    if (was_moved and not settings.DATABASE_URL) or any(state_dir.glob("series/*/*/*")):
        raise InputError(
            f"The database is empty, but {state_dir} is not new. Check PEAKHOLD_DATABASE_URL, or "
            "restore a backup into an empty directory."
        )
