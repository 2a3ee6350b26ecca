"""`System`: what a system that runs by itself offers, whether its queue is in this process or in a database."""

import asyncio
import logging
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any, Self

from infinity_daemon.core import decide
from infinity_daemon.core.ids import is_thread_id, session_of
from infinity_daemon.core.inputs import InputMessage, Later, Start, Stop
from infinity_daemon.core.notices import make_notice
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import BadInput, Conflict, InfinityError, NotFound, Unavailable, as_infinity_error
from infinity_daemon.stores.base import no_thread
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.observers import ThreadObserver, observing
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import InputSender

logger = logging.getLogger(__name__)
ID_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
START_SECONDS = 10


def new_session_id() -> str:
    return "".join(secrets.choice(ID_LETTERS) for _ in range(12))


class System(ABC):
    """Use it with `async with`, which resumes whatever was unfinished. It is its own `InputSender`."""

    grace_seconds: float = 2
    """How long running rounds and calls get to finish when the system stops."""
    node: str | None = None
    """Its name among the systems that share its stores, if any may."""
    trouble: str | None = None
    """Why it does no work just now."""

    def __init__(self, engine: Engine, observers: Sequence[ThreadObserver]) -> None:
        self.engine, self.parts, self._observers = engine, engine.parts, observers
        self._tasks = Tasks()
        self._started, self._stopped = asyncio.Event(), False
        self._exits = AsyncExitStack()

    @property
    def sender(self) -> InputSender:
        return self

    @property
    @abstractmethod
    def running_threads(self) -> int: ...

    @abstractmethod
    def _running(self) -> AbstractAsyncContextManager[None]:
        """Entered just before the system takes its first input, and left once its tasks have ended."""

    @abstractmethod
    async def _deliver(self, message: InputMessage) -> None: ...

    @abstractmethod
    async def _wait_until_quiet(self, session_id: str) -> None:
        """Wait until none of its threads has a step."""

    @abstractmethod
    def suspended(self, session_id: str) -> AbstractAsyncContextManager[None]:
        """For changing a session in the stores. Nothing that was known of it is used afterwards."""

    async def tie(self, session_id: str) -> None:
        """Have this system alone run that session from now on, since it needs what only this machine has."""
        return

    async def undelivered(self, session_id: str) -> list[InputMessage]:
        """The inputs that have been acknowledged, and that no step has taken yet."""
        return []

    async def __aenter__(self) -> Self:
        if self._started.is_set():
            raise Conflict("A system runs once. Build a new one on the same stores.")
        async with AsyncExitStack() as exits:
            for observer in self._observers:
                await exits.enter_async_context(observing(self.engine.hub, observer))
            await exits.enter_async_context(self._running())
            self._exits = exits.pop_all()
        self._started.set()
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.engine.is_draining = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.grace_seconds if error_type is None else 0):
                    while self.running_threads or self._has_hosted_calls():
                        await asyncio.sleep(0.01)
        finally:
            self._stopped = True
            await self._tasks.cancel()
            await self.engine.background.cancel()
            self.engine.hub.end(Unavailable("The system has stopped. Its work resumes when it is started again."))
            await self._exits.aclose()
            for provider in self.engine.providers.values():
                await provider.aclose()

    async def launch(self, metadata: Mapping[str, Any] | None = None, *, id: str | None = None) -> ThreadHandle:
        """Open a session. With an `id` that is taken, return that one as it is."""
        id = new_session_id() if id is None else id
        self._check_started()
        if not is_thread_id(id) or id != session_of(id):
            raise BadInput("A session's id has 1 to 64 lower-case letters, digits, hyphens and underscores.")
        with as_bad_input("That metadata cannot be stored"):
            start = InputMessage(thread_id=id, content=Start(metadata=dict(metadata or {})), id=None)
        await self.send(start)
        return ThreadHandle(self.engine, id)

    async def _open(self, start: InputMessage) -> None:
        """Make a session. Its first commit owes nothing, so it needs no step."""
        engine = self.engine
        with engine.threads.using(start.thread_id) as log:
            if log.is_synced:  # It has been in use here, and is likely to be there still.
                with suppress(NotFound):
                    await engine.threads.state(log.id)
                    return
            try:
                async with log.lock:
                    log.assume_new()
                    async with log.deciding(engine.boot_id) as d:
                        decide.take(d, start)
            except Conflict:  # The id is taken. Its maker may have died before its sync.
                with suppress(Conflict):
                    await self.parts.conversations.sync(log.id)
            except NotFound:
                raise Unavailable(f"A session {log.id} is being imported. Try again in a moment.") from None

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
        if at is not None:
            with as_bad_input("That message cannot be sent"):
                later = Later(at=at, message=message.model_copy(update={"id": None}))
            message = InputMessage(thread_id=message.thread_id, content=later, id=message.id)
        self._check_open(session_of(message.thread_id))
        await (self._open if isinstance(message.content, Start) else self._deliver)(message)

    def _check_open(self, session_id: str) -> None:
        """Raises Unavailable if that session can take no input just now."""
        return

    async def delete(self, session_id: str) -> None:
        """Stop a session, and remove all that it has stored."""
        if not is_thread_id(session_id):
            raise no_thread(session_id)
        if session_id != session_of(session_id):
            raise BadInput(f"{session_id} is a child thread. Delete its session, {session_of(session_id)}.")
        with suppress(InfinityError, TimeoutError):  # It must work on a full disk, and on a session that is broken.
            await self.send(InputMessage(thread_id=session_id, content=Stop(), id=None))
            async with asyncio.timeout(self.grace_seconds):
                await self._wait_until_quiet(session_id)
        async with self.suspended(session_id):
            await self.parts.conversations.delete(session_id)
            await self.parts.states.delete(session_id)
        self.engine.hub.deleted(session_id)

    def _has_hosted_calls(self) -> bool:
        """Whether a recent call is with a server that will stop with us."""
        threads = (loaded.thread for loaded in self.engine.threads.logs.values() if loaded.thread)
        calls = (call for thread in threads for call in thread.calls.values() if call.state.host == self.engine.boot_id)
        return any(call.is_running and call.needs_process for call in calls)

    def _check_started(self) -> None:
        if not self._started.is_set() or self._stopped:
            raise Unavailable("The system is not running. Use it inside `async with system:`.")

    async def _report_failure(self, thread_id: str, error: Exception) -> None:
        """A step has raised."""
        logger.error("Thread %s cannot go on: %s", thread_id, error, exc_info=not isinstance(error, InfinityError))
        self.engine.hub.end(as_infinity_error(error), thread_id)
        sink = self.parts.notices
        if sink is not None and sink.is_on and not isinstance(error, NotFound):
            text = str(as_infinity_error(error))
            await sink.store(thread_id, make_notice("failed", text, f"{thread_id} {text}"))
