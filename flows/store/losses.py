"""The time ranges whose flows were lost to a damaged file, so that queries can report them."""

from typing import NamedTuple

from flows.store.catalog import Catalog


class Loss(NamedTuple):
    file: str  # relative to the store's directory
    start_ms: int
    end_ms: int
    record_count: int | None = None  # of a segment
    frame_count: int | None = None  # of the spool; a lower bound
    has_rollups: bool = False  # totals are complete; only individual records are missing


_COLUMNS = "file, start_ms, end_ms, record_count, frame_count, has_rollups"


def add_loss(catalog: Catalog, loss: Loss) -> None:
    catalog.execute_sql(
        f"INSERT INTO losses ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)",
        loss.file,
        loss.start_ms,
        loss.end_ms,
        loss.record_count,
        loss.frame_count,
        loss.has_rollups,
    )


def list_losses(catalog: Catalog, start_ms: int, end_ms: int) -> list[Loss]:
    return _select_losses(catalog, "end_ms >= ? AND start_ms < ?", start_ms, end_ms)


def list_losses_since(catalog: Catalog, store_time: float) -> list[Loss]:
    return _select_losses(catalog, "detected_at IS NULL OR detected_at >= ?", store_time)


def expire_losses(catalog: Catalog, now: float, retention_s: float) -> None:
    """Also set `detected_at` of new losses, since the queries that add them have no store clock."""
    catalog.execute_sql("UPDATE losses SET detected_at = ? WHERE detected_at IS NULL", now)
    catalog.execute_sql("DELETE FROM losses WHERE detected_at < ?", now - retention_s)


def _select_losses(catalog: Catalog, condition: str, *values: object) -> list[Loss]:
    rows = catalog.execute_sql(
        f"SELECT {_COLUMNS} FROM losses WHERE {condition} ORDER BY rowid", *values
    )
    return [
        Loss(file, start_ms, end_ms, record_count, frame_count, bool(has_rollups))
        for file, start_ms, end_ms, record_count, frame_count, has_rollups in rows
    ]
