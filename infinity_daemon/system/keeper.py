"""A local system's housekeeping: waking threads when their time comes, and putting quiet ones away."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import InfinityError
from infinity_daemon.system.cache import Cache
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.step import Step
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.threads import Loaded

log = logging.getLogger(__name__)
WOKEN_AT_ONCE = 64
STARTED_AT_ONCE = 4
DUE_AT_ONCE = 512


class Keeper:
    """A deadline is kept here while its thread is in the store's busy index, and by the store once it has left."""

    def __init__(self, engine: Engine, tasks: Tasks, wake: Callable[[str, bool], Step]) -> None:
        self._engine, self._threads, self._store = engine, engine.threads, engine.parts.conversations
        self._clock, self._tasks, self._wake = engine.parts.clock, tasks, wake
        self._deadlines: dict[str, float] = {}
        self._near = Timer(self._clock, self._wake_near)
        self._far = Timer(self._clock, lambda: tasks.start(self._wake_far()))
        self._room, self._starting = asyncio.Semaphore(WOKEN_AT_ONCE), asyncio.Semaphore(STARTED_AT_ONCE)
        self._taking = asyncio.Lock()
        self._cache = Cache(engine, tasks, self._put_away)

    async def resume(self, busy: list[str]) -> None:
        self._far.no_later_than(self._clock.now())
        for thread_id in busy:
            await self._wake_in_turn(thread_id, after_restart=True)

    def note_deadline(self, thread: Thread) -> None:
        if thread.alarm.at is None:
            self._deadlines.pop(thread.id, None)
        else:
            self._deadlines[thread.id] = thread.alarm.at
            self._near.no_later_than(thread.alarm.at)

    def _wake_near(self) -> None:
        if self._engine.draining:
            return
        now = self._clock.now()
        for thread_id in [id for id, at in self._deadlines.items() if at <= now]:
            del self._deadlines[thread_id]
            self._wake(thread_id, False)
        self._near.no_later_than(min(self._deadlines.values(), default=None))

    async def _wake_far(self) -> None:
        async with self._taking:
            due = await self._engine.patiently(lambda: self._store.take_due(self._clock.now(), DUE_AT_ONCE))
            for thread_id in due.threads:
                await self._wake_in_turn(thread_id, after_restart=False)
            self._far.no_later_than(due.next)

    async def _wake_in_turn(self, thread_id: str, *, after_restart: bool) -> None:
        """However many threads are due, only so many wait for a model, and so few start at once that a person's
        message is not kept waiting for the processor or the disk."""

        async def make_room(step: Step) -> None:
            await step.begun.wait()
            self._starting.release()
            await step.lull.wait()
            self._room.release()

        await self._room.acquire()
        await self._starting.acquire()
        if not self._engine.draining:
            self._tasks.start(make_room(self._wake(thread_id, after_restart)))

    async def _put_away(self, loaded: Loaded) -> None:
        async with loaded.lock:
            with suppress(InfinityError):  # It then stays in the index, which costs a look at the next start.
                await self._threads.checkpoint(loaded)
                if (thread := loaded.thread) and loaded.indexed and not thread.is_busy:
                    await self._store.rest(loaded.id, thread.seq, thread.alarm.at)
                    loaded.indexed = False
                    self._deadlines.pop(loaded.id, None)
                    self._far.no_later_than(thread.alarm.at)
        if not loaded.users:
            self._threads.drop(loaded)

    async def close(self) -> None:
        await self._cache.close()
        self._near.cancel()
        self._far.cancel()
