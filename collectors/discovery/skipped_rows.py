"""Reads with GET the rows that an agent leaves out of a walk."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from collectors import mibs
from collectors.discovery.tables import TableCache
from collectors.snmp.values import Column, Oid, Value

# Most missing values do not exist, such as a VLAN's CRC count, so a sample is requested first.
_SAMPLE_SIZE = 32
_V1_SAMPLE_SIZE = 2  # in v1, each value that does not exist costs a round trip
_MAX_GUESSED_IFINDEX = 4096
_MAX_SEARCH_ROUNDS = 64


async def find_skipped_interfaces(
    tables: TableCache, indexes: Collection[Oid], other_indexes: Collection[Oid], if_number: int
) -> Column:
    """Return the ifDescr of interfaces that are not in `indexes`.

    The candidates are `other_indexes`, 1 to `if_number`, and those next to a known interface.
    """
    descriptions: Column = {}
    requested = set(indexes)
    candidates = {*other_indexes, *_list_adjacent_indexes(indexes)}
    candidates |= {(ifindex,) for ifindex in range(1, min(if_number, _MAX_GUESSED_IFINDEX) + 1)}
    for _ in range(_MAX_SEARCH_ROUNDS):
        cells = [(mibs.IF_DESCR, index) for index in sorted(candidates - requested)]
        requested |= candidates
        rows = {
            index: value for (_, index), value in (await tables.fetch_cells(cells)).items() if value
        }
        if not rows:
            break
        descriptions |= rows
        candidates = set(_list_adjacent_indexes(rows))
    return descriptions


def _list_adjacent_indexes(indexes: Collection[Oid]) -> list[Oid]:
    return [
        (ifindex,)
        for (known_ifindex,) in indexes
        for ifindex in (known_ifindex - 1, known_ifindex + 1)
        if 0 < ifindex < 2**31
    ]


async def fill_skipped_values(
    tables: TableCache, table: Mapping[Oid, Column], if_types: Mapping[Oid, Value]
) -> None:
    """Add to the columns of `table` the values that GET returns for the indexes in `if_types`."""
    indexes_by_type = defaultdict(list)
    for index, if_type in if_types.items():
        indexes_by_type[if_type].append(index)
    sample_size = _V1_SAMPLE_SIZE if tables.is_v1 else _SAMPLE_SIZE
    sampled_cells = []
    missing_cells = []
    for column, rows in table.items():
        for indexes in indexes_by_type.values():
            cells = [(column, index) for index in indexes if rows.get(index) is None]
            is_unsupported = len(cells) == len(indexes)
            sample = cells[:: len(cells) // sample_size + 1] if is_unsupported else cells
            sampled_cells += sample
            missing_cells += cells
    values = await tables.fetch_cells(sampled_cells)
    if values:
        values |= await tables.fetch_cells(sorted({*missing_cells} - {*sampled_cells}))
    for (column, index), value in values.items():
        table[column][index] = value
