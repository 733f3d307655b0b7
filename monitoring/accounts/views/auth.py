from typing import Any

from django.contrib import auth
from django.contrib.auth.forms import BaseUserCreationForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView, PasswordChangeView
from django.contrib.messages.views import SuccessMessageMixin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse_lazy

from monitoring.accounts import setup
from monitoring.accounts.backends import DEFAULT_BACKEND
from monitoring.core import audit
from monitoring.core.views import get_post_data, handle_form


class SignInView(LoginView):
    template_name = "accounts/sign_in.html"
    extra_context = {"needs_administrator": setup.is_pending}


class ChangePasswordView(SuccessMessageMixin, PasswordChangeView):  # type: ignore[type-arg]
    template_name = "accounts/password.html"
    success_url = reverse_lazy("home")
    success_message = "Your password is changed."

    def form_valid(self, form: Any) -> HttpResponse:
        audit.record_change("user", self.request.user, "password changed")
        return super().form_valid(form)


def create_first_administrator(request: HttpRequest, token: str) -> HttpResponse:
    if not setup.is_valid_token(token):
        return render(request, "accounts/link_expired.html", status=404)
    form: BaseUserCreationForm[User] = BaseUserCreationForm(get_post_data(request))

    def save_form() -> str:
        user = form.save(commit=False)
        setup.create_administrator(user)
        auth.login(request, user, DEFAULT_BACKEND)
        return "home"

    return handle_form(request, "accounts/first_run.html", form, save_form)
