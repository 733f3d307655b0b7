"""Fills in the AS numbers that exporters omit, from a MaxMind database."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import maxminddb
import numpy as np

from flows.addresses import pack_address, unpack_address
from flows.errors import FlowError
from flows.grouping import group_rows
from flows.records import Records
from flows.store.catalog import Catalog

# The keys that MaxMind, DB-IP, IPinfo and others use.
_NUMBER_KEYS = ("autonomous_system_number", "asn", "as_number")
_NAME_KEYS = ("autonomous_system_organization", "as_name", "name", "org")


class AsnDatabase:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._open_database()

    def _open_database(self) -> None:
        path = self._path
        try:
            self._modified_at = path.stat().st_mtime
            self._reader = maxminddb.open_database(path)
        except OSError, ValueError, maxminddb.InvalidDatabaseError:
            raise FlowError(f"{path} cannot be read as a MaxMind database (.mmdb).") from None
        self._has_ipv6 = self._reader.metadata().ip_version == 6

    def fill_as_numbers(self, records: Records, catalog: Catalog) -> Records:
        """Return `records` with each zero AS number looked up, and store the AS names."""
        # If the file is being replaced, the old reader is used until the new file is complete.
        with suppress(OSError, FlowError):
            if self._path.stat().st_mtime != self._modified_at:
                self._open_database()
        names: dict[int, str] = {}
        records = dict(records)
        for side in ("src", "dst"):
            missing_rows = np.flatnonzero(records[f"{side}_as"] == 0)
            halves = [records[f"{side}_{half}"][missing_rows] for half in ("hi", "lo")]
            distinct_halves, inverse = group_rows(*halves)
            numbers = [
                self._lookup_asn(hi << 64 | lo, names)
                for hi, lo in zip(*(half.tolist() for half in distinct_halves), strict=True)
            ]
            records[f"{side}_as"] = records[f"{side}_as"].copy()
            records[f"{side}_as"][missing_rows] = np.array(numbers, np.uint32)[inverse]
        for number, name in names.items():
            catalog.execute_sql("INSERT OR IGNORE INTO as_names VALUES (?, ?)", number, name)
        return records

    def find_autonomous_system(self, address: str) -> tuple[int, str]:
        """Return the AS number and name, or 0 and an empty name."""
        names: dict[int, str] = {}
        asn = self._lookup_asn(pack_address(address), names)
        return asn, names.get(asn, "")

    def _lookup_asn(self, packed_address: int, names: dict[int, str]) -> int:
        address = unpack_address(packed_address)
        entry: Any = self._reader.get(address) if self._has_ipv6 or address.version == 4 else None
        if not isinstance(entry, dict):
            return 0
        digits = _get_first_value(entry, _NUMBER_KEYS).upper().removeprefix("AS")
        asn = int(digits) % 2**32 if digits.isdecimal() else 0
        if asn and asn not in names and (name := _get_first_value(entry, _NAME_KEYS)):
            names[asn] = name
        return asn


def _get_first_value(entry: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next((str(entry[key]) for key in keys if key in entry), "")
