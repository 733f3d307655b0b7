from django import forms
from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password

from monitoring.accounts import api_tokens
from monitoring.accounts.models import Role


def build_expiry_field() -> forms.CharField:
    return forms.CharField(
        label="Expires", required=False, help_text="A date like 2027-06-30, or empty for never."
    )


class UserForm(forms.ModelForm):  # type: ignore[type-arg]
    password = forms.CharField(
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Leave it empty to keep it, or for a user who signs in through the proxy.",
    )
    role = forms.ChoiceField(choices=Role.choices, initial=Role.VIEWER)
    sees_flows = forms.BooleanField(
        label="May view flows", required=False, help_text="Flows identify hosts and their traffic."
    )
    member_of = forms.ModelMultipleChoiceField(
        Group.objects.order_by("name"),
        label="Groups",
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )

    class Meta:
        model = User
        fields = ["username", "is_active"]
        help_texts = {"username": "", "is_active": ""}

    def clean_username(self) -> str:
        name: str = self.cleaned_data["username"]
        if User.objects.filter(username__iexact=name).exclude(pk=self.instance.pk).exists():
            raise forms.ValidationError("There is already a user of that name.")
        return name

    def clean_password(self) -> str:
        if password := self.cleaned_data["password"]:
            validate_password(password, self.instance)
        return str(password)


class GroupForm(forms.ModelForm):  # type: ignore[type-arg]
    members = forms.ModelMultipleChoiceField(
        User.objects.order_by("username"), required=False, widget=forms.CheckboxSelectMultiple
    )

    class Meta:
        model = Group
        fields = ["name"]


class TokenForm(forms.Form):
    name = forms.CharField(max_length=100, label="Purpose")
    scopes = forms.MultipleChoiceField(
        choices=list(api_tokens.SCOPES.items()),
        widget=forms.CheckboxSelectMultiple,
        initial=["view"],
    )
    expires = build_expiry_field()
