"""Creates files with the real rrdtool, rateup and mrtg."""

import os
import subprocess
from datetime import UTC, datetime

import numpy as np

CACTI_ARCHIVES = [
    f"RRA:{function}:0.5:{steps}:{row_count}"
    for function in ("AVERAGE", "MAX")
    for steps, row_count in ((1, 600), (6, 700), (24, 775), (288, 797))
]
CRICKET_ARCHIVES = [
    *(f"RRA:AVERAGE:0.5:{steps}:600" for steps in (1, 6, 24, 288)),
    "RRA:MAX:0.5:24:600",
    "RRA:MAX:0.5:288:600",
]
DAY_S = 86400


def run_command(*command, **options):
    environment = os.environ | {"LANG": "C", "LC_ALL": "C", "TZ": "UTC"}
    completed = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, **options
    )
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def generate_rates(days, seed=0, width=2):
    """Return per-second rates, with a row for each five minutes."""
    return np.random.default_rng(seed).integers(1000, 2000, (int(days * 288), width)) * 1000


def write_rrd(path, end, per_second, names=("traffic_in", "traffic_out"), archives=CACTI_ARCHIVES):
    start = end - len(per_second) * 300
    path.parent.mkdir(parents=True, exist_ok=True)
    sources = [f"DS:{name}:DERIVE:600:0:U" for name in names]
    run_command("rrdtool", "create", path, "-b", start - 1, "-s", 300, *sources, *archives)
    counts = np.vstack((per_second[:1] * 0, per_second.cumsum(axis=0) * 300))
    updates = [
        ":".join(map(str, [start + index * 300, *row])) for index, row in enumerate(counts.tolist())
    ]
    for first in range(0, len(updates), 5000):
        run_command("rrdtool", "update", path, *updates[first : first + 5000])
    return path


def convert_to_xml(path):
    xml = path.with_suffix(".xml")
    xml.write_text(run_command("rrdtool", "dump", path))
    path.unlink()
    return xml


def write_mrtg_log(path, end, per_second):
    """Run rateup once more than there are rates, since the first reading gives none."""
    counts = np.vstack((per_second[:1] * 0, per_second.cumsum(axis=0) * 300)).tolist()
    path.parent.mkdir(parents=True, exist_ok=True)
    for steps_ago, (in_count, out_count) in zip(
        range(len(per_second), -1, -1), counts, strict=True
    ):
        run_command(
            "rateup",
            f"{path.parent}/",
            path.stem,
            end - steps_ago * 300,
            "u",
            in_count,
            out_count,
            10**12,
        )
    return path


def run_mrtg(timestamp, configuration):
    """The exit status is ignored: the first runs report missing files, and then create them."""
    time_text = f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M:%S}"
    files = [f"--{name}-file={configuration.parent / name}" for name in ("lock", "confcache")]
    environment = os.environ | {
        "LANG": "C",
        "LC_ALL": "C",
        "TZ": "UTC",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    command = ["faketime", "-f", time_text, "mrtg", configuration, "--log-only", *files]
    subprocess.run(command, env=environment, capture_output=True, timeout=30)
