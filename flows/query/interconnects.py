"""Decides at which end of each interconnect its traffic counts, for one topology.

An endpoint is one device's interfaces on one interconnect. Arrays have a row for each endpoint or
device and a column for each period.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flows.query.topology import AmbiguityReason, Interface, Topology
from flows.query.volumes import Mask, Volumes, compare_observations, sum_volumes
from flows.records import Records

Bytes = NDArray[np.float64]
AmbiguousBytes = tuple[AmbiguityReason, list[int], Bytes]  # with device IDs, by period


class KeyedRows(NamedTuple):
    rows: Records  # with one observation point for each interface of a device
    interfaces: Mapping[str, NDArray[np.int64]]  # by column, each key's device and ifIndex
    period_count: int


class InterconnectSolver:
    def __init__(self, keyed_rows: KeyedRows, topology: Topology) -> None:
        self._rows, self._interfaces, self._period_count = keyed_rows
        self._topology = topology
        self._devices, self._row_devices = np.unique(self._rows["device"], return_inverse=True)
        self._device_volumes = self._sum_volumes(self._row_devices, len(self._devices))
        self._index_endpoints()
        self._inbound, self._outbound = (
            self._sum_volumes(self._get_row_endpoints(column), len(self._peers))
            for column in ("in_if", "out_if")
        )
        self._is_active = (self._device_volumes[..., 0] > 0)[self._endpoint_devices]
        self._sent = self._estimate_sent()
        comparison = compare_observations(
            self._sent, self._inbound, self._is_active[self._peers], self._is_active
        )
        # By receiving endpoint. A pair is a closed interconnect of two devices.
        self._counts_downstream = comparison.use_second & self._is_pair[:, None]
        self._is_undersampled = comparison.is_second_smaller & self._is_pair[:, None]
        self._is_balanced = self._find_balanced_endpoints()
        self._propagate_upstream()

    def _sum_volumes(self, groups: NDArray[np.intp], group_count: int) -> Volumes:
        return sum_volumes(self._rows, groups, (group_count, self._period_count))

    def _index_endpoints(self) -> None:
        device_indexes = {device: index for index, device in enumerate(self._devices.tolist())}
        endpoints: dict[Interface, int] = {}
        devices = list[int]()
        peers = list[int]()
        # The endpoints of each interconnect that is not a pair, and whether it is closed.
        self._multipoint: list[tuple[list[int], bool]] = []
        for interfaces, is_closed in self._topology.interconnects:
            member_devices = sorted({device for device, _ in interfaces})
            members = {device: len(peers) + index for index, device in enumerate(member_devices)}
            endpoints |= {interface: members[interface[0]] for interface in interfaces}
            devices += [device_indexes[device] for device in members]
            if is_closed and len(members) == 2:
                peers += reversed(members.values())
            else:
                peers += members.values()
                self._multipoint.append((list(members.values()), is_closed))
        self._endpoint_devices = np.array(devices, np.intp)
        self._peers = np.array(peers, np.intp)
        self._is_pair = self._peers != np.arange(len(peers))
        self._key_endpoints = {
            column: np.array([endpoints.get(tuple(pair), -1) for pair in pairs.tolist()], np.intp)
            for column, pairs in self._interfaces.items()
        }

    def _get_row_endpoints(self, column: str) -> NDArray[np.intp]:
        return self._key_endpoints[column][self._rows[f"{column}_key"]]

    def _estimate_sent(self) -> Volumes:
        """Return what the peer of each endpoint recorded as sent to it."""
        peer_devices = self._endpoint_devices[self._peers]
        # An exporter that omits out_if is taken to have seen what arrived, if it saw as much.
        omits_out_if = ~np.isin(peer_devices, self._row_devices[self._rows["out_if"] > 0])
        peer_totals = self._device_volumes[peer_devices]
        saw_less = compare_observations(
            peer_totals, self._inbound, self._is_active[self._peers], self._is_active
        ).use_second
        is_assumed = omits_out_if[:, None] & ~saw_less
        return np.where(is_assumed[..., None], self._inbound, self._outbound[self._peers])

    def _find_balanced_endpoints(self) -> Mask:
        """Return those on a closed multipoint interconnect whose traffic both ends fully saw."""
        is_balanced = np.zeros(self._is_active.shape, bool)
        for members, is_closed in self._multipoint:
            if is_closed:
                sent, received = (
                    volumes[members].sum(axis=0, keepdims=True)
                    for volumes in (self._outbound, self._inbound)
                )
                are_active = self._is_active[members].all(axis=0, keepdims=True)
                is_larger, is_smaller = compare_observations(sent, received, are_active, are_active)
                is_balanced[members] = ~is_larger & ~is_smaller
        return is_balanced

    def _list_excluded_endpoints(self) -> dict[str, Mask]:
        return {
            "in_if": (self._is_pair[:, None] & ~self._counts_downstream) | self._is_balanced,
            "out_if": self._counts_downstream[self._peers],
        }

    def _find_conflicts(self) -> Mask:
        """Return the rows whose traffic counts both before and after their device."""
        is_conflict = np.ones(len(self._row_devices), bool)
        for column, is_excluded in self.list_exclusions().items():
            is_conflict &= is_excluded[self._rows[f"{column}_key"], self._rows["period"]]
        return is_conflict

    def _propagate_upstream(self) -> None:
        """Where traffic counts after a device, it must not also count before that device."""
        can_move = self._is_pair[:, None] & ~self._is_undersampled
        while True:
            is_conflict = self._find_conflicts()
            endpoints = self._get_row_endpoints("in_if")[is_conflict]
            cells = endpoints, self._rows["period"][is_conflict]
            if not can_move[cells].any():
                return
            self._counts_downstream[cells] |= can_move[cells]

    def list_exclusions(self) -> dict[str, Mask]:
        """Return, by interface column, a row for each key."""
        no_endpoint = np.zeros((1, self._period_count), bool)  # the row at index -1
        return {
            column: np.concatenate([is_excluded, no_endpoint])[self._key_endpoints[column]]
            for column, is_excluded in self._list_excluded_endpoints().items()
        }

    def list_ambiguous_bytes(self) -> list[AmbiguousBytes]:
        """Return upper bounds on the traffic that may still count twice."""
        is_counted = np.ones(len(self._row_devices), bool)
        for column, is_excluded in self.list_exclusions().items():
            is_counted &= ~is_excluded[self._rows[f"{column}_key"], self._rows["period"]]
        return [
            *self._bound_shared_segments(),
            *self._bound_partial_sampling(),
            *self._bound_unknown_adjacency(self._sum_device_bytes(is_counted)),
        ]

    def _sum_device_bytes(self, is_selected: Mask) -> Bytes:
        return self._sum_volumes(np.where(is_selected, self._row_devices, -1), len(self._devices))[
            ..., 0
        ]

    def _bound_shared_segments(self) -> Iterator[AmbiguousBytes]:
        for members, _ in self._multipoint:
            sent = self._outbound[members, :, 0]
            received = self._inbound[members, :, 0]
            from_others = np.minimum(received, sent.sum(axis=0) - sent).sum(axis=0)
            byte_counts = np.minimum(from_others, sent.sum(axis=0)) * ~self._is_balanced[members[0]]
            devices = self._devices[self._endpoint_devices[members]].tolist()
            yield AmbiguityReason.SHARED_SEGMENT, devices, byte_counts

    def _bound_partial_sampling(self) -> Iterator[AmbiguousBytes]:
        """Bound the traffic that a device's neighbours counted and its own records lack."""
        surplus = self._sent[..., 0] - self._inbound[..., 0]
        unrecorded_in = surplus.clip(0) * self._is_undersampled
        unrecorded_out = ((-surplus).clip(0) * self._counts_downstream)[self._peers]
        total_in, total_out, passing = np.zeros((3, *self._device_volumes.shape[:2]))
        np.add.at(total_in, self._endpoint_devices, unrecorded_in)
        np.add.at(total_out, self._endpoint_devices, unrecorded_out)
        # Traffic does not return to the neighbour that it came from.
        from_others = total_in[self._endpoint_devices] - unrecorded_in
        np.add.at(passing, self._endpoint_devices, np.minimum(unrecorded_out, from_others))
        byte_counts = np.minimum(passing, total_in) + self._sum_device_bytes(self._find_conflicts())
        for column, unrecorded in (("in_if", total_in), ("out_if", total_out)):
            is_unresolved = np.array(
                [
                    ifindex == 0 or (device, ifindex) in self._topology.unresolved_interfaces
                    for device, ifindex in self._interfaces[column].tolist()
                ]
            )
            unresolved = self._sum_device_bytes(is_unresolved[self._rows[f"{column}_key"]])
            byte_counts += np.minimum(unrecorded, unresolved)
        for index in np.flatnonzero(byte_counts.any(axis=1)):
            yield AmbiguityReason.PARTIAL_SAMPLING, [int(self._devices[index])], byte_counts[index]

    def _bound_unknown_adjacency(self, device_bytes: Bytes) -> Iterator[AmbiguousBytes]:
        members = defaultdict(list)
        for index, device in enumerate(self._devices.tolist()):
            members[self._topology.components.get(device, device)].append(index)
        if len(members) > 1:
            sums = np.array([device_bytes[indexes].sum(axis=0) for indexes in members.values()])
            largest = max(members.values(), key=len)
            # Name only the exporters outside a main component, if there is one.
            devices = np.delete(self._devices, largest if len(largest) > 1 else [])
            yield AmbiguityReason.UNKNOWN_ADJACENCY, devices.tolist(), sums.sum(0) - sums.max(0)
