"""`AgentSystem`: the step on a transport of your own, with nothing kept between calls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import nullcontext

from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.inputs import InputMessage, Start, UserMessage, wake_up
from infinity_daemon.core.messages import Entry
from infinity_daemon.core.status import SessionStatus
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import LimitExceeded
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.engine import Engine, Parts
from infinity_daemon.system.observers import ThreadObserver, observing
from infinity_daemon.system.step import Posted, Step
from infinity_daemon.system.threads import Loaded, Threads
from infinity_daemon.tools.base import InputSender

log = logging.getLogger(__name__)
More = Callable[[str], Awaitable[Sequence[InputMessage]]]


class AgentSystem:
    def __init__(self, parts: Parts, sender: InputSender, engine: Engine | None = None) -> None:
        """A worker that outlasts its steps gives the `engine` that they share."""
        self.parts, self.sender, self._engine = parts, sender, engine

    async def step(
        self, inputs: Iterable[InputMessage], observer: ThreadObserver | None = None, *, more: More | None = None
    ) -> None:
        """Store the inputs, run their threads until each must wait, and send all that they owe.

        Acknowledge the inputs once this returns, and deliver them again if it raises: a repeat changes nothing.
        Give one thread to one step at a time. A user's message to an unknown root makes that session.

        `more(thread_id)` waits for a running thread's next inputs, so that an interrupt can reach its round. It is
        called whenever all earlier ones are stored, and cancelled when the thread must wait.
        """
        engine, batches = self._engine or Engine(self.parts, self.sender, host=None), dict[str, list[InputMessage]]()
        for message in inputs:
            batches.setdefault(message.thread_id, []).append(message)
        async with observing(engine.hub, observer, wait_seconds=0.05) if observer else nullcontext():
            runs = [_Run(engine, thread_id, batch, more).run() for thread_id, batch in batches.items()]
            for failure in await asyncio.gather(*runs, return_exceptions=True):
                if failure is not None:
                    raise failure

    async def history(self, thread_id: str, limit: int | None = None) -> list[Entry]:
        return await Threads(self.parts.conversations, self.parts.states).history(thread_id, limit)

    async def status(self, thread_id: str) -> SessionStatus:
        """Of the whole session, as far as steps have stored it."""
        return await Threads(self.parts.conversations, self.parts.states).status(session_of(thread_id))


class _Run:
    """One thread's part of a call to `step`."""

    def __init__(self, engine: Engine, thread_id: str, batch: list[InputMessage], more: More | None) -> None:
        self._engine, self._id, self._more = engine, thread_id, more
        may_open = not engine.lasts and parent_of(thread_id) is None
        if may_open and any(isinstance(message.content, UserMessage) for message in batch):
            first = next((m for m in batch if isinstance(m.content, Start)), None)
            batch = [first or InputMessage(thread_id=thread_id, content=Start(), id=None), *batch]
        self._coming: Sequence[InputMessage] = batch
        self._posted: list[Posted] = []
        self._committed = asyncio.Event()

    async def run(self) -> None:
        engine = self._engine
        with engine.threads.using(self._id) as loaded:
            while self._coming:
                await self._step(Step(engine, self._id), loaded)
            async with loaded.lock:
                await engine.threads.checkpoint(loaded)
            if loaded.indexed and loaded.thread and not engine.lasts:  # The transport keeps the work and the deadlines.
                await engine.parts.conversations.rest(self._id, loaded.thread.seq, loaded.thread.alarm.at)
        self._check_refusals()

    async def _step(self, step: Step, loaded: Loaded) -> None:
        self._post(step)
        if self._more is None:
            await step.run(loaded)
            return

        def ring() -> None:
            step.post(Posted(wake_up(self._id)))

        def after_commit(thread: Thread) -> None:
            alarm.no_later_than(thread.alarm.at)
            self._committed.set()

        alarm, feeding = Timer(self._engine.parts.clock, ring), asyncio.create_task(self._feed(step, self._more))
        try:
            await step.run(loaded, after_commit)
        finally:
            alarm.cancel()
            feeding.cancel()
            await asyncio.wait([feeding])

    def _post(self, step: Step) -> None:
        for message in self._coming:
            self._posted.append(posted := Posted(message))
            step.post(posted)
        self._coming = ()

    async def _feed(self, step: Step, more: More) -> None:
        try:
            while not step.is_over:
                while not all(posted.is_taken for posted in self._posted):
                    self._committed.clear()
                    await self._committed.wait()
                self._check_refusals()
                self._coming = await more(self._id)
                if not step.is_over:
                    self._post(step)
        except Exception as error:
            step.post(Posted(error))

    def _check_refusals(self) -> None:
        for posted in self._posted:
            if isinstance(posted.refusal, LimitExceeded) and not self._engine.lasts:
                raise posted.refusal
            if posted.refusal:  # Delivering it again would not help.
                log.warning("An input for thread %s was dropped: %s", self._id, posted.refusal)
        self._posted = []
