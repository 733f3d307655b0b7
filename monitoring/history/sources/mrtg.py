"""Reads an MRTG installation."""

import re
from pathlib import Path

from collectors.errors import InputError
from monitoring.history.files.reader import SUFFIXES, HistoryFile, find_file
from monitoring.history.sources.entries import SourceEntry, build_unlisted_entries
from monitoring.history.sources.mrtg_config import Keywords, read_configuration
from monitoring.history.sources.mrtg_targets import parse_target

_SECONDS_BY_OPTION = {"perminute": 60, "perhour": 3600}


def read_entries(path: Path, data_dir: Path | None) -> list[SourceEntry]:
    configuration = read_configuration(path)
    settings = configuration.settings
    targets = configuration.targets
    if not any("target" in keywords for keywords in targets.values()):
        raise InputError(f"{path} has no Target lines.")
    configured_directory = settings.get("workdir") or settings.get("logdir")
    directory = data_dir or path.parent / (configured_directory or "")
    if not directory.is_dir():
        raise InputError(f"MRTG's files are not in {directory}; give their directory with --data.")
    target_entries = [
        _build_entry(name, keywords, settings, directory)
        for name, keywords in targets.items()
        if "target" in keywords
    ]
    for name, keywords in configuration.commented.items():
        if name not in targets and "target" in keywords:
            entry = _build_entry(name, keywords, settings, directory)
            # It is no longer polled, so it must not cause its device to be added.
            entry.members = [
                member._replace(host=member.host._replace(credentials=None))
                for member in entry.members
            ]
            if entry.files:
                target_entries.append(entry)
    return target_entries + build_unlisted_entries(
        [directory] if configured_directory or data_dir else [], target_entries
    )


def _build_entry(name: str, keywords: Keywords, settings: Keywords, directory: Path) -> SourceEntry:
    has_rrds = settings.get("logformat", "").lower() == "rrdtool"
    stem = directory / keywords.get("directory", "").strip("/") / name
    path = find_file(stem, suffixes=SUFFIXES if has_rrds else SUFFIXES[::-1])
    entry = SourceEntry(name, [HistoryFile(path)] if path else [])
    options = re.findall(r"\w+", keywords.get("options", "").lower())
    snmp_options = keywords.get("snmpoptions") or settings.get("snmpoptions", "")
    try:
        entry.members, counters, factor = parse_target(
            keywords["target"], snmp_options, _parse_interface_hints(keywords)
        )
    except InputError as error:
        entry.problem = str(error)
        return entry
    if {"gauge", "absolute"}.intersection(options):
        entry.problem = "It stores counter readings, not rates."
    elif not path:
        entry.problem = f"There is no {stem}.log, .rrd or .xml."
    else:
        if path.suffix == ".log":  # an RRD is always per second
            factor /= max(_SECONDS_BY_OPTION.get(option, 1) for option in ["", *options])
        entry.files = [HistoryFile(path, counters, factor, "unknaszero" in options)]
    return entry


def _parse_interface_hints(keywords: Keywords) -> dict[str, str]:
    """Return the interface's name and description, as cfgmaker recorded them."""
    descr = re.search(r'MRTG_INT_DESCR="([^"]*)"', keywords.get("setenv", ""))
    name = re.search(r"ifName:</td>\s*<td>([^<]*)", keywords.get("pagetop", ""), re.IGNORECASE)
    hints = {"descr": descr[1].strip() if descr else "", "name": name[1].strip() if name else ""}
    return hints | {"descr": ""} if hints["descr"] == "No-Description" else hints
