"""Processes the sets of NetFlow and IPFIX datagrams: templates, options and flows."""

from collections import deque
from functools import partial

from flows.decode import elements, netflow, scopes
from flows.decode.batches import SET_HEADER, Batch, DataSets
from flows.decode.exporters import Domain, Exporter
from flows.decode.pending import PendingSets, SetTimestamps, TemplateKey
from flows.decode.runs import Run
from flows.decode.sampling import INVALID_RATE, NO_RATE
from flows.decode.scopes import RateTables
from flows.decode.sessions import Session
from flows.decode.templates import Layout
from flows.errors import MalformedError
from flows.frame_codec import Datagram
from flows.store.catalog import Catalog
from flows.store.streams import Stream, StreamRegistry

# How long an IPFIX data set waits for a template from its own port, before it may use another's.
BORROW_DELAY_S = 5


class SetProcessor:
    def __init__(self, catalog: Catalog, batch: Batch, exporters: dict[str, Exporter]) -> None:
        self._catalog = catalog
        self._batch = batch
        self._exporters = exporters
        self._pending = PendingSets(catalog)
        # The pending keys whose domain may have the template, with the store time since when.
        self._candidates: dict[TemplateKey, float | None] = dict.fromkeys(
            self._pending.template_keys
        )
        # For each change of rates: the arguments of `_find_late_rate`, and the time.
        self._announced: list[tuple[Domain, RateTables, float]] = []
        self.has_work = bool(self._candidates)
        self.records_before_template = 0

    def process_message(
        self, exporter: Exporter, message: netflow.Message, run: Run, queue: deque[Datagram]
    ) -> int:
        """Return its number of flow records. Then `run` has the datagrams popped from `queue`."""
        port, arrived_at = run.port, run.start_time
        domain = exporter.get_domain(message.protocol, message.domain)
        session = domain.sessions.register_datagram(port, message.sequence)
        timestamps = SetTimestamps(int(arrived_at * 1000), message.exported_ms, message.uptime_ms)
        exporter.stats.skew_s = message.exported_ms / 1000 - arrived_at
        flow_count = 0
        record_count = 0
        early_sets = []
        for set_id, content in message.sets:
            if isinstance(content, Layout):
                self._add_template(domain, session, set_id, content)
            elif layout := _find_layout(domain, session, set_id):
                count = self._process_set(
                    domain, session, set_id, layout, content, timestamps, message.rate
                )
                record_count += count
                flow_count += 0 if layout.is_options else count
            else:
                early_sets.append((set_id, content))
        step: int | None = record_count
        for set_id, body in early_sets:
            self._defer_set(domain, _build_key(domain, set_id, port), body, timestamps)
            if (
                step is not None
                and (layout := domain.templates.get(set_id))
                and layout.can_decode_set(body)
            ):
                step += layout.normalise_records(body)[1]
            else:
                step = None
        domain.track_sequence(
            session, message.sequence, step if message.numbers_records else 1, arrived_at
        )
        if queue and session.next_sequence is not None and not domain.sessions.has_ephemeral_ports:
            run.next_sequence = session.next_sequence
            self._process_run(domain, session, message, run, queue)
        return flow_count

    def _process_run(
        self,
        domain: Domain,
        session: Session,
        first: netflow.Message,
        run: Run,
        queue: deque[Datagram],
    ) -> None:
        last, sets_by_id = netflow.read_run(
            queue, run, first, partial(_find_layout, domain, session)
        )
        if not run.datagram_count:
            return
        for set_id, sets in sets_by_id.items():
            if sets.record_count:
                data_sets = DataSets(sets.layout, sets.rows, sets.headers, sets.record_count)
                self._batch.add_sets(domain, session, set_id, data_sets, first.rate)
        domain.sessions.register_run(session, run)
        domain.exporter.stats.skew_s = last.exported_ms / 1000 - run.end_time

    def process_pending_sets(self, now: float) -> set[Exporter]:
        """Decode the sets that have a template now, and drop those that have timed out.

        Return the exporters whose statistics changed. `now` is store time.
        """
        changed = set()
        for key, since in list(self._candidates.items()):
            if self._batch.is_full:
                break
            exporter = self._exporters.get(key.exporter)
            domain = exporter and exporter.domains.get((key.protocol, key.domain))
            is_pending = key in self._pending.template_keys
            if not (is_pending and domain and key.template in domain.templates):
                del self._candidates[key]
                continue
            session = domain.sessions.find_session(key.port) or Session(key.port, key.port)
            is_due = since is not None and abs(now - since) >= BORROW_DELAY_S
            if layout := self._find_pending_template(domain, session, key, is_due=is_due):
                self._release_sets(domain, session, key, layout)
                changed.add(domain.exporter)
            elif is_due or since is None:
                self._candidates[key] = now
        self.has_work = self._batch.is_full and bool(self._candidates)
        for address, count in self._pending.expire_sets(now).items():
            changed.add(exporter := self._exporters[address])
            exporter.stats.pending_sets -= count
            exporter.stats.count_dropped_sets(count)
        return changed

    def apply_late_rates(self, streams: StreamRegistry) -> None:
        """Call it after the batch is decoded, since that opens the streams."""
        for domain, tables, announced_at in self._announced:
            find_rate = partial(_find_late_rate, domain, tables)
            streams.apply_late_rates(domain.exporter.address, find_rate, announced_at)
        self._announced.clear()

    def reload_pending_sets(self) -> None:
        self._pending = PendingSets(self._catalog)

    def _add_template(
        self, domain: Domain, session: Session, template_id: int, layout: Layout
    ) -> None:
        if domain.exporter.stats.pending_sets and template_id not in domain.templates:
            key = _build_key(domain, template_id, 0)
            self._candidates |= dict.fromkeys(self._pending.list_keys_of_all_ports(key))
        domain.exporter.add_template(domain, session, template_id, layout)

    def _defer_set(
        self, domain: Domain, key: TemplateKey, body: bytes, timestamps: SetTimestamps
    ) -> None:
        if self._pending.add_set(key, timestamps, body):
            domain.exporter.stats.pending_sets += 1
            if key.template in domain.templates:
                self._candidates.setdefault(key, None)
        else:
            domain.exporter.stats.count_dropped_sets(1)

    def _find_pending_template(
        self, domain: Domain, session: Session, key: TemplateKey, *, is_due: bool
    ) -> Layout | None:
        if layout := domain.find_template(session, key.template):
            return layout
        layout = domain.templates[key.template]
        # Format 1 stored no ports, with either templates or pending sets.
        is_port_unknown = not (key.port and domain.sessions.list_lenders(key.template))
        if is_port_unknown or (
            is_due
            and domain.sessions.can_borrow(key.port, key.template)
            and layout.can_decode_set(self._pending.read_first_set(key))
        ):
            session.is_borrowing = True
            return layout
        return None

    def _release_sets(
        self, domain: Domain, session: Session, key: TemplateKey, layout: Layout
    ) -> None:
        stats = domain.exporter.stats
        for timestamps, body in self._pending.pop_sets(key):
            stats.pending_sets -= 1
            try:
                count = self._process_set(domain, session, key.template, layout, body, timestamps)
            except MalformedError as error:
                stats.count_malformed_datagram(str(error))
                continue
            if not layout.is_options:
                stats.records += count
                self.records_before_template += count
            if self._batch.is_full:
                break

    def _process_set(
        self,
        domain: Domain,
        session: Session,
        template_id: int,
        layout: Layout,
        body: bytes,
        timestamps: SetTimestamps,
        rate: int = NO_RATE,
    ) -> int:
        rows, count = layout.normalise_records(body)
        if not count:
            return 0
        if layout.is_options:
            self._process_options(domain, session, layout, rows, count, timestamps)
        elif layout.counts_bytes:
            sets = DataSets(layout, [rows], [SET_HEADER.pack(count, *timestamps)], count)
            self._batch.add_sets(domain, session, template_id, sets, rate)
        else:
            domain.exporter.stats.without_counters += count
        return count

    def _process_options(
        self,
        domain: Domain,
        session: Session,
        layout: Layout,
        rows: bytes,
        count: int,
        timestamps: SetTimestamps,
    ) -> None:
        values = layout.read_values(rows, count)
        exporter = domain.exporter
        arrived_at = timestamps.arrived_ms / 1000
        if elements.BOOT_TIME_MS in values:
            boot_time_ms = int(values[elements.BOOT_TIME_MS][-1])
            exporter.is_state_changed |= boot_time_ms != session.boot_time_ms
            domain.boot_time_ms = session.boot_time_ms = boot_time_ms
        rates_by_domain: dict[int, dict[str, scopes.Announcement]] = {}
        for domain_id, scope, announcement in scopes.iter_announcements(values, count):
            rates_by_domain.setdefault(domain_id or domain.number, {})[scope] = announcement
            if announcement == INVALID_RATE:
                exporter.stats.count_invalid_rates(1, arrived_at)
        is_system = layout.has_system_scope and elements.TEMPLATE_ID not in values
        for domain_id, rates in rates_by_domain.items():
            # Mark the sending domain as recently used, so that it is never the one evicted.
            exporter.get_domain(domain.protocol, domain.number)
            target = exporter.get_domain(domain.protocol, domain_id)
            target_session = (
                session if target is domain else target.sessions.get_session(session.port)
            )
            if target.update_rates(target_session, rates, is_system=is_system):
                tables = RateTables(target_session.rates, target.rates, target_session.first_port)
                self._announced.append((target, tables, arrived_at))


def _find_layout(domain: Domain, session: Session, set_id: int) -> Layout | None:
    return domain.find_template(session, set_id) if set_id else netflow.V5_LAYOUT


def _build_key(domain: Domain, template_id: int, port: int) -> TemplateKey:
    port = port if domain.protocol == netflow.IPFIX else 0
    return TemplateKey(domain.exporter.address, domain.protocol, domain.number, template_id, port)


def _find_late_rate(domain: Domain, announced: RateTables, stream: Stream) -> tuple[float, str]:
    """`announced` has a session's and its domain's rates, just after an options record."""
    session_rates, domain_rates, port = announced
    is_in_domain = stream.domain == domain.number
    if stream.protocol == domain.protocol == netflow.V9:
        tables = RateTables(domain_rates if is_in_domain else {}, domain.exporter.system_rates)
    elif stream.protocol != domain.protocol or not is_in_domain:
        return NO_RATE, ""
    elif not stream.port or domain.sessions.has_ephemeral_ports:
        tables = RateTables(domain_rates, {})
    else:
        tables = RateTables(session_rates if stream.port == port else {}, domain_rates, port)
    return tables.find_rate(stream)
