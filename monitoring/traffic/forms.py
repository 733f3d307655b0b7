from typing import Any

from django import forms

from monitoring.core.views import build_autocomplete_input
from monitoring.traffic.exporters.status import ExporterStatus


class RateForm(forms.Form):
    rate = forms.CharField(
        label="Sampling rate (1 in N)",
        required=False,
        help_text="Leave it empty to remove the setting.",
    )
    kind = forms.ChoiceField(
        label="Type",
        choices=[
            ("default", "Default: used if no rate is announced"),
            ("override", "Override: replaces the announced rate"),
        ],
    )
    sampler = forms.ChoiceField(label="Sampler", required=False)

    def __init__(self, data: Any, exporter: ExporterStatus) -> None:
        super().__init__(data)
        keys = dict.fromkeys(sampler.stream.sampler_key for sampler in exporter.samplers)
        choices = [(key, f"domain {key.replace('/', ', sampler ')}") for key in keys]
        self.fields["sampler"].choices = [("", "All samplers"), *choices]  # type: ignore[attr-defined]


class DeviceForm(forms.Form):
    device = forms.CharField(
        required=False,
        help_text="Leave it empty to match the device by the exporter's address.",
        widget=build_autocomplete_input(),
    )


class PrefixesForm(forms.Form):
    prefixes = forms.CharField(
        label="One prefix and its name per line",
        required=False,
        strip=False,
        help_text="Two columns can be pasted from a spreadsheet. The longest prefix wins, and "
        "several may share a name.",
        widget=forms.Textarea(
            {"rows": 16, "placeholder": "192.0.2.0/24 Physics\n2001:db8:10::/48 Physics"}
        ),
    )
