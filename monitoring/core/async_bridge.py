"""Runs SNMP coroutines on a separate thread, since the ORM cannot run inside an event loop."""

import asyncio
import queue
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread

_IDLE_TIMEOUT_S = 2
_BATCH_DELAY_S = 0.5
_MAX_BATCH_SIZE = 16


def iter_async_batches[T](
    producer: Callable[[Callable[[T], None]], Awaitable[None]],
) -> Iterator[list[T]]:
    """Run `producer(emit)`, and yield its results in batches, each for one transaction.

    A result waits at most _BATCH_DELAY_S for others. The batch is empty after 2 s without one.
    An exception of `producer` is re-raised. Closing the iterator cancels `producer`.
    """
    results: queue.SimpleQueue[T | None] = queue.SimpleQueue()
    finished: Future[BaseException | None] = Future()
    closed: Future[None] = Future()

    async def run_producer() -> None:
        task = asyncio.ensure_future(producer(results.put))
        await asyncio.wait([task, asyncio.wrap_future(closed)], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            finished.set_result(task.exception())
            results.put(None)

    Thread(target=asyncio.run, args=[run_producer()], daemon=True).start()
    try:
        while not (finished.done() and results.empty()):
            yield _read_batch(results)
        if error := finished.result():
            raise error
    finally:
        closed.set_result(None)


def _read_batch[T](results: queue.SimpleQueue[T | None]) -> list[T]:
    """A None in `results` marks the producer's end."""
    batch: list[T] = []
    timeout_s: float = _IDLE_TIMEOUT_S
    deadline = 0.0
    with suppress(queue.Empty):
        while len(batch) < _MAX_BATCH_SIZE and (result := results.get(timeout=timeout_s)):
            batch.append(result)
            deadline = deadline or time.monotonic() + _BATCH_DELAY_S
            timeout_s = max(0, deadline - time.monotonic())
    return batch
