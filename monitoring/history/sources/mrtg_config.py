"""The syntax of mrtg.cfg: includes, continued lines, and values that are defaults or affixes."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from collectors.errors import InputError
from monitoring.core.text_files import MAX_PORT_LIST_BYTES, read_text

_MAX_DEPTH = 20
_MAX_FILES = 20_000
_LINE = re.compile(r"([\w*]+)(?:\[(\S+)])? *: *(.*)", re.DOTALL)
# cfgmaker comments out the targets of ports that are down, but their logs remain.
_COMMENTED = re.compile(
    r"# ?((?:target|setenv|directory|options)\[[^\s\]]{2,}] *:.*)", re.IGNORECASE
)
_DEFAULT = "_"
_PREFIX = "^"
_SUFFIX = "$"

Keywords = dict[str, str]


@dataclass
class MrtgConfiguration:
    settings: Keywords = field(default_factory=dict)
    targets: dict[str, Keywords] = field(default_factory=dict)
    commented: dict[str, Keywords] = field(default_factory=dict)


def read_configuration(path: Path) -> MrtgConfiguration:
    configuration = MrtgConfiguration()
    special = defaultdict[str, Keywords](dict)
    for location, text in _iter_statements(path, path.parent, [], set()):
        commented = _COMMENTED.fullmatch(text)
        if not (line := _LINE.fullmatch(commented[1] if commented else text)):
            raise InputError(f"{location} is not a line of an MRTG configuration.")
        keyword = line[1].lower()
        name = (line[2] or "").lower()
        value = line[3].strip()
        if not name:
            configuration.settings[keyword] = value
        elif name in (_DEFAULT, _PREFIX, _SUFFIX):
            values = special[name] | {keyword: value}
            special[name] = {key: item for key, item in values.items() if item}
        else:
            target = (configuration.commented if commented else configuration.targets).setdefault(
                name, {}
            )
            no_space_character = configuration.settings.get("nospacechar", "\0")
            for default_keyword in {*special[_DEFAULT], *special[_PREFIX]} - target.keys():
                target[default_keyword] = special[_DEFAULT].get(default_keyword) or special[
                    _PREFIX
                ][default_keyword].rstrip(no_space_character)
            prefix = special[_PREFIX].get(keyword, "")
            suffix = special[_SUFFIX].get(keyword, "")
            prefix = prefix[:-1] if prefix.endswith(no_space_character) else f"{prefix} "
            suffix = suffix[:-1] if suffix.endswith(no_space_character) else f" {suffix}"
            target[keyword] = f"{prefix}{value}{suffix}".strip()
    return configuration


def _iter_statements(
    path: Path, base_directory: Path, ancestors: list[Path], seen: set[Path]
) -> Iterator[tuple[str, str]]:
    if path.resolve() in ancestors:
        raise InputError(f"{path} includes itself.")
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    if len(ancestors) > _MAX_DEPTH or len(seen) > _MAX_FILES:
        raise InputError(f"Includes are limited to {_MAX_DEPTH} levels and {_MAX_FILES:,} files.")
    for number, text in _join_continued_lines(
        read_text(path, max_bytes=MAX_PORT_LIST_BYTES, allow_empty=True)
    ):
        if include := re.fullmatch(r"include: *(.+)", text, re.IGNORECASE):
            for included_path in _resolve_include(include[1], base_directory):
                yield from _iter_statements(
                    included_path, base_directory, [*ancestors, path.resolve()], seen
                )
        else:
            yield f"Line {number} of {path}", text


def _join_continued_lines(text: str) -> Iterator[tuple[int, str]]:
    statements: list[tuple[int, list[str]]] = []
    last = None
    for number, raw in enumerate(text.splitlines(), 1):
        line = raw.replace("\t", " ").strip()
        if _COMMENTED.fullmatch(line):
            statements.append((number, [line]))
        elif not line or line.startswith("#"):
            continue
        elif raw[0].isspace() and last:
            last.append(line)
        else:
            last = [line]
            statements.append((number, last))
    return ((number, " ".join(lines)) for number, lines in statements)


def _resolve_include(pattern: str, base_directory: Path) -> list[Path]:
    """Also try the tails of an absolute `pattern`, which may be a path on another machine."""
    parts = Path(pattern).parts
    tails = ["/".join(parts[first:]) for first in range(1, len(parts))]
    for candidate in (pattern, *(tails if Path(pattern).is_absolute() else ())):
        if matches := glob.glob(candidate, root_dir=base_directory):  # noqa: PTH207  (the pattern may be absolute)
            return [base_directory / name for name in sorted(matches)]
    return [] if "*" in pattern else [base_directory / pattern]
