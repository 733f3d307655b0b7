from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from monitoring.alerts import actions, replay, rules
from monitoring.alerts.forms import RuleForm, TagForm
from monitoring.alerts.models import Rule, Scope
from monitoring.alerts.scopes import Members
from monitoring.core.views import catch_input_errors, get_post_data, handle_form


def list_rules(request: HttpRequest) -> HttpResponse:
    tags = Scope.objects.exclude(name="").order_by("name")
    context = {
        "rules": [
            (rule, rule.scope and Members.from_scope(rule.scope).text)
            for rule in rules.list_rules()
        ],
        "tags": [(tag, Members.from_scope(tag).text) for tag in tags],
    }
    return render(request, "alerts/rules.html", context)


def edit_rule(request: HttpRequest, pk: int, *, is_new_override: bool = False) -> HttpResponse:
    """Save, preview or delete rule `pk`. With `is_new_override`, edit an unsaved copy of it."""
    rule = get_object_or_404(Rule, pk=pk)
    if is_new_override:
        rule.pk = None
        rule.scope = None
    if "delete" in request.POST:
        rules.delete_rule(rule)
        return redirect("rules")
    form = RuleForm(get_post_data(request), rule)
    context: dict[str, Any] = {"form": form, "rule": rule, "is_previewed": False}
    if form.is_valid():
        with catch_input_errors(form):
            members = form.update_rule()
            if "preview" not in request.POST:
                rules.save_rule(rule, members)
                return redirect("rules")
            rules.validate_rule(rule, members)
            rule.is_on = True
            context |= {"is_previewed": True, "preview": replay.preview_rule(rule, members)}
    return render(request, "alerts/rule.html", context)


def edit_tag(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    tag = get_object_or_404(Scope, pk=pk) if pk else Scope()
    if pk and not tag.name:
        raise Http404
    if pk and "delete" in request.POST:
        actions.delete_tag(tag)
        return redirect("rules")
    form = TagForm(
        get_post_data(request),
        initial={"name": tag.name, "members": Members.from_scope(tag).text if pk else ""},
    )

    def save_form() -> str:
        actions.save_tag(
            tag, form.cleaned_data["name"], Members.from_text(form.cleaned_data["members"])
        )
        return "rules"

    return handle_form(
        request,
        "core/form_page.html",
        form,
        save_form,
        title="Tag",
        submit="Save",
        back=reverse("rules"),
    )
