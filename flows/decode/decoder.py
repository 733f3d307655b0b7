"""Decodes datagrams from any exporter, and stores each exporter's state in the catalog."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import lru_cache

import orjson

from flows.addresses import Address, unpack_address
from flows.decode import netflow, sflow
from flows.decode.batches import Batch
from flows.decode.exporter_stats import ExporterStats, serialize_stats
from flows.decode.exporters import MAX_EXPORTERS, Exporter
from flows.decode.runs import Run
from flows.decode.sets import SetProcessor
from flows.errors import MalformedError
from flows.frame_codec import Datagram
from flows.records import Records
from flows.store import presence
from flows.store.catalog import Catalog
from flows.store.counters import CounterTable, hash_exporter
from flows.store.streams import StreamRegistry

MAX_REFUSED_SENDERS = 200
# At MAX_EXPORTERS, a new exporter replaces only one that has been idle for this long.
EXPORTER_IDLE_S = 3600


def load_exporters(catalog: Catalog, *, with_templates: bool = True) -> dict[str, Exporter]:
    rows = catalog.execute_sql(
        "SELECT address, iif(?, learnt, '[]'), counted FROM exporters", with_templates
    )
    return {
        address: Exporter.from_stored(address, orjson.loads(state), orjson.loads(stats))
        for address, state, stats in rows
    }


class Decoder:
    """Call `feed_datagram` and `flush_records`, and store the records, in one transaction."""

    def __init__(self, catalog: Catalog, accepts: Callable[[Address], bool]) -> None:
        self._catalog = catalog
        self._accepts = accepts
        self.exporters = load_exporters(catalog)
        # By address of a refused sender: its datagram count, and the time of its last datagram.
        self._refused: dict[str, tuple[int, float]] = catalog.get_note("refused", {})
        self._streams = StreamRegistry(catalog)
        self._counters = CounterTable(catalog, "decoder")
        self._batch = Batch(self._streams, self._counters)
        self._sets = SetProcessor(catalog, self._batch, self.exporters)
        self._exporters_by_sender: dict[bytes, Exporter | None] = {}
        self._changed: set[Exporter] = set()

    @property
    def is_full(self) -> bool:
        return self._batch.is_full

    @property
    def has_work(self) -> bool:
        return self._sets.has_work

    @property
    def records_before_template(self) -> int:
        return self._sets.records_before_template

    def feed_datagram(self, arrived_at: float, sender: bytes, port: int, payload: bytes) -> None:
        """Add a datagram to the batch. `sender` is a packed IPv6 or IPv4-mapped address."""
        self.feed_datagrams([(arrived_at, sender, port, payload)])

    def feed_datagrams(self, datagrams: Iterable[Datagram]) -> None:
        """Add each sender's datagrams in order, and the senders one after another."""
        queues = defaultdict[bytes, deque[Datagram]](deque)
        for datagram in datagrams:
            queues[datagram[1]].append(datagram)
        for queue in queues.values():
            while queue:
                self._process_next_datagrams(queue)

    def _process_next_datagrams(self, queue: deque[Datagram]) -> None:
        """Pop one datagram, and the run that follows it."""
        arrived_at, sender, port, payload = queue.popleft()
        exporter = self._exporters_by_sender.get(sender) or self._find_exporter(sender, arrived_at)
        if not exporter:
            self._count_refused_datagram(sender, arrived_at)
            return
        run = Run(port, arrived_at)
        count = 0
        try:
            if payload.startswith(sflow.MAGIC):
                message = sflow.read_message(payload, arrived_at)
                exporter = self._find_agent_exporter(message.agent, arrived_at) or exporter
                count = self._process_samples(exporter, message, run, queue)
            else:
                count = self._sets.process_message(
                    exporter, netflow.read_message(payload), run, queue
                )
        except MalformedError as error:
            exporter.stats.count_malformed_datagram(str(error))
        stats = exporter.stats
        if abs(arrived_at - stats.last_seen) > presence.MIN_GAP_S:
            presence.add_gap(self._catalog, exporter.address, stats.last_seen, arrived_at)
        stats.count_datagrams(arrived_at, 1, count)
        if run.datagram_count:
            span_s = run.end_time - arrived_at
            stats.count_datagrams(run.end_time, run.datagram_count, run.record_count, span_s)
        self._changed.add(exporter)

    def flush_records(self, now: float) -> tuple[Records, Records]:
        """Return the result of `Batch.decode_records`, and save the exporters' state and
        statistics.

        `now` is store time.
        """
        self._changed |= self._sets.process_pending_sets(now)
        decoded = self._batch.decode_records(now)
        self._sets.apply_late_rates(self._streams)
        if evicted_counts := self._counters.compact_entries(now):
            for exporter in self.exporters.values():
                exporter.stats.evicted_flows += evicted_counts[hash_exporter(exporter.address)]
                self._changed.add(exporter)
        self._save_state()
        self._changed.clear()
        self._exporters_by_sender.clear()
        return decoded

    def _find_exporter(self, sender: bytes, arrived_at: float) -> Exporter | None:
        if sender not in self._exporters_by_sender:
            address, name = _parse_sender(sender)
            is_accepted = self._accepts(address)
            if is_accepted and name not in self.exporters and self._free_exporter_slot(arrived_at):
                self.exporters[name] = Exporter(
                    name, ExporterStats(arrived_at, arrived_at), is_state_changed=True
                )
                self._refused.pop(name, None)
            self._exporters_by_sender[sender] = self.exporters.get(name) if is_accepted else None
        return self._exporters_by_sender[sender]

    def _free_exporter_slot(self, arrived_at: float) -> bool:
        """Evict an idle exporter if necessary, and return whether another one fits."""
        if len(self.exporters) < MAX_EXPORTERS:
            return True
        idle = max(
            self.exporters.values(), key=lambda other: abs(arrived_at - other.stats.last_seen)
        )
        if (
            abs(arrived_at - idle.stats.last_seen) < EXPORTER_IDLE_S
            or idle in self._exporters_by_sender.values()
        ):
            return False
        del self.exporters[idle.address]
        presence.delete_exporter(self._catalog, idle.address)
        if idle.stats.pending_sets:
            self._sets.reload_pending_sets()
        return True

    def _find_agent_exporter(self, agent: bytes | None, arrived_at: float) -> Exporter | None:
        """Look up the sFlow agent address, which differs from the sender's behind a relay."""
        if agent is None or _parse_sender(agent)[0].is_loopback:
            return None
        return self._find_exporter(agent, arrived_at)

    def _count_refused_datagram(self, sender: bytes, arrived_at: float) -> None:
        name = _parse_sender(sender)[1]
        count, _ = self._refused.pop(name, (0, 0))
        self._refused[name] = count + 1, arrived_at
        if len(self._refused) > MAX_REFUSED_SENDERS:
            del self._refused[next(iter(self._refused))]

    def _process_samples(
        self, exporter: Exporter, message: sflow.Message, run: Run, queue: deque[Datagram]
    ) -> int:
        """Return its number of samples. Then `run` has the datagrams popped from `queue`."""
        count = message.record_count
        domain = exporter.get_domain(sflow.PROTOCOL, message.sub_agent)
        session = domain.sessions.get_session(run.port)
        domain.track_sequence(session, message.sequence, 1, run.start_time)
        if queue and session.next_sequence is not None:
            run.next_sequence = session.next_sequence
            sflow.extend_message(message, queue, run)
            session.next_sequence = run.next_sequence
        self._batch.add_samples(domain, message, int(run.start_time * 1000))
        exporter.stats.without_counters += message.without_counters
        return count

    def _save_state(self) -> None:
        self._counters.save_entries()
        for exporter in self._changed:
            self._catalog.execute_sql(
                "INSERT INTO exporters VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
                "SET learnt = coalesce(excluded.learnt, learnt), counted = excluded.counted",
                exporter.address,
                orjson.dumps(exporter.serialize_state()) if exporter.is_state_changed else None,
                orjson.dumps(serialize_stats(exporter.stats)),
            )
            exporter.is_state_changed = False
        self._catalog.set_note("refused", self._refused)


@lru_cache(maxsize=8192)
def _parse_sender(packed: bytes) -> tuple[Address, str]:
    address = unpack_address(int.from_bytes(packed))
    return address, str(address)
