"""Sends one message through apprise, and classifies a failure by its HTTP or SMTP status."""

import logging
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from collectors.errors import InputError
from monitoring.alerts.models import Channel, Notification
from monitoring.core.encryption import decrypt_text

# apprise returns a status only as log text: its own for HTTP, and smtplib's exception for SMTP.
_HTTP_STATUS = re.compile(r"\berror=([0-9]{3})\b")
_SMTP_STATUS = re.compile(r"Socket Exception: (\{.*?)?\(([0-9]{3}), b")
# These reject the message itself. 401, 403, 404 and SMTP 550 may mean that the URL is wrong.
_REJECTIONS = {"HTTP 400", "HTTP 413", "HTTP 414", "HTTP 415", "HTTP 422", "SMTP 552", "SMTP 554"}


class SendResult(NamedTuple):
    error: str = ""  # never quotes the URL or the response, which may contain a secret
    is_rejected: bool = False  # sending the same message again cannot succeed
    is_throttled: bool = False


def create_sender(url: str) -> tuple[Any, str]:
    """Return the apprise sender for `url`, and the name of its service."""
    import apprise  # it is slow to import

    logger = logging.getLogger("apprise")
    logger.propagate = False
    logger.setLevel(logging.DEBUG)
    logger.addFilter(_reduce_to_status)
    if not (service := apprise.Apprise.instantiate(url.strip())):
        raise InputError(
            "apprise does not support this URL. "
            "A mail URL is like mailtos://USER:PASSWORD@HOST?to=ADDRESS."
        )
    sender = apprise.Apprise(
        asset=apprise.AppriseAsset(
            app_id="Peakhold", app_desc="Peakhold", image_url_mask="", image_url_logo=""
        )
    )
    sender.add(url.strip())
    return sender, str(service.service_name)


def send_notification(channel: Channel, notification: Notification) -> SendResult:
    try:
        sender, _ = create_sender(decrypt_text(channel.encrypted_url))
    except InputError:
        return SendResult("the stored URL is invalid")
    with TemporaryDirectory() as temp_directory:
        csv_path = Path(temp_directory, "report.csv")
        csv_path.write_bytes(notification.csv or b"")
        # As text, so that a device's strings never become markup.
        with sender.notify(
            notification.body,
            notification.title,
            notification.severity,
            "text",
            attach=str(csv_path) if notification.csv else None,
            log_level=logging.DEBUG,
        ) as result:
            if result:
                return SendResult()
            status = next((entry.message for entry in result.logs()), "no valid response")
    is_throttled = status == "HTTP 429" or status.startswith("SMTP 4")
    return SendResult(status, status in _REJECTIONS, is_throttled)


def _reduce_to_status(record: logging.LogRecord) -> bool:
    """Drop apprise's log records, which may quote a secret, except for a failure's status."""
    message = record.getMessage()
    # Debug records quote the payload, which may contain any text.
    if record.levelno > logging.DEBUG and (match := _HTTP_STATUS.search(message)):
        record.msg = f"HTTP {match[1]}"
    elif match := _SMTP_STATUS.match(message):
        record.msg = f"SMTP {match[2]}" + (" for the recipient" if match[1] else "")
    else:
        return False
    record.args = ()
    return True
