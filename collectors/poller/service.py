"""The polling process: a runner for each device, and their samples committed in groups."""

import asyncio
import logging
import resource
import sqlite3
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from typing import Protocol

from collectors.clock import Clock
from collectors.malloc import raise_malloc_thresholds
from collectors.poller.runner import DeviceRunner, report_polling_error
from collectors.poller.targets import DeviceChanges, DeviceTarget
from collectors.store.samples import Batch, CacheCheckResult

logger = logging.getLogger(__name__)

# A poll waits this long for the rest of its group, so that one transaction commits them all.
COMMIT_DELAY_S = 1
RELOAD_INTERVAL_S = 5
# While the disk is full: about half an hour of a thousand devices, in 600 MB.
_MAX_UNCOMMITTED = 200_000
_START_SPACING_S = 0.005
# So that polling starts before a large inventory is loaded, and no transaction is long.
MAX_DEVICES_PER_CALL = 200


class Inventory(Protocol):
    """The source of the device list. It is called on a dedicated thread, so it may block."""

    def read_targets(self) -> tuple[Sequence[DeviceTarget], Collection[int]]:
        """Return up to MAX_DEVICES_PER_CALL new or changed targets, and all device IDs."""

    def record_changes(self, changes: Sequence[DeviceChanges]) -> None: ...


class Poller:
    def __init__(
        self,
        inventory: Inventory,
        clock: Clock,
        commit: Callable[[Iterable[Batch | CacheCheckResult]], None],
    ) -> None:
        self._inventory = inventory
        self._clock = clock
        self._commit_polls = commit
        self._runners: dict[int, tuple[DeviceRunner, asyncio.Task[None]]] = {}
        self._uncommitted: deque[Batch | CacheCheckResult] = deque(maxlen=_MAX_UNCOMMITTED)
        self._discarded_count = 0
        self._delivered = asyncio.Event()
        self._unrecorded_changes: list[DeviceChanges] = []
        self._store_thread = ThreadPoolExecutor(1)
        self._inventory_thread = ThreadPoolExecutor(1)

    async def run_polling(self, stop: asyncio.Event) -> None:
        raise_malloc_thresholds()
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)  # a socket for each device
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        async with asyncio.TaskGroup() as task_group:
            task_group.create_task(self._run_reload_loop(stop))
            task_group.create_task(self._run_commit_loop(stop))
            await stop.wait()
            self._delivered.set()
        tasks = [task for _, task in self._runners.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._commit_batches()
        await self._record_changes()

    async def _wait_for_stop(self, stop: asyncio.Event, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._clock.to_real_seconds(seconds)):
                await stop.wait()
        return stop.is_set()

    async def _run_commit_loop(self, stop: asyncio.Event) -> None:
        while await self._delivered.wait() and not stop.is_set():
            await asyncio.sleep(self._clock.to_real_seconds(COMMIT_DELAY_S))
            if not stop.is_set():
                self._delivered.clear()
            await self._commit_batches()

    async def _run_reload_loop(self, stop: asyncio.Event) -> None:
        while True:
            wait_s = RELOAD_INTERVAL_S
            try:
                await self._record_changes()
                if await self._reload_targets() >= MAX_DEVICES_PER_CALL:
                    wait_s = 0
            except Exception as error:
                logger.error(
                    "Reloading the device list failed; polling continues with the old list: %s",
                    error,
                )
            if await self._wait_for_stop(stop, wait_s):
                return

    async def _reload_targets(self) -> int:
        """Return the number of new or changed targets."""
        loop = asyncio.get_running_loop()
        changed_targets, device_ids = await loop.run_in_executor(
            self._inventory_thread, self._inventory.read_targets
        )
        for device_id in self._runners.keys() - device_ids:
            self._runners.pop(device_id)[1].cancel()
        for target in changed_targets:
            if target.id in self._runners:
                self._runners[target.id][0].set_target(target)
            else:
                self._start_runner(target)
            # Starting all runners at once would delay the polls in progress.
            await asyncio.sleep(self._clock.to_real_seconds(_START_SPACING_S))
        return len(changed_targets)

    def _start_runner(self, target: DeviceTarget) -> None:
        try:
            runner = DeviceRunner(target, self._clock, self._queue_results)
        except Exception as error:  # it is retried at the device's next revision
            self._queue_results([], report_polling_error(target.id, error, self._clock))
        else:
            self._runners[target.id] = runner, asyncio.create_task(runner.run_schedule())

    def _queue_batches(self, batches: Collection[Batch | CacheCheckResult]) -> None:
        self._discarded_count += max(0, len(self._uncommitted) + len(batches) - _MAX_UNCOMMITTED)
        self._uncommitted.extend(batches)

    def _queue_results(
        self, batches: list[Batch | CacheCheckResult], changes: DeviceChanges
    ) -> None:
        self._queue_batches(batches)
        if batches:
            self._delivered.set()
        if changes:
            self._unrecorded_changes.append(changes)

    async def _commit_batches(self) -> None:
        batches = self._uncommitted
        self._uncommitted = deque(maxlen=_MAX_UNCOMMITTED)
        if not batches:
            return
        try:
            await asyncio.get_running_loop().run_in_executor(
                self._store_thread, self._commit_polls, batches
            )
        except sqlite3.Error as error:
            logger.error("%d polls cannot be committed yet: %s", len(batches), error)
            newer_batches = self._uncommitted
            self._uncommitted = batches
            self._queue_batches(newer_batches)
        else:
            if self._discarded_count:
                logger.error("%d polls were lost while none could be stored", self._discarded_count)
                self._discarded_count = 0

    async def _record_changes(self) -> None:
        loop = asyncio.get_running_loop()
        for changes in batched(self._unrecorded_changes[:], MAX_DEVICES_PER_CALL, strict=False):
            await loop.run_in_executor(
                self._inventory_thread, self._inventory.record_changes, changes
            )
            del self._unrecorded_changes[: len(changes)]
