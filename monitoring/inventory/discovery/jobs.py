"""Saves discovery jobs and their credentials, and runs the jobs that are due."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from ipaddress import ip_address

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q

from collectors.discovery.crawler import (
    CrawlConfig,
    Crawler,
    CrawlResult,
    KnownDevice,
)
from collectors.discovery.identity import DeviceIdentity
from collectors.discovery.scope import Scope, split_list
from collectors.errors import InputError
from collectors.snmp.agent import Credentials, Endpoint
from collectors.snmp.channel import resolve_endpoint
from collectors.snmp.errors import SnmpError
from collectors.store.layout import HOUR_S
from monitoring.core import audit, runtime
from monitoring.core.async_bridge import iter_async_batches
from monitoring.core.encryption import encrypt_credentials, matches_credentials
from monitoring.core.zones import parse_zone_name
from monitoring.inventory import topology
from monitoring.inventory.discovery.results import save_results
from monitoring.inventory.identities import load_identities
from monitoring.inventory.models import RETIRED, CredentialSet, Device, Discovery, ExcludedDevice

logger = logging.getLogger(__name__)

DEFAULT_REPEAT_HOURS = 24
MAX_REPEAT_HOURS = 8760
MAX_CREDENTIAL_SETS = 16
_MAX_SEEDS = 1000
_HEARTBEAT_TIMEOUT_S = 60
_TOPOLOGY_INTERVAL_S = 10
_TOPOLOGY_SHARE = 0.05  # of a run's time, at most


@transaction.atomic
def save_discovery(
    discovery: Discovery | None,
    seeds: str,
    prefixes: str,
    *,
    sweeps: bool,
    includes_endpoints: bool,
    repeat_hours: int,
    zone: str = "",
) -> Discovery:
    """Save the settings and request a run.

    If `discovery` is None, update the one with the same seeds, prefixes and zone, or create one.
    """
    scope = Scope.from_text(prefixes)
    endpoints = [Endpoint.from_text(seed) for seed in split_list(seeds)]
    if not 0 < len(endpoints) <= _MAX_SEEDS:
        raise InputError(f"Give 1 to {_MAX_SEEDS} seed devices, not {len(endpoints)}.")
    if not 0 <= repeat_hours <= MAX_REPEAT_HOURS:
        raise InputError(
            f"The repeat interval must be from 1 to {MAX_REPEAT_HOURS} hours, or 0 for never; "
            f"got {repeat_hours}."
        )
    if sweeps:
        scope.check_sweep_size()
    for endpoint in endpoints:
        if _is_ip_address(endpoint.host):
            _check_seed(endpoint, scope)
    key_fields = {
        "seeds": " ".join(map(str, endpoints)),
        "prefixes": str(scope),
        "zone": parse_zone_name(zone),
    }
    discovery = (
        discovery
        or Discovery.objects.filter(**key_fields).first()
        or Discovery.objects.create(repeat_hours=0)
    )
    Discovery.objects.filter(pk=discovery.pk).update(
        **key_fields,
        sweeps=sweeps,
        includes_endpoints=includes_endpoints,
        repeat_hours=repeat_hours,
        due_at=0,
    )
    discovery.refresh_from_db()
    audit.record_change("discovery", discovery, f"saved: within {scope}")
    return discovery


def delete_discovery(discovery: Discovery) -> None:
    audit.record_change("discovery", discovery, "deleted, with its credentials")
    discovery.delete()


def add_credentials(discovery: Discovery, credentials: Credentials) -> None:
    """Append `credentials` to the sets that `discovery` tries, unless they are among them."""
    credential_sets = list(discovery.credential_sets.all())
    if len(credential_sets) >= MAX_CREDENTIAL_SETS:
        raise InputError(f"A discovery tries at most {MAX_CREDENTIAL_SETS} sets of credentials.")
    if any(
        matches_credentials(stored.encrypted_credentials, credentials) for stored in credential_sets
    ):
        return
    discovery.credential_sets.create(
        position=credential_sets[-1].position + 1 if credential_sets else 0,
        encrypted_credentials=encrypt_credentials(credentials),
        label=credentials.label,
    )
    audit.record_change("credentials", discovery, f"added: {credentials.label}")


def change_credentials(credential_set: CredentialSet, credentials: Credentials) -> None:
    """Also change the credentials of the devices that were discovered with `credential_set`."""
    credential_set.encrypted_credentials = encrypt_credentials(credentials)
    credential_set.label = credentials.label
    credential_set.save()
    audit.record_change("credentials", credential_set.discovery, f"changed: {credential_set}")
    Device.objects.filter(credential_set=credential_set).bump_revision(
        encrypted_credentials=credential_set.encrypted_credentials
    )


def replace_credentials(discovery: Discovery, credentials_list: Sequence[Credentials]) -> None:
    """Sets that are in `credentials_list` keep their rows, so their devices stay linked to them."""
    for credential_set in discovery.credential_sets.all():
        encrypted = credential_set.encrypted_credentials
        if not any(matches_credentials(encrypted, credentials) for credentials in credentials_list):
            credential_set.delete()
    for credentials in credentials_list:
        add_credentials(discovery, credentials)
    for credential_set in discovery.credential_sets.all():
        position = credentials_list.index(credential_set.credentials)
        CredentialSet.objects.filter(pk=credential_set.pk).update(position=position)


def delete_credentials(credential_set: CredentialSet) -> None:
    audit.record_change("credentials", credential_set.discovery, f"deleted: {credential_set}")
    credential_set.delete()


def move_credentials_up(credential_set: CredentialSet) -> None:
    """Swap `credential_set` with the set that is tried before it."""
    set_ids = list(credential_set.discovery.credential_sets.values_list("pk", flat=True))
    index = set_ids.index(credential_set.pk)
    if index > 0:
        set_ids[index - 1], set_ids[index] = set_ids[index], set_ids[index - 1]
    for position, set_id in enumerate(set_ids):
        CredentialSet.objects.filter(pk=set_id).update(position=position)


def request_run(discovery: Discovery) -> None:
    Discovery.objects.filter(pk=discovery.pk).update(due_at=0)


def resume_interrupted_discoveries() -> None:
    """Make the discoveries that a killed worker was running due again."""
    Discovery.objects.filter(zone=settings.ZONE).exclude(heartbeat_at=None).update(
        heartbeat_at=None, due_at=0
    )


def run_due_discoveries(
    on_progress: Callable[[], None] = lambda: None, only_id: int | None = None
) -> None:
    """Run the due discoveries one at a time, so that two cannot add the same device."""
    while discovery := _claim_due_discovery(only_id):
        message = "The discovery was interrupted."
        try:
            _run_discovery(discovery, on_progress)
            message = ""
        except (InputError, SnmpError) as error:
            message = str(error)
        except Exception:
            logger.exception("Discovery %s failed", discovery.pk)
            message = "The discovery failed inside Peakhold; the log has the details."
        finally:
            _finish_run(discovery, message)


@transaction.atomic
def _claim_due_discovery(only_id: int | None) -> Discovery | None:
    """Return None while any discovery runs.

    `claim_due_rows` does not apply: a run has no fixed duration, so its lease is a heartbeat.
    """
    now = runtime.get_current_time()
    heartbeat_range = (now - _HEARTBEAT_TIMEOUT_S, now + _HEARTBEAT_TIMEOUT_S)
    if Discovery.objects.filter(heartbeat_at__range=heartbeat_range).exists():
        return None
    # A time beyond the repeat interval was stored before the clock stepped back.
    is_due = Q(due_at__lte=now) | Q(due_at__gt=(F("repeat_hours") + 1.0) * HOUR_S + now)
    is_interrupted = ~Q(heartbeat_at=None)
    candidates = Discovery.objects.filter(is_due | is_interrupted, zone=settings.ZONE)
    if only_id:
        candidates = candidates.filter(pk=only_id)
    discovery = candidates.order_by("due_at").first()
    if discovery:
        Discovery.objects.filter(pk=discovery.pk).update(
            due_at=None, heartbeat_at=now, started_at=now
        )
        discovery.results.all().delete()
    return discovery


def _run_discovery(discovery: Discovery, on_progress: Callable[[], None]) -> None:
    credential_sets = {stored.credentials: stored for stored in discovery.credential_sets.all()}
    if not credential_sets:
        raise InputError("The discovery has no credentials to try.")
    scope = Scope.from_text(discovery.prefixes)
    known_devices = _load_known_devices()
    config = CrawlConfig(
        (),
        scope,
        list(credential_sets),
        runtime.load_site_profiles(),
        discovery.sweeps,
        discovery.includes_endpoints,
    )

    async def run_crawler(report: Callable[[CrawlResult], None]) -> None:
        seeds = [
            await resolve_endpoint(Endpoint.from_text(seed)) for seed in discovery.seeds.split()
        ]
        for seed in seeds:
            _check_seed(seed, scope)
        await Crawler(replace(config, seeds=seeds), known_devices, report).crawl_network()

    next_rebuild_at = time.monotonic() + _TOPOLOGY_INTERVAL_S
    for results in iter_async_batches(run_crawler):
        with transaction.atomic():
            if not Discovery.objects.filter(pk=discovery.pk).update(
                heartbeat_at=runtime.get_current_time()
            ):
                return  # deleting a discovery cancels its run
            if results:
                save_results(discovery, results, credential_sets)
        if (started_at := time.monotonic()) > next_rebuild_at:
            topology.rebuild_topology()
            # A rebuild takes longer with each device, so a fixed interval would be quadratic.
            duration_s = time.monotonic() - started_at
            next_rebuild_at = started_at + max(_TOPOLOGY_INTERVAL_S, duration_s / _TOPOLOGY_SHARE)
        on_progress()


def _finish_run(discovery: Discovery, error_message: str) -> None:
    now = runtime.get_current_time()
    discovery_row = Discovery.objects.filter(pk=discovery.pk)
    discovery_row.update(heartbeat_at=None, finished_at=now, error=error_message)
    if discovery.repeat_hours:
        discovery_row.filter(due_at=None).update(due_at=now + discovery.repeat_hours * HOUR_S)
    topology.rebuild_topology()


def _load_known_devices() -> list[KnownDevice]:
    """A device that must not be contacted has no agent."""
    identities_by_id = load_identities(Device.objects.all())
    known_devices = []
    for device in Device.objects.exclude(RETIRED):
        is_excluded = device.paused or device.removed_at or device.zone != settings.ZONE
        agent = None if is_excluded else device.agent
        identity = identities_by_id[device.pk]
        known_devices.append(
            KnownDevice(device.name, identity, agent, device.endpoint, device.limits)
        )
    for excluded in ExcludedDevice.objects.all():
        identity = DeviceIdentity.from_list(excluded.identity)
        known_devices.append(KnownDevice(excluded.name, identity, None, excluded.endpoint))
    return known_devices


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _check_seed(seed: Endpoint, scope: Scope) -> None:
    if not scope.allows_host(seed.host):
        raise InputError(f"The seed {seed.host} is outside the prefixes that may be contacted.")
