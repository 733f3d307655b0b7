import gc
import json
import os
import uuid

import psycopg
import pytest
from django.contrib.auth.models import User
from django.core.management import execute_from_command_line
from django.db import connection

from collectors.clock import Clock
from collectors.store.store import SeriesStore
from flows.store.store import FlowStore
from monitoring.core import runtime
from tests.support.alerting import AlertHarness
from tests.support.campus import Campus
from tests.support.clock import FakeClock
from tests.support.flows import FlowHarness
from tests.support.harness import PollerHarness
from tests.support.populated_site import populate_site
from tests.support.snmpd import Snmpd
from tests.support.strict_templates import enable_strict_templates
from tests.support.switch import Switch


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def store(tmp_path, clock):
    return SeriesStore(tmp_path / "series", clock)


@pytest.fixture
def collector(tmp_path, clock):
    """With `site`, its store is the site's."""
    return FlowHarness(FlowStore(tmp_path / "flows"), clock)


@pytest.fixture
def site(db, settings, tmp_path, clock):
    """A database and a data directory of its own, on the fake clock."""
    settings.STATE_DIR = tmp_path
    # A device's ID decides when it is polled, so IDs must not depend on earlier tests.
    if connection.vendor == "postgresql":
        sequences = "FROM pg_class WHERE relkind = 'S' AND starts_with(relname, 'inventory')"
        connection.cursor().execute(f"SELECT setval(oid, 1, false) {sequences}")
    else:
        connection.cursor().execute("DELETE FROM sqlite_sequence WHERE name GLOB 'inventory*'")
    runtime.use_clock(clock)
    yield runtime.get_series_store()
    runtime.use_clock(Clock())


@pytest.fixture
def admin_user(db):
    return User.objects.create_superuser("admin")


@pytest.fixture
def harness(site, clock):
    harness = PollerHarness(clock)
    yield harness
    harness.close()


@pytest.fixture
def make_switch(clock):
    switches = []

    def create_switch(**options):
        switches.append(Switch(clock, **options))
        return switches[-1]

    yield create_switch
    for switch in switches:
        switch.agent.stop()


@pytest.fixture
def switch(make_switch):
    """Its first port carries 1 Gb/s in and 2 Gb/s out."""
    switch = make_switch()
    switch.ports[0].set_rates(1e9, 2e9)
    return switch


@pytest.fixture
def make_snmpd(tmp_path):
    agents = []

    def start_snmpd(*lines, **options):
        agents.append(Snmpd(tmp_path / f"snmpd{len(agents)}", *lines, **options))
        return agents[-1]

    yield start_snmpd
    for snmpd in agents:
        snmpd.stop()


@pytest.fixture
def peakhold(site, capsys):
    """Runs a command in this process. Returns what it printed, parsed if it is JSON."""

    def run(*arguments):
        capsys.readouterr()
        execute_from_command_line(["peakhold", *map(str, arguments)])
        run.printed = capsys.readouterr()
        return json.loads(run.printed.out) if "--json" in arguments else run.printed.out

    return run


@pytest.fixture
def campus(harness, make_switch):
    return Campus(harness, make_switch)


@pytest.fixture
def watch(campus):
    return AlertHarness(campus)


@pytest.fixture
def populated_site(harness, switch, collector, clock, admin_user, admin_client):
    return populate_site(harness, switch, collector, clock, admin_user, admin_client)


@pytest.fixture(autouse=True)
def strict_templates(monkeypatch):
    enable_strict_templates(monkeypatch)


@pytest.fixture
def redis_url():
    return os.environ.get("TEST_BROKER_URL") or pytest.skip("scripts/test starts Redis")


@pytest.fixture
def empty_postgresql(redis_url):
    url, name = os.environ["TEST_DATABASE_URL"], f"t{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """One worker takes the files that mostly wait, so that the others keep both cores busy."""
    waiting = ("test_real_network", "test_serve", "test_zones", "test_live")
    for item in items:
        group = "waiting" if item.path.stem in waiting else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
    # The long files go first, so that no worker is left alone at the end.
    long = (*waiting, "test_in_chromium", "test_deployed", "test_backups")
    items.sort(key=lambda item: (item.path.stem not in waiting, item.path.stem not in long))


def pytest_collection_finish():
    """Exclude the loaded modules from garbage collection, which would only rescan them."""
    gc.freeze()
    gc.set_threshold(50_000)
