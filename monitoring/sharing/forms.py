from typing import Any

from django import forms
from django.contrib.auth.models import Group, User

from monitoring.accounts.forms import build_expiry_field
from monitoring.core.views import build_autocomplete_input
from monitoring.sharing import shares
from monitoring.sharing.models import Share


class ShareForm(forms.Form):
    title = forms.CharField(
        max_length=200,
        required=False,
        widget=forms.TextInput({"placeholder": "Our links to CERN", "autofocus": True}),
    )
    audience = forms.ChoiceField(label="Audience", choices=Share.Audience.choices)
    groups = forms.ModelMultipleChoiceField(
        Group.objects.order_by("name"), required=False, widget=forms.CheckboxSelectMultiple
    )
    metrics = forms.MultipleChoiceField(
        label="Metrics", widget=forms.CheckboxSelectMultiple, initial=["traffic"]
    )
    days_back = forms.IntegerField(
        label="Days of history before its creation", initial=shares.DEFAULT_DAYS_BACK
    )
    expires = build_expiry_field()
    owner = forms.ModelChoiceField(User.objects.order_by("username"), required=False)
    is_feed = forms.BooleanField(
        label="Publish a feed for other Peakhold sites",
        required=False,
        help_text="The feed includes hop addresses, so that other sites can match their paths.",
    )
    device = forms.CharField(
        label="Add a link: device or link name",
        required=False,
        widget=build_autocomplete_input(),
    )
    interface = forms.CharField(label="Port", required=False, widget=device.widget)

    def __init__(self, data: Any, initial: dict[str, Any], *, allows_services: bool) -> None:
        super().__init__(data, initial=initial)
        choices = [
            (metric, label)
            for metric, label in shares.METRICS.items()
            if allows_services or metric != "services"
        ]
        self.fields["metrics"].choices = choices  # type: ignore[attr-defined]


class SharedLinkForm(forms.Form):
    link = forms.IntegerField(widget=forms.HiddenInput, min_value=1, max_value=2**31 - 1)
    label = forms.CharField(max_length=100, required=False)
    in_name = forms.CharField(
        max_length=60, required=False, widget=forms.TextInput({"placeholder": "hidden"})
    )
    out_name = forms.CharField(max_length=60, required=False, widget=in_name.widget)


SharedLinkFormSet = forms.formset_factory(
    SharedLinkForm, extra=0, can_delete=True, max_num=shares.MAX_LINKS, absolute_max=100
)
