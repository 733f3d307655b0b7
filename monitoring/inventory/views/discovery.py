from contextlib import suppress

from django.core.paginator import Paginator
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from collectors.discovery.crawler import DiscoveryStatus
from collectors.errors import InputError
from monitoring.core import processes
from monitoring.core.views import get_post_data, handle_form, queue_task
from monitoring.inventory.discovery import jobs
from monitoring.inventory.forms.devices import CredentialsForm
from monitoring.inventory.forms.discovery import DiscoveryForm, NewDiscoveryForm
from monitoring.inventory.models import CredentialSet, Discovery
from monitoring.inventory.tasks import run_due_discoveries

_MONITORED_OUTCOMES = (DiscoveryStatus.ADDED, DiscoveryStatus.KNOWN)
_RESULTS_PER_PAGE = 200


def list_discoveries(request: HttpRequest) -> HttpResponse:
    discoveries = list(Discovery.objects.all())
    if len(discoveries) > 1:
        return render(request, "inventory/discovery_list.html", {"discoveries": discoveries})
    return redirect(discoveries[0]) if discoveries else redirect("discovery-new")


def edit_discovery(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    """Without `pk`, create a discovery."""
    discovery = None if pk is None else get_object_or_404(Discovery, pk=pk)
    form_class = DiscoveryForm if discovery else NewDiscoveryForm
    form = form_class(get_post_data(request), discovery)

    def save_form() -> Discovery:
        queue_task(run_due_discoveries)
        return form.save()

    return handle_form(
        request, "inventory/discovery_form.html", form, save_form, discovery=discovery
    )


def show_discovery(request: HttpRequest, pk: int) -> HttpResponse:
    discovery = get_object_or_404(Discovery, pk=pk)
    results = discovery.results.select_related("device")
    counts = dict(results.order_by().values_list("outcome").annotate(Count("pk")))
    added_count = counts.pop(DiscoveryStatus.ADDED, 0)
    known_count = counts.pop(DiscoveryStatus.KNOWN, 0)
    skipped = results.exclude(outcome__in=_MONITORED_OUTCOMES).order_by("outcome", "pk")
    context = {
        "discovery": discovery,
        "added_count": added_count,
        "known_count": known_count,
        "skipped_counts": [
            (DiscoveryStatus(code).label, count) for code, count in sorted(counts.items())
        ],
        "added_results": results.filter(outcome=DiscoveryStatus.ADDED).order_by("-pk")[
            :_RESULTS_PER_PAGE
        ],
        "page": Paginator(skipped, _RESULTS_PER_PAGE).get_page(request.GET.get("page")),
        "credential_sets": discovery.credential_sets.annotate(
            device_count=Count("devices")
        ).order_by("position"),
        "worker_is_running": processes.is_running("worker"),
    }
    return render(request, "inventory/discovery.html", context)


@require_POST
def run_discovery(_request: HttpRequest, pk: int) -> HttpResponse:
    discovery = get_object_or_404(Discovery, pk=pk)
    jobs.request_run(discovery)
    queue_task(run_due_discoveries)
    return redirect(discovery)


def delete_discovery(request: HttpRequest, pk: int) -> HttpResponse:
    discovery = get_object_or_404(Discovery, pk=pk)
    if request.method != "POST":
        text = (
            "A run in progress is cancelled, and none is repeated. The discovered devices are "
            "still polled."
        )
        context = {
            "title": "Delete this discovery?",
            "text": text,
            "submit": "Delete",
            "is_destructive": True,
            "back": discovery.get_absolute_url(),
        }
        return render(request, "core/form_page.html", context)
    jobs.delete_discovery(discovery)
    return redirect("devices")


def edit_credentials(request: HttpRequest, pk: int, set_pk: int | None = None) -> HttpResponse:
    """Without `set_pk`, add a credential set."""
    discovery = get_object_or_404(Discovery, pk=pk)
    form = CredentialsForm(get_post_data(request))
    credential_set = (
        None if set_pk is None else get_object_or_404(discovery.credential_sets, pk=set_pk)
    )
    if credential_set:
        with suppress(InputError):
            form.set_initial_credentials(credential_set.credentials)

    def save_form() -> Discovery:
        if credential_set:
            jobs.change_credentials(credential_set, form.build_credentials())
        else:
            jobs.add_credentials(discovery, form.build_credentials())
        jobs.request_run(discovery)
        queue_task(run_due_discoveries)
        return discovery

    return handle_form(
        request,
        "inventory/credentials_form.html",
        form,
        save_form,
        discovery=discovery,
        credential_set=credential_set,
    )


@require_POST
def move_credentials_up(_request: HttpRequest, pk: int, set_pk: int) -> HttpResponse:
    jobs.move_credentials_up(get_object_or_404(CredentialSet, discovery=pk, pk=set_pk))
    return redirect("discovery", pk)


@require_POST
def delete_credentials(_request: HttpRequest, pk: int, set_pk: int) -> HttpResponse:
    jobs.delete_credentials(get_object_or_404(CredentialSet, discovery=pk, pk=set_pk))
    return redirect("discovery", pk)
