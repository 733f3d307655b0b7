"""Sends requests through Django's whole stack, and records each one's time and queries."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client

from benchmarks.results import check_result
from monitoring.accounts import api_tokens, users


class TimingClient:
    """A request is named by its method and route, and by `variant` if it has one."""

    def __init__(self, username: str) -> None:
        self.times_s: dict[str, list[float]] = defaultdict(list)
        self.query_counts: dict[str, int] = {}
        self.routes: set[str] = set()
        self.user = User(username=username)
        users.save_user(self.user, "administrator", sees_flows=True, groups=[])
        _, token = api_tokens.create_token(self.user, "all", list(api_tokens.SCOPES), None)
        self._authorization = {"Authorization": f"Bearer {token}"}
        self.client = Client(SERVER_NAME="localhost")
        self.client.force_login(self.user)

    def post_form(self, url: str, variant: str = "", /, **fields: Any) -> str:
        """Return the URL that the response redirects to. An invalid form does not redirect."""
        response = self._send_request("POST", url, variant, 302, data=fields)
        return str(response.url)

    def post_for_page(self, url: str, variant: str, expected_text: str, /, **fields: Any) -> None:
        response = self._send_request("POST", url, variant, 200, data=fields, writes=False)
        check_result(expected_text in response.text, f"{url} does not show {expected_text!r}")

    def send_json(
        self, method: str, url: str, body: object, status: int, *, writes: bool = True
    ) -> Any:
        response = self._send_request(
            method,
            url,
            "",
            status,
            writes=writes,
            data=json.dumps(body),
            content_type="application/json",
            headers=self._authorization,
        )
        return response.json() if response.content else None

    def _send_request(
        self, method: str, url: str, variant: str, status: int, writes: bool = True, **options: Any
    ) -> Any:
        statements: list[str] = []

        def record_statement(execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
            statements.append(sql)
            return execute(sql, *arguments)

        with connection.execute_wrapper(record_statement):
            started_at = time.perf_counter()
            response = getattr(self.client, method.lower())(url, **options)
            elapsed_s = time.perf_counter() - started_at
        route = response.resolver_match.route
        name = f"{method} /{route} {variant}".rstrip()
        check_result(response.status_code == status, f"{name} returned {response.status_code}")
        if writes:
            has_written = any(sql.startswith(("INSERT", "UPDATE", "DELETE")) for sql in statements)
            check_result(has_written, f"{name} changed nothing")
        self.routes.add(route)
        self.times_s[name].append(elapsed_s)
        # A bulk INSERT is split by the database's limit on parameters.
        self.query_counts[name] = sum(not sql.startswith("INSERT") for sql in statements)
        return response
