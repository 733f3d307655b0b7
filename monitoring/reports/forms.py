from django import forms

from monitoring.alerts.forms import build_members_field
from monitoring.alerts.models import Channel
from monitoring.reports import builder


class ReportScheduleForm(forms.Form):
    name = forms.CharField(max_length=100)
    members = build_members_field("Links")
    period = forms.ChoiceField(
        label="Send after each", choices=[(period, period) for period in builder.PERIODS]
    )
    channel = forms.ModelChoiceField(
        Channel.objects.order_by("name"),
        label="Channel",
        empty_label="Choose a channel",
        help_text="An administrator adds channels, under Alerts.",
    )
