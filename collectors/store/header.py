"""Parses and validates RRD headers, following librrd's rrd_format.h for 64-bit machines.

librrd trusts a header: a zero step raises SIGFPE in it, and a wrong row pointer writes out of
bounds. Every header is therefore validated here before librrd opens the file.
"""

import math
import os
import re
import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from collectors.store.layout import DAY_S, SERIES_TYPES, STEP_S, FileLayout, Retention
from collectors.store.librrd import RrdError

MAX_HEADER_BYTES = 4096  # of the store's own files
MIN_TIMESTAMP = 3650 * DAY_S  # rrdtool fetches nothing from before 1980
# Gaps are written out as unknown, so librrd must never decide on one itself.
HEARTBEAT_S = 2**31 - 1
# A row is unknown only if every step in it is.
XFF = 0.9999

_MAX_TIMESTAMP = 1 << 33
_MAX_IMPORTED_HEADER_BYTES = 16 << 20
_FLOAT_COOKIE = 8.642135e130
_VERSIONS = {b"%04d\0" % version: version for version in range(1, 6)}
_STATIC_HEAD = struct.Struct("=4s5s7xdQQQ80x")
_SOURCE = struct.Struct("=20s20s80s")
_ARCHIVE = struct.Struct("=20s4xQQd24xQ40x")
_LAST_VALUE_BYTES = 30
_SOURCE_STATE = np.dtype(
    [("text", "S", _LAST_VALUE_BYTES), ("padding", "V2"), ("scratch", "u8", 10)]
)
_ROW_STATE_BYTES = 80
_SOURCE_TYPES = {"GAUGE", "COUNTER", "DERIVE", "ABSOLUTE", "DCOUNTER", "DDERIVE", "COMPUTE"}
_FUNCTIONS = {"AVERAGE", "MIN", "MAX", "LAST", "FAILURES"}
_FUNCTIONS |= {"HWPREDICT", "MHWPREDICT", "SEASONAL", "DEVPREDICT", "DEVSEASONAL"}
_MAX_FAILURES_WINDOW = 28
# Of the operations of a COMPUTE source: those that take a source's index, the last, and the count.
_RPN_INDEXED = (1, 36)
_RPN_END = 32
_RPN_OPERATION_COUNT = 70

# The static head ends with ten parameters that librrd does not use. The store uses five of them.
_CHECKSUM = struct.Struct("=Q")
_METADATA = struct.Struct("=qqqq")
_CHECKSUM_OFFSET = 48
_METADATA_OFFSET = _CHECKSUM_OFFSET + _CHECKSUM.size
_HAS_CHECKSUM = 1 << 32


class DamagedFileError(RrdError, ValueError):
    """The file cannot be used. The message gives the reason, without the path."""


class Source(NamedTuple):
    name: str
    source_type: str
    parameters: bytes


class Archive(NamedTuple):
    function: str
    step_s: int
    row_count: int
    xff: float


@dataclass(frozen=True)
class Structure:
    """The part of a header that no update changes. Offsets and sizes are in bytes."""

    step_s: int
    sources: tuple[Source, ...]
    archives: tuple[Archive, ...]
    last_update_offset: int
    source_states_offset: int
    row_states_offset: int
    pointers_offset: int
    header_size: int
    file_size: int

    def __hash__(self) -> int:
        return self.file_size  # hashing every field took longer than reading a header

    @cached_property
    def last_values_pattern(self) -> re.Pattern[bytes]:
        """Matches the sources' states if each begins with terminated ASCII text."""
        state = rb"(?=[\x01-\x7f]{0,%d}\0).{%d}" % (_LAST_VALUE_BYTES - 1, _SOURCE_STATE.itemsize)
        return re.compile(rb"(?:%b){%d}" % (state, len(self.sources)), re.DOTALL)


class Metadata(NamedTuple):
    """All zero in a file that format 1 wrote."""

    # When the file was started. Earlier, a fault series is 0 wherever the device was polled.
    started_at: int = 0
    # The file replaces one that was damaged or deleted, so earlier values are unknown, not 0.
    is_replacement: int = 0
    # In a snapshot: where the live file was truncated, if it was, and where the saved rows end.
    truncated_at: int = 0
    saved_until: int = 0


class Header(NamedTuple):
    content: bytes
    structure: Structure
    last_update: int

    @property
    def metadata(self) -> Metadata:
        started_at, is_replacement, truncated_at, saved_until = _METADATA.unpack_from(
            self.content, _METADATA_OFFSET
        )
        return Metadata(started_at, is_replacement, truncated_at, saved_until)

    @property
    def row_pointers(self) -> tuple[int, ...]:
        """The index of each archive's newest row."""
        pointer_format = f"={len(self.structure.archives)}Q"
        return struct.unpack_from(pointer_format, self.content, self.structure.pointers_offset)


def check_rrd_file(path: Path | str, max_header_bytes: int = _MAX_IMPORTED_HEADER_BYTES) -> Header:
    """Raise DamagedFileError unless librrd can safely read `path`, whichever program wrote it."""
    with Path(path).open("rb") as file:
        header = parse_header(file.read(max_header_bytes))
        file_size = os.fstat(file.fileno()).st_size
    if file_size < header.structure.file_size:
        raise _make_size_error(file_size, header)
    return header


def read_header(path: str) -> Header | None:
    """The validated header of one of the store's files, or None if `path` does not exist."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        content, file_size = _read_start(descriptor)
    finally:
        os.close(descriptor)
    header = parse_series_header(content, find_file_layout(path))
    if file_size != header.structure.file_size:
        raise _make_size_error(file_size, header)
    return header


def is_unchanged(descriptor: int, header: Header) -> bool:
    """Whether the open file still has `header`, and the size that goes with it."""
    content, file_size = _read_start(descriptor)
    return content.startswith(header.content) and file_size == header.structure.file_size


def _read_start(descriptor: int) -> tuple[bytes, int]:
    """Return the bytes that can hold a header, and the file's size."""
    # Reading ahead would bring in large blocks, which are then written back whole.
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
    return os.pread(descriptor, MAX_HEADER_BYTES, 0), os.lseek(descriptor, 0, os.SEEK_END)


def find_file_layout(path: str) -> FileLayout:
    """The layout that a path of the form KIND/N/ID-NAME.rrd[.SUFFIX] names."""
    kind_name, _, file_name = path.rsplit("/", 3)[-3:]
    layout_name = file_name.partition("-")[2].partition(".")[0]
    for file in SERIES_TYPES[kind_name].files if kind_name in SERIES_TYPES else ():
        if file.name == layout_name:
            return file
    raise DamagedFileError("its name is not that of a series file")


def parse_series_header(content: bytes, file: FileLayout) -> Header:
    """Like `parse_header`, and also requires the store's layout `file` and its checksum."""
    header = parse_header(content)
    if not _matches_layout(header.structure, file):
        raise DamagedFileError(f"its sources or archives are not those of a {file.name} file")
    (checksum,) = _CHECKSUM.unpack_from(content, _CHECKSUM_OFFSET)
    if not checksum:
        _check_unchecksummed_state(header)
    elif checksum != _compute_checksum(header.content):
        raise DamagedFileError("its header does not match its checksum")
    return header


def parse_header(content: bytes) -> Header:
    """Validate the fields that librrd computes with. `content` may extend past the header."""
    structure = parse_structure(content)
    (last_update,) = struct.unpack_from("=q", content, structure.last_update_offset)
    header = Header(content[: structure.header_size], structure, last_update)
    if not 0 <= last_update < _MAX_TIMESTAMP:
        raise DamagedFileError(f"its last update, {last_update}, is out of range")
    for pointer, archive in zip(header.row_pointers, structure.archives, strict=True):
        if pointer >= archive.row_count:
            raise DamagedFileError(f"its row pointer {pointer} exceeds {archive.row_count} rows")
    if not structure.last_values_pattern.match(content, structure.source_states_offset):
        raise DamagedFileError("a last value in its header is not terminated ASCII text")
    return header


def parse_structure(content: bytes) -> Structure:
    if len(content) < _STATIC_HEAD.size:
        raise DamagedFileError(f"it has {len(content)} bytes, too few for an RRD header")
    cookie, version, float_cookie, *counts = _STATIC_HEAD.unpack_from(content)
    source_count, archive_count, step_s = counts
    if cookie != b"RRD\0" or version not in _VERSIONS:
        raise DamagedFileError("it is not an RRD file of a known version")
    if float_cookie != _FLOAT_COOKIE:
        raise DamagedFileError("it is damaged, or was created on another architecture")
    definitions_end = _STATIC_HEAD.size + source_count * _SOURCE.size
    definitions_end += archive_count * _ARCHIVE.size
    if not all(counts) or definitions_end > len(content):
        raise DamagedFileError(
            f"its header declares {source_count} sources, {archive_count} archives "
            f"and a step of {step_s} s, which do not fit the file"
        )
    definitions = content[_STATIC_HEAD.size : definitions_end]
    structure = _parse_definitions(definitions, _VERSIONS[version], source_count, step_s)
    if structure.header_size > len(content):
        raise DamagedFileError(f"its header is truncated at {len(content)} bytes")
    return structure


def add_checksum(content: bytes, metadata: Metadata) -> bytes:
    """`content`, which is exactly one header, with `metadata` and a new checksum."""
    result = bytearray(content)
    _METADATA.pack_into(
        result,
        _METADATA_OFFSET,
        metadata.started_at,
        metadata.is_replacement,
        metadata.truncated_at,
        metadata.saved_until,
    )
    _CHECKSUM.pack_into(result, _CHECKSUM_OFFSET, _compute_checksum(result))
    return bytes(result)


def write_checksum(path: Path | str, metadata: Metadata) -> None:
    """Store `metadata` and a new checksum. Call it after librrd has written `path`."""
    descriptor = os.open(path, os.O_RDWR)
    try:
        structure = parse_structure(os.read(descriptor, MAX_HEADER_BYTES))
        update_checksum(descriptor, structure, metadata)
    finally:
        os.close(descriptor)


def update_checksum(descriptor: int, structure: Structure, metadata: Metadata) -> None:
    """Like `write_checksum`, for an open file whose `structure` is known."""
    content = add_checksum(os.pread(descriptor, structure.header_size, 0), metadata)
    os.pwrite(descriptor, content[: _STATIC_HEAD.size], 0)


def set_row_counts(header: Header, row_counts: list[int]) -> bytes:
    """The header for archives of `row_counts` rows, each stored from oldest to newest."""
    structure = header.structure
    content = bytearray(header.content)
    first_archive = _STATIC_HEAD.size + len(structure.sources) * _SOURCE.size
    for index, row_count in enumerate(row_counts):
        struct.pack_into("=Q", content, first_archive + index * _ARCHIVE.size + 24, row_count)
        struct.pack_into("=Q", content, structure.pointers_offset + index * 8, row_count - 1)
    return add_checksum(bytes(content), header.metadata)


def reset_state(header: Header, midnight: int) -> Header:
    """The header of a file last updated at `midnight`, when no archive has an unfinished row."""
    structure = header.structure
    source_states = np.zeros(len(structure.sources), _SOURCE_STATE)
    source_states["text"] = b"U"
    row_states = np.zeros((len(structure.sources) * len(structure.archives), _ROW_STATE_BYTES // 8))
    row_states[:, 0] = np.nan
    state = struct.pack("=qq", midnight, 0) + source_states.tobytes() + row_states.tobytes()
    content = bytearray(header.content)
    content[structure.last_update_offset : structure.pointers_offset] = state
    return Header(add_checksum(bytes(content), header.metadata), structure, midnight)


def get_last_values(header: Header) -> list[float]:
    """The values of the last update, which librrd stores as text."""
    structure = header.structure
    states = np.frombuffer(
        header.content, _SOURCE_STATE, len(structure.sources), structure.source_states_offset
    )
    texts = [text.partition(b"\0")[0] for text in states["text"].tolist()]
    try:
        return [math.nan if text == b"U" else float(text) for text in texts]
    except ValueError:
        raise DamagedFileError("its last values are not numbers") from None


@lru_cache(maxsize=64)
def _parse_definitions(content: bytes, version: int, source_count: int, step_s: int) -> Structure:
    """Cached, since all files of one layout and retention have the same definitions."""
    sources_size = source_count * _SOURCE.size
    sources = tuple(
        _parse_source(name, type_name, parameters, source_count)
        for name, type_name, parameters in _SOURCE.iter_unpack(content[:sources_size])
    )
    archives: list[Archive] = []
    for name, row_count, step_count, xff, window in _ARCHIVE.iter_unpack(content[sources_size:]):
        archive = Archive(_decode_text(name, "function"), step_s * step_count, row_count, xff)
        if (
            archive.function not in _FUNCTIONS
            or not 0 < archive.step_s * row_count < _MAX_TIMESTAMP << 8
            or (archive.function == "FAILURES" and window > _MAX_FAILURES_WINDOW)
        ):
            raise DamagedFileError(
                f"archive {len(archives)} is invalid: function {archive.function!r}, "
                f"{row_count} rows of {archive.step_s} s"
            )
        archives.append(archive)
    last_update_offset = _STATIC_HEAD.size + len(content)
    source_states_offset = last_update_offset + (16 if version >= 3 else 8)
    row_states_offset = source_states_offset + source_count * _SOURCE_STATE.itemsize
    pointers_offset = row_states_offset + source_count * len(archives) * _ROW_STATE_BYTES
    header_size = pointers_offset + len(archives) * 8
    file_size = header_size + sum(archive.row_count for archive in archives) * source_count * 8
    offsets = last_update_offset, source_states_offset, row_states_offset, pointers_offset
    return Structure(step_s, sources, tuple(archives), *offsets, header_size, file_size)


def _parse_source(name: bytes, type_name: bytes, parameters: bytes, source_count: int) -> Source:
    source = Source(_decode_text(name, "source name"), _decode_text(type_name, "type"), parameters)
    is_valid = bool(source.name) and source.source_type in _SOURCE_TYPES
    if source.source_type == "COMPUTE":
        is_valid &= _is_valid_expression(parameters, source_count)
    if not is_valid:
        raise DamagedFileError(f"source {source.name!r} of type {source.source_type!r} is invalid")
    return source


def _is_valid_expression(content: bytes, source_count: int) -> bool:
    for index, (operation, value) in enumerate(struct.iter_unpack("=Bxh", content)):
        if operation == _RPN_END:
            return index > 0
        if operation >= _RPN_OPERATION_COUNT or (
            operation in _RPN_INDEXED and not 0 <= value < source_count
        ):
            return False
    return False


def _decode_text(field: bytes, field_name: str) -> str:
    text, terminator, _ = field.partition(b"\0")
    if not terminator or not text.isascii():
        raise DamagedFileError(f"a {field_name} in its header is not terminated ASCII text")
    return text.decode()


@lru_cache(maxsize=64)
def _matches_layout(structure: Structure, file: FileLayout) -> bool:
    expected_archives = [
        (function, tier.step_s, XFF)
        for tier in Retention().list_tiers(file)
        for function in file.list_functions(tier.step_s)
    ]
    limits = [struct.unpack_from("=Qdd", source.parameters) for source in structure.sources]
    return (
        structure.step_s == STEP_S
        and structure.source_states_offset - structure.last_update_offset == 16
        and [source[:2] for source in structure.sources]
        == [(name, "GAUGE") for name in (*file.sources, "known")]
        and all(
            heartbeat_s == HEARTBEAT_S and math.isnan(minimum) and math.isnan(maximum)
            for heartbeat_s, minimum, maximum in limits
        )
        and [
            (archive.function, archive.step_s, round(archive.xff, 9))
            for archive in structure.archives
        ]
        == expected_archives
    )


def _check_unchecksummed_state(header: Header) -> None:
    """Format 1 and `rrdtool restore` write no checksum, so check what ranges can be checked."""
    structure = header.structure
    content = header.content
    source_count = len(structure.sources)
    (microseconds,) = struct.unpack_from("=q", content, structure.last_update_offset + 8)
    states = np.frombuffer(content, _SOURCE_STATE, source_count, structure.source_states_offset)
    row_states = np.frombuffer(
        content[structure.row_states_offset : structure.pointers_offset], np.uint64
    ).reshape(len(structure.archives), source_count, -1)
    step_counts = np.array([[archive.step_s // STEP_S] for archive in structure.archives])
    if (
        header.last_update < MIN_TIMESTAMP
        or microseconds
        or any(header.metadata)
        or (states["scratch"][:, 0] > STEP_S).any()
        or (row_states[:, :, 1] > step_counts).any()
    ):
        raise DamagedFileError("the state of its last update is out of range")
    get_last_values(header)


def _compute_checksum(content: bytes | bytearray) -> int:
    checksum = zlib_ng.crc32(content[:_CHECKSUM_OFFSET])
    return zlib_ng.crc32(content[_METADATA_OFFSET:], checksum) | _HAS_CHECKSUM


def _make_size_error(file_size: int, header: Header) -> DamagedFileError:
    expected_size = header.structure.file_size
    return DamagedFileError(f"it has {file_size:,} bytes, and its header needs {expected_size:,}")
