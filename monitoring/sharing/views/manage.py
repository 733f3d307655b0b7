"""The pages on which operators manage shares."""

from typing import Any

from django.conf import settings
from django.forms import Form
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from collectors.errors import InputError
from monitoring.core import runtime
from monitoring.core.page_range import parse_int_param
from monitoring.core.permissions import Permission, get_permissions
from monitoring.core.site_urls import get_shares_url
from monitoring.core.times import Window, format_time, parse_time
from monitoring.core.views import get_post_data, handle_form
from monitoring.inventory.lookup import find_any_link
from monitoring.inventory.models import Link
from monitoring.paths.models import Path
from monitoring.sharing import port_reassignment, reroutes, share_urls, shares
from monitoring.sharing.access import ShareAccess
from monitoring.sharing.forms import SharedLinkFormSet, ShareForm
from monitoring.sharing.models import Share
from monitoring.sharing.views import public_pages

_ACTIONS = {
    "rotate": shares.rotate_share,
    "revoke": shares.revoke_share,
    "confirm": shares.confirm_ports,
}


def list_shares(request: HttpRequest) -> HttpResponse:
    rows = []
    for share in Share.objects.select_related("owner"):
        state = shares.get_state(share)
        is_suppressed = state == "live" and bool(_list_reassignments(share))
        rows.append({"share": share, "state": state, "is_suppressed": is_suppressed})
    context = {"rows": rows, "index_url": f"{get_shares_url()}/shared/"}
    return render(request, "sharing/share_list.html", context)


def show_share(request: HttpRequest, pk: int) -> HttpResponse:
    share = get_object_or_404(Share, pk=pk)
    access = ShareAccess(share)
    now = access.readers.now
    context = {
        "reroutes": reroutes.list_reroutes(share, Window(now, now + 1), access.readers),
        "share": share,
        "state": shares.get_state(share),
        "url": share_urls.build_share_url(share),
        "since": access.since,
        "snippets": public_pages.list_snippets(access),
        "reassignments": _list_reassignments(share),
    }
    return render(request, "sharing/share.html", context)


@require_POST
def apply_action(_request: HttpRequest, pk: int, action: str) -> HttpResponse:
    if action not in _ACTIONS:
        raise Http404
    _ACTIONS[action](get_object_or_404(Share, pk=pk))
    return redirect("share", pk)


def delete_share(request: HttpRequest, pk: int) -> HttpResponse:
    share = get_object_or_404(Share, pk=pk)

    def apply_form() -> str:
        shares.delete_share(share)
        return "shares"

    context: dict[str, Any] = {
        "title": f"Delete {share}?",
        "text": "Its URL stops working, wherever it is embedded.",
        "submit": "Delete",
        "is_destructive": True,
        "back": reverse("share", args=[pk]),
    }
    return handle_form(
        request, "core/form_page.html", Form(get_post_data(request)), apply_form, **context
    )


def edit_share(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    """Without `pk`, create a share, starting from the query's `link` or `path`."""
    share = get_object_or_404(Share, pk=pk) if pk else None
    initial_entries = _list_initial_entries(request, share)
    initial = _build_initial_data(share) if share else {"owner": request.user}
    can_see_flows = Permission.FLOWS in get_permissions(request)
    # A metric that the form omitted would be removed from the share unnoticed.
    allows_services = can_see_flows or bool(share and "services" in share.metrics)
    form = ShareForm(get_post_data(request), initial, allows_services=allows_services)
    formset = SharedLinkFormSet(
        get_post_data(request),
        initial=[
            {
                "link": entry.link.pk,
                "label": entry.label,
                "in_name": entry.in_name,
                "out_name": entry.out_name,
            }
            for entry in initial_entries
        ],
    )

    def apply_form() -> str:
        form_data = form.cleaned_data
        if "services" in form_data["metrics"] and not can_see_flows:
            raise InputError(
                "Only a user who may see flows can publish top services. Clear that metric, or "
                "ask an administrator."
            )
        if not formset.is_valid():
            raise InputError("A label or a direction's name is too long.")
        entries = _parse_entries(form_data, formset.cleaned_data)
        share_settings = _parse_settings(form_data)
        if share:
            shares.update_share(share, entries, share_settings)
        saved_share = share or shares.create_share(
            entries, share_settings, path=_find_path(request)
        )
        # Return to the form, so that the added link can be labelled.
        has_added_link = form_data["device"] and len(entries) > 1
        return reverse("share-edit" if has_added_link else "share", args=[saved_share.pk])

    links = {str(entry.link.pk): entry.link for entry in initial_entries}
    link_rows = [(row, links.get(str(row["link"].value()), "")) for row in formset]
    context = {"share": share, "formset": formset, "link_rows": link_rows}
    return handle_form(request, "sharing/share_form.html", form, apply_form, **context)


def _list_reassignments(share: Share) -> list[port_reassignment.PortReassignment]:
    """Return the suspected reassignments that need an operator's confirmation."""
    return [
        reassignment
        for shared_link in share.links.select_related("link")
        for reassignment in port_reassignment.find_reassignments(
            shared_link, shared_link.link.bindings.select_related("port__device")
        ).values()
        if not reassignment.is_temporary
    ]


def _find_path(request: HttpRequest) -> Path | None:
    path_id = parse_int_param(request.GET, "path", range(2**29), 0)
    return get_object_or_404(Path, pk=path_id) if path_id else None


def _list_initial_entries(request: HttpRequest, share: Share | None) -> list[shares.ShareEntry]:
    if share:
        return [
            shares.ShareEntry(
                shared_link.link, shared_link.label, shared_link.in_name, shared_link.out_name
            )
            for shared_link in share.links.all()
        ]
    link_id = parse_int_param(request.GET, "link", range(2**29), 0)
    entries = [shares.ShareEntry(get_object_or_404(Link, pk=link_id))] if link_id else []
    path = _find_path(request)
    return shares.list_path_entries(path) if path else entries


def _build_initial_data(share: Share) -> dict[str, Any]:
    return {
        "title": share.title,
        "audience": share.audience,
        "groups": share.groups.all(),
        "metrics": share.metrics,
        "days_back": share.days_back,
        "expires": share.expires_at and format_time(share.expires_at, settings.DISPLAY_ZONE),
        "owner": share.owner,
        "is_feed": share.is_feed,
    }


def _parse_entries(
    form_data: dict[str, Any], rows: list[dict[str, Any]]
) -> list[shares.ShareEntry]:
    """Return the formset's remaining `rows`, and then any link that `form_data` adds."""
    entries = [
        shares.ShareEntry(
            get_object_or_404(Link, pk=row["link"]), row["label"], row["in_name"], row["out_name"]
        )
        for row in rows
        if row and not row["DELETE"]
    ]
    if form_data["device"]:
        names = [name for name in (form_data["device"], form_data["interface"]) if name]
        entries.append(shares.ShareEntry(find_any_link(names)))
    return entries


def _parse_settings(form_data: dict[str, Any]) -> shares.ShareSettings:
    expires = form_data["expires"]
    is_for_groups = form_data["audience"] == Share.Audience.GROUPS
    return shares.ShareSettings(
        title=form_data["title"],
        audience=form_data["audience"],
        groups=list(form_data["groups"]) if is_for_groups else [],
        metrics=form_data["metrics"],
        days_back=form_data["days_back"],
        expires_at=parse_time(expires, runtime.get_current_time(), settings.DISPLAY_ZONE)
        if expires
        else None,
        is_feed=form_data["is_feed"],
        owner=form_data["owner"],
    )
