"""Runs DuckDB queries with time and memory limits, at the lowest CPU priority."""

import os
import shutil
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import batched, count, islice
from typing import Any, NamedTuple

import duckdb
import numpy as np
import orjson
import pyarrow as pa

from flows.errors import OUT_OF_MEMORY, FlowError, LimitError
from flows.query.sql import Sql
from flows.records import Records
from flows.store.quarantine import quarantine_damaged_files
from flows.store.store import FlowStore

_NICENESS = 19
_MAX_CONCURRENT_QUERIES = 3
_MAX_LOOKUP_TABLES = 16
_BATCH_ROWS = 32_768
_MAX_SPILL_BYTES = 4 << 30
# A query over more files would fill the footer cache by itself.
_MAX_CACHED_FILES = 200
_FOOTER_BYTES_QUERY = "SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'OBJECT_CACHE'"

_Caller = Callable[[Callable[[], Any]], Any]


class QueryLimits(NamedTuple):
    timeout_s: float = 30
    memory_bytes: int = 256 << 20  # for all the queries of one process
    footer_bytes: int = 5 << 20  # as DuckDB counts them; they take about seven times as much


class Engine:
    def __init__(self, store: FlowStore, limits: QueryLimits) -> None:
        self.store = store
        self.limits = limits
        # Linux has a priority for each thread, and DuckDB's own threads inherit it.
        self._threads = ThreadPoolExecutor(
            _MAX_CONCURRENT_QUERIES, initializer=os.nice, initargs=(_NICENESS,)
        )
        self._database = self._threads.submit(self._open_database).result()
        self._lookups: OrderedDict[tuple[str, str], str] = OrderedDict()
        self._lock = threading.Lock()
        self._table_numbers = count()

    def _open_database(self) -> duckdb.DuckDBPyConnection:
        temp_directory = self.store.temp_dir / uuid.uuid4().hex  # DuckDB creates it if it spills
        spill_bytes = min(_MAX_SPILL_BYTES, shutil.disk_usage(self.store.directory).free // 8)
        database = duckdb.connect(
            config={
                "memory_limit": f"{self.limits.memory_bytes}B",
                "temp_directory": str(temp_directory),
                "max_temp_directory_size": f"{spill_bytes}B",
                "preserve_insertion_order": False,
                # The files are local, and the kernel caches them.
                "async_threads": 0,
                "enable_external_file_cache": False,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
            }
        )
        database.execute("SET GLOBAL parquet_metadata_cache = true")
        # The joins are written in their best order, and these optimizers cost more than they save.
        database.execute("SET GLOBAL disabled_optimizers = 'join_order,statistics_propagation'")
        database.execute("SET GLOBAL disable_parquet_prefetching = true")
        return database

    def get_lookup_table(self, columns: dict[str, str], rows: Sequence[Sequence[object]]) -> str:
        """Return the name of a cached table with `rows`. `columns` maps names to SQL types."""
        content = orjson.dumps([dict(zip(columns, row, strict=True)) for row in rows])
        key = content.decode(), orjson.dumps([columns]).decode()
        with self._lock:
            if key not in self._lookups:
                name = f"lookup_{next(self._table_numbers)}"
                self._create_table(name, key)
                self._lookups[key] = name
                if len(self._lookups) > _MAX_LOOKUP_TABLES:
                    self._database.execute(f"DROP TABLE {self._lookups.popitem(last=False)[1]}")
            self._lookups.move_to_end(key)
            return self._lookups[key]

    def _create_table(self, name: str, content_and_structure: tuple[str, str]) -> None:
        self._database.execute(
            f"CREATE TABLE {name} AS SELECT unnest(from_json(?, ?), recursive := true)",
            content_and_structure,
        )

    def _open_cursor(self) -> duckdb.DuckDBPyConnection:
        """Reopen the database if its footer cache is too large: DuckDB never evicts an entry."""
        with self._lock:
            if (
                self._database.execute(_FOOTER_BYTES_QUERY).fetchall()[0][0]
                > self.limits.footer_bytes
            ):
                self._database = self._threads.submit(self._open_database).result()
                for key, name in self._lookups.items():
                    self._create_table(name, key)
            return self._database.cursor()

    def fetch_rows(self, query: Sql) -> list[tuple[Any, ...]]:
        with self._run_query(query) as (cursor, call):
            return list(call(lambda: cursor.execute(query.text, query.values).fetchall()))

    def fetch_columns(self, query: Sql) -> dict[str, Any]:
        with self._run_query(query) as (cursor, call):
            return dict(call(lambda: cursor.execute(query.text, query.values).fetchnumpy()))

    def iter_batches(self, query: Sql) -> Iterator[Records]:
        """Stream a result of numbers. The caller's time counts towards the timeout.

        A null is 0, and a batch that has any in column `x` marks them in a column `x_is_null`.
        """
        with (
            self._run_query(query) as (cursor, call),
            closing(_read_batches(cursor, query)) as batches,
        ):
            # Two at a time, so that a small result waits for the thread only once.
            while True:
                pair = call(lambda: list(islice(batches, 2)))
                yield from map(_convert_batch, pair)
                if len(pair) < 2:
                    return

    def iter_chunks[T](self, items: Iterable[T], size: int) -> Iterator[list[T]]:
        """Split work that takes a statement for each chunk, and apply the timeout to all of it."""
        deadline = time.monotonic() + self.limits.timeout_s
        for chunk in batched(items, size, strict=False):
            if time.monotonic() > deadline:
                raise self._build_timeout_error()
            yield list(chunk)

    def _build_timeout_error(self) -> LimitError:
        return LimitError(
            f"The query took over {self.limits.timeout_s:g} s, and was stopped. "
            "Shorten the range, or narrow the filter."
        )

    @contextmanager
    def _run_query(self, query: Sql) -> Iterator[tuple[duckdb.DuckDBPyConnection, _Caller]]:
        """Yield a cursor, and a function that runs its calls in a low-priority thread."""
        deadline = time.monotonic() + self.limits.timeout_s

        def call_in_thread(function: Callable[[], Any]) -> Any:
            future = self._threads.submit(function)
            with suppress(TimeoutError):
                if (timeout_s := deadline - time.monotonic()) > 0:
                    return future.result(timeout_s)
            while not (future.cancel() or future.done()):
                cursor.interrupt()
                threading.Event().wait(0.01)
            raise self._build_timeout_error()

        with self._open_cursor() as cursor:
            if len(query.files) > _MAX_CACHED_FILES:
                cursor.execute("SET SESSION parquet_metadata_cache = false")
            try:
                yield cursor, call_in_thread
            except duckdb.OutOfMemoryException:
                raise LimitError(OUT_OF_MEMORY) from None
            except duckdb.Error as error:
                # Bit rot does not change a file's signature, so the planner cannot detect it.
                if quarantine_damaged_files(self.store, query.files, force=True):
                    raise FlowError(
                        "A damaged flow file was quarantined. Run the query again."
                    ) from None
                if isinstance(error, duckdb.IOException | duckdb.InvalidInputException):
                    raise FlowError(f"A flow file cannot be read: {str(error)[:300]}") from None
                raise


def _read_batches(cursor: duckdb.DuckDBPyConnection, query: Sql) -> Generator[pa.RecordBatch]:
    try:
        with cursor.sql(query.text, params=query.values).to_arrow_reader(_BATCH_ROWS) as reader:
            yield from reader
    except OSError as error:  # Arrow's stream interface passes on only the text of an error
        is_out_of_memory = str(error).startswith("Out of Memory")
        error_type = duckdb.OutOfMemoryException if is_out_of_memory else duckdb.IOException
        raise error_type(str(error)) from None


def _convert_batch(batch: pa.RecordBatch) -> Records:
    """Use the buffers, since `to_numpy` would convert a column with nulls to floats."""
    columns = {}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        dtype = np.dtype(array.type.to_pandas_dtype())
        validity, content = array.buffers()
        columns[name] = np.frombuffer(content, dtype, len(array), array.offset * dtype.itemsize)
        if array.null_count:
            bits = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
            is_valid = bits.view(bool)[array.offset :][: len(array)]
            columns[name] = columns[name] * is_valid
            columns[f"{name}_is_null"] = ~is_valid
    return columns
