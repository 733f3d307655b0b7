"""The links, hosts and files that another monitor's configuration describes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from collectors.snmp.agent import Credentials
from monitoring.history.files.reader import SUFFIXES, HistoryFile, strip_suffixes


class Host(NamedTuple):
    name: str  # or its address
    udp_port: int | None = None
    credentials: Credentials | None = None
    label: str = ""


class Selector(NamedTuple):
    """An interface. `key_type` is the key that the monitor polled by; other keys are hints."""

    host: Host
    key_type: str
    keys: tuple[tuple[str, str], ...]  # of name, descr, alias, mac, ip, if_type and ifindex
    reversed: bool = False

    @classmethod
    def from_keys(
        cls, host: Host, key_type: str, keys: dict[str, str], is_reversed: bool = False
    ) -> Selector:
        return cls(
            host, key_type, tuple((key, value) for key, value in keys.items() if value), is_reversed
        )

    @property
    def title(self) -> str:
        keys = dict(self.keys)
        by_index = keys.get("ifindex") and f"if{keys['ifindex']}"
        return keys.get("name") or keys.get("descr") or by_index or keys.get(self.key_type, "")


@dataclass
class SourceEntry:
    """One link's files. The history of several members is their sum."""

    name: str
    files: list[HistoryFile] = field(default_factory=list)
    members: list[Selector] = field(default_factory=list)
    problem: str = ""  # why it cannot be imported
    is_unlisted: bool = False  # a file that the configuration does not mention


def iter_unlisted_files(
    directories: Iterable[Path], listed_entries: Iterable[SourceEntry]
) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of each file that no listed entry has."""
    seen = {strip_suffixes(file.path.resolve()) for entry in listed_entries for file in entry.files}
    for directory in dict.fromkeys(root.resolve() for root in directories):
        for suffix in SUFFIXES:
            for path in sorted(directory.rglob(f"*{suffix}")):
                if (stem := strip_suffixes(path.resolve())) not in seen and path.is_file():
                    seen.add(stem)
                    yield str(strip_suffixes(path).relative_to(directory)), path


def build_unlisted_entries(
    directories: Iterable[Path], listed_entries: list[SourceEntry]
) -> list[SourceEntry]:
    """Numbered data sources may count anything, so the operator must map these entries."""
    return [
        SourceEntry(name, [HistoryFile(path)], is_unlisted=True)
        for name, path in iter_unlisted_files(directories, listed_entries)
    ]
