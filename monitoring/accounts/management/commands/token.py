from argparse import Namespace

from django.conf import settings

from collectors.errors import InputError
from monitoring.accounts import api_tokens, users
from monitoring.accounts.models import ApiToken
from monitoring.core import runtime
from monitoring.core.commands import PeakholdCommand, declare_argument, declare_subcommand
from monitoring.core.times import parse_time

_SCOPE_NAMES = [str(scope) for scope in api_tokens.SCOPES]


class Command(PeakholdCommand):
    summary = "create, list or revoke API tokens"
    help = "Creates, lists and revokes API tokens."

    @declare_subcommand("list")
    def list_tokens(self, options: Namespace) -> None:
        """List the tokens."""
        self._print_tokens(options)

    @declare_subcommand(
        "create",
        declare_argument("user", metavar="USER"),
        declare_argument("name", metavar="PURPOSE"),
        declare_argument("--scope", action="append", choices=_SCOPE_NAMES, help="default: view"),
        declare_argument("--expires", metavar="T"),
    )
    def create_token(self, options: Namespace) -> None:
        """Create a token. Its secret is printed only once."""
        expires_at = options.expires and parse_time(
            options.expires, runtime.get_current_time(), settings.DISPLAY_ZONE
        )
        user = users.find_user(options.user)
        token, secret = api_tokens.create_token(
            user, options.name, options.scope or ["view"], expires_at
        )
        if options.json:
            self.print_json({"id": token.pk, "token": secret})
        else:
            self.print_lines(secret)

    @declare_subcommand("revoke", declare_argument("id", type=int, metavar="ID"))
    def revoke_token(self, options: Namespace) -> None:
        """Revoke a token immediately."""
        token = ApiToken.objects.filter(pk=options.id).first()
        if not token:
            raise InputError(f"There is no token {options.id}; see peakhold token list.")
        api_tokens.revoke_token(token)
        self._print_tokens(options)

    def _print_tokens(self, options: Namespace) -> None:
        records = [_serialize_token(token) for token in ApiToken.objects.all()]
        self.print_records(options, records, ("id", "user", "name", "scopes"))


def _serialize_token(token: ApiToken) -> dict[str, object]:
    return {
        "id": token.pk,
        "user": str(token.user),
        "name": token.name,
        "scopes": tuple(token.scopes),
    }
