"""Encrypts SNMP credentials and other secrets at rest."""

import orjson
from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings

from collectors.errors import InputError
from collectors.snmp.agent import Credentials


def encrypt_text(text: str) -> str:
    return Fernet(settings.CREDENTIALS_KEY).encrypt(text.encode()).decode()


def decrypt_text(ciphertext: str) -> str:
    try:
        return Fernet(settings.CREDENTIALS_KEY).decrypt(ciphertext).decode()
    except InvalidToken:
        raise InputError(
            "The stored credentials cannot be read: restore keys/credentials in the data "
            "directory, or enter them again."
        ) from None


def encrypt_credentials(credentials: Credentials) -> str:
    return encrypt_text(orjson.dumps(credentials.to_dict()).decode())


def decrypt_credentials(ciphertext: str) -> Credentials:
    if not ciphertext:
        raise InputError("The device has no credentials.")
    return Credentials.from_dict(orjson.loads(decrypt_text(ciphertext)))


def matches_credentials(ciphertext: str, credentials: Credentials) -> bool:
    """Return whether `ciphertext` decrypts to `credentials`; False if it cannot be decrypted."""
    try:
        return decrypt_credentials(ciphertext) == credentials
    except InputError:
        return False
