"""The pages for users, groups, API tokens and the audit log."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.models import Group, User
from django.core.paginator import Paginator
from django.db.models import Q
from django.forms import BaseForm, Form
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from monitoring.accounts import api_tokens, users
from monitoring.accounts.forms import GroupForm, TokenForm, UserForm
from monitoring.accounts.models import ApiToken
from monitoring.core import runtime
from monitoring.core.models import AuditEntry
from monitoring.core.permissions import Permission, get_permissions
from monitoring.core.times import parse_time
from monitoring.core.views import catch_input_errors, get_post_data, handle_form

_PAGE_SIZE = 100
_MAX_SEARCH_LENGTH = 200
_MAX_SEARCH_TERMS = 8


def list_users(request: HttpRequest) -> HttpResponse:
    rows = User.objects.select_related("profile").prefetch_related("groups").order_by("username")
    page = Paginator(rows, _PAGE_SIZE).get_page(request.GET.get("page"))
    context = {
        "page": page,
        "users": [(user, users.get_profile(user)) for user in page],
        "groups": Group.objects.order_by("name"),
    }
    return render(request, "accounts/user_list.html", context)


def edit_user(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    user = get_object_or_404(User, pk=pk) if pk else User()
    title = f"Edit {user}" if pk else "Add a user"
    initial = {}
    if pk:
        profile = users.get_profile(user)
        initial = {
            "role": profile.role,
            "sees_flows": profile.sees_flows,
            "member_of": user.groups.all(),
        }
    form = UserForm(get_post_data(request), instance=user, initial=initial)

    def save_form() -> None:
        users.save_user(
            user,
            form.cleaned_data["role"],
            sees_flows=form.cleaned_data["sees_flows"],
            groups=form.cleaned_data["member_of"],
            password=form.cleaned_data["password"],
        )
        if user == request.user:
            auth.update_session_auth_hash(request, user)

    return _handle_account_form(request, form, save_form, title=title, submit="Save")


def edit_group(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    group = get_object_or_404(Group, pk=pk) if pk else Group()
    title = f"Edit {group}" if pk else "Add a group"
    initial = {"members": group.user_set.all()} if pk else {}
    form = GroupForm(get_post_data(request), instance=group, initial=initial)

    def save_form() -> None:
        users.save_group(group, form.cleaned_data["members"])

    return _handle_account_form(request, form, save_form, title=title, submit="Save")


def delete_user(request: HttpRequest, pk: int) -> HttpResponse:
    user = get_object_or_404(User, pk=pk)
    warning = "Their API tokens are revoked. Their shares are retained."
    return _confirm_deletion(request, str(user), warning, lambda: users.delete_user(user))


def delete_group(request: HttpRequest, pk: int) -> HttpResponse:
    group = get_object_or_404(Group, pk=pk)
    warning = "Its members are retained, but lose access to this group's shares."
    return _confirm_deletion(request, str(group), warning, lambda: users.delete_group(group))


def show_audit_log(request: HttpRequest) -> HttpResponse:
    search_text = request.GET.get("find", "").replace("\0", "")[:_MAX_SEARCH_LENGTH]
    entries = AuditEntry.objects.order_by("-pk")
    for term in search_text.split()[:_MAX_SEARCH_TERMS]:
        entries = entries.filter(
            Q(actor__icontains=term)
            | Q(kind__icontains=term)
            | Q(subject__icontains=term)
            | Q(action__icontains=term)
        )
    page = Paginator(entries, _PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "accounts/audit.html", {"page": page, "search_text": search_text})


def list_tokens(request: HttpRequest) -> HttpResponse:
    """A POST creates a token. Its secret appears only in this response."""
    form = TokenForm(get_post_data(request))
    secret = ""
    if form.is_valid() and isinstance(request.user, User):
        with catch_input_errors(form):
            expires_at = None
            if expires := form.cleaned_data["expires"]:
                expires_at = parse_time(expires, runtime.get_current_time(), settings.DISPLAY_ZONE)
            _, secret = api_tokens.create_token(
                request.user, form.cleaned_data["name"], form.cleaned_data["scopes"], expires_at
            )
            form = TokenForm()
    tokens = ApiToken.objects.filter(_build_token_filter(request)).select_related("user")
    context = {"form": form, "secret": secret, "tokens": tokens}
    return render(request, "accounts/tokens.html", context)


@require_POST
def revoke_token(request: HttpRequest, pk: int) -> HttpResponse:
    api_tokens.revoke_token(get_object_or_404(ApiToken, _build_token_filter(request), pk=pk))
    return redirect("tokens")


def _build_token_filter(request: HttpRequest) -> Q:
    return Q() if Permission.ADMINISTER in get_permissions(request) else Q(user=request.user.pk)


def _confirm_deletion(
    request: HttpRequest, name: str, warning: str, delete: Callable[[], None]
) -> HttpResponse:
    context = {"title": f"Delete {name}?", "text": warning, "submit": "Delete"}
    form = Form(get_post_data(request))
    return _handle_account_form(request, form, delete, is_destructive=True, **context)


def _handle_account_form(
    request: HttpRequest, form: BaseForm, save: Callable[[], None], **context: Any
) -> HttpResponse:
    """Render `form`, or call `save` and redirect to the user list."""
    list_url = reverse("people")

    def save_form() -> str:
        save()
        return list_url

    return handle_form(request, "core/form_page.html", form, save_form, back=list_url, **context)
