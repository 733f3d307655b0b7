from django import forms
from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from monitoring.alerts.forms import ChannelForm
from monitoring.alerts.models import Channel
from monitoring.alerts.notifications import channels
from monitoring.core.views import get_post_data, handle_form


def list_channels(request: HttpRequest) -> HttpResponse:
    form = ChannelForm(get_post_data(request))

    def save_form() -> str:
        form_data = form.cleaned_data
        channels.add_channel(
            form_data["name"], form_data["url"], takes_alerts=form_data["takes_alerts"]
        )
        return "channels"

    rows = Channel.objects.order_by("name").annotate(
        pending_count=Count("notifications", filter=Q(notifications__failed_at=None)),
        failed_count=Count("notifications__failed_at"),
    )
    return handle_form(request, "alerts/channels.html", form, save_form, channels=rows)


@require_POST
def update_channel(request: HttpRequest, pk: int) -> HttpResponse:
    """Perform the posted action. With none, send a test message."""
    channel = get_object_or_404(Channel, pk=pk)
    if "delete" in request.POST:
        return redirect("channel-delete", pk)
    if "retry" in request.POST:
        channels.retry_failed_notifications(channel)
    elif "dismiss" in request.POST:
        channels.dismiss_failed_notifications(channel)
    elif error := channels.send_test_message(channel):
        messages.info(request, f"The test failed for {channel}: {error}.")
    else:
        messages.info(request, f"A test was sent to {channel}.")
    return redirect("channels")


def confirm_deletion(request: HttpRequest, pk: int) -> HttpResponse:
    channel = get_object_or_404(Channel, pk=pk)

    def delete_channel() -> str:
        channels.delete_channel(channel)
        return "channels"

    other_channels = Channel.objects.filter(takes_alerts=True).exclude(pk=pk)
    return handle_form(
        request,
        "alerts/channel_delete.html",
        forms.Form(get_post_data(request)),
        delete_channel,
        channel=channel,
        report_schedules=channel.report_schedules.order_by("name"),
        notification_count=channel.notifications.count(),
        is_last=channel.takes_alerts and not other_channels.exists(),
        submit="Delete the channel",
        is_destructive=True,
        back=reverse("channels"),
    )
