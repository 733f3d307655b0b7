from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from collectors.errors import InputError
from monitoring.alerts import scopes
from monitoring.alerts.scopes import Members
from monitoring.core import runtime
from monitoring.core.page_range import PageRange
from monitoring.core.views import get_post_data, handle_form
from monitoring.graphs.views.downloads import build_file_response
from monitoring.inventory.models import Link
from monitoring.reports import builder, schedules
from monitoring.reports.forms import ReportScheduleForm
from monitoring.reports.models import ReportSchedule
from monitoring.timeseries.base import ReaderCache


def _parse_request(request: HttpRequest) -> tuple[str, PageRange]:
    """Return the list of links and the range: by default the named links, for this month."""
    now = runtime.get_current_time()
    query = request.GET.copy()
    query.setdefault("from", str(int(builder.get_last_period("month", now - 60).end)))
    link_names = Link.objects.filter(port=None).order_by("name").values_list("name", flat=True)
    text = request.GET.get("links", "\n".join(link_names)).replace("\0", "")
    return text, PageRange.from_query(query, now)


def show_report(request: HttpRequest) -> HttpResponse:
    text, page_range = _parse_request(request)
    windows = {
        f"Last {period}": builder.get_last_period(period, page_range.now)
        for period in builder.PERIODS
    }
    context = {
        "text": text,
        "help": scopes.HELP,
        "range": page_range,
        "links": urlencode({"links": text}),
        "periods": [
            (name, page_range.build_query(int(window.start), int(window.end)))
            for name, window in windows.items()
        ],
        "report_schedules": ReportSchedule.objects.select_related("channel"),
    }
    try:
        readers = ReaderCache()
        context["rows"] = builder.build_report(Members.from_text(text), page_range.window, readers)
        context["export_query"] = page_range.build_export_query(readers.samples_until)
    except InputError as error:
        context["error"] = str(error)
    return render(
        request, "reports/report.html", context, status=400 if "error" in context else 200
    )


def download_report(request: HttpRequest) -> HttpResponse:
    text, page_range = _parse_request(request)
    window = page_range.window
    readers = ReaderCache.from_query(request.GET)
    rows = builder.build_report(Members.from_text(text), window, readers)
    return build_file_response(
        builder.format_csv(rows, window, page_range.zone), "report", "csv", window
    )


def create_schedule(request: HttpRequest) -> HttpResponse:
    form = ReportScheduleForm(
        get_post_data(request), initial={"members": request.GET.get("links", "")}
    )

    def save_form() -> str:
        form_data = form.cleaned_data
        members = Members.from_text(form_data["members"])
        schedules.create_schedule(
            form_data["name"], members, form_data["period"], form_data["channel"]
        )
        return "report"

    return handle_form(
        request,
        "core/form_page.html",
        form,
        save_form,
        title="Schedule a report",
        submit="Save",
        back=reverse("report"),
    )


@require_POST
def delete_schedule(_request: HttpRequest, pk: int) -> HttpResponse:
    schedules.delete_schedule(get_object_or_404(ReportSchedule, pk=pk))
    return redirect("report")
