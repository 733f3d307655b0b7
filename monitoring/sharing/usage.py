"""Counts each share's requests, batching the database writes."""

import threading
from collections import Counter
from contextlib import suppress

from django.db import DatabaseError
from django.db.models import F

from monitoring.core import runtime
from monitoring.sharing.models import Share

_WRITE_INTERVAL_S = 5
_lock = threading.Lock()
_pending_counts = Counter[str]()


def count_request(share: Share) -> None:
    now = runtime.get_current_time()
    with _lock:
        _pending_counts[share.token] += 1
        if abs(now - (share.used_at or 0)) < _WRITE_INTERVAL_S:
            return
        requests = F("requests") + _pending_counts.pop(share.token)
    with suppress(DatabaseError):  # a full disk must not fail the request
        Share.objects.filter(pk=share.pk).update(requests=requests, used_at=now)
