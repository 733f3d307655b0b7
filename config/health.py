"""/healthz: whether every process of `peakhold serve` is running and making progress."""

from django.http import HttpRequest, JsonResponse

from monitoring.core import process_status, processes


def show_process_health(_request: HttpRequest) -> JsonResponse:
    states = {"web": True} | {
        name: process_status.is_healthy(name) for name in processes.list_background_processes()
    }
    response = JsonResponse(states, status=200 if all(states.values()) else 503)
    response._has_been_logged = True  # type: ignore[attr-defined]  # normal while starting
    return response
