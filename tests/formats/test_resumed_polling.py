"""The poller and the watcher continue from the state that ee9c99e stored."""

import numpy as np
import pytest

from tests.formats import site_process
from tests.formats.restored_site import FULL_BACKUP, RestoredSite, reserve_stored_addresses


@pytest.fixture
def upgraded_site(tmp_path):
    with RestoredSite(tmp_path) as site:
        site.upgrade_in_place(FULL_BACKUP)
        yield site


def test_poller_stored_sensor_rules_apply_without_new_inventory(upgraded_site):
    for device in upgraded_site.run_json("device list"):
        if device["name"] != "core" and device["state"] not in ("paused", "retired"):
            upgraded_site.run_json(f"device pause id:{device['id']}")
    readings = {
        "E.32473.2.2.1": -4000,  # `dark`
        "E.32473.2.3.1": 10_000,  # `milliwatts`
        "E.32473.2.5.1": "300",  # text, with `scale` and `offset`
    }
    with reserve_stored_addresses():
        upgraded_site.call_function(
            site_process.poll_switch, "core", ("127.0.9.1", 16161), readings, 3e9
        )
    latest = {}
    for arguments in ("core", "core eth1"):
        document = upgraded_site.run_json(f"series {arguments} --from now-2m")
        for name, series in document["series"].items():
            latest[name] = next(filter(None, reversed(series["max"])), None)
    assert latest["in_bps"] == pytest.approx(3e9)
    assert latest["rx_power_19_dbm"] == pytest.approx(-40)
    assert latest["tx_power_20_dbm"] == pytest.approx(10)
    assert latest["temperature_22_c"] == pytest.approx(32)


def test_watcher_stored_baselines_and_open_alerts_continue(upgraded_site):
    baseline_file = upgraded_site.data_directory / "usual.npz"
    with np.load(baseline_file) as arrays:
        stored_baselines = dict(arrays)
    upgraded_site.call_function(site_process.run_watcher_steps, 12)

    with np.load(baseline_file) as arrays:
        for key in ("bps", "light"):
            stored_seconds = stored_baselines[key][:, 2]  # of samples in each baseline
            assert stored_seconds.max() > 1500
            assert (arrays[key][: len(stored_seconds), 2] >= stored_seconds).all()
    open_alerts = upgraded_site.run_json("alerts list --open")
    for kind, expected_ids in {
        "duplex": [1],
        "route": [9],
        "link_down": [16, 15],
        "silent": [17],
    }.items():
        assert [alert["id"] for alert in open_alerts if alert["kind"] == kind] == expected_ids
