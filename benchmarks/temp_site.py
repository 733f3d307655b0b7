"""A temporary data directory, which benchmarks fill through Peakhold's own functions."""

import os
import shutil
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connections

from collectors.clock import Clock
from collectors.store.layout import Retention
from config import data_directory


def create_site(
    data_dir: Path, clock: Clock, retention: Retention | None = None, **options: str
) -> None:
    """Configure Django for an empty site in `data_dir`. Child processes inherit the settings."""
    for name in [name for name in os.environ if name.startswith("PEAKHOLD_")]:
        del os.environ[name]
    os.environ.update(
        {f"PEAKHOLD_{name.upper()}": value for name, value in options.items()},
        PEAKHOLD_DATA_DIR=str(data_dir),
        PEAKHOLD_CHARTS="images",
        DJANGO_SETTINGS_MODULE="config.settings",
    )
    django.setup()
    from monitoring.core import runtime

    connections.close_all()
    for store in ("series", "flows"):
        shutil.rmtree(data_dir / store, ignore_errors=True)
    data_directory.migrate_database(settings.STATE_DIR)
    call_command("flush", interactive=False, verbosity=0)
    runtime.use_clock(clock)
    runtime.get_series_store().set_retention(retention or Retention())


def use_highcharts() -> None:
    from monitoring.graphs.rendering import highcharts

    settings.CHARTS = "highcharts"
    os.environ["PEAKHOLD_CHARTS"] = "highcharts"
    highcharts.fetch_missing_files()


def create_session_cookie() -> str:
    from django.contrib.auth.models import User
    from django.test import Client

    client = Client()
    client.force_login(User.objects.create_superuser("bench"))
    return f"{settings.SESSION_COOKIE_NAME}={client.cookies[settings.SESSION_COOKIE_NAME].value}"
