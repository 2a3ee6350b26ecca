"""`Scheduler`: wakes a local system's threads when their time comes, and puts quiet ones out of memory.

A deadline is *near* while its thread is in the store's busy index, and is then kept here. Once the thread has left
memory, the deadline is *far*, and only the store has it.
"""

import asyncio
import math
import sys
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.core.thread import CLOCK_SLACK_SECONDS, Thread
from infinity_daemon.errors import InfinityError
from infinity_daemon.stores.base import WorkIndex
from infinity_daemon.system.cache import ThreadCache
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.step import Progress, Step
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.thread_log import ThreadLog

WOKEN_AT_ONCE = 64
"""However many threads are due, only so many wait for a model."""
STARTED_AT_ONCE = 4
"""So few are loaded at once that a person's message is not kept waiting for the processor or the disk."""
DUE_AT_ONCE = 512


class Scheduler:
    def __init__(self, engine: Engine, store: WorkIndex, tasks: Tasks, wake: Callable[[str, bool], Step]) -> None:
        """`wake` takes a thread's id, and whether this follows a restart."""
        self._engine = engine
        self._store = store
        self._clock = engine.dependencies.clock
        self._tasks = tasks
        self._wake = wake
        self._near_deadlines: dict[str, float] = {}
        self._near_timer = Timer(self._clock, self._wake_near)
        self._far_timer = Timer(self._clock, self._ring_far)
        self._latest_time = 0.0
        """The latest that the clock has shown."""
        self._woken = asyncio.Semaphore(WOKEN_AT_ONCE)
        self._starting = asyncio.Semaphore(STARTED_AT_ONCE)
        self._taking_due = asyncio.Lock()
        self._cache = ThreadCache(engine, tasks, self._evict)

    async def resume(self, busy: list[str]) -> None:
        """Wake the threads that had work when the system last stopped, and those that are due."""
        self._far_timer.no_later_than(self._clock.now())
        for thread_id in busy:
            await self._wake_in_turn(thread_id, after_restart=True)

    async def close(self) -> None:
        await self._cache.close()
        self._near_timer.cancel()
        self._far_timer.cancel()

    def note_deadline(self, thread: Thread) -> None:
        if thread.alarm.at is None:
            self._near_deadlines.pop(thread.id, None)
        else:
            self._latest_time = max(self._latest_time, thread.updated)
            self.wake_at(thread.id, thread.alarm.at)

    def wake_at(self, thread_id: str, at: float) -> None:
        self._near_deadlines[thread_id] = at
        self._near_timer.no_later_than(at)

    def _wake_near(self) -> None:
        self._check_clock()
        self._wake_near_until(self._clock.now())

    def _wake_near_until(self, until: float) -> None:
        if self._engine.is_draining:
            return
        for thread_id in [thread_id for thread_id, at in self._near_deadlines.items() if at <= until]:
            del self._near_deadlines[thread_id]
            self._wake(thread_id, False)
        self._near_timer.no_later_than(min(self._near_deadlines.values(), default=None))

    def _ring_far(self) -> None:
        self._check_clock()
        self._tasks.start(self._wake_far(self._clock.now, DUE_AT_ONCE))

    async def _wake_far(self, until: Callable[[], float], limit: int) -> None:
        async with self._taking_due:
            due = await self._engine.retry(lambda: self._store.take_due(until(), limit))
            for thread_id in due.threads:
                await self._wake_in_turn(thread_id, after_restart=False)
            self._far_timer.no_later_than(due.next)

    def _check_clock(self) -> None:
        """If the clock has been set back, wake every thread that has a deadline. Each knows if its own is wrong."""
        now = self._clock.now()
        if now < self._latest_time - CLOCK_SLACK_SECONDS:
            self._latest_time = now
            self._wake_near_until(math.inf)
            self._tasks.start(self._wake_far(lambda: math.inf, sys.maxsize))
        self._latest_time = max(self._latest_time, now)

    async def _wake_in_turn(self, thread_id: str, *, after_restart: bool) -> None:
        await self._woken.acquire()
        await self._starting.acquire()
        if not self._engine.is_draining:
            self._tasks.start(self._make_room_after(self._wake(thread_id, after_restart).follow()))

    async def _make_room_after(self, progress: Progress) -> None:
        await progress.has_begun.wait()
        self._starting.release()
        await progress.model_is_idle.wait()
        self._woken.release()

    async def _evict(self, log: ThreadLog) -> None:
        async with log.lock:
            with suppress(InfinityError):  # It then stays in the index, which costs a look at the next start.
                await log.checkpoint()
                thread = log.thread
                if thread and log.may_be_indexed and not thread.is_busy:
                    await self._store.mark_idle(log.id, thread.seq, thread.alarm.at)
                    log.may_be_indexed = False
                    self._near_deadlines.pop(log.id, None)
                    self._far_timer.no_later_than(thread.alarm.at)
        if not log.users:
            self._engine.threads.drop(log)
