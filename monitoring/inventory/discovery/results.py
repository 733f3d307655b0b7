"""Stores the results of a crawl, and adds the devices that it found."""

from collections.abc import Mapping, Sequence

from collectors.discovery.crawler import CrawlResult, DiscoveryStatus
from collectors.snmp.agent import Agent, Credentials, Endpoint
from monitoring.inventory import devices
from monitoring.inventory.discovery import scans
from monitoring.inventory.models import CredentialSet, Device, Discovery, DiscoveryResult


def save_results(
    discovery: Discovery,
    results: Sequence[CrawlResult],
    credential_sets: Mapping[Credentials, CredentialSet],
) -> None:
    hosts = {result.agent.endpoint.host for result in results if result.agent}
    by_endpoint = {device.endpoint: device for device in Device.objects.filter(host__in=hosts)}
    new_agents: dict[Endpoint, Agent] = {}
    outcomes = []
    for result in results:
        outcome = result.status
        if result.agent and outcome == DiscoveryStatus.ADDED:
            device = by_endpoint.get(result.agent.endpoint)
            if device and not device.is_retired:  # another process added it during this run
                outcome = DiscoveryStatus.EXCLUDED if device.removed_at else DiscoveryStatus.KNOWN
            elif result.agent.endpoint in new_agents:
                outcome = DiscoveryStatus.KNOWN
            else:
                new_agents[result.agent.endpoint] = result.agent
        outcomes.append(outcome)
    if new_agents:
        by_endpoint |= _add_devices(list(new_agents.values()), discovery.zone, credential_sets)

    scans_by_device = {}
    rows = []
    for result, outcome in zip(results, outcomes, strict=True):
        device = by_endpoint.get(result.agent.endpoint) if result.agent else None
        if device and result.scan and not device.removed_at:
            scans_by_device[device] = result.scan
        rows.append(
            DiscoveryResult(
                discovery=discovery,
                name=result.candidate.name,
                addresses=" ".join(result.candidate.addresses),
                via=result.candidate.via,
                outcome=outcome,
                detail=result.detail,
                device=device,
            )
        )
    scans.save_scans(scans_by_device)
    DiscoveryResult.objects.bulk_create(rows)


def _add_devices(
    agents: Sequence[Agent], zone: str, credential_sets: Mapping[Credentials, CredentialSet]
) -> dict[Endpoint, Device]:
    added_devices = devices.add_devices(
        [devices.DeviceSettings(agent.endpoint, agent.credentials, zone=zone) for agent in agents]
    )
    by_endpoint = {device.endpoint: device for device in added_devices}
    for credentials in {agent.credentials for agent in agents}:
        ids = [
            by_endpoint[agent.endpoint].pk for agent in agents if agent.credentials == credentials
        ]
        Device.objects.filter(pk__in=ids).update(credential_set=credential_sets[credentials].pk)
    return by_endpoint
