from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from monitoring.core.views import get_post_data, handle_form
from monitoring.paths.forms import PeerForm
from monitoring.paths.models import Peer
from monitoring.paths.peers import client


def list_peers(request: HttpRequest) -> HttpResponse:
    form = PeerForm(get_post_data(request))

    def save_peer() -> str:
        client.add_peer(form.cleaned_data["name"], form.cleaned_data["url"])
        return "peers"

    return handle_form(
        request, "paths/peers.html", form, save_peer, peers=Peer.objects.order_by("name")
    )


@require_POST
def remove_peer(_request: HttpRequest, pk: int) -> HttpResponse:
    client.remove_peer(get_object_or_404(Peer, pk=pk))
    return redirect("peers")
