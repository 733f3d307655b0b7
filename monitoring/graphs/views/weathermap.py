"""The weathermap page and its JSON endpoints."""

import math

import orjson
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from collectors.errors import InputError
from collectors.store.recent_activity import WINDOW_S
from monitoring.core import runtime
from monitoring.core.page_range import PageRange
from monitoring.core.queries import update_rows
from monitoring.core.serializers import dump_json
from monitoring.graphs.weathermap import frames
from monitoring.inventory.models import Device

_MAX_DISTANCE = 1e7


def show_weathermap(request: HttpRequest) -> HttpResponse:
    context = {
        "range": PageRange.from_query(request.GET, runtime.get_current_time()),
        "is_replay": "from" in request.GET,
        "minutes": WINDOW_S // 60,
        "has_devices": Device.objects.exclude_removed().exists(),
    }
    return render(request, "graphs/weathermap.html", context)


def get_frames(request: HttpRequest) -> HttpResponse:
    window = PageRange.from_query(request.GET, runtime.get_current_time()).window
    document = frames.build_replay_map(window) if "from" in request.GET else frames.build_live_map()
    return HttpResponse(dump_json(document), "application/json")


@require_POST
@transaction.atomic
def save_positions(request: HttpRequest) -> HttpResponse:
    """Store the positions in the body, a JSON list of [ID, x, y]. An empty list resets all."""
    try:
        rows = [(float(x), float(y), int(pk)) for pk, x, y in orjson.loads(request.body)]
    except TypeError, ValueError:
        raise InputError("The body must be a list of [ID, x, y].") from None
    if not all(0 < pk < 2**31 and math.hypot(x, y) < _MAX_DISTANCE for x, y, pk in rows):
        raise InputError("An ID or a position is out of range.")
    if rows:
        update_rows(Device, ("map_x", "map_y"), rows)
    else:
        Device.objects.update(map_x=None, map_y=None)
    return HttpResponse(status=204)
