"""The transit interfaces: those that the ports, sources and destinations rollups keep.

Deduplication selects rows by interface. Keeping every interface would multiply the rows of these
rollups, so only the interfaces that can face another exporter are kept. Their list only grows,
and a segment's `transit_count` is its length when the segment's rollups were written.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from flows.records import Records
from flows.store.catalog import Catalog
from flows.store.streams import list_streams

INTERFACE_COLUMNS = ("in_if", "out_if")
# Replaces every ifIndex that is not kept. 0, which means unknown, is always kept.
OTHER_IFINDEX = 0xFFFFFFFF
_NOTE = "transit_interfaces"

# An exporter's address and an ifIndex, or None for all of its interfaces.
ExporterInterface = tuple[str, int | None]


def list_transit_interfaces(catalog: Catalog) -> list[ExporterInterface]:
    return [(exporter, ifindex) for exporter, ifindex in catalog.get_note(_NOTE, [])]


def add_transit_interfaces(catalog: Catalog, interfaces: Iterable[ExporterInterface]) -> None:
    with catalog.open_transaction():
        stored = list_transit_interfaces(catalog)
        if added := set(interfaces).difference(stored):
            catalog.set_note(_NOTE, [*stored, *sorted(added, key=str)])


def mask_interfaces(
    catalog: Catalog, interfaces: Sequence[ExporterInterface], records: Records
) -> Records:
    """Put OTHER_IFINDEX for each interface that is not listed. If none is, remove the columns."""
    if not interfaces:
        return {name: records[name] for name in records if name not in INTERFACE_COLUMNS}
    ifindexes = defaultdict(list)
    for exporter, ifindex in interfaces:
        ifindexes[exporter].append(ifindex)
    unmasked_streams = []
    transit_keys = []
    for record in list_streams(catalog):
        for ifindex in ifindexes[record.stream.exporter]:
            if ifindex is None:
                unmasked_streams.append(record.id)
            else:
                transit_keys.append(record.id << 32 | ifindex)
    is_unmasked = np.isin(records["stream"], unmasked_streams)
    stream_keys = records["stream"].astype(np.int64) << 32
    masked = dict(records)
    for name in INTERFACE_COLUMNS:
        column = records[name]
        is_retained = is_unmasked | (column == 0) | np.isin(stream_keys | column, transit_keys)
        masked[name] = np.where(is_retained, column, np.uint32(OTHER_IFINDEX))
    return masked
