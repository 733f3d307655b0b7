"""Each format's minimal backup, written by the release that introduced it. See README.md."""

import pytest

from tests.formats.restored_site import DIRECTORY, RestoredSite

START = 1798761600
BACKUPS = sorted(path for path in DIRECTORY.glob("*.tar.zst") if path.name.split(".")[0].isdigit())


def test_backups_format_1_is_present():
    assert DIRECTORY / "1.tar.zst" in BACKUPS


@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.name)
def test_restore_minimal_backup_returns_series_and_flows(backup, tmp_path):
    with RestoredSite(tmp_path) as site:
        site.restore_backup(backup)
        series = site.run_json(f"series --link Uplink --from {START - 20} --to {START + 80}")
        flows = site.run_json(f"flows query --from {START - 3600} --to {START + 3600}")
        # `doctor` would send requests to a device of the server's zone.
        for device in site.run_json("device list"):
            site.run_json(f"device edit id:{device['id']} --zone offline")
        file_states = site.get_file_states(device["name"])
    # Imported, flushed, late, flushed and recent.
    assert series["series"]["out_bps"]["max"] == [9, 2, 3, 4, 5]
    assert flows["total"]["bytes"] == 1000
    assert file_states == ["ok"]
