from django.conf import settings
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from monitoring.alerts import actions
from monitoring.alerts.forms import MaintenanceForm
from monitoring.alerts.models import Alert, Channel, Notification, Silence
from monitoring.alerts.scopes import Members
from monitoring.core import runtime
from monitoring.core.page_range import parse_int_param
from monitoring.core.times import Window, parse_time
from monitoring.core.views import get_post_data, handle_form

_MAX_OPEN_ROWS = 100
_PAGE_SIZE = 50


def list_alerts(request: HttpRequest) -> HttpResponse:
    open_alerts = actions.list_alerts("open")
    active = list(open_alerts.filter(held_for="")[:_MAX_OPEN_ROWS])
    suppressed = list(open_alerts.exclude(held_for="")[:_MAX_OPEN_ROWS])
    context = {
        "active": active,
        "suppressed": suppressed,
        "omitted_count": open_alerts.count() - len(active) - len(suppressed),
        "page": Paginator(actions.list_alerts("resolved"), _PAGE_SIZE).get_page(
            request.GET.get("page")
        ),
        "silences": [
            (silence, Members.from_scope(silence.scope).text if silence.scope else "")
            for silence in Silence.objects.filter(end__gt=runtime.get_current_time()).order_by(
                "start"
            )
        ],
        "channels": Channel.objects.filter(takes_alerts=True),
        "failed_count": Notification.objects.filter_failed().count(),
    }
    return render(request, "alerts/list.html", context)


@require_POST
def update_alert(request: HttpRequest, pk: int) -> HttpResponse:
    """Silence the alert for the posted `hours`, or else acknowledge it."""
    alert = get_object_or_404(Alert, pk=pk)
    if hours := parse_int_param(request.POST, "hours", range(8761), 0):
        actions.silence_alert(alert, hours)
    else:
        actions.acknowledge_alert(alert)
    return redirect("alerts")


def schedule_maintenance(request: HttpRequest) -> HttpResponse:
    form = MaintenanceForm(get_post_data(request))

    def save_form() -> str:
        form_data = form.cleaned_data
        start = parse_time(form_data["start"], runtime.get_current_time(), settings.DISPLAY_ZONE)
        actions.schedule_maintenance(
            Window(start, start + form_data["minutes"] * 60),
            form_data["reason"],
            Members.from_text(form_data["members"]),
        )
        return "alerts"

    text = (
        "Notifications are deferred until the window ends, and sent then if they still apply. "
        "Maintenance of a port does not cover its device."
    )
    return handle_form(
        request,
        "core/form_page.html",
        form,
        save_form,
        title="Schedule maintenance",
        text=text,
        submit="Schedule",
        back=reverse("alerts"),
    )


@require_POST
def end_silence(_request: HttpRequest, pk: int) -> HttpResponse:
    actions.end_silence(get_object_or_404(Silence, pk=pk))
    return redirect("alerts")
