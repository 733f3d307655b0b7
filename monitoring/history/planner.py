"""Decides the destination of each entry's history."""

from dataclasses import dataclass, field
from enum import StrEnum

from monitoring.history.port_matching import DeviceMatch, PortCandidate, PortMatcher
from monitoring.history.sources.entries import Selector, SourceEntry

_MAX_LISTED_MATCHES = 5


class MatchStatus(StrEnum):
    MATCHED = "matched"
    AMBIGUOUS = "ambiguous"
    ORPHANED = "orphaned"
    UNUSABLE = "unusable"


class ImportAction(StrEnum):
    IMPORT = "import"
    RETIRE = "retire"  # import it as a removed link
    SKIP = "skip"
    UNDECIDED = ""


@dataclass
class ImportStep:
    entry: SourceEntry
    status: MatchStatus
    action: ImportAction
    note: str = ""
    device_match: DeviceMatch | None = None
    ports: list[PortCandidate] = field(default_factory=list)  # one per member, once all match
    start: int | None = None
    end: int | None = None
    outcome: str = ""

    @property
    def device(self) -> str:
        if self.device_match:
            return self.device_match.device.name
        return self.entry.members[0].host.name if self.entry.members else ""

    @property
    def interface(self) -> str:
        if self.ports:
            return " + ".join(candidate.interface.name for candidate in self.ports)
        return self.retired_name if self.action == ImportAction.RETIRE else ""

    @property
    def retired_name(self) -> str:
        members = self.entry.members
        return (members[0].title if len(members) == 1 else self.entry.name)[:255]

    @property
    def is_reversed(self) -> bool:
        """False for a sum, whose history is stored in the sum's own direction."""
        return [member.reversed for member in self.entry.members] == [True]


def plan_step(entry: SourceEntry, matcher: PortMatcher) -> ImportStep:
    if entry.problem:
        return ImportStep(entry, MatchStatus.UNUSABLE, ImportAction.SKIP, entry.problem)
    if not entry.members:
        note = "The configuration does not say what it counts. If it is traffic, name its port."
        return ImportStep(entry, MatchStatus.ORPHANED, ImportAction.UNDECIDED, note)
    steps = [_match_member(entry, member, matcher) for member in entry.members]
    for status in (MatchStatus.AMBIGUOUS, MatchStatus.ORPHANED):
        if unmatched := next((step for step in steps if step.status == status), None):
            unmatched.device_match = steps[0].device_match
            return unmatched
    steps[0].ports = [step.ports[0] for step in steps]
    steps[0].note = f"The sum becomes the named link {entry.name}." if len(steps) > 1 else ""
    return steps[0]


def _match_member(entry: SourceEntry, member: Selector, matcher: PortMatcher) -> ImportStep:
    matches = matcher.find_devices(member.host)
    if len(matches) > 1:
        endpoints = ", ".join(str(match.device.endpoint) for match in matches[:_MAX_LISTED_MATCHES])
        return ImportStep(
            entry,
            MatchStatus.AMBIGUOUS,
            ImportAction.UNDECIDED,
            f"{member.host.name} may be {endpoints}.",
        )
    if not matches or matches[0].device.is_retired:
        note = f"{member.host.name} is not monitored."
        return ImportStep(
            entry, MatchStatus.ORPHANED, ImportAction.RETIRE, note, matches[0] if matches else None
        )
    match = matches[0]
    candidates = matches[0].find_ports(member)
    if len(candidates) > 1:
        labels = dict.fromkeys(
            f"{candidate.interface.name} (ifindex:{candidate.interface.ifindex})"
            for candidate in candidates
        )
        note = f"{member.title} may be {' or '.join(list(labels)[:_MAX_LISTED_MATCHES])}."
        return ImportStep(entry, MatchStatus.AMBIGUOUS, ImportAction.UNDECIDED, note, match)
    if not candidates:
        note = match.error or f"{match.device} has no {member.title}."
        return ImportStep(entry, MatchStatus.ORPHANED, ImportAction.RETIRE, note, match)
    return ImportStep(entry, MatchStatus.MATCHED, ImportAction.IMPORT, "", match, candidates)
