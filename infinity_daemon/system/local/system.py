"""`LocalAgentSystem`: the step behind an internal queue, with one step at a time for each thread."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from infinity_daemon.core.checks import check_admission
from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import InputMessage, wake_up
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, NotFound, Unavailable, as_infinity_error
from infinity_daemon.system.base import System, SystemPlan
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.local.scheduler import Scheduler
from infinity_daemon.system.mailbox import Mail
from infinity_daemon.system.step import Step
from infinity_daemon.tools.base import new_id

BROKEN_STEP_RETRY_SECONDS = 300


class _RunningStep(NamedTuple):
    step: Step
    task: asyncio.Task[None]


class LocalAgentSystem(System):
    """The only system on its stores, with its queue and timers in this process."""

    def __init__(self, plan: SystemPlan) -> None:
        super().__init__(plan, Engine(plan.dependencies, self, boot_id=new_id()))
        self._steps: dict[str, _RunningStep] = {}
        self._scheduler = Scheduler(self._engine, plan.store, self._tasks, self._wake)
        self._suspended: set[str] = set()
        self._commits = 0

    @property
    def running_threads(self) -> int:
        return len(self._steps)

    async def settle(self, patience_seconds: float | None = None) -> None:
        """Wait until every thread is idle or waiting, or until a model or tool has held things up for that long."""
        while self._tasks:
            commits_before = self._commits
            done, _ = await asyncio.wait(self._tasks, timeout=patience_seconds)
            is_storing = any(log.lock.locked() for log in self._engine.threads.logs.values())
            if not done and self._commits == commits_before and not is_storing:
                return

    @asynccontextmanager
    async def suspended(self, session_id: str) -> AsyncIterator[None]:
        """The session's steps are cut off as by a crash, and resume afterwards."""
        self._suspended.add(session_id)
        cut_off = list(self._steps_of(session_id))
        try:
            while running := self._steps_of(session_id):
                for task in running.values():
                    task.cancel()
                await asyncio.wait(running.values())
            yield
        finally:
            await self._engine.threads.unload(session_id)
            self._suspended.discard(session_id)
            for thread_id in cut_off:
                self._wake(thread_id, after_restart=False)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        async with self._store.claim():
            self._tasks.start(self._scheduler.resume(await self._store.busy()))
            self.clock.follow(self.settle)
            yield
            await self._scheduler.close()

    def _check_open(self, session_id: str) -> None:
        if session_id in self._suspended:
            raise Unavailable("This session is being repaired or deleted. Try again in a moment.")

    async def _deliver(self, message: InputMessage) -> None:
        ack = asyncio.get_running_loop().create_future()
        self._step_of(message.thread_id).mailbox.post(Mail(message, ack))
        await ack

    async def _wait_until_quiet(self, session_id: str) -> None:
        while running := self._steps_of(session_id):
            await asyncio.wait(running.values())

    # Steps

    def _steps_of(self, session_id: str) -> dict[str, asyncio.Task[None]]:
        return {step.id: task for step, task in self._steps.values() if session_of(step.id) == session_id}

    def _wake(self, thread_id: str, after_restart: bool) -> Step:
        step = self._step_of(thread_id)
        step.mailbox.post(Mail(wake_up(thread_id, after_restart=after_restart)))
        with self._engine.threads.using(thread_id) as log:
            log.may_be_indexed = True
        return step

    def _step_of(self, thread_id: str) -> Step:
        """Return the thread's step, which is started if it has none."""
        running = self._steps.get(thread_id)
        if running and not running.step.is_over:
            return running.step
        step = Step(self._engine, thread_id, check_admission)
        task = self._tasks.start(self._run(step))
        self._steps[thread_id] = _RunningStep(step, task)
        task.add_done_callback(lambda _: self._forget(step))
        return step

    def _forget(self, step: Step) -> None:
        step.end()  # A task that is cancelled before it begins runs none of its code.
        running = self._steps.get(step.id)
        if running and running.step is step:
            del self._steps[step.id]

    async def _run(self, step: Step) -> None:
        with self._engine.threads.using(step.id) as log:
            try:
                await step.run(log, self._after_commit)
            except Exception as error:
                # Damage shows by itself and needs a repair, and a thread that is gone has no status.
                if not isinstance(error, Damaged | NotFound):
                    self._mark_broken(step.id, error)
                await self._report_failure(step.id, error)

    def _after_commit(self, thread: Thread) -> None:
        self._commits += 1
        self._scheduler.note_deadline(thread)
        if self._engine.threads.broken.pop(thread.id, None):
            self._engine.bus.status_changed(session_of(thread.id))

    def _mark_broken(self, thread_id: str, error: Exception) -> None:
        self._engine.threads.broken[thread_id] = str(as_infinity_error(error))
        self._engine.bus.status_changed(session_of(thread_id))
        self._scheduler.wake_at(thread_id, self.clock.now() + BROKEN_STEP_RETRY_SECONDS)
