"""Reads a Cricket config tree. Perl is not run: an instance must be a number, list or map."""

import re
from collections.abc import Iterator
from pathlib import Path

from collectors.errors import InputError
from monitoring.core.text_files import MAX_PORT_LIST_BYTES, read_text
from monitoring.history.files.counters import find_counter
from monitoring.history.files.reader import HistoryFile, find_file, strip_suffixes
from monitoring.history.sources.entries import Selector, SourceEntry, build_unlisted_entries
from monitoring.history.sources.mrtg_targets import build_host

_DEFAULT = "--default--"
_MAX_DEPTH = 20
_MAX_INSTANCES = 10_000
_MAX_EXPANSIONS = 20
_MAX_CHARACTERS = 10_000
_USED_DICTIONARIES = ("target", "targettype", "datasource", "map", "oid")
_SKIPPED = re.compile(
    r"#.*#|README|RCS|CVS|config\.db.*|\..*|.*(\.bak|\.lock|\.new|,v|~|\.dpkg-.*|\.rrd|\.meta|\.xml)"
)
_TOKEN = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s="'\\])+""", re.DOTALL)
_SOURCE = re.compile(
    r"snmp://(?P<community>.*)@(?P<host>[^:/]+)(?P<session>[^/]*)/(?P<oid>[\w.-]+)\.(?P<index>\d+)"
)
_KEYS = {
    "ifdescr": "descr",
    "1.3.6.1.2.1.2.2.1.2": "descr",
    "ifname": "name",
    "1.3.6.1.2.1.31.1.1.1.1": "name",
    "ifalias": "alias",
    "1.3.6.1.2.1.31.1.1.1.18": "alias",
}

Tags = dict[str, str]
Dictionaries = dict[tuple[str, str], Tags]


def read_entries(root: Path, data_dir: Path | None) -> list[SourceEntry]:
    target_entries = []
    for name, dictionaries, tags in _iter_targets(root, root, {}, 0):
        directory, _, target_name = name.rpartition("/")
        automatic = {
            "auto-base": str(root.resolve()),
            "auto-target-path": directory,
            "auto-target-name": target_name,
            "auto-root": re.sub("[^/]+", "..", directory),
        }
        if not {"mtargets", "targets"} & tags.keys():  # those are views, which have no file
            target_entries += _build_instance_entries(
                name, dictionaries, tags | automatic, data_dir
            )
    if not target_entries:
        raise InputError(f"{root} has no Cricket targets.")
    directories = (
        {data_dir}
        if data_dir
        else {file.path.parent for entry in target_entries for file in entry.files}
    )
    return target_entries + build_unlisted_entries(sorted(directories), target_entries)


def _iter_targets(
    root: Path, directory: Path, inherited: Dictionaries, depth: int
) -> Iterator[tuple[str, Dictionaries, Tags]]:
    if depth > _MAX_DEPTH:
        raise InputError(f"{directory} is over {_MAX_DEPTH} directories deep.")
    children = [
        child for child in sorted(directory.iterdir()) if not _SKIPPED.fullmatch(child.name)
    ]
    files = sorted(
        (child for child in children if child.is_file()), key=lambda child: child.name != "Defaults"
    )
    dictionaries = dict(inherited)
    targets = []
    later_defaults = Tags()
    has_started = False
    for kind, name, tags in (chunk for path in files for chunk in _iter_chunks(path)):
        if kind == "target" and name != _DEFAULT:
            targets.append((name, later_defaults | tags))
        elif kind == "target" and has_started:  # it applies only to the targets after it
            later_defaults |= tags
        else:
            dictionaries[kind, name] = dictionaries.get((kind, name), {}) | tags
        has_started = True
    target_path = "/".join(("", *directory.relative_to(root).parts))
    for name, tags in targets:
        yield (
            f"{target_path}/{name}",
            dictionaries,
            _lookup_tags(dictionaries, "target", _DEFAULT, tags),
        )
    for child in children:
        if child.is_dir():
            yield from _iter_targets(root, child, dictionaries, depth + 1)


def _iter_chunks(path: Path) -> Iterator[tuple[str, str, Tags]]:
    text = read_text(path, max_bytes=MAX_PORT_LIST_BYTES, allow_empty=True)
    lines = [line for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    for chunk in re.split(r"\n(?=\S)", "\n".join(lines)):
        kind, *tokens = [_unquote_token(token) for token in _TOKEN.findall(chunk)] or [""]
        kind = kind.lower()
        if kind not in _USED_DICTIONARIES or not tokens:
            continue
        name = "" if kind == "oid" else tokens.pop(0).lower()
        if len(tokens) % 2:
            raise InputError(f"In {path}, a tag of {kind} {name} has no value, or needs quotes.")
        yield (
            kind,
            name,
            {key.lower(): value for key, value in zip(tokens[::2], tokens[1::2], strict=True)},
        )


def _unquote_token(token: str) -> str:
    return re.sub(
        r"""\\(.)|"((?:\\.|[^"\\])*)"|'([^']*)'""",
        lambda match: "".join(match.groups("")),
        token,
        flags=re.DOTALL,
    )


def _lookup_tags(
    dictionaries: Dictionaries, kind: str, name: str, overrides: Tags | None = None
) -> Tags:
    tags = dictionaries.get((kind, _DEFAULT), {}) | dictionaries.get((kind, name.lower()), {})
    return {key: value for key, value in (tags | (overrides or {})).items() if value != "undef"}


def _expand_tags(text: str, tags: Tags) -> str:
    for _ in range(_MAX_EXPANSIONS):
        before = text
        text = re.sub(r"%([^\s%]+)%", lambda match: tags.get(match[1].lower(), match[0]), text)
        if text == before:
            return text
        if len(text) > _MAX_CHARACTERS:
            break
    raise InputError("One of its tags refers to itself.")


def _build_instance_entries(
    name: str, dictionaries: Dictionaries, tags: Tags, data_dir: Path | None
) -> list[SourceEntry]:
    try:
        instance = _expand_tags(tags.get("inst", ""), tags).strip()
        if mapped := re.fullmatch(r"map\((.+)\)", instance):
            rule = _lookup_tags(dictionaries, "map", mapped[1].strip())
            key = _resolve_map_key(dictionaries, rule, tags)
            return [_build_entry(name, dictionaries, tags | {"inst": "0"}, data_dir, key)]
        numbers = _parse_instances(instance)
        labels = re.findall(r"""['"]([^'"]*)['"]""", tags.get("inst-names", ""))
        labels += [""] * len(numbers)
        return [
            _build_entry(
                f"{name}:{number}" if len(numbers) > 1 else name,
                dictionaries,
                tags | {"inst": number, "inst-name": label},
                data_dir,
                None,
            )
            for number, label in zip(numbers, labels, strict=False)
        ]
    except InputError as error:
        return [SourceEntry(name.lstrip("/"), problem=str(error))]


def _parse_instances(instance: str) -> list[str]:
    numbers: list[str] = []
    for part in re.sub(r"""[()'"\s]""", "", instance).split(","):
        if span := re.fullmatch(r"(\d{1,10})\.\.(\d{1,10})", part):
            numbers += map(str, range(int(span[1]), int(span[2]) + 1)[: _MAX_INSTANCES + 1])
        elif re.fullmatch(r"[\d.]*", part):
            numbers.append(part)
        else:
            raise InputError("Its inst is not a number, a list of them or a map.")
        if len(numbers) > _MAX_INSTANCES:
            raise InputError(f"It has over {_MAX_INSTANCES:,} instances.")
    return numbers


def _resolve_map_key(dictionaries: Dictionaries, rule: Tags, tags: Tags) -> tuple[str, str]:
    column = rule.get("base-oid", "").lower()
    key_type = _KEYS.get(dictionaries.get(("oid", ""), {}).get(column, column).lstrip("."))
    if not key_type:
        raise InputError("It is not mapped by an interface's name, description or alias.")
    value = _expand_tags(rule.get("match", ""), tags)
    pattern = re.fullmatch(r"/\^?(.*?)\$?/", value)
    return key_type, pattern[1].replace("\\", "") if pattern else value


def _build_entry(
    name: str,
    dictionaries: Dictionaries,
    tags: Tags,
    data_dir: Path | None,
    key: tuple[str, str] | None,
) -> SourceEntry:
    stem = strip_suffixes(Path(_expand_tags(tags.get("rrd-datafile", "") or name, tags)))
    if data_dir:
        stem = data_dir / tags["auto-target-path"].lstrip("/") / stem.name
    path = find_file(stem)
    counters = list[str | None]()
    agents = set()
    target_type = _expand_tags(tags.get("target-type", ""), tags)
    source_names = _lookup_tags(dictionaries, "targettype", target_type).get("ds", "")
    for source in filter(None, map(str.strip, source_names.split(","))):
        source_tags = _lookup_tags(dictionaries, "datasource", source)
        match = _SOURCE.fullmatch(_expand_tags(source_tags.get("ds-source", ""), tags))
        counter = None
        if match and source_tags.get("rrd-ds-type", "DERIVE").upper() in ("COUNTER", "DERIVE"):
            oids = dictionaries.get(("oid", ""), {})
            if counter := find_counter(oids.get(match["oid"].lower(), match["oid"])):
                agents.add(
                    (
                        build_host(match["host"], match["community"], match["session"]),
                        match["index"],
                    )
                )
        counters.append(counter)
    entry = SourceEntry(name.lstrip("/"), [HistoryFile(path, counters)] if path else [])
    if len(agents) != 1:
        entry.problem = "It does not count one interface's traffic, packets, discards or errors."
        return entry
    ((host, index),) = agents
    key_type, value = key or ("ifindex", index)
    alias = _expand_tags(tags.get("short-desc", ""), tags)
    entry.members = [Selector.from_keys(host, key_type, {"alias": alias, key_type: value})]
    entry.problem = "" if path else f"There is no {stem}.rrd or .xml; see --data."
    return entry
