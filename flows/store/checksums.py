"""A CRC-32 of each Parquet file, kept in the catalog.

DuckDB ignores Parquet's page checksums, and those do not cover the footer. To spare queries from
reading whole files, the catalog also has each file's stat signature as of its last verification.
"""

import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import orjson
from zlib_ng import zlib_ng

from flows.store.catalog import Catalog

# What a read returns for a bad sector, or for a failed file system checksum.
MEDIA_ERRORS = (errno.EIO, errno.EBADMSG, errno.EUCLEAN)
_CHUNK_BYTES = 1 << 20


class FileChecksum(NamedTuple):
    crc32: int
    signature: str


def read_signature(path: str) -> str | None:
    """Return a string that any write, replacement or copy changes, or None if `path` is missing."""
    try:
        return _format_signature(os.stat(path))  # noqa: PTH116 - on every query's path
    except FileNotFoundError:
        return None


def compute_checksum(path: Path) -> FileChecksum:
    with path.open("rb", buffering=0) as file:
        # Before the read, so that a concurrent write leaves the signature outdated.
        signature = _format_signature(os.fstat(file.fileno()))
        crc32 = 0
        while chunk := file.read(_CHUNK_BYTES):
            crc32 = zlib_ng.crc32(chunk, crc32)
    return FileChecksum(crc32, signature)


def register_file(catalog: Catalog, path: Path) -> None:
    """Save the checksum of a file that has just been written."""
    # A write within the same tick of the kernel's clock would otherwise keep the signature.
    stat = path.stat()
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns - 10**9))
    save_checksum(catalog, path.name, compute_checksum(path))


def save_checksum(catalog: Catalog, file: str, checksum: FileChecksum) -> None:
    catalog.execute_sql("REPLACE INTO checksums VALUES (?, ?, ?)", file, *checksum)


def load_checksums(catalog: Catalog, files: Iterable[str]) -> dict[str, FileChecksum]:
    """A format-1 file has none until it is first verified."""
    rows = catalog.execute_sql(
        "SELECT file, crc32, signature FROM checksums "
        "WHERE file IN (SELECT value FROM json_each(?))",
        orjson.dumps(list(files)).decode(),
    )
    return {file: FileChecksum(crc32, signature) for file, crc32, signature in rows}


def _format_signature(stat: os.stat_result) -> str:
    return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
