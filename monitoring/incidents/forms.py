from django import forms

from monitoring.alerts import scopes
from monitoring.paths.models import Path


def _build_text_field(label: str, rows: int = 0, help_text: str = "") -> forms.CharField:
    widget = forms.Textarea({"rows": rows}) if rows else None
    return forms.CharField(
        label=label, required=False, max_length=20_000, widget=widget, help_text=help_text
    )


class IncidentForm(forms.Form):
    title = forms.CharField(max_length=200)
    links = _build_text_field("Devices and links to copy", 4, scopes.HELP)
    paths = forms.ModelMultipleChoiceField(
        Path.objects.exclude(name="").order_by("name"),
        label="Saved paths to copy",
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    hosts = _build_text_field(
        "End hosts", 2, "Their addresses, systems and interfaces, and their administrators."
    )
    onset = _build_text_field("Start time and recurrence")
    expected = _build_text_field("Expected behaviour")
    observed = _build_text_field("Observed behaviour")
    notes = _build_text_field("Notes", 5)


class AttachmentForm(forms.Form):
    title = forms.CharField(label="Title", required=False, max_length=200)
    text = forms.CharField(
        label="Paste any tool's output",
        required=False,
        strip=False,
        widget=forms.Textarea({"rows": 8, "class": "paste"}),
    )
    file = forms.FileField(
        label="Or upload a file",
        required=False,
        help_text="iperf3 --json is drawn on the incident's time axis.",
    )
