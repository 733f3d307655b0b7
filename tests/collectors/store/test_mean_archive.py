from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from collectors.store import mean_archive
from collectors.store.layout import DAY_S, PORT, TRAFFIC, Retention
from tests.support.clock import MIDNIGHT
from tests.support.samples import write_samples

ROWS_PER_DAY = 288


@pytest.fixture
def rrd_path(store):
    return PORT.get_rrd_path(store.root, 1, TRAFFIC)


@pytest.fixture
def archive_path(rrd_path):
    return mean_archive.get_archive_path(rrd_path)


def write_days(store, first_day, day_count):
    """Writes 5-minute samples, and returns their inbound means."""
    in_bps = np.random.default_rng(first_day).integers(1, 99_999, day_count * ROWS_PER_DAY) * 1e4
    write_samples(store, MIDNIGHT + first_day * DAY_S, 300, in_bps=in_bps)
    return in_bps


def read_days(rrd_path, first_day, day_count):
    start = MIDNIGHT + first_day * DAY_S
    total, known_s, is_archived = mean_archive.read_archive(
        rrd_path, start, start + day_count * DAY_S
    )
    mean = total / np.where(known_s, known_s, np.nan)
    return SimpleNamespace(mean=mean, known_s=known_s.max(axis=1), is_archived=is_archived)


@pytest.mark.parametrize("seed", range(3))
def test_read_archive_any_magnitude_is_within_the_stated_rounding(store, rrd_path, seed):
    rng = np.random.default_rng(seed)
    in_bps, out_bps = 10 ** rng.uniform(-3, 14, (2, 9 * ROWS_PER_DAY))
    in_bps[:6] = 0, 1e9, 9.99999e8, 1, np.nan, 950e6
    out_bps[6] = np.nan
    write_samples(store, MIDNIGHT, 300, in_bps=in_bps, out_bps=out_bps)
    mean_archive.update_archive(rrd_path)
    rows = read_days(rrd_path, 0, 9)
    out_bps[4] = np.nan
    np.testing.assert_allclose(rows.mean, np.column_stack((in_bps, out_bps)), rtol=5e-5)
    assert rows.mean[[0, 1, 5], 0].tolist() == [0, 1e9, 950e6]
    assert (rows.known_s[3:6].tolist(), rows.is_archived.all()) == ([300, 0, 300], True)


def test_update_archive_repeated_appends_nothing(store, rrd_path, archive_path):
    write_days(store, 0, 2)
    assert mean_archive.is_update_due(rrd_path)
    mean_archive.update_archive(rrd_path)
    content = archive_path.read_bytes()
    mean_archive.update_archive(rrd_path)
    assert (archive_path.read_bytes(), mean_archive.is_update_due(rrd_path)) == (content, False)
    write_days(store, 2, 7)
    assert mean_archive.is_update_due(rrd_path)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("fault", ["truncate", "flip", "zero"])
def test_archive_damaged_gives_no_wrong_value_and_is_refilled(
    store, rrd_path, archive_path, fault, seed
):
    expected_bps = write_days(store, 0, 21)
    mean_archive.update_archive(rrd_path)
    assert not mean_archive.is_damaged(archive_path)
    content = bytearray(archive_path.read_bytes())
    offset = np.random.default_rng(seed).integers(len(content) - 64)
    if fault == "truncate":
        del content[offset:]
    else:
        faulty_bytes = bytes(64) if fault == "zero" else bytes([content[offset] ^ 4])
        content[offset : offset + len(faulty_bytes)] = faulty_bytes
    archive_path.write_bytes(content)
    assert mean_archive.is_damaged(archive_path)
    rows = read_days(rrd_path, 0, 21)
    np.testing.assert_allclose(rows.mean[rows.is_archived, 0], expected_bps[rows.is_archived])
    assert fault == "truncate" or rows.is_archived.sum() >= 7 * ROWS_PER_DAY
    mean_archive.update_archive(rrd_path)
    np.testing.assert_allclose(read_days(rrd_path, 0, 21).mean[:, 0], expected_bps)
    assert not mean_archive.is_update_due(rrd_path)


def test_update_archive_after_rrd_restored_from_backup_keeps_both_histories(store, rrd_path):
    write_days(store, 0, 1)
    backup = Path(rrd_path).read_bytes()
    lost_bps = write_days(store, 1, 9)
    mean_archive.update_archive(rrd_path)
    Path(rrd_path).write_bytes(backup)
    assert mean_archive.is_update_due(rrd_path)
    mean_archive.update_archive(rrd_path)
    new_bps = write_days(store, 8, 4)
    mean_archive.update_archive(rrd_path)
    expected_bps = np.append(lost_bps[: 7 * ROWS_PER_DAY], new_bps)
    np.testing.assert_allclose(read_days(rrd_path, 1, 11).mean[:, 0], expected_bps)


def test_update_archive_past_daily_retention_deletes_old_frames(store, rrd_path):
    store.set_retention(Retention(1, 10, 10, 20))
    for first_day in range(0, 70, 7):
        expected_bps = write_days(store, first_day, 7)
        mean_archive.update_archive(rrd_path)
    assert not read_days(rrd_path, 0, 14).is_archived.any()
    assert read_days(rrd_path, 50, 20).is_archived.all()
    np.testing.assert_allclose(read_days(rrd_path, 63, 7).mean[:, 0], expected_bps)


def test_update_archive_after_a_clock_step_expires_nothing(store, rrd_path):
    store.set_retention(Retention(1, 10, 10, 20))
    expected_bps = write_days(store, 0, 2)
    mean_archive.update_archive(rrd_path)
    Path(f"{rrd_path}.1.zst").touch()
    write_days(store, 3000, 1)
    mean_archive.update_archive(rrd_path)
    np.testing.assert_allclose(read_days(rrd_path, 0, 2).mean[:, 0], expected_bps)


def test_truncate_archive_inside_a_frame_keeps_only_earlier_rows(store, rrd_path, archive_path):
    expected_bps = write_days(store, 0, 20)
    mean_archive.update_archive(rrd_path)
    mean_archive.truncate_archive(rrd_path, MIDNIGHT + 9 * DAY_S + 320)
    rows, row_count = read_days(rrd_path, 0, 20), 9 * ROWS_PER_DAY + 1
    assert (rows.is_archived.sum(), mean_archive.is_damaged(archive_path)) == (row_count, False)
    np.testing.assert_allclose(rows.mean[:row_count, 0], expected_bps[:row_count])


def test_archive_before_gap_of_months_keeps_the_unfinished_row_and_the_gap(store, rrd_path):
    write_samples(store, MIDNIGHT, in_bps=[1] * 15 + [2, 4] * 5)
    mean_archive.archive_before_gap(rrd_path, MIDNIGHT + 100 * DAY_S + 40)
    rows = read_days(rrd_path, 0, 101)
    assert (rows.mean[:2, 0].tolist(), rows.known_s[:3].tolist()) == ([1, 3], [300, 200, 0])
    assert (rows.is_archived.sum(), rows.known_s.sum()) == (100 * ROWS_PER_DAY, 500)
