"""Fetches other sites' feeds. It runs in the background, so that no page waits for a peer."""

import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, build_opener

import numpy as np
from django.db import transaction
from pydantic import ValidationError

from collectors.errors import InputError
from collectors.store.layout import DAY_S, HOUR_S, STEP_S, floor_to_step
from monitoring.core import audit, runtime
from monitoring.core.encryption import decrypt_text, encrypt_text
from monitoring.core.jobs import claim_due_rows
from monitoring.inventory import port_attributes
from monitoring.inventory.port_attributes import Span
from monitoring.paths.analysis import capacity
from monitoring.paths.models import Peer, PeerHour, PeerLink
from monitoring.paths.peers.schema import MAX_FEED_BYTES, MAX_RANGE_S, Feed, FeedLink

FETCH_INTERVAL_S = 60
BACKFILL_S = 7 * DAY_S
RETENTION_S = 62 * DAY_S
TIMEOUT_S = 15
_LEASE_S = 600
_OVERLAP_S = HOUR_S // 4  # fetched again, for samples that reached the peer late
_RETRY_LENGTH_S = 2 * HOUR_S  # a fetch starts up to an hour before the previous one's end
_STEPS_PER_HOUR = HOUR_S // STEP_S
_CHUNK_BYTES = 1 << 16


class _NoRedirectHandler(HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        """Refuse redirects, so that a peer cannot send this server to another URL."""


def add_peer(name: str, url: str) -> Peer:
    """Create or update the peer `name`. `url` is that of a share, or of its feed."""
    name = name.strip()
    if not 0 < len(name) <= 100 or not name.isprintable():
        raise InputError("A peer's name must be one line of 1 to 100 characters.")
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError("A feed's URL must begin with https:// or http://, and have a host.")
    path = parts.path if parts.path.endswith(".json") else f"{parts.path.rstrip('/')}/feed.json"
    feed_url = parts._replace(path=path, query="", fragment="").geturl()
    peer, _ = Peer.objects.update_or_create(
        name=name,
        defaults={
            "encrypted_url": encrypt_text(feed_url),
            "host": str(parts.hostname)[:255],
            "due_at": 0,
            "problem": "",
        },
    )
    audit.record_change("peer", peer, f"subscribed to, at {peer.host}")
    return peer


def remove_peer(peer: Peer) -> None:
    audit.record_change("peer", peer, "unsubscribed from")
    peer.delete()


def fetch_due_feeds() -> None:
    for peer in claim_due_rows(Peer.objects.all(), lease_s=_LEASE_S, max_delay_s=2 * _LEASE_S):
        fetch_feed(peer)


def fetch_feed(peer: Peer) -> None:
    """Fetch the newest samples and one range of backfill, and schedule the next fetch.

    An error is stored in `Peer.problem`.
    """
    now = floor_to_step(runtime.get_current_time(), STEP_S)
    peer_row = Peer.objects.filter(pk=peer.pk)
    if (peer.fetched_until or 0) > now:  # the clock was ahead, so the backfill is repeated
        peer.fetched_from = None
    resume_at = min(max(peer.fetched_until or now, now - BACKFILL_S), now)
    start = floor_to_step(resume_at - _OVERLAP_S, HOUR_S)
    # A request that was too large or too slow would otherwise fail again on every attempt.
    length_s = _RETRY_LENGTH_S if peer.problem else MAX_RANGE_S
    end = min(start + length_s, now)
    delay_s = FETCH_INTERVAL_S
    try:
        feed = _import_range(peer, start, end)
        fetched_from = peer.fetched_from or start
        peer_row.update(fetched_at=now, fetched_from=fetched_from, fetched_until=end, problem="")
        if end < now:
            delay_s = 0
        elif fetched_from > max(feed.since, now - BACKFILL_S):
            _import_range(peer, fetched_from - length_s, fetched_from)
            peer_row.update(fetched_from=fetched_from - length_s)
            delay_s = 0
    except InputError as error:
        peer_row.update(problem=str(error))
    peer_row.update(due_at=runtime.get_current_time() + delay_s)


def purge_expired_samples() -> None:
    PeerHour.objects.filter(
        start__lt=runtime.get_series_store().get_expiry_time() - RETENTION_S
    ).delete()


def _import_range(peer: Peer, start: int, end: int) -> Feed:
    """Download, validate and store the feed from `start` to `end`, or raise `InputError`."""
    body = _download_body(f"{decrypt_text(peer.encrypted_url)}?from={start}&to={end}")
    try:
        feed = Feed.model_validate_json(body)
    except ValidationError as error:
        location = ".".join(map(str, error.errors()[0]["loc"][:3])) or "its JSON"
        raise InputError(f"The response contains no feed: {location} is invalid.") from None
    sample_counts = {
        len(rates)
        for link in feed.links
        for rates in (link.in_bps, link.out_bps)
        if rates is not None
    }
    if feed.start != start or sample_counts - {(end - start) // STEP_S}:
        raise InputError(f"The response does not cover the requested range, {start} to {end}.")
    with transaction.atomic():
        if Peer.objects.filter(pk=peer.pk).exists():
            # A link that left the feed is retained for as long as its samples are.
            numbers = [link.number for link in feed.links]
            peer.links.filter(hours=None).exclude(number__in=numbers).delete()
            for link in feed.links:
                _store_link(peer, link, start, end)
    return feed


def _download_body(url: str) -> bytes:
    """No error message contains `url`, which is a secret."""
    deadline = time.monotonic() + TIMEOUT_S
    body = b""
    try:
        with build_opener(_NoRedirectHandler).open(url, timeout=TIMEOUT_S) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                body += chunk
                if len(body) > MAX_FEED_BYTES:
                    raise InputError(f"The response is over {MAX_FEED_BYTES >> 20} MB.")
                if time.monotonic() > deadline:
                    raise TimeoutError
    except InputError:
        raise
    except HTTPError as error:
        message = f"The peer returned HTTP status {error.code}."
        if error.code == 404:
            message += " The share may be revoked, rotated or not offered as a feed."
        raise InputError(message) from None
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        detail = getattr(reason, "strerror", None) or type(reason).__name__
        raise InputError(f"The feed could not be read ({detail}).") from None
    return body


def _store_link(peer: Peer, feed_link: FeedLink, start: int, end: int) -> None:
    directions: dict[str, str] = {}
    hour_starts = range(start, end, HOUR_S)
    rates = np.full((len(hour_starts) * _STEPS_PER_HOUR, 2), np.nan, np.float32)
    for column, direction, addresses, samples in (
        (0, "in", feed_link.addresses, feed_link.in_bps),
        (1, "out", feed_link.far_addresses, feed_link.out_bps),
    ):
        if samples is not None:
            directions |= dict.fromkeys(map(str, addresses), direction)
            rates[: len(samples), column] = np.array(samples, float)
    link, _ = PeerLink.objects.update_or_create(
        peer=peer,
        number=feed_link.number,
        defaults={
            "label": feed_link.label,
            "interval_s": feed_link.interval_s,
            "directions": directions,
        },
    )
    for hour_start, hour_rates in zip(hour_starts, np.split(rates, len(hour_starts)), strict=True):
        if np.isnan(hour_rates).all():
            continue
        hour = link.hours.filter(start=hour_start).first() or PeerHour(link=link, start=hour_start)
        hour.rates = hour_rates.tobytes()
        hour.capacities = _merge_capacities(feed_link, hour, min(hour_start + HOUR_S, end))
        hour.save()


def _merge_capacities(feed_link: FeedLink, hour: PeerHour, end: int) -> list[list[float]]:
    """The new value of `hour.capacities`, up to `end`."""
    if feed_link.capacity is not None:
        spans = [Span(span.start, span.end, span.bps) for span in feed_link.capacity]
    else:  # `capacity_bps` is the current capacity, so it must not replace an earlier fetch's
        spans = [Span(*stored_span) for stored_span in hour.capacities]
        spans.append(Span(spans[-1].end if spans else hour.start, end, feed_link.capacity_bps))
    spans = capacity.clip_spans((span for span in spans if span.value), hour.start, end)
    return [[span.start, span.end, span.value] for span in port_attributes.merge_spans(spans, min)]
