from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from monitoring.core import processes
from monitoring.health.checks import system
from monitoring.timeseries import disk_usage


def show_health(request: HttpRequest) -> HttpResponse:
    results = system.run_all_checks()
    context = {
        "failing": [result for result in results if result.failure_count],
        "passing": [result for result in results if not result.failure_count],
        "disk": disk_usage.measure_disk_usage(),
        "log_entries": system.list_recent_log_entries(),
        "traps": processes.read_status("traps"),
    }
    return render(request, "health/health.html", context)
