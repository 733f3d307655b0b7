"""The health checks of the series store."""

from collections.abc import Iterator

from django.conf import settings

from collectors.store import integrity
from collectors.store.locks import StoreBusyError
from collectors.store.writer import get_writer_wait
from monitoring.core import runtime, units
from monitoring.health.results import CheckFailure, CheckResult, CheckType, build_check_result

DAMAGE_RECOMMENDATION = (
    "Their data is shown as unknown. Check the disk, and copy each file from a backup: "
    "tar --zstd -xf BACKUP NAME. Delete a .damaged file to remove it from this list."
)


def check_series_files() -> CheckResult:
    return build_check_result(
        CheckType.DAMAGED_SERIES, DAMAGE_RECOMMENDATION, _list_damaged_files()
    )


def check_writer_wait() -> CheckResult:
    wait = get_writer_wait(runtime.get_series_store())
    failures = []
    if wait and wait.is_stalled:
        detail = f"has waited {units.format_duration(wait.duration_s)} for {wait.holder}"
        failures.append(CheckFailure("writer", "", detail))
    recommendation = (
        "A backup or a change of retention has locked the RRD files. Resume or end that process; "
        "samples are buffered until then."
    )
    return build_check_result(CheckType.BLOCKED_WRITES, recommendation, failures)


def _list_damaged_files() -> Iterator[CheckFailure]:
    try:
        for damage in integrity.list_damage(runtime.get_series_store()):
            yield CheckFailure(str(damage.path.relative_to(settings.STATE_DIR)), "", damage.reason)
    except StoreBusyError as error:  # Health must still name the stalled process
        yield CheckFailure("", "", f"The files cannot be checked now. {error}")
