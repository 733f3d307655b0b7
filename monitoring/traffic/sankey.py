"""Lays out a table's rows as a Sankey diagram, with one column of nodes per field."""

from itertools import pairwise
from typing import NamedTuple

from monitoring.graphs.charts.spec import BAND_COLOUR_COUNT
from monitoring.traffic.tables import FlowTable, TableCell, TableRow

WIDTH = 1200
HEIGHT = 480
NODE_WIDTH = 12
_LABEL_MARGIN = 5
_MIN_LINK_THICKNESS = 0.6
_GAP = 16  # a line of text, so that thin nodes' labels do not overlap


class SankeyNode(NamedTuple):
    cell: TableCell
    x: float
    y: float
    height: float
    bytes: int
    is_unscaled: bool
    label_x: float
    label_y: float
    is_last: bool


class SankeyLink(NamedTuple):
    path: str
    colour: int
    row: TableRow


class Sankey(NamedTuple):
    width: int
    height: int
    nodes: list[SankeyNode]
    links: list[SankeyLink]


def build_sankey(table: FlowTable) -> Sankey:
    """`table` must have at least two fields."""
    rows = [row for row in table.rows if row.totals.bytes]
    columns = [_group_rows(rows, column) for column in range(len(table.headings))]
    scale = HEIGHT / (sum(row.totals.bytes for row in rows) or 1)
    max_node_count = max(map(len, columns))
    nodes = []
    points: list[list[tuple[float, float]]] = [[] for _ in rows]  # each row's top, by column
    for column, groups in enumerate(columns):
        x = (WIDTH - NODE_WIDTH) * column / (len(columns) - 1)
        y = _GAP * (1 + max_node_count - len(groups)) / 2
        is_last = column == len(columns) - 1
        label_x = x - _LABEL_MARGIN if is_last else x + NODE_WIDTH + _LABEL_MARGIN
        for indexes in groups:
            top = y
            for index in indexes:
                points[index].append((x, y))
                y += rows[index].totals.bytes * scale
            node = SankeyNode(
                cell=rows[indexes[0]].cells[column],
                x=round(x, 1),
                y=round(top, 1),
                height=round(max(y - top, 1), 1),
                bytes=sum(rows[index].totals.bytes for index in indexes),
                is_unscaled=any(rows[index].totals.is_unscaled for index in indexes),
                label_x=round(label_x, 1),
                label_y=round((top + y) / 2, 1),
                is_last=is_last,
            )
            nodes.append(node)
            y += _GAP
    colours = {
        index: min(rank, BAND_COLOUR_COUNT)
        for rank, indexes in enumerate(columns[0])
        for index in indexes
    }
    links = [
        SankeyLink(_format_path(points[index], row.totals.bytes * scale), colours[index], row)
        for index, row in enumerate(rows)
    ]
    return Sankey(WIDTH, HEIGHT + _GAP * max_node_count, nodes, links)


def _group_rows(rows: list[TableRow], column: int) -> list[list[int]]:
    """Return the row indexes for each value in `column`, the value with the most bytes first."""
    groups: dict[object, list[int]] = {}
    for index, row in enumerate(rows):
        groups.setdefault(row.cells[column].label, []).append(index)
    return sorted(
        groups.values(), key=lambda indexes: -sum(rows[index].totals.bytes for index in indexes)
    )


def _format_path(points: list[tuple[float, float]], thickness: float) -> str:
    pieces = []
    thickness = max(thickness, _MIN_LINK_THICKNESS)
    for (left, y0), (x1, y1) in pairwise(points):
        x0 = left + NODE_WIDTH
        middle = (x0 + x1) / 2
        z0 = y0 + thickness
        z1 = y1 + thickness
        pieces.append(
            f"M{x0:.1f},{y0:.1f}C{middle:.1f},{y0:.1f} {middle:.1f},{y1:.1f} {x1:.1f},{y1:.1f}"
            f"V{z1:.1f}C{middle:.1f},{z1:.1f} {middle:.1f},{z0:.1f} {x0:.1f},{z0:.1f}Z"
        )
    return "".join(pieces)
