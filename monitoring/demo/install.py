"""Installs the demo in its data directory, or backfills it up to the present."""

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Max
from django.urls import reverse

from collectors.errors import InputError
from collectors.snmp.agent import Credentials, Endpoint
from monitoring.accounts import setup_tokens
from monitoring.alerts import replay
from monitoring.core import runtime
from monitoring.core.times import Window
from monitoring.demo import backfill, simulator, topology, traces, vendor
from monitoring.demo.state import COMMUNITY, DEMO_USERNAME, TOKEN_PURPOSE, DemoState
from monitoring.demo.traffic_model import TrafficModel
from monitoring.events.models import Anomaly
from monitoring.inventory import links
from monitoring.inventory.discovery import jobs
from monitoring.inventory.models import (
    Address,
    Adjacency,
    Device,
    Discovery,
    InterfaceStack,
    Neighbour,
    Port,
    PortAttribute,
    Sensor,
)
from monitoring.paths import forwarding_tables
from monitoring.paths.models import ArpEntry, FdbEntry
from monitoring.traffic import prefixes

_PREFIX = "127.77.0.0/23"
_ANOMALY_HISTORY_S = 26 * 3600
_MIN_REPLAY_S = 600


def prepare_demo() -> str:
    """Install or update the demo, and return the URL path that logs the demo user in."""
    state = DemoState.load_state()
    try:
        sockets = simulator.bind_sockets(state.udp_port)
    except OSError:
        sockets = simulator.bind_sockets(0)
    state.udp_port = sockets[0].getsockname()[1]
    state.save_state()
    specs_by_address = {spec.address: spec for spec in topology.DEVICES}
    demo_devices = Device.objects.filter(host__in=specs_by_address)
    seed = Endpoint(topology.DEVICES[0].address, state.udp_port)
    demo_devices.bump_revision(udp_port=state.udp_port)
    Discovery.objects.filter(prefixes=_PREFIX).update(seeds=str(seed))
    store = runtime.get_series_store()
    with simulator.run_agents_in_thread(sockets, COMMUNITY, state.traffic_model, store.clock):
        if not User.objects.filter(username=DEMO_USERNAME).exists():
            _discover_devices(seed)
            forwarding_tables.read_tables(list(demo_devices))
            _backdate_inventory(state.first_start - backfill.HISTORY_S, state.traffic_model)
    devices_by_spec = {
        specs_by_address[device.host]: device for device in demo_devices.filter(removed_at=None)
    }
    backfill.backfill_history(store, state.traffic_model, devices_by_spec)
    now = runtime.get_current_time()
    evaluated_until = Anomaly.objects.aggregate(end=Max("end"))["end"] or 0
    if now - evaluated_until > _MIN_REPLAY_S:
        replay.backfill_anomalies(Window(max(now - _ANOMALY_HISTORY_S, evaluated_until), now))
    # Again, to cover the time that the steps above took.
    backfill.backfill_history(store, state.traffic_model, devices_by_spec)
    return reverse("demo-sign-in", args=[setup_tokens.create_token(TOKEN_PURPOSE)])


def _discover_devices(seed: Endpoint) -> None:
    (directory := settings.STATE_DIR / "profiles").mkdir(exist_ok=True)
    (directory / "simulated.toml").write_text(vendor.PROFILE)
    jobs.resume_interrupted_discoveries()
    discovery = jobs.save_discovery(
        None, str(seed), _PREFIX, sweeps=False, includes_endpoints=False, repeat_hours=24
    )
    jobs.add_credentials(discovery, Credentials(community=COMMUNITY))
    jobs.run_due_discoveries()
    if Device.objects.count() < len(topology.DEVICES):
        raise InputError("Some of the demo's simulated devices did not respond. Start it again.")


@transaction.atomic
def _backdate_inventory(since: int, traffic_model: TrafficModel) -> None:
    """Date the inventory from `since`, and add the demo's link, prefixes, path and user."""
    for spec in topology.DEVICES:
        Device.objects.filter(host=spec.address).update(
            added_at=since, interval_override_s=spec.interval_s or None, refresh_s=spec.refresh_s
        )
    for owner_model in (Port, Sensor):
        owner_model.objects.update(discovered_at=since)
    Port.objects.exclude(first_up_at=None).update(first_up_at=since)
    for model in (Address, PortAttribute, InterfaceStack, Neighbour, Adjacency, ArpEntry, FdbEntry):
        model.objects.update(since=since)
    uplinks = Port.objects.filter(alias__in=[topology.RESEARCH, topology.INTERNET])
    links.create_link("Campus to the world", [(port, False) for port in uplinks])
    prefixes.replace_prefix_names(
        "\n".join(f"{network} {name}" for name, network in topology.NETWORKS.items())
    )
    traces.create_saved_path(traffic_model)
    User.objects.create_superuser(DEMO_USERNAME)
