"""Helpers for views with forms."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.forms import BaseForm, TextInput
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy

from collectors.errors import InputError
from flows.errors import FlowError


def build_autocomplete_input() -> TextInput:
    """Return the widget for a field named `device` or `interface`, which page.js autocompletes."""
    names_url = reverse_lazy("port-names")
    return TextInput({"list": "names", "data-names": names_url, "autocomplete": "off"})


def get_post_data(request: HttpRequest) -> Any:
    """Return the data of a POST, or else None, which leaves a form unbound."""
    return request.POST if request.method == "POST" else None


@contextmanager
def catch_input_errors(form: BaseForm) -> Iterator[None]:
    """Catch an input error in this block, and add it to `form` as a non-field error."""
    try:
        yield
    except (InputError, FlowError) as error:
        form.add_error(None, str(error))


def handle_form(
    request: HttpRequest, template: str, form: BaseForm, save: Callable[[], Any], **context: Any
) -> HttpResponse:
    """Call `save` in a transaction and redirect to its result, or render `form` with errors."""
    if form.is_valid():
        with catch_input_errors(form), transaction.atomic():
            return redirect(save())
    return render(request, template, {"form": form, **context})


def queue_task(task: Any) -> None:
    """Queue a periodic task after the commit. If that fails, its next run does the work."""
    transaction.on_commit(lambda: task.delay(), robust=True)
