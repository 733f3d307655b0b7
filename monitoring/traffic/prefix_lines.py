"""Parses a prefix and its name from one line of a list that has no header."""

import csv
import re
from typing import NamedTuple

from flows.addresses import Network
from monitoring.core.csv_cells import SEPARATORS
from monitoring.core.csv_reader import NULL_VALUES
from monitoring.traffic import prefix_syntax as syntax
from monitoring.traffic.prefix_syntax import ADDRESS, MASK, PrefixError

_MAX_LINE_LENGTH = 4000
_START = r"(?<![\w.:/])"
_END = r"(?![\w./*]|:\S)"
# In order of preference, so that an address in a name is not taken for the prefix.
_PREFIX_PATTERNS = [
    re.compile(f"{_START}(?:{pattern}){_END}")
    for pattern in (
        rf"{ADDRESS} */ *[0-9.]+",
        rf"{ADDRESS}{syntax.RANGE_SEPARATOR}(?:{ADDRESS}|(?<=-)[0-9]{{1,3}})",
        rf"(?!255\.|0\.0\.[0-9]+\.255)(?![0-9]{{1,2}}:[0-9]{{2}}:[0-9]{{2}}{_END}){ADDRESS}",
        f"{syntax.ABBREVIATED}|{syntax.WILDCARD_OCTETS}",
    )
]
_FOLLOWING_MASK = re.compile(
    rf'(?:"? *[{SEPARATORS}] *"?| +)(?:(?:net)?mask +|/)?({MASK})(?![\w./-])"?'
)
_DATE = re.compile(r"\b\d\d?[./]\d\d?[./]\d{4}\b|\b\d{1,4}[/-]\d\d?[/-]\d\d?\b")
_MALFORMED_PREFIX = re.compile(r"(?<![\w.])\d+\.\d+\.|\.\d+\.\d+\.|^\d+\.\d|[\d:]/\d|::")
# What IPAM exports and spreadsheets have beside a name: a number, date, address, VLAN or status.
_ATTRIBUTE = re.compile(
    rf"[\d .,:/%T+-]+|{ADDRESS}|vlan ?\d+|active|reserved|container|deprecated|global"
    r"|(?:ipv6)?network|true|false|yes|no",
    re.IGNORECASE,
)
_HEADER_HINT = "Add a header with the columns prefix and name, and perhaps length"


class PrefixLine(NamedTuple):
    prefixes: list[Network]
    name: str
    has_other_cells: bool = False


def parse_line(line: str, *, has_header: bool) -> PrefixLine | None:
    """Return None for a title or a comment. Raise PrefixError if `line` is ambiguous."""
    if len(line) > _MAX_LINE_LENGTH:
        raise PrefixError(f"it has over {_MAX_LINE_LENGTH:,} characters")
    match = next(filter(None, (pattern.search(line) for pattern in _PREFIX_PATTERNS)), None)
    # "#1 Hall,10.1.0.0/16" is an entry; "# text" and "#10.1.0.0/16 Old" are comments.
    if re.match(r"#+(?:\s|$)", line) or (match and re.fullmatch("#+", line[: match.start()])):
        return None
    if not match:
        if _MALFORMED_PREFIX.search(_DATE.sub("", line)):
            raise PrefixError(f"{line[:60]!r} has no complete prefix, like 192.0.2.0/24")
        return None
    before, after = line[: match.start()], line[match.end() :]
    is_bare = re.fullmatch(ADDRESS, match[0]) is not None
    mask, after = _extract_mask(after, is_bare=is_bare, max_length=128 if ":" in match[0] else 32)
    if before.endswith('"'):
        before, after = before[:-1], after.removeprefix('"')
    leading_cells = _split_cells(before, before.rstrip(" ")[-1:])
    trailing_cells = _split_cells(after, after.lstrip(" ")[:1])
    cells = leading_cells + trailing_cells
    prefixes = _parse_prefix_cells(match[0], mask, cells if is_bare else [])
    if not after.lstrip().startswith('"') and any(map(_PREFIX_PATTERNS[0].match, cells)):
        raise PrefixError("it has two prefixes. List one on each line")
    # Without a header, the name is by convention the cell after the prefix.
    name = _select_name(
        cells, [] if has_header or _list_texts(leading_cells) else trailing_cells[:1]
    )
    if name.lower() == "active" and after[:1] != " ":
        raise PrefixError(f"{name!r} is a status, and there is no name")
    if after.startswith(f",{name}, "):
        raise PrefixError(f"the name may continue after {name[:60]!r}. Put it in double quotes")
    return PrefixLine(prefixes, name, len(cells) > 1)


def _extract_mask(text: str, *, is_bare: bool, max_length: int) -> tuple[str, str]:
    """Return the mask, length or end address at the start of `text`, or "", and the rest."""
    if match := _FOLLOWING_MASK.match(text):
        is_address = re.fullmatch(syntax.IPV4, match[1])
        if syntax.is_dotted_mask(match[1]) or (
            is_bare and (is_address or float(match[1]) <= max_length)
        ):
            return match[1], text[match.end() :]
    return "", text


def _parse_prefix_cells(text: str, mask: str, cells: list[str]) -> list[Network]:
    """`cells` are the line's other cells, if `text` is an address without a length."""
    mask = next(filter(syntax.is_dotted_mask, cells), mask)
    if re.fullmatch(syntax.IPV4, mask) and not syntax.is_dotted_mask(mask):
        prefixes = syntax.parse_range(text, mask)
        if len(prefixes) > 1 or prefixes[0].num_addresses <= 2:
            raise PrefixError(f"{mask} may be a gateway. Write a range as {text}-{mask}")
        return prefixes
    prefixes = syntax.parse_prefixes(text, mask)
    for length in (int(cell) for cell in cells if not mask and re.fullmatch("[0-9]{1,3}", cell)):
        host_bits = prefixes[0].max_prefixlen - length
        if host_bits > 0 and int(prefixes[0].network_address) % 2**host_bits == 0:
            raise PrefixError(f"{length} may be the length of {text}. {_HEADER_HINT}")
    return prefixes


def _list_texts(cells: list[str]) -> list[str]:
    return list(dict.fromkeys(cell for cell in cells if not _ATTRIBUTE.fullmatch(cell)))


def _select_name(cells: list[str], preferred_cells: list[str]) -> str:
    """Return the text in `preferred_cells`, or the only text, or the only cell."""
    texts = _list_texts(preferred_cells) or _list_texts(cells) or cells or [""]
    if len(texts) > 1:
        raise PrefixError(f"{texts[0][:60]!r} or {texts[1][:60]!r} may be the name. {_HEADER_HINT}")
    return texts[0]


def _split_cells(text: str, adjacent_character: str) -> list[str]:
    """Split `text` only at the separator next to the prefix, so a name may contain the others."""
    is_separated = bool(adjacent_character) and adjacent_character in SEPARATORS
    if not is_separated:  # as in "Physics: 10.1.0.0/16" or "10.1.0.0/16 = Physics"
        text = re.sub(r"^(?::| *[=#\N{EN DASH}-]) | ?[:=] *$| [\N{EN DASH}-] +$", "", text)
    if text.count('"') % 2 and re.search(rf'(?:^|[{SEPARATORS}]) *"[^"]*$', text):
        raise PrefixError("a quote is never closed")
    separator = adjacent_character if is_separated else "\t"
    cells = next(csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return [name for cell in cells if (name := " ".join(cell.split())) and name not in NULL_VALUES]
