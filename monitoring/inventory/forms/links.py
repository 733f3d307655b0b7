from django import forms
from django.conf import settings

from monitoring.core import runtime
from monitoring.core.times import parse_time
from monitoring.core.views import build_autocomplete_input
from monitoring.inventory.lookup import find_device, find_port
from monitoring.inventory.models import Port


def _build_time_field(label: str, help_text: str) -> forms.CharField:
    return forms.CharField(
        label=label, required=False, help_text=f"Like 2027-01-31 14:00. {help_text}"
    )


class LinkNameForm(forms.Form):
    name = forms.CharField(label="Name")


class PortSelectionForm(forms.Form):
    device = forms.CharField(label="Device", widget=build_autocomplete_input())
    interface = forms.CharField(label="Port", widget=build_autocomplete_input())

    def get_port(self) -> Port:
        return find_port(find_device(self.cleaned_data["device"]), self.cleaned_data["interface"])


class EffectiveTimeForm(forms.Form):
    at = _build_time_field("Effective time", "Empty for now.")

    def parse_timestamp(self) -> float | None:
        text = self.cleaned_data["at"]
        return parse_time(text, runtime.get_current_time(), settings.DISPLAY_ZONE) if text else None


class NewLinkForm(PortSelectionForm, LinkNameForm):
    """Creates a link with its first port; the others are added on the link's edit page."""


class AddPortForm(EffectiveTimeForm, PortSelectionForm):
    is_reversed = forms.BooleanField(
        label="Reversed",
        required=False,
        help_text="The port is at the remote end, so its outbound traffic is the link's inbound.",
    )
    at = _build_time_field("Since", "Empty for all of the port's history.")


class MoveLinkForm(EffectiveTimeForm, PortSelectionForm):
    name = forms.CharField(label="Link name")
    is_far_end = forms.BooleanField(
        label="Remote end",
        required=False,
        help_text="The new port is at the other end of the circuit, so its outbound traffic is "
        "the old port's inbound. Not needed if LLDP, CDP or a subnet shows that.",
    )
