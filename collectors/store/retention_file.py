"""retention.json, stored with the RRD files so that every process uses the same retention."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import orjson

from collectors.files import write_atomically
from collectors.store import damage, rrd
from collectors.store.header import DamagedFileError
from collectors.store.layout import DAY_S, SERIES_TYPES, Retention

FILE_NAME = "retention.json"
_DEFAULT_RETENTION = Retention()


def read_retention(root: Path) -> Retention:
    try:
        file_stat = os.stat(f"{root}/{FILE_NAME}")  # noqa: PTH116  (hot path of every read)
    except FileNotFoundError:
        return _DEFAULT_RETENTION
    return _load_retention(root, file_stat.st_ino, file_stat.st_mtime_ns)


def write_retention(root: Path, retention: Retention) -> None:
    with write_atomically(root / FILE_NAME, fsync=True) as temp_path:
        temp_path.write_bytes(orjson.dumps(retention.serialize()))


def parse_retention(content: bytes) -> Retention:
    try:
        retention = Retention.deserialize(orjson.loads(content))
        if not all(type(day_count) is int for day_count in retention.serialize().values()):
            raise DamagedFileError("its values are not integers")
        return retention
    except (ValueError, TypeError, KeyError) as error:
        raise DamagedFileError(f"it is not a valid retention: {error}") from None


@lru_cache(maxsize=1)
def _load_retention(root: Path, _inode: int, _changed_ns: int) -> Retention:
    try:
        return parse_retention((root / FILE_NAME).read_bytes())
    except DamagedFileError as error:
        damage.record_damage(root, root / FILE_NAME, str(error))
        return _infer_retention(root)


def _infer_retention(root: Path) -> Retention:
    """Return the retention of the first intact RRD file, which may exceed the default."""
    for kind in SERIES_TYPES.values():
        for path in root.glob(f"{kind.name}/*/*-{kind.files[0].name}.rrd"):
            with suppress(rrd.RrdError, ValueError):
                tiers = rrd.read_tiers(str(path))
                # Each tier has one row of the next as a margin: see `rrd.list_archives`.
                margins_s = [tier.step_s for tier in (*tiers[1:], tiers[-1])]
                day_counts = (
                    (tier.retention_s - margin_s) // DAY_S
                    for tier, margin_s in zip(tiers, margins_s, strict=True)
                )
                return Retention(*day_counts)
    return _DEFAULT_RETENTION
