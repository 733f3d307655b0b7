from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from collectors.errors import InputError
from monitoring.core.views import get_post_data, handle_form
from monitoring.inventory import dependents, links
from monitoring.inventory.forms.links import (
    AddPortForm,
    EffectiveTimeForm,
    LinkNameForm,
    MoveLinkForm,
    NewLinkForm,
)
from monitoring.inventory.lookup import find_device
from monitoring.inventory.models import Device, Link, Port

_MAX_SUGGESTIONS = 5000
_FORM_TEMPLATE = "core/form_page.html"


def create_link(request: HttpRequest) -> HttpResponse:
    form = NewLinkForm(get_post_data(request), initial=request.GET.dict())

    def save_form() -> str:
        link = links.create_link(form.cleaned_data["name"], [(form.get_port(), False)])
        return _build_edit_url(link)

    return handle_form(
        request,
        _FORM_TEMPLATE,
        form,
        save_form,
        title="Create a named link",
        text=(
            "A named link sums ports on any devices, and can follow a circuit from port to port. "
            "Start with its first port."
        ),
        submit="Create",
        back=reverse("links"),
    )


def edit_link(request: HttpRequest, pk: int) -> HttpResponse:
    link = get_object_or_404(Link, pk=pk, port=None)
    form = LinkNameForm(get_post_data(request), initial={"name": link.name})

    def save_form() -> Link:
        links.rename_link(link, form.cleaned_data["name"])
        usage = dependents.check_dependents(link, force=True)
        messages.info(request, f"Renamed to {link}{usage}.")
        return link

    bindings = link.bindings.select_related("port__device", "port__link").order_by("pk")
    context = {
        "link": link,
        "bindings": bindings,
        "dependents": dependents.list_link_dependents([pk]),
    }
    return handle_form(request, "inventory/link_form.html", form, save_form, **context)


def add_link_port(request: HttpRequest, pk: int) -> HttpResponse:
    link = get_object_or_404(Link, pk=pk, port=None)
    form = AddPortForm(get_post_data(request))

    def save_form() -> str:
        is_reversed = form.cleaned_data["is_reversed"]
        links.add_port(link, form.get_port(), is_reversed, form.parse_timestamp())
        return _build_edit_url(link)

    return handle_form(
        request,
        _FORM_TEMPLATE,
        form,
        save_form,
        title=f"Add a port to {link}",
        text="",
        submit="Add",
        back=_build_edit_url(link),
    )


def remove_link_port(request: HttpRequest, pk: int, port_pk: int) -> HttpResponse:
    link = get_object_or_404(Link, pk=pk, port=None)
    port = get_object_or_404(Port, pk=port_pk)
    form = EffectiveTimeForm(get_post_data(request))

    def save_form() -> str:
        links.remove_port(link, port, form.parse_timestamp())
        return _build_edit_url(link)

    return handle_form(
        request,
        _FORM_TEMPLATE,
        form,
        save_form,
        title=f"Remove {port} from {link}",
        text="The port's traffic before that time stays in the link's history.",
        submit="Remove",
        is_destructive=True,
        back=_build_edit_url(link),
    )


def move_link(request: HttpRequest, pk: int, port_pk: int) -> HttpResponse:
    link = get_object_or_404(Link, pk=pk)
    old_port = get_object_or_404(Port, pk=port_pk)
    initial = {"name": link.name or old_port.alias or str(old_port), "device": old_port.device.name}
    form = MoveLinkForm(get_post_data(request), initial=initial)

    def save_form() -> Link:
        return links.move_link(
            link,
            old_port,
            form.get_port(),
            form.parse_timestamp(),
            form.cleaned_data["name"],
            is_remote_end=form.cleaned_data["is_far_end"],
        )

    return handle_form(
        request,
        _FORM_TEMPLATE,
        form,
        save_form,
        title=f"Move the link on {old_port}",
        text=(
            "The link keeps its page, its history and its direction, and from that time shows the "
            "new port. The old port gets its own page."
        ),
        submit="Move",
        back=link.get_absolute_url(),
    )


def delete_link(request: HttpRequest, pk: int) -> HttpResponse:
    link = get_object_or_404(Link, pk=pk, port=None)
    if request.method != "POST":
        context = {
            "title": f"Delete {link}?",
            "text": "Its ports keep their own history.",
            "dependents": dependents.list_link_dependents([pk]),
            "consequence": "These lose the link. A share that has no other link is revoked.",
            "submit": "Delete",
            "is_destructive": True,
            "back": _build_edit_url(link),
        }
        return render(request, _FORM_TEMPLATE, context)
    links.delete_link(link, force=True)
    messages.info(request, f"Deleted {link}.")
    return redirect("links")


def list_name_suggestions(request: HttpRequest) -> HttpResponse:
    """Return the port names of the `device` parameter, or the device names if there is none."""
    rows: Any = Device.objects.exclude_removed().values_list("name", "location")
    if device_name := request.GET.get("device"):
        try:
            rows = (
                find_device(device_name).ports.filter(removed_at=None).values_list("name", "alias")
            )
        except InputError:
            rows = []
    return JsonResponse({"names": list(rows[:_MAX_SUGGESTIONS])})


def _build_edit_url(link: Link) -> str:
    return reverse("link-edit", args=[link.pk])
