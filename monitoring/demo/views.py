from django.conf import settings
from django.contrib import auth
from django.contrib.auth.models import User
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from monitoring.accounts import setup_tokens
from monitoring.accounts.backends import DEFAULT_BACKEND
from monitoring.demo import topology, traces
from monitoring.demo.state import DEMO_USERNAME, TOKEN_PURPOSE, DemoState
from monitoring.inventory.models import Port
from monitoring.paths.models import Path

_SCENARIOS = {
    "burst": (topology.CONGESTED, "now-1d"),
    "fibre": (topology.FAILING_FIBRE, "now-7d"),
    "bundle": (topology.CableEnd("core-1", "Po1"), "now-1d"),
    "gap": (topology.CableEnd(topology.POWER_OUTAGE_DEVICE, "Gi1/1/1"), "now-7d"),
}


def login_demo_user(request: HttpRequest, token: str) -> HttpResponse:
    if not (settings.DEMO and setup_tokens.is_valid(TOKEN_PURPOSE, token)):
        return render(request, "accounts/link_expired.html", status=404)
    auth.login(request, User.objects.get(username=DEMO_USERNAME), DEFAULT_BACKEND)
    return redirect("home")


def show_scenario(_request: HttpRequest, name: str) -> HttpResponse:
    """Redirect to the page and time range that show the scenario `name`."""
    if settings.DEMO and name == "path":
        burst_at = DemoState.load_state().traffic_model.burst_at
        path = get_object_or_404(Path, name=traces.PATH_NAME)
        return redirect(f"{path.get_absolute_url()}?from={burst_at - 900}&to={burst_at + 900}")
    if not settings.DEMO or name not in _SCENARIOS:
        raise Http404
    end, start = _SCENARIOS[name]
    port = get_object_or_404(
        Port, device__host=topology.get_device(end.device).address, name=end.port
    )
    return redirect(f"{port.get_absolute_url()}?from={start}&to=now")
