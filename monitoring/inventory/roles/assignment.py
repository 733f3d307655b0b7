"""Loads the evidence for port roles, and stores the inferred roles."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import batched
from typing import NamedTuple

from django.db import DEFAULT_DB_ALIAS, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce, NullIf

from collectors.mibs import OperStatus
from collectors.store.layout import HOUR_S
from monitoring.core import runtime
from monitoring.inventory.models import (
    Address,
    Adjacency,
    Device,
    InterfaceStack,
    Neighbour,
    Port,
    PortAttribute,
    PortRole,
    RoleBasis,
)
from monitoring.inventory.roles.inference import Inference, PortEvidence, infer_roles

# LLDP takes up to a minute after a link comes up, so one scan without it is inconclusive.
DEMOTION_DELAY_S = HOUR_S
_BATCH_SIZE = 5000
_SMALL_SUBNET = Q(prefix_length__range=(29, 31), ip__contains=".") | Q(prefix_length__in=[126, 127])


class _RoleState(NamedTuple):
    """The Port fields that inference writes."""

    inferred_role: str
    role_basis: str
    role_unconfirmed_at: float | None = None


def refresh_roles(
    changed_ids: Collection[int] | None = None, using: str = DEFAULT_DB_ALIAS
) -> None:
    """Update the roles on the devices in `changed_ids` and on their peers; on all if it is None."""
    ports = Port.objects.using(using).filter(removed_at=None, device__removed_at=None).order_by()
    evidence_ports = ports
    if changed_ids is not None:
        affected_ids = _add_peer_ids(changed_ids)
        evidence_ports = ports.filter(device__in=_add_peer_ids(affected_ids))
        ports = ports.filter(device__in=affected_ids)
    inferences = infer_roles(_load_evidence(evidence_ports))
    now = runtime.get_current_time()
    ids_by_state: dict[_RoleState, list[int]] = defaultdict(list)
    device_ids = set()
    rows = ports.values_list(
        "pk",
        "device",
        "status",
        "device__inventoried_at",
        "inferred_role",
        "role_basis",
        "role_unconfirmed_at",
    )
    for port_id, device_id, status, inventoried_at, inferred_role, basis, unconfirmed_at in rows:
        if port_id not in inferences:  # added since the evidence was read
            continue
        stored = _RoleState(inferred_role, basis, unconfirmed_at)
        state = _compute_state(stored, inferences[port_id], status, inventoried_at or 0, now)
        if state != stored:
            ids_by_state[state].append(port_id)
        if state.inferred_role != stored.inferred_role:
            device_ids.add(device_id)
    if not ids_by_state:
        return
    with transaction.atomic(using):
        for state, port_ids in ids_by_state.items():
            role = Coalesce(NullIf("role_override", Value("")), Value(state.inferred_role))
            for batch in batched(port_ids, _BATCH_SIZE, strict=False):
                Port.objects.using(using).filter(pk__in=batch).update(
                    role=role,
                    inferred_role=state.inferred_role,
                    role_basis=state.role_basis,
                    role_unconfirmed_at=state.role_unconfirmed_at,
                )
        Device.objects.using(using).filter(pk__in=device_ids).bump_revision()


def _add_peer_ids(device_ids: Collection[int]) -> set[int]:
    """Add the devices that are adjacent to any of `device_ids`, or have shared a small subnet.

    A port's role depends only on its own device and on those.
    """
    adjacencies = Adjacency.objects.filter_current()
    addresses = Address.objects.filter(_SMALL_SUBNET)
    networks = addresses.filter(port__device__in=device_ids).values("network")
    return {
        *device_ids,
        *adjacencies.filter(near__device__in=device_ids).values_list("far__device", flat=True),
        *adjacencies.filter(far__device__in=device_ids).values_list("near__device", flat=True),
        *addresses.filter(network__in=networks).values_list("port__device", flat=True),
    }


def _compute_state(
    stored: _RoleState, inference: Inference, status: int | None, inventoried_at: float, now: float
) -> _RoleState:
    """A port keeps a role that alerts until it has been up without the evidence for it."""
    if stored.inferred_role == PortRole.ACCESS:
        return _RoleState(*inference)
    if status != OperStatus.UP:
        return stored._replace(role_unconfirmed_at=None)
    if inference.role != PortRole.ACCESS or stored.role_basis == RoleBasis.DESCRIPTION:
        return _RoleState(*inference)
    if stored.role_unconfirmed_at is None:
        return stored._replace(role_unconfirmed_at=now)
    is_confirmed = inventoried_at - stored.role_unconfirmed_at >= DEMOTION_DELAY_S
    return _RoleState(*inference) if is_confirmed else stored


def _load_evidence(ports: QuerySet[Port]) -> dict[int, PortEvidence]:
    rows = ports.values_list(
        "pk",
        "device",
        "name",
        "alias",
        "if_type",
        "speed_bps",
        "status",
        "first_up_at",
        "is_trunk",
        named=True,
    )
    evidence = {
        row.pk: PortEvidence(
            device_id=row.device,
            name=row.name,
            description=row.alias,
            if_type=row.if_type,
            speed_bps=row.speed_bps if row.status == OperStatus.UP else None,
            has_been_up=row.first_up_at is not None,
            is_trunk=row.is_trunk,
        )
        for row in rows
    }
    _add_parents_and_lags(evidence, ports.db)
    _add_adjacencies(evidence, ports.db)
    _add_subnets(evidence, ports.db)
    return evidence


def _add_parents_and_lags(evidence: Mapping[int, PortEvidence], using: str) -> None:
    # By name: some agents stack a VLAN on every port in it, and others have no stack table.
    port_ids = {(port.device_id, port.name): port_id for port_id, port in evidence.items()}
    for port in evidence.values():
        if "." in port.name:
            port.parent_id = port_ids.get((port.device_id, port.name.rpartition(".")[0]))
    lags = InterfaceStack.objects.using(using).filter_current().filter(is_lag=True)
    for lag_id, member_id in lags.values_list("upper", "lower"):
        if lag_id in evidence and member_id in evidence:
            evidence[member_id].lag_id = lag_id


def _add_adjacencies(evidence: Mapping[int, PortEvidence], using: str) -> None:
    for port_id, role in (
        Neighbour.objects.using(using).filter_current().values_list("port", "role")
    ):
        if port := evidence.get(port_id):
            port.neighbour_roles += (role,)
    for near_id, far_id in (
        Adjacency.objects.using(using).filter_current().values_list("near", "far")
    ):
        if (near := evidence.get(near_id)) and (far := evidence.get(far_id)):
            near.adjacent_device_id = far.device_id
            far.adjacent_device_id = near.device_id


def _add_subnets(evidence: Mapping[int, PortEvidence], using: str) -> None:
    # Some agents withdraw the address of a port that is down.
    was_withdrawn_while_down = Exists(
        PortAttribute.objects.filter_current()
        .filter(port=OuterRef("port"), kind=PortAttribute.Kind.STATUS, since__lte=OuterRef("until"))
        .exclude(port__status=OperStatus.UP)
    )
    addresses = Address.objects.using(using).filter(
        _SMALL_SUBNET, Q(until=None) | was_withdrawn_while_down
    )
    rows = [
        row
        for row in addresses.values_list("port", "ip", "prefix_length", "network", named=True)
        if row.port in evidence
    ]
    ips_by_network = defaultdict(set)
    ips_by_port = defaultdict(set)  # a virtual router's address on the same port is not a peer
    for row in rows:
        ips_by_network[row.network].add(row.ip)
        ips_by_port[row.port].add(row.ip)
    for row in rows:
        port = evidence[row.port]
        host_bits = (32 if "." in row.ip else 128) - (row.prefix_length or 0)
        port.subnet_host_bits = min(host_bits, port.subnet_host_bits or host_bits)
        port.has_monitored_peer |= not ips_by_network[row.network] <= ips_by_port[row.port]
