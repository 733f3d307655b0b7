"""The tokens in the links that `peakhold serve` prints. Only their hashes are stored."""

import hashlib
import secrets
from pathlib import Path

from monitoring.core import processes


def create_token(purpose: str) -> str:
    """Return a new token, which invalidates the previous one for `purpose`."""
    token = secrets.token_urlsafe(24)
    _get_token_path(purpose).write_text(hash_token(token))
    return token


def is_valid(purpose: str, token: str) -> bool:
    try:
        stored_digest = _get_token_path(purpose).read_text()
    except FileNotFoundError:
        return False
    return secrets.compare_digest(stored_digest, hash_token(token))


def revoke_token(purpose: str) -> None:
    _get_token_path(purpose).unlink(missing_ok=True)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _get_token_path(purpose: str) -> Path:
    return processes.get_run_directory() / f"{purpose}.token"
