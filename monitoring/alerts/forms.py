from typing import Any

from django import forms

from monitoring.alerts import scopes
from monitoring.alerts.models import Rule


def build_members_field(
    label: str, extra_help: str = "", *, required: bool = True
) -> forms.CharField:
    return forms.CharField(
        label=label,
        required=required,
        help_text=scopes.HELP + extra_help,
        widget=forms.Textarea({"rows": 4}),
    )


class RuleForm(forms.Form):
    members = build_members_field("Applies to")
    limit = forms.FloatField()
    clears_at = forms.FloatField()
    hold_s = forms.IntegerField(label="Delay (seconds)")
    is_on = forms.BooleanField(label="Enabled", required=False)
    skips_access_ports = forms.BooleanField(
        label="Skip the access ports of listed devices",
        required=False,
        help_text="Otherwise every port of a listed device alerts. A listed port always does.",
    )

    def __init__(self, data: Any, rule: Rule) -> None:
        initial = {
            "members": rule.scope and scopes.Members.from_scope(rule.scope).text,
            "limit": rule.limit,
            "clears_at": rule.clears_at,
            "hold_s": rule.hold_s,
            "is_on": rule.is_on,
            "skips_access_ports": rule.skips_access_ports,
        }
        super().__init__(data, initial=initial)
        self._rule = rule
        if threshold := rule.alert_kind.threshold:
            self.fields["limit"].label = f"Threshold ({threshold.unit})"
            self.fields["clears_at"].label = f"Recovery threshold ({threshold.unit})"
        else:
            del self.fields["limit"], self.fields["clears_at"]
        is_default_rule = rule.pk and not rule.scope
        if is_default_rule:
            del self.fields["members"]
        if rule.kind != "link_down" or "members" not in self.fields:
            del self.fields["skips_access_ports"]

    def update_rule(self) -> scopes.Members | None:
        """Copy the values to the rule, unsaved. Return its members, or None for a default rule."""
        values = self.cleaned_data
        members = scopes.Members.from_text(values["members"]) if "members" in values else None
        self._rule.limit = values.get("limit")
        self._rule.clears_at = values.get("clears_at")
        self._rule.hold_s = values["hold_s"]
        self._rule.is_on = values["is_on"]
        self._rule.skips_access_ports = values.get("skips_access_ports", False)
        return members


class MaintenanceForm(forms.Form):
    reason = forms.CharField(max_length=200)
    start = forms.CharField(label="Start", initial="now", help_text="For example, 2027-01-31 22:00")
    minutes = forms.IntegerField(
        label="Duration (minutes)", initial=120, min_value=1, max_value=527_040
    )
    members = build_members_field("Applies to", " Leave it empty for everything.", required=False)


class TagForm(forms.Form):
    name = forms.SlugField(max_length=50)
    members = build_members_field("Members")


class ChannelForm(forms.Form):
    name = forms.CharField(
        max_length=100, help_text="An existing name replaces that channel's URL."
    )
    url = forms.CharField(
        label="Apprise URL",
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="Like mailtos://USER:PASSWORD@smtp.example.edu?to=noc@example.edu, "
        "slack://…, workflows://… for Teams, or jsons://HOST/PATH.",
    )
    takes_alerts = forms.BooleanField(
        label="Send alerts here",
        required=False,
        initial=True,
        help_text="Otherwise it receives only its scheduled reports.",
    )
