"""The time ranges in which each exporter sent to this server, and removal of an exporter."""

import numpy as np

from flows.records import Column
from flows.store.catalog import Catalog

# A longer interval without datagrams is recorded as a gap in reception.
MIN_GAP_S = 600
# Flows that ended this close to the end of a gap may have been exported after it.
_EXPORT_DELAY_S = 120
_REVISION_NOTE = "exporters_revision"
_SEEN_RANGES = (
    "SELECT address, counted ->> 'first_seen', counted ->> 'last_seen' "
    "FROM (SELECT address, CAST(counted AS TEXT) AS counted FROM exporters) WHERE address = ?"
)


def add_gap(catalog: Catalog, address: str, last_seen: float, arrived_at: float) -> None:
    if arrived_at > last_seen:
        catalog.execute_sql(
            "INSERT INTO exporter_gaps VALUES (?, ?, ?)", address, last_seen, arrived_at
        )
    else:  # the clock was set back, so a gap that ends in the future was its forward step
        catalog.execute_sql(
            "DELETE FROM exporter_gaps WHERE address = ? AND end > ?", address, arrived_at
        )


def mask_received(catalog: Catalog, address: str, ends: Column) -> Column:
    """Return which flows, by their `ends` in epoch seconds, `address` also sent to this server."""
    is_received = np.zeros(len(ends), bool)
    for _, first_seen, last_seen in catalog.execute_sql(
        f"{_SEEN_RANGES} AND counted ->> 'records' "
        "UNION ALL SELECT * FROM forgotten_exporters WHERE address = ?",
        address,
        address,
    ):
        if first_seen is not None:
            is_received |= (ends >= first_seen) & (ends <= last_seen)
    for start, end in catalog.execute_sql(
        "SELECT start, end FROM exporter_gaps WHERE address = ?", address
    ):
        is_received &= (ends <= start) | (ends >= end - _EXPORT_DELAY_S)
    return is_received


def delete_exporter(catalog: Catalog, address: str) -> None:
    """Delete its templates, stats and pending sets. Its streams remain: flows refer to them."""
    seen_range = catalog.execute_sql(
        f"{_SEEN_RANGES} AND counted ->> 'records'", address
    ).fetchone()
    catalog.execute_sql(
        "INSERT INTO forgotten_exporters VALUES (?, ?, ?)", *seen_range or (address, None, None)
    )
    catalog.execute_sql("DELETE FROM exporters WHERE address = ?", address)
    catalog.execute_sql("DELETE FROM held WHERE exporter = ?", address)


def forget_exporter(catalog: Catalog, address: str) -> None:
    """Delete an exporter from outside the decoder, which then reloads. Call it in a transaction."""
    refused = catalog.get_note("refused", {})
    refused.pop(address, None)
    catalog.set_note("refused", refused)
    delete_exporter(catalog, address)
    catalog.set_note(_REVISION_NOTE, get_revision(catalog) + 1)


def get_revision(catalog: Catalog) -> int:
    return int(catalog.get_note(_REVISION_NOTE, 0))


def list_forgotten_addresses(catalog: Catalog) -> set[str]:
    """The result includes exporters that have sent again since."""
    return {
        address for (address,) in catalog.execute_sql("SELECT address FROM forgotten_exporters")
    }
