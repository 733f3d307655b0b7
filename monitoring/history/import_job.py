"""Detects the kind of installation at a path, and runs its import."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from collectors.errors import InputError
from monitoring.core import audit
from monitoring.history import importer, mapping
from monitoring.history.files.reader import HistoryFile
from monitoring.history.planner import ImportAction, ImportStep, MatchStatus, plan_step
from monitoring.history.port_matching import DeviceMatch, PortCandidate, PortMatcher
from monitoring.history.sources import cricket, mrtg, port_lists
from monitoring.history.sources.entries import Host, Selector, SourceEntry
from monitoring.inventory.models import Port

Progress = Callable[[int, int], None]


@dataclass
class ImportJobResult:
    steps: list[ImportStep]
    new_devices: list[DeviceMatch]


def read_entries(path: Path, port_list: Path | None, data_dir: Path | None) -> list[SourceEntry]:
    """Read an MRTG or Cricket configuration at `path`, or with `port_list` an RRD directory."""
    try:
        if port_list:
            if not path.is_dir():
                raise InputError(f"With --ports, give the directory of RRD files, not {path}.")
            return port_lists.read_entries(path, port_list)
        if (path / "Defaults").is_file():
            return cricket.read_entries(path, data_dir)
        if path.is_dir():
            path /= "mrtg.cfg"
            if not path.is_file():
                raise InputError(
                    f"{path.parent} has neither Cricket's Defaults nor an mrtg.cfg. For Cacti or "
                    "LibreNMS, give the list of its ports with --ports."
                )
        if path.suffix in (".rrd", ".xml", ".log"):
            raise InputError("Give the port for this file, with --link DEVICE INTERFACE.")
        return mrtg.read_entries(path, data_dir)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None


def import_file(path: Path, port: Port, *, is_reversed: bool, is_dry: bool) -> ImportJobResult:
    member = Selector.from_keys(Host(port.device.name), "name", {"name": port.name}, is_reversed)
    entry = SourceEntry(path.name, [HistoryFile(path)], [member])
    step = ImportStep(
        entry,
        MatchStatus.MATCHED,
        ImportAction.IMPORT,
        "",
        DeviceMatch(port.device),
        [PortCandidate(port, [])],
    )
    _run_steps(path, [step], PortMatcher(), is_dry, lambda *_: None)
    if step.status == MatchStatus.UNUSABLE:
        raise InputError(step.note)
    return ImportJobResult([step], [])


def import_entries(
    path: Path,
    entries: list[SourceEntry],
    mapping_path: Path | None,
    *,
    is_dry: bool,
    progress: Progress,
) -> ImportJobResult:
    """Add new devices and import `entries`, with the overrides in `mapping_path` if it is given."""
    matcher = PortMatcher()
    matcher.scan_new_devices(member.host for entry in entries for member in entry.members)

    def plan_steps() -> list[ImportStep]:
        steps = [plan_step(entry, matcher) for entry in entries]
        return mapping.apply_mapping(mapping_path, steps, matcher) if mapping_path else steps

    steps = plan_steps()  # first, so that an invalid mapping fails before anything changes
    if matcher.new_devices and not is_dry:
        matcher.add_new_devices()
        steps = plan_steps()
    _run_steps(path, steps, matcher, is_dry, progress)
    return ImportJobResult(steps, matcher.new_devices)


def _run_steps(
    path: Path, steps: list[ImportStep], matcher: PortMatcher, is_dry: bool, progress: Progress
) -> None:
    for done_count, step in enumerate(steps, 1):
        if not is_dry:
            importer.execute_step(step, matcher)
        elif step.status != MatchStatus.UNUSABLE:
            importer.read_sources(step)
        progress(done_count, len(steps))
    if count := sum(step.outcome == importer.ADDED for step in steps):
        noun = "links" if count > 1 else "link"
        audit.record_change("history", path, f"imported for {count:,} {noun}")
