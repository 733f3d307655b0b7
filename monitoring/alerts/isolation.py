"""Keeps one failing source of conditions from stopping the evaluation of the others."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import DatabaseError

logger = logging.getLogger(__name__)


@contextmanager
def isolate_failure(action: str) -> Iterator[None]:
    """Log an exception for the health page. A DatabaseError propagates and ends the step."""
    try:
        yield
    except DatabaseError:
        raise
    except Exception as error:
        logger.error("The alert evaluator could not %s: %r", action, error)
