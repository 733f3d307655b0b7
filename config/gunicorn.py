"""gunicorn's hooks."""

import gc
import signal
import sqlite3
import sys
import time
from contextlib import suppress
from threading import Thread
from typing import Any

from collectors.malloc import raise_malloc_thresholds, release_free_memory
from config.processes import exit_with_parent

_CACHE_REFRESH_INTERVAL_S = 10
# After each system call a thread can wait this long for the GIL, and a page makes thousands.
_SWITCH_INTERVAL_S = 0.0005

control_socket_disable = True


def post_fork(_server: Any, _worker: Any) -> None:
    """Exit with the master, since an orphaned worker would keep the port from the next one."""
    exit_with_parent(signal.SIGKILL)


def pre_fork(_server: Any, _worker: Any) -> None:
    """Keep the preloaded modules in shared pages, and out of garbage collections."""
    gc.freeze()


def post_worker_init(_worker: Any) -> None:
    from django.conf import settings  # configured by now, since the app is loaded

    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    if not settings.ONLY_SHARES:
        raise_malloc_thresholds()
        Thread(target=_refresh_caches, daemon=True).start()


def _refresh_caches() -> None:
    """Without this, the first page after a start or an idle period would read every port."""
    from django.db import DatabaseError, connections

    from monitoring.core import runtime
    from monitoring.graphs import dashboard
    from monitoring.graphs.weathermap import frames
    from monitoring.health import metrics
    from monitoring.timeseries import disk_usage

    with suppress(DatabaseError, sqlite3.Error, OSError):
        frames.build_live_map()
        metrics.render_metrics()
        disk_usage.measure_disk_usage()
    connections.close_all()
    while True:
        with suppress(sqlite3.Error, OSError):
            dashboard.get_recent_activity(runtime.get_series_store()).get_port_activity(0)
        release_free_memory()  # or a worker would retain the peak of its largest request
        time.sleep(_CACHE_REFRESH_INTERVAL_S)
