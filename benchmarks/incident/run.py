import random
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import campus_site, temp_site
from benchmarks.processes import fetch_page, run_server
from benchmarks.results import BenchmarkResult, check_result, print_progress
from collectors.clock import Clock
from collectors.store.layout import DAY_S, HOUR_S

CASES = {"ten-minutes": 600, "hour": HOUR_S, "day": DAY_S, "week": 7 * DAY_S, "month": 30 * DAY_S}
_DEVICES = 1000
_DAYS = 31
_LIMIT_MS = 1000
_ANOMALY_COUNT = 1_550_000
_ROUNDS = 12  # one a day for each port
_MARKER_TOTAL = 987_654_321


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    marker_time, cookie = _prepare_site(temp_directory)
    with run_server() as port:
        fetch_page(port, "/happened/", cookie)
        for case in cases:
            times = []
            for _ in range(_ROUNDS):
                start = marker_time - random.randrange(CASES[case])
                start = max(start, int(time.time()) - _DAYS * DAY_S)
                elapsed_s, page = fetch_page(
                    port, f"/happened/?from={start}&to={start + CASES[case]}", cookie
                )
                check_result(
                    f"{_MARKER_TOTAL:,}".encode() in page.split(b'class="card anomaly-group"')[1],
                    "the most severe anomaly is not first",
                )
                times.append(elapsed_s)
            print_progress(f"{case}: the slowest took {max(times) * 1000:.0f} ms")
            median_ms = statistics.median(times) * 1000
            yield BenchmarkResult(
                case, "ms", median_ms, _LIMIT_MS, "the limit", 1, less_is_better=True
            )


def _prepare_site(temp_directory: Path) -> tuple[int, str]:
    """Return the time of the worst anomaly, and a cookie. A few ports have most anomalies."""
    temp_site.create_site(temp_directory / "site", Clock())
    from django.db import connection, transaction

    from monitoring.events.models import Anomaly
    from monitoring.inventory.models import Port

    port_count = _DEVICES * campus_site.PORTS_PER_DEVICE
    print_progress(f"Storing {port_count:,} ports and {_ANOMALY_COUNT:,} anomalies")
    now = int(time.time())
    rng = np.random.default_rng()
    campus_site.add_devices(_DEVICES, now - (_DAYS + 1) * DAY_S)
    ports = rng.permutation(np.array(Port.objects.values_list("device", "pk")))
    owners = ports[(rng.random(_ANOMALY_COUNT) ** 2 * len(ports)).astype(int)]
    ends = np.sort(now - rng.random(_ANOMALY_COUNT) * _DAYS * DAY_S)
    starts = ends - np.clip(rng.lognormal(5, 1.5, _ANOMALY_COUNT), 20, DAY_S)
    kinds = rng.choice(["burst", "drops", "crc"], _ANOMALY_COUNT, p=[0.5, 0.4, 0.1])
    columns = kinds, *owners.T, starts, ends, starts, rng.uniform(10, 70, _ANOMALY_COUNT)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.executemany(
            f'INSERT INTO {Anomaly._meta.db_table} (kind, device_id, port_id, start, "end",'
            " peak_at, weight, direction, peak, total, load)"
            " VALUES (%s, %s, %s, %s, %s, %s, %s, 'in', 1, 1, 1)",
            list(zip(*(column.tolist() for column in columns), strict=True)),
        )
    worst = Anomaly.objects.filter(end__gte=now - 10 * DAY_S, kind="drops").earliest("end")
    # Zero duration, because an anomaly that crosses the range's edge is measured from samples.
    Anomaly.objects.filter(pk=worst.pk).update(
        weight=200, total=_MARKER_TOTAL, start=worst.end - 10, end=worst.end - 10
    )
    return int(worst.end) - 10, temp_site.create_session_cookie()
