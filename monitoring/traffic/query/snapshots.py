"""Caches a page's results for its download links.

Flows arrive up to an active timeout after their packets, so a recent range gives higher figures
each time that it is queried. The decoder deletes a snapshot after an hour, like any temporary file.
"""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
from django.http import QueryDict

from collectors.store.layout import HOUR_S
from monitoring.core import runtime
from monitoring.core.page_range import PageRange
from monitoring.traffic.query.request import FlowRequest

# No flow arrives later than this: data waits two hours for its template.
_MAX_ARRIVAL_DELAY_S = 3 * HOUR_S
_SNAPSHOT_ID = re.compile(r"[0-9a-f]{32}")


def build_export_query(
    flow_request: FlowRequest, results: dict[str, Any], query: QueryDict, page_range: PageRange
) -> str:
    """Return `query` with an absolute range, and with the ID of a new snapshot of `results`."""
    pinned_query = query.copy()
    series = flow_request.series
    samples_until = series.find_samples_until(flow_request.window.end) if series else None
    range_query = replace(page_range, window=flow_request.window).build_export_query(samples_until)
    for name, values in QueryDict(range_query).lists():
        pinned_query.setlist(name, values)
    if flow_request.window.end > flow_request.readers.now - _MAX_ARRIVAL_DELAY_S:
        content = orjson.dumps(
            {"parameters": _serialize_parameters(flow_request), "results": results}
        )
        snapshot_id = hashlib.blake2b(content, digest_size=16).hexdigest()
        # On a full disk the page is still drawn, and its links pin only the range.
        with suppress(OSError):
            _get_path(snapshot_id).write_bytes(content)
            pinned_query["snapshot"] = snapshot_id
    return pinned_query.urlencode()


def load_snapshot(flow_request: FlowRequest, snapshot_id: str) -> dict[str, Any]:
    """Return the cached results, or {} if they have expired or are of another query."""
    if not _SNAPSHOT_ID.fullmatch(snapshot_id):
        return {}
    try:
        snapshot = orjson.loads(_get_path(snapshot_id).read_bytes())
    except FileNotFoundError, orjson.JSONDecodeError:
        return {}
    return (
        snapshot["results"] if snapshot["parameters"] == _serialize_parameters(flow_request) else {}
    )


def _get_path(snapshot_id: str) -> Path:
    return runtime.get_flow_store().temp_dir / f"snapshot-{snapshot_id}.json"


def _serialize_parameters(flow_request: FlowRequest) -> dict[str, Any]:
    return {
        "window": [flow_request.window.start, flow_request.window.end],
        "filter": flow_request.filter,
        "by": flow_request.by,
        "order": flow_request.order,
        "limit": flow_request.limit,
        "link": flow_request.series.link.pk if flow_request.series else None,
        "direction": flow_request.direction,
        "rollups": flow_request.prefers_rollups,
        "unscaled": flow_request.as_exported,
        "duplicates": flow_request.includes_duplicates,
    }
