"""Periodic work. Pending work is stored in rows, so a lost task is repeated by its next run."""

import logging
import time
from collections.abc import Callable, Iterator
from threading import Thread
from typing import Any, NamedTuple, NoReturn

from django.db.models import Model, Q, QuerySet

from collectors.errors import get_first_line
from monitoring.core import runtime

logger = logging.getLogger(__name__)


class TaskSchedule(NamedTuple):
    interval_s: float
    # It can wait minutes for a device or a peer, so it gets only some of the worker's threads.
    uses_network: bool


TASK_SCHEDULES: dict[str, TaskSchedule] = {}


def schedule_task(
    interval_s: float, *, uses_network: bool = False
) -> Callable[[Callable[[], None]], Any]:
    """Declare a function in an app's tasks.py as a Celery task that runs every `interval_s`."""

    def register_task(function: Callable[[], None]) -> Any:
        from celery import shared_task  # slow, and most commands declare no task

        name = f"{function.__module__}.{function.__name__}"
        TASK_SCHEDULES[name] = TaskSchedule(interval_s, uses_network)
        return shared_task(name=name)(function)

    return register_task


def start_periodic_thread(
    description: str, interval_s: float, function: Callable[[], object], *, delay_s: float = 0
) -> None:
    """Call `function` after `delay_s`, and then `interval_s` after each call has ended.

    Celery's beat is not used, since it stalls when the wall clock steps back. An exception is
    logged when it differs from the last call's.
    """

    def run_loop() -> NoReturn:
        time.sleep(delay_s)
        last_error = ""
        while True:
            try:
                function()
                last_error = ""
            except Exception as error:
                if get_first_line(error) != last_error:
                    last_error = get_first_line(error)
                    logger.error("%s failed, and will be retried: %s", description, last_error)
            time.sleep(interval_s)

    Thread(target=run_loop, daemon=True).start()


def claim_due_rows[M: Model](
    rows: QuerySet[M],
    *,
    lease_s: float | Callable[[M], float],
    max_delay_s: float,
    field: str = "due_at",
    limit: int | None = None,
) -> Iterator[M]:
    """Yield the `rows` whose `field` is due, oldest first, each after postponing it by `lease_s`.

    The conditional UPDATE gives a row to only one worker. A null `field` is never due. A time
    more than `max_delay_s` ahead was stored before the clock stepped back, and is due.
    """

    def filter_due_rows(now: float) -> QuerySet[M]:
        return rows.filter(Q((f"{field}__lte", now)) | Q((f"{field}__gt", now + max_delay_s)))

    for row in filter_due_rows(runtime.get_current_time()).order_by(field)[:limit]:
        now = runtime.get_current_time()
        due_at = now + (lease_s(row) if callable(lease_s) else lease_s)
        if filter_due_rows(now).filter(pk=row.pk).update(**{field: due_at}):
            yield row
