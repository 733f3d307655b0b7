from typing import Any

from django import forms

from monitoring.inventory.discovery import jobs
from monitoring.inventory.forms.devices import ZONE_HELP, CredentialsForm
from monitoring.inventory.models import Discovery


class DiscoveryForm(forms.Form):
    seeds = forms.CharField(
        label="Seed devices",
        help_text=(
            "One router's address, or several. With :PORT, every device is tried on that port."
        ),
        widget=forms.TextInput(attrs={"autofocus": True, "autocomplete": "off"}),
    )
    prefixes = forms.CharField(
        label="Allowed prefixes",
        help_text=(
            "Like 10.0.0.0/16 2001:db8::/48. No packet, and so no community, is sent outside them."
        ),
        widget=forms.Textarea(attrs={"rows": 2}),
    )
    sweeps = forms.BooleanField(
        label="Also sweep every address in the prefixes",
        required=False,
        help_text=(
            "Finds devices that no neighbour or route table lists, at 50 addresses per second. "
            "Every host in the prefixes receives the community."
        ),
    )
    includes_endpoints = forms.BooleanField(
        label="Include phones and access points", required=False
    )
    zone = forms.CharField(label="Zone", required=False, help_text=ZONE_HELP)
    repeat_hours = forms.IntegerField(
        label="Repeat interval (hours)",
        initial=jobs.DEFAULT_REPEAT_HOURS,
        help_text="0 for never.",
    )

    def __init__(self, data: Any, discovery: Discovery | None) -> None:
        initial = None
        if discovery:
            initial = {
                "seeds": discovery.seeds,
                "prefixes": discovery.prefixes,
                "sweeps": discovery.sweeps,
                "includes_endpoints": discovery.includes_endpoints,
                "repeat_hours": discovery.repeat_hours,
                "zone": discovery.zone,
            }
        super().__init__(data, initial=initial)
        self.discovery = discovery

    def save(self) -> Discovery:
        data = self.cleaned_data
        return jobs.save_discovery(
            self.discovery,
            data["seeds"],
            data["prefixes"],
            sweeps=data["sweeps"],
            includes_endpoints=data["includes_endpoints"],
            repeat_hours=data["repeat_hours"],
            zone=data["zone"],
        )


class NewDiscoveryForm(DiscoveryForm, CredentialsForm):
    def save(self) -> Discovery:
        discovery = super().save()
        jobs.add_credentials(discovery, self.build_credentials())
        return discovery
