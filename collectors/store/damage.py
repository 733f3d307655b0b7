"""Quarantines damaged files, and indexes damage so that listing it needs no scan.

The index is the directory `damage`, with one small file for each path, which holds the reason.
It needs no lock and no database, either of which may be what failed.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

logger = logging.getLogger(__name__)

QUARANTINE_SUFFIX = ".damaged"
_INDEX_DIRECTORY = "damage"


def record_damage(root: Path, path: Path | str, reason: str) -> None:
    """Index and log `path` once. Write errors are ignored, so that a full disk fails no reader."""
    entry = _get_entry_path(root, path)
    if not entry.exists():
        logger.error("%s is damaged: %s", path, reason)
        with suppress(OSError):
            entry.parent.mkdir(exist_ok=True)
            entry.write_text(reason)


def clear_damage(root: Path, path: Path | str) -> None:
    _get_entry_path(root, path).unlink(missing_ok=True)


def quarantine_file(root: Path, path: Path | str, reason: str) -> None:
    """Rename `path` to PATH.TIMESTAMP.damaged, and index it."""
    new_path = Path(path).replace(f"{path}.{time.time_ns()}{QUARANTINE_SUFFIX}")
    clear_damage(root, path)
    record_damage(root, new_path, reason)


def read_damage_index(root: Path) -> dict[Path, str]:
    """Return each indexed path's reason. The file may since have been restored or deleted."""
    reasons = {}
    for entry in sorted((root / _INDEX_DIRECTORY).glob("%2F*")):
        with suppress(FileNotFoundError):
            reasons[root / unquote(entry.name).lstrip("/")] = entry.read_text(errors="replace")
    return reasons


def _get_entry_path(root: Path, path: Path | str) -> Path:
    return root / _INDEX_DIRECTORY / quote(f"/{Path(path).relative_to(root)}", safe="")
