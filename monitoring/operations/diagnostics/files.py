"""The `doctor` checks of the stored files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from django.conf import settings

from collectors.errors import InputError
from collectors.store import integrity
from flows.store import quarantine
from monitoring.core import data_format, runtime
from monitoring.core.encryption import decrypt_credentials
from monitoring.health.checks.series import DAMAGE_RECOMMENDATION
from monitoring.inventory.models import RETIRED, Device
from monitoring.operations.diagnostics.results import DiagnosticResult
from monitoring.traffic import storage

_MAX_LISTED_PATHS = 5
_COPY_FROM_BACKUP = "Stop Peakhold, and copy it from a backup: tar --zstd -xf BACKUP NAME."


def check_files() -> Iterator[DiagnosticResult]:
    is_intact = True
    # Lazily, so that a damaged database is reported before a later check fails on it.
    for result in chain(_check_databases(), _check_keys(), _check_series(), _check_flows()):
        is_intact = False
        yield result
    if is_intact:
        yield DiagnosticResult("files", "ok", "No stored file is damaged.")


def _check_databases() -> Iterator[DiagnosticResult]:
    for name in (data_format.DATABASE_FILE, "series/recent.sqlite3", "flows/catalog.sqlite3"):
        path = settings.STATE_DIR / name
        if not path.exists():
            continue
        try:
            with closing(sqlite3.connect(path, timeout=30)) as database:
                (message,) = database.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.DatabaseError as error:
            message = str(error)
        if message != "ok":
            text = f"{path} is damaged: {message}."
            yield DiagnosticResult("files", "problem", text, "Restore a backup.")


def _check_keys() -> Iterator[DiagnosticResult]:
    devices = Device.objects.exclude_removed().exclude(RETIRED)
    failure_count = 0
    for ciphertext in devices.values_list("encrypted_credentials", flat=True):
        try:
            decrypt_credentials(ciphertext)
        except InputError:
            failure_count += 1
    if failure_count:
        text = f"keys/credentials cannot decrypt the credentials of {failure_count:,} device(s)."
        yield DiagnosticResult("files", "problem", text, _COPY_FROM_BACKUP)


def _check_series() -> Iterator[DiagnosticResult]:
    store = runtime.get_series_store()
    entries = integrity.scan_for_damage(store)
    if damaged_paths := [entry.path for entry in entries if not entry.is_quarantined]:
        text = f"Damaged: {_format_paths(damaged_paths)}."
        yield DiagnosticResult("files", "problem", text, _COPY_FROM_BACKUP)
    if quarantined_paths := [entry.path for entry in entries if entry.is_quarantined]:
        text = f"Quarantined as damaged: {_format_paths(quarantined_paths)}."
        yield DiagnosticResult("files", "warning", text, DAMAGE_RECOMMENDATION)
    if unresized_count := integrity.count_unresized_files(store):
        text = f"{unresized_count:,} files do not have the configured retention."
        yield DiagnosticResult("files", "warning", text, "peakhold retention --apply")


def _check_flows() -> Iterator[DiagnosticResult]:
    store = runtime.get_flow_store()
    damaged_paths = [
        path
        for segment in store.list_segments()
        for path in quarantine.find_damaged_files(store, segment)
    ]
    if damaged_paths:
        text = f"Damaged: {_format_paths(damaged_paths)}."
        recommendation = (
            "A running Peakhold quarantines it, and rebuilds a rollup from its records."
        )
        yield DiagnosticResult("files", "problem", text, recommendation)
    for problem in storage.list_storage_problems():
        text = f"{problem.subject} {problem.detail}."
        yield DiagnosticResult("files", "warning", text, problem.recommendation)


def _format_paths(paths: list[Path]) -> str:
    names = [str(path.relative_to(settings.STATE_DIR)) for path in paths[:_MAX_LISTED_PATHS]]
    if len(paths) > _MAX_LISTED_PATHS:
        names.append(f"and {len(paths) - _MAX_LISTED_PATHS:,} more")
    return ", ".join(names)
