"""`LocalAgentSystem`: the step behind an internal queue, with one step at a time for each thread."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self

from infinity_daemon.core.context import Context
from infinity_daemon.core.ids import is_thread_id, session_of
from infinity_daemon.core.inputs import InputMessage, Later, Start, Stop, Wake
from infinity_daemon.core.records import Notice
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import BadInput, Conflict, Damaged, InfinityError, NotFound, Unavailable
from infinity_daemon.stores.base import no_thread
from infinity_daemon.system.engine import Engine, Parts
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.keeper import Keeper
from infinity_daemon.system.observers import ThreadObserver, observing
from infinity_daemon.system.step import Posted, Step
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import InputSender, new_id

log = logging.getLogger(__name__)
ID_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
START_SECONDS = 10


def new_session_id() -> str:
    return "".join(secrets.choice(ID_LETTERS) for _ in range(12))


class LocalAgentSystem:
    """Use it with `async with`, which resumes whatever was unfinished. It is its own `InputSender`."""

    grace_seconds: float = 2
    """How long running rounds and calls get to finish when the system stops."""

    def __init__(self, parts: Parts, observers: Sequence[ThreadObserver] = ()) -> None:
        self.parts, self._observers = parts, observers
        self.engine = Engine(parts, self, host=new_id())
        self._steps: dict[str, tuple[Step, asyncio.Task[None]]] = {}
        self._tasks = Tasks()
        self._keeper = Keeper(self.engine, self._tasks, self._wake)
        self._started, self._stopped = asyncio.Event(), False
        self._suspended: set[str] = set()
        self._commits = 0
        self._exits = AsyncExitStack()

    @property
    def sender(self) -> InputSender:
        return self

    @property
    def running_threads(self) -> int:
        return len(self._steps)

    async def __aenter__(self) -> Self:
        if self._started.is_set():
            raise Conflict("A system runs once. Build a new one on the same stores.")
        async with AsyncExitStack() as exits:
            await exits.enter_async_context(self.parts.conversations.claim())
            for observer in self._observers:
                await exits.enter_async_context(observing(self.engine.hub, observer))
            busy = await self.parts.conversations.busy()
            self._exits = exits.pop_all()
        self.parts.clock.follow(self.settle)
        self._started.set()
        self._tasks.start(self._keeper.resume(busy))
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.engine.draining = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.grace_seconds if error_type is None else 0):
                    while self._steps or self._has_hosted_calls():
                        await asyncio.sleep(0.01)
        finally:
            self._stopped = True
            await self._tasks.cancel()
            await self.engine.background.cancel()
            self.engine.hub.end(Unavailable("The system has stopped. Its work resumes when it is started again."))
            await self._keeper.close()
            await self._exits.aclose()
            for provider in self.engine.providers.values():
                await provider.aclose()

    async def launch(self, metadata: Mapping[str, Any] | None = None, *, id: str | None = None) -> ThreadHandle:
        """Open a session. With an `id` that is taken, return that one as it is."""
        self._check_started()
        id, is_new = (new_session_id(), True) if id is None else (id, False)
        if not is_thread_id(id) or id != session_of(id):
            raise BadInput("A session's id has 1 to 64 lower-case letters, digits, hyphens and underscores.")
        with as_bad_input("That metadata cannot be stored"), self.engine.threads.using(id) as loaded:
            if is_new:
                loaded.thread, loaded.context = Thread(id), Context()
            await self.send(InputMessage(thread_id=id, content=Start(metadata=dict(metadata or {})), id=None))
        return ThreadHandle(self.engine, id)

    async def thread(self, thread_id: str) -> ThreadHandle:
        """Raises NotFound if there is none."""
        self._check_started()
        await self.engine.threads.state(thread_id)
        return ThreadHandle(self.engine, thread_id)

    async def send(self, message: InputMessage, at: float | None = None) -> None:
        if not self._started.is_set():  # A callback can be a moment early.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._started.wait(), START_SECONDS)
        self._check_started()
        if session_of(message.thread_id) in self._suspended:
            raise Unavailable("This session is being repaired or deleted. Try again in a moment.")
        if at is not None:
            later = Later(at=at, message=message.model_copy(update={"id": None}))
            message = InputMessage(thread_id=message.thread_id, content=later, id=message.id)
        ack = asyncio.get_running_loop().create_future()
        self._step(message.thread_id).post(Posted(message, ack))
        await ack

    async def delete(self, session_id: str) -> None:
        """Stop a session, and remove all that it has stored."""
        if not is_thread_id(session_id):
            raise no_thread(session_id)
        if session_id != session_of(session_id):
            raise BadInput(f"{session_id} is a child thread. Delete its session, {session_of(session_id)}.")
        with suppress(Damaged, Unavailable, NotFound, TimeoutError):  # Deleting is how people make room on a full disk.
            await self.send(InputMessage(thread_id=session_id, content=Stop(), id=None))
            async with asyncio.timeout(self.grace_seconds):
                while running := self._steps_of(session_id):
                    await asyncio.wait(running.values())
        async with self.suspended(session_id):
            await self.parts.conversations.delete(session_id)
            await self.parts.states.delete(session_id)
        self.engine.hub.end(no_thread(session_id), session_id)

    @asynccontextmanager
    async def suspended(self, session_id: str) -> AsyncIterator[None]:
        """For changing a session in the stores: its steps are cut off as by a crash, and resume afterwards."""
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

    def _has_hosted_calls(self) -> bool:
        """Whether a recent call is with a server that will stop with us."""
        threads = (loaded.thread for loaded in self.engine.threads.loaded.values() if loaded.thread)
        return any(call.is_running and call.needs_host for thread in threads for call in thread.calls.values())

    def _check_started(self) -> None:
        if not self._started.is_set() or self._stopped:
            raise Unavailable("The system is not running. Use it inside `async with system:`.")

    def _wake(self, thread_id: str, after_restart: bool) -> Step:
        step = self._step(thread_id)
        step.post(Posted(InputMessage(thread_id=thread_id, content=Wake(after_restart=after_restart), id=None)))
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
                known = isinstance(error, InfinityError)
                log.error("Thread %s cannot go on: %s", step.id, error, exc_info=not known)
                self.engine.hub.end(error if isinstance(error, InfinityError) else InfinityError(repr(error)), step.id)
                if isinstance(error, Damaged) and self.parts.notices and self.parts.notices.is_on:
                    await self.parts.notices.store(step.id, Notice(about="failed", text=str(error), id=str(error)))

    def _after_commit(self, thread: Thread) -> None:
        self._commits += 1
        self._keeper.note_deadline(thread)
