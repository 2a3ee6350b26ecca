"""`LocalAgentSystem`: the step behind an internal queue, with one step at a time for each thread."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import InputMessage, wake_up
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Unavailable
from infinity_daemon.system.base import System
from infinity_daemon.system.engine import Engine, Parts
from infinity_daemon.system.keeper import Keeper
from infinity_daemon.system.observers import ThreadObserver
from infinity_daemon.system.step import Posted, Step
from infinity_daemon.tools.base import new_id


class LocalAgentSystem(System):
    """The only one on its stores, with its queue and timers in this process."""

    def __init__(self, parts: Parts, observers: Sequence[ThreadObserver] = ()) -> None:
        super().__init__(Engine(parts, self, host=new_id()), observers)
        self._steps: dict[str, tuple[Step, asyncio.Task[None]]] = {}
        self._keeper = Keeper(self.engine, self._tasks, self._wake)
        self._suspended: set[str] = set()
        self._commits = 0

    @property
    def running_threads(self) -> int:
        return len(self._steps)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        async with self.parts.conversations.claim():
            self._tasks.start(self._keeper.resume(await self.parts.conversations.busy()))
            self.parts.clock.follow(self.settle)
            yield
            await self._keeper.close()

    def _check_open(self, session_id: str) -> None:
        if session_id in self._suspended:
            raise Unavailable("This session is being repaired or deleted. Try again in a moment.")

    async def _deliver(self, message: InputMessage) -> None:
        ack = asyncio.get_running_loop().create_future()
        self._step(message.thread_id).post(Posted(message, ack))
        await ack

    async def _quiet(self, session_id: str) -> None:
        while running := self._steps_of(session_id):
            await asyncio.wait(running.values())

    @asynccontextmanager
    async def suspended(self, session_id: str) -> AsyncIterator[None]:
        """Its steps are cut off as by a crash, and resume afterwards."""
        self._suspended.add(session_id)
        cut_off = self._steps_of(session_id)
        try:
            while running := self._steps_of(session_id):
                for task in running.values():
                    task.cancel()
                await asyncio.wait(running.values())
            yield
        finally:
            await self.engine.threads.unload(session_id)
            self._suspended.discard(session_id)
            for thread_id in cut_off:
                self._wake(thread_id, after_restart=False)

    def _steps_of(self, session_id: str) -> dict[str, asyncio.Task[None]]:
        return {id: task for id, (_, task) in self._steps.items() if session_of(id) == session_id}

    async def settle(self, patience_seconds: float | None = None) -> None:
        """Wait until every thread is idle or waiting, or until a model or tool has held things up for that long."""
        while self._tasks:
            commits = self._commits
            done, _ = await asyncio.wait(self._tasks, timeout=patience_seconds)
            storing = any(loaded.lock.locked() for loaded in self.engine.threads.loaded.values())
            if not done and commits == self._commits and not storing:
                return

    def _wake(self, thread_id: str, after_restart: bool) -> Step:
        step = self._step(thread_id)
        step.post(Posted(wake_up(thread_id, after_restart=after_restart)))
        with self.engine.threads.using(thread_id) as loaded:
            loaded.indexed = True
        return step

    def _step(self, thread_id: str) -> Step:
        step, _ = self._steps.get(thread_id, (None, None))
        if step is None or step.is_over:
            step = Step(self.engine, thread_id)
            task = self._tasks.start(self._run(step))
            self._steps[thread_id] = step, task
            task.add_done_callback(lambda _: self._forget(step))
        return step

    def _forget(self, step: Step) -> None:
        step.end()
        if self._steps.get(step.id, (None,))[0] is step:
            del self._steps[step.id]

    async def _run(self, step: Step) -> None:
        with self.engine.threads.using(step.id) as loaded:
            try:
                await step.run(loaded, self._after_commit)
            except Exception as error:
                await self._report_failure(step.id, error)

    def _after_commit(self, thread: Thread) -> None:
        self._commits += 1
        self._keeper.note_deadline(thread)
