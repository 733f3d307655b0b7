"""The top groups of any groupings, from every matching row."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flows.query.keys import GroupKeys
from flows.query.measures import ORDERS, Measures
from flows.query.results import TopResult, rank_rows
from flows.query.scans import NO_EDGES, Pieces, iter_pieces
from flows.query.timeline import Timeline
from flows.query.top_search import TopSearch
from flows.records import Column

if TYPE_CHECKING:
    from flows.query.queries import FlowQuery

_MAX_RETAINED_PIECES = 150_000
_MAX_TIMELINE_ROWS = 20


class _RetainedPieces:
    """The pieces of a small result, so that its chart needs no second scan."""

    def __init__(self) -> None:
        self.parts: list[tuple[list[Column], Column, Measures]] | None = []
        self._piece_count = 0

    def add_pieces(self, keys: list[Column], pieces: Pieces) -> None:
        self._piece_count += len(pieces.cells)
        if self.parts is not None and self._piece_count <= _MAX_RETAINED_PIECES:
            self.parts.append((keys, pieces.cells.copy(), pieces.measures.copy()))
        else:
            self.parts = None


def query_top_groups(
    flows: FlowQuery,
    groupings: Sequence[Sequence[str]],
    limit: int,
    order: str,
    edges_ms: NDArray[np.int64],
) -> list[TopResult]:
    """The first result may have a timeline for the cells that `edges_ms` separate."""
    key_lists = [flows.build_keys(by) for by in groupings]
    needs = frozenset().union(*(keys.required_columns for keys in key_lists))
    plan = flows.plan_reads(needs)
    if len(edges_ms) and plan != flows.plan_reads(needs, edges_ms):
        edges_ms = NO_EDGES
    columns = {alias: sql for keys in key_lists for alias, sql in keys.selected_columns.items()}
    selections = [(read, list(columns.values())) for read in plan.reads]
    retained = _RetainedPieces()
    totals = Timeline(flows.build_keys(()), [], edges_ms)
    with ExitStack() as stack:
        temp_directory = flows.engine.store.temp_dir
        searches: dict[GroupKeys, TopSearch] = {
            keys: stack.enter_context(
                closing(TopSearch(keys.dtypes, limit, ORDERS[order], temp_directory))
            )
            for keys in key_lists
        }
        is_first_pass = True
        while pending := [keys for keys, search in searches.items() if not search.result]:
            for pieces in iter_pieces(
                flows.engine, flows.scales, selections, flows.exclusions, edges_ms
            ):
                if is_first_pass:
                    totals.add_to_rest(pieces)
                for keys in filter(lambda keys: keys.by, pending):
                    encoded_keys = keys.encode_pieces(pieces)
                    searches[keys].add_rows(encoded_keys, pieces.measures)
                    if is_first_pass and len(edges_ms) and keys is key_lists[0]:
                        retained.add_pieces(encoded_keys, pieces)
            for keys in pending:
                searches[keys].finish_pass()
            is_first_pass = False
    tops = [
        TopResult(
            keys.by,
            totals.get_total(),
            rank_rows(keys.by, keys.decode_keys(groups.keys), groups.sums, order),
            plan.is_rolled_up,
        )
        for keys, search in searches.items()
        if (groups := search.result)
    ]
    if retained.parts:
        raw_keys = [row.raw_key for row in tops[0].rows[:_MAX_TIMELINE_ROWS]]
        timeline = Timeline(key_lists[0], raw_keys, edges_ms)
        for part in retained.parts:
            timeline.add_rows(*part)
        tops[0] = replace(tops[0], timeline=timeline)
    return tops
