"""Reads a command's or a URL's output, and compares it with what a release gave.

`python -m tests.formats.recorded_output` records the cases whose value is null in EXPECTED_FILE.
"""

import csv
import io
import json
import math
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.formats.restored_site import DIRECTORY, FULL_BACKUP, RestoredSite

EXPECTED_FILE = DIRECTORY / "1-full.expected.json"


def read_document(site, source):
    """`source` is a command line, or the URL of JSON or CSV."""
    if not source.startswith("/"):
        return site.run_json(source)
    response = site.fetch_url(source)
    if "csv" in response.content_type:
        return parse_csv(response.text)
    return json.loads(response.body)


def read_case(site, case):
    """`case` is `SOURCE`, or `SOURCE | KEY KEY.SUBKEY ...` for only those keys."""
    source, _, key_paths = case.partition(" | ")
    return _select_keys(read_document(site, source), key_paths.split())


def parse_csv(text):
    rows = csv.DictReader(io.StringIO(text))
    return [{heading: _parse_cell(cell) for heading, cell in row.items()} for row in rows]


def find_differences(expected, actual, path="$"):
    """Yields each value of `expected` that `actual` lacks or has changed. New keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(*pair, f"{path}[{index}]")
    elif not _is_equal(expected, actual):
        yield f"{path}: expected {expected!r}, got {actual!r}"


def _is_equal(expected, actual):
    if {type(expected), type(actual)} <= {int, float}:
        return math.isclose(expected, actual, rel_tol=1e-10)
    return type(expected) is type(actual) and expected == actual


def _parse_cell(cell):
    with suppress(ValueError):
        return float(cell)
    return cell


def _select_keys(document, key_paths):
    if isinstance(document, list):
        return [_select_keys(element, key_paths) for element in document]
    if not key_paths or not isinstance(document, dict):
        return document
    subpaths_by_key = {}
    for key_path in key_paths:
        key, _, subpath = key_path.partition(".")
        subpaths_by_key.setdefault(key, []).extend([subpath] if subpath else [])
    return {
        key: _select_keys(document[key], subpaths)
        for key, subpaths in subpaths_by_key.items()
        if key in document
    }


def _round_float(text):
    value = float(f"{float(text):.12g}")
    return int(value) if value.is_integer() else value


def record_missing_cases():
    cases = json.loads(EXPECTED_FILE.read_text())
    with tempfile.TemporaryDirectory() as directory, RestoredSite(Path(directory)) as site:
        site.restore_backup(FULL_BACKUP)
        for case in [case for case, expected in cases.items() if expected is None]:
            cases[case] = json.loads(json.dumps(read_case(site, case)), parse_float=_round_float)
    entries = (
        f"{json.dumps(case)}:\n  {json.dumps(expected, separators=(',', ':'), ensure_ascii=False)}"
        for case, expected in cases.items()
    )
    EXPECTED_FILE.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    record_missing_cases()
