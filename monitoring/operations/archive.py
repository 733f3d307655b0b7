"""The backup archive: a zstd-compressed tar file whose last member lists the others' CRCs."""

import io
import os
import shutil
import tarfile
from collections import deque
from collections.abc import Iterable, Iterator
from compression import zstd
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson
from zlib_ng import zlib_ng

from collectors.errors import InputError
from collectors.files import write_atomically

MANIFEST = "manifest.json"
_CHUNK_BYTES = 1 << 20
_READ_BYTES = 1 << 16  # tarfile copies the rest of this buffer at each read
_PREFETCHED_FILE_COUNT = 32
_MAX_WORKER_COUNT = 4
_COMPRESSION_LEVEL = 1  # the RRD writer is blocked while the series are compressed


class _ChecksumReader:
    def __init__(self, file: Any) -> None:
        self._file = file
        self.crc = 0

    def read(self, size: int = -1) -> bytes:
        chunk: bytes = self._file.read(size)
        self.crc = zlib_ng.crc32(chunk, self.crc)
        return chunk


class ArchiveWriter:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self.checksums: dict[str, int] = {}

    def add_file(self, path: Path, name: str) -> None:
        with path.open("rb") as file:
            file_stat = os.fstat(file.fileno())
            member = tarfile.TarInfo(name)
            member.size = file_stat.st_size
            member.mtime = int(file_stat.st_mtime)
            member.mode = 0o600
            reader = _ChecksumReader(file)
            self._tar.addfile(member, reader)
            # Left in the page cache, an RRD file would be written back in large blocks.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self.checksums[name] = reader.crc

    def add_manifest(self) -> None:
        content = orjson.dumps({"crc32": self.checksums})
        member = tarfile.TarInfo(MANIFEST)
        member.size = len(content)
        self._tar.addfile(member, io.BytesIO(content))


def prefetch_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield `paths`, while the kernel reads those that follow."""
    pending: deque[Path] = deque()
    for path in paths:
        with suppress(OSError), path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
        pending.append(path)
        if len(pending) > _PREFETCHED_FILE_COUNT:
            yield pending.popleft()
    yield from pending


def _build_compression_options() -> dict[int, int]:
    """With workers, the next files are read while the earlier ones are compressed."""
    parameter = zstd.CompressionParameter
    _, max_worker_count = parameter.nb_workers.bounds()  # 0 if libzstd has no threads
    worker_count = min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT, max_worker_count)
    return {parameter.compression_level: _COMPRESSION_LEVEL, parameter.nb_workers: worker_count}


@contextmanager
def create_archive(path: Path) -> Iterator[ArchiveWriter]:
    """Yield a writer. The archive appears at `path` only if the block succeeds."""
    with write_atomically(path, fsync=True) as temp_path:
        temp_path.touch(0o600)
        with (
            zstd.open(temp_path, "wb", options=_build_compression_options()) as stream,
            tarfile.TarFile(None, "w", stream, copybufsize=_CHUNK_BYTES, stream=True) as tar,
        ):
            writer = ArchiveWriter(tar)
            yield writer
            writer.add_manifest()


def extract_archive(path: Path, output_directory: Path) -> Iterator[int]:
    """Yield the running count of members. Raise an InputError unless all match the manifest."""
    checksums: dict[str, int] = {}
    manifest_path = output_directory / MANIFEST
    try:
        with (
            zstd.open(path) as stream,
            tarfile.open(fileobj=stream, mode="r|", bufsize=_READ_BYTES, stream=True) as tar,  # type: ignore[call-overload]
        ):
            while member := tar.next():
                checksums[member.name] = _extract_file(tar, member, output_directory)
                yield len(checksums)
        del checksums[MANIFEST]
        if orjson.loads(manifest_path.read_bytes())["crc32"] != checksums:
            raise tarfile.ReadError("a checksum differs")
    except (tarfile.TarError, zstd.ZstdError, EOFError, OSError, ValueError, KeyError) as error:
        if errno := getattr(error, "errno", None):
            raise InputError(f"{path} cannot be extracted: {os.strerror(errno)}.") from None
        raise InputError(f"{path} is not a complete Peakhold backup ({error}).") from None
    manifest_path.unlink()


def _extract_file(tar: tarfile.TarFile, member: tarfile.TarInfo, output_directory: Path) -> int:
    """Return the member's CRC-32. `tar.extract` would need a second read to compute it."""
    if not member.isfile() or member.name.startswith("/"):
        raise tarfile.ReadError(f"{member.name!r} is not a regular file with a relative path")
    path = output_directory / tarfile.data_filter(member, str(output_directory)).name
    path.parent.mkdir(parents=True, exist_ok=True)
    reader = _ChecksumReader(tar.extractfile(member))
    with path.open("wb") as file:
        shutil.copyfileobj(reader, file, _CHUNK_BYTES)
    return reader.crc
