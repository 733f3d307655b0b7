"""Creates, updates, rotates and revokes shares, for pages, commands and the API."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models import F

from collectors.errors import InputError
from collectors.store.layout import HOUR_S
from monitoring.core import audit, runtime
from monitoring.core.times import Window
from monitoring.inventory.models import Link
from monitoring.paths.chart_provider import PathChartProvider
from monitoring.paths.models import Path
from monitoring.sharing.models import Share, SharedLink
from monitoring.sharing.share_urls import build_share_url
from monitoring.timeseries.base import ReaderCache

METRICS = {
    "traffic": "Traffic",
    "packets": "Packets",
    "discards": "Discards",
    "errors": "Errors",
    "services": "Top services (from flows, without addresses)",
}
MAX_LINKS = 30
MAX_DAYS_BACK = 3660
DEFAULT_DAYS_BACK = 7
COLUMNS = ("id", "title", "audience", "state", "owner", "requests", "url")


class ShareEntry(NamedTuple):
    link: Link
    label: str = ""
    in_name: str = "In"
    out_name: str = "Out"


@dataclass
class ShareSettings:
    title: str = ""
    audience: str = Share.Audience.LINK
    groups: Sequence[Group] = ()
    metrics: list[str] = field(default_factory=lambda: ["traffic"])
    days_back: int = DEFAULT_DAYS_BACK
    expires_at: float | None = None
    is_feed: bool = False
    owner: User | None = None


def list_path_entries(path: Path) -> list[ShareEntry]:
    """Return the links that `path` crosses now. A later route must not publish other links."""
    readers = ReaderCache()
    report = PathChartProvider(
        path, Window(readers.now - HOUR_S, readers.now), readers
    ).forward_report
    loads = report.port_loads if report else []
    if not loads:
        raise InputError(f"{path} crosses no monitored link, so there is nothing to share.")
    return [
        ShareEntry(
            load.port.link,
            f"Step {number}",
            in_name="Traffic" if load.direction == "in" else "",
            out_name="Traffic" if load.direction == "out" else "",
        )
        for number, load in enumerate(loads, 1)
    ]


@transaction.atomic
def create_share(
    entries: Sequence[ShareEntry], settings: ShareSettings, *, path: Path | None = None
) -> Share:
    share = Share(
        token=_generate_token(),
        created_at=runtime.get_current_time(),
        is_path=bool(path),
        path=path,
    )
    _save_share(share, entries, settings)
    audit.record_change("share", _format_audit_subject(share), f"created: {_describe_share(share)}")
    return share


@transaction.atomic
def update_share(share: Share, entries: Sequence[ShareEntry], settings: ShareSettings) -> None:
    share.refresh_from_db()
    # Its token was listed on the public index, so it is not secret.
    if share.audience == Share.Audience.PUBLIC and settings.audience == Share.Audience.LINK:
        share.token = _generate_token()
    share.revision += 1
    _save_share(share, entries, settings)
    audit.record_change("share", _format_audit_subject(share), f"changed: {_describe_share(share)}")


def rotate_share(share: Share) -> None:
    """Replace the token. A revoked share becomes live again."""
    if not share.links.exists():
        raise InputError(f"{share} has no links left. Edit it and add one first.")
    _apply_changes(share, "URL rotated", token=_generate_token(), revoked_at=None)


def revoke_share(share: Share) -> None:
    _apply_changes(share, "revoked", revoked_at=runtime.get_current_time())


def confirm_ports(share: Share) -> None:
    """Record that no port was reassigned, which publishes any suppressed data."""
    share.links.update(confirmed_at=runtime.get_current_time())
    _apply_changes(share, "ports confirmed")


@transaction.atomic
def remove_link(share: Share, link: Link) -> None:
    """A share that loses its last link is revoked, so that it is never live and empty."""
    share.links.filter(link=link).delete()
    _apply_changes(share, f"removed the deleted link {link}")
    if not (share.links.exists() or share.revoked_at):
        revoke_share(share)


def delete_share(share: Share) -> None:
    audit.record_change("share", _format_audit_subject(share), "deleted")
    share.delete()


def find_share(text: str) -> Share:
    """Return the share whose ID is `text`, or raise `InputError`."""
    is_number = text.isascii() and text.isdecimal() and len(text) < 10
    if share := Share.objects.filter(pk=int(text) if is_number else 0).first():
        return share
    raise InputError(f"There is no share {text[:20]!r}; see peakhold share list.")


def get_state(share: Share) -> str:
    if share.revoked_at:
        return "revoked"
    if share.expires_at is not None and share.expires_at <= runtime.get_current_time():
        return "expired"
    return "live"


def serialize_share(share: Share) -> dict[str, Any]:
    """Return the JSON of `share` for the API and the `share` command."""
    return {
        "id": share.pk,
        "url": build_share_url(share),
        "state": get_state(share),
        "owner": share.owner.username if share.owner else None,
        "groups": [group.name for group in share.groups.all()],
        "links": [
            {"number": shared_link.number, "link": shared_link.link_id, "label": shared_link.label}
            for shared_link in share.links.all()
        ],
        "title": share.title,
        "audience": share.audience,
        "metrics": share.metrics,
        "days_back": share.days_back,
        "is_feed": share.is_feed,
        "expires_at": share.expires_at,
        "requests": share.requests,
        "used_at": share.used_at,
    }


def _generate_token() -> str:
    return secrets.token_urlsafe(18)


def _format_audit_subject(share: Share) -> str:
    return f"{share} ({share.pk})"


def _describe_share(share: Share) -> str:
    audience = ", ".join(map(str, share.groups.all())) or share.audience
    parts = [
        ", ".join(str(shared_link.link) for shared_link in share.links.all()),
        f"for {audience}",
        ", ".join(share.metrics),
        f"{share.days_back} days back",
    ]
    if share.is_feed:
        parts.append("a feed")
    return "; ".join(parts)


def _apply_changes(share: Share, action: str, **changes: Any) -> None:
    """Apply `changes`, invalidate the share's cached responses, and audit `action`."""
    Share.objects.filter(pk=share.pk).update(revision=F("revision") + 1, **changes)
    share.refresh_from_db()
    audit.record_change("share", _format_audit_subject(share), action)


def _clean_text(text: str, field_name: str, max_length: int) -> str:
    text = text.strip()
    if len(text) > max_length or not text.isprintable():
        raise InputError(f"{field_name} must be one line of at most {max_length} characters.")
    return text


def _validate_share(entries: Sequence[ShareEntry], settings: ShareSettings) -> None:
    if not 0 < len(entries) <= MAX_LINKS:
        raise InputError(f"A share must have 1 to {MAX_LINKS} links, got {len(entries)}.")
    if not settings.metrics or not set(settings.metrics) <= METRICS.keys():
        raise InputError(f"metrics must be one or more of {', '.join(METRICS)}.")
    if settings.audience not in Share.Audience.values:
        raise InputError("audience must be link, public or groups.")
    is_for_groups = settings.audience == Share.Audience.GROUPS
    if is_for_groups != bool(settings.groups):
        raise InputError("groups is required if audience is groups, and not allowed otherwise.")
    if settings.is_feed and is_for_groups:
        raise InputError("A feed cannot be restricted to groups, since a peer cannot sign in.")
    if settings.is_feed and "traffic" not in settings.metrics:
        raise InputError("A feed requires the traffic metric.")
    if not 0 <= settings.days_back <= MAX_DAYS_BACK:
        raise InputError(
            f"days_back must be between 0 and {MAX_DAYS_BACK:,}, got {settings.days_back}."
        )
    if any(not (entry.in_name + entry.out_name).strip() for entry in entries):
        raise InputError("Name at least one direction of each link.")


def _save_share(share: Share, entries: Sequence[ShareEntry], settings: ShareSettings) -> None:
    _validate_share(entries, settings)
    if (
        settings.expires_at != share.expires_at
        and (settings.expires_at or float("inf")) <= runtime.get_current_time()
    ):
        raise InputError("The expiry time has already passed.")
    if share.is_path:
        default_title = "Network path"
    else:
        default_title = "Network links" if len(entries) > 1 else "Network link"
    share.title = _clean_text(settings.title, "title", 200) or default_title
    share.metrics = [metric for metric in METRICS if metric in settings.metrics]
    share.audience = settings.audience
    share.days_back = settings.days_back
    share.expires_at = settings.expires_at
    share.is_feed = settings.is_feed
    share.owner = settings.owner
    share.save()
    share.groups.set(settings.groups)
    _save_links(share, entries)


def _save_links(share: Share, entries: Sequence[ShareEntry]) -> None:
    """A link keeps its number, which is never reused, since other sites embed URLs with it."""
    unmatched_links = list(share.links.all())
    number = max([share.last_number, *(shared_link.number for shared_link in unmatched_links)])
    for entry in entries:
        matches = (existing for existing in unmatched_links if existing.link_id == entry.link.pk)
        if shared_link := next(matches, None):
            unmatched_links.remove(shared_link)
        else:
            number += 1
            shared_link = SharedLink(
                share=share, link=entry.link, number=number, confirmed_at=runtime.get_current_time()
            )
        shared_link.label = _clean_text(entry.label, "label", 100) or f"Link {shared_link.number}"
        shared_link.in_name = _clean_text(entry.in_name, "in_name", 60)
        shared_link.out_name = _clean_text(entry.out_name, "out_name", 60)
        shared_link.save()
    share.links.filter(pk__in=[shared_link.pk for shared_link in unmatched_links]).delete()
    share.last_number = number
    share.save(update_fields=["last_number"])
