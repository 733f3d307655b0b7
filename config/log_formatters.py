import logging
import re

_SECRET_PATH = re.compile(r"(/(?:s|first-run|demo)/)[\w-]{20,}")


class RedactingFormatter(logging.Formatter):
    """Removes the secret tokens from the URLs of shares and one-time links."""

    def format(self, record: logging.LogRecord) -> str:
        return _SECRET_PATH.sub(r"\1…", super().format(record))
