"""`System`: what a system that runs by itself offers, whether its queue is in this process or in a database."""

import asyncio
import logging
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress
from typing import Any, NamedTuple, Self

from infinity_daemon.core import decide
from infinity_daemon.core.ids import is_thread_id, session_of, tree_order
from infinity_daemon.core.inputs import InputMessage, Later, Start, Stop, UserMessage
from infinity_daemon.core.notices import make_notice
from infinity_daemon.core.records import About
from infinity_daemon.core.session_info import SessionInfo, session_metadata
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.status import Prompt, SessionStatus, Status
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import BadInput, Conflict, InfinityError, NotFound, Unavailable, as_infinity_error
from infinity_daemon.stores.base import ConversationStore, SessionFilter, no_thread
from infinity_daemon.stores.values import Values
from infinity_daemon.system.callback_address import CallbackAddress
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.dependencies import Dependencies
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.events.bus import Listener
from infinity_daemon.system.events.observers import ThreadObserver, observing
from infinity_daemon.system.features import Feature, LocalFacts, check_feature
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.job_handle import JobHandle
from infinity_daemon.system.ledger import UsageReport
from infinity_daemon.system.listing import (
    SCANNED_AT_ONCE,
    OpenPrompts,
    SessionPage,
    list_sessions,
    recent_sessions,
    search_children,
    status_or_damage,
)
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.thread_log import CHECKPOINT_RECORDS
from infinity_daemon.system.transfer.export import export_session
from infinity_daemon.system.transfer.fork import fork_session
from infinity_daemon.system.transfer.importing import Import, Imported
from infinity_daemon.system.transfer.prune import Pruner
from infinity_daemon.tools.base import InputSender, new_id

logger = logging.getLogger(__name__)
ID_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
START_SECONDS = 10


class SystemPlan(NamedTuple):
    """What a builder hands to a system."""

    dependencies: Dependencies
    store: ConversationStore
    observers: Sequence[ThreadObserver]


def new_session_id() -> str:
    return "".join(secrets.choice(ID_LETTERS) for _ in range(12))


class System(ABC):
    """Use it with `async with`, which resumes whatever was unfinished. It is its own `InputSender`."""

    grace_seconds: float = 2
    """How long running rounds and calls get to finish when the system stops."""
    node: str | None = None
    """Its name among the systems that share its stores, if any may."""
    error: str | None = None
    """Why it does no work just now."""

    def __init__(self, plan: SystemPlan, engine: Engine) -> None:
        self._engine = engine
        self._dependencies = plan.dependencies
        self._store = plan.store
        self._observers = plan.observers
        self._open_prompts = OpenPrompts(plan.store, engine.threads)
        self._tasks = Tasks()
        self._feature_tasks = Tasks()
        self._deletions = _DeletionRelay(plan.dependencies.features, self._feature_tasks)
        self._started = asyncio.Event()
        self._has_stopped = False
        self._exits = AsyncExitStack()

    # What it is made of

    @property
    def sender(self) -> InputSender:
        return self

    @property
    def clock(self) -> Clock:
        return self._dependencies.clock

    @property
    def callbacks(self) -> CallbackAddress:
        return self._dependencies.callbacks

    @property
    def limits(self) -> Limits:
        """The limits. New ones count from each thread's next step."""
        return self._dependencies.limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        self._dependencies.limits = limits

    @property
    def builtin_tool_names(self) -> list[str]:
        return [tool.name for tool in self._dependencies.builtins]

    @property
    def features(self) -> Sequence[Feature]:
        return self._dependencies.features

    def add_feature(self, feature: Feature) -> None:
        """Add a feature, after those that the system has. It must not have started yet."""
        if self._started.is_set():
            raise Conflict("Add every feature before the system starts, so that work which resumes finds its tools.")
        check_feature(feature, self.features)
        self._dependencies.features.append(feature)

    def values(self, name: str, session_id: str | None = None, *, private: bool = False) -> Values:
        """Return the durable values under a name: a session's, which are exported unless `private`, or the system's."""
        return Values(self._store, name, session_id, private=private)

    def warnings(self) -> list[str]:
        """Return what is wrong with the system or its features just now."""
        warnings = [self.error] if self.error else []
        for feature in self.features:
            try:
                warnings += feature.warnings()
            except Exception as error:
                warnings.append(f"The feature {feature.name} failed to give its warnings: {error!r}")
        return warnings

    def without_secrets(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return a child process's environment, less the variables that hold the features' secrets."""
        secret = {name for feature in self.features for name in feature.secret_variables()}
        return {name: value for name, value in environment.items() if name not in secret}

    def start_task(self, work: Coroutine[Any, Any, None]) -> None:
        """Run a piece of a feature's work that comes to an end. `settle` waits for it, and a stop cancels it."""
        self._tasks.start(work)

    # Starting and stopping

    async def __aenter__(self) -> Self:
        if self._started.is_set():
            raise Conflict("A system runs once. Build a new one on the same stores.")
        bus = self._engine.bus
        async with AsyncExitStack() as exits:
            for observer in self._observers:
                await exits.enter_async_context(observing(bus, observer))
            exits.enter_context(bus.listening(self._open_prompts))
            exits.enter_context(bus.listening(self._deletions))
            if ledger := self._engine.budget.ledger:
                exits.push_async_callback(ledger.aclose)
                exits.enter_context(bus.listening(ledger))
            for feature in self.features:
                exits.push_async_callback(feature.aclose)
            await exits.enter_async_context(self._running())
            self._exits = exits.pop_all()
        self._started.set()
        for feature in self.features:
            self._feature_tasks.start(feature.run())
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        engine = self._engine
        engine.is_draining = True
        try:
            await self._feature_tasks.cancel()
            await self._wait_for_work(self.grace_seconds if error_type is None else 0)
        finally:
            self._has_stopped = True
            await self._tasks.cancel()
            await engine.background.cancel()
            engine.bus.end_all(Unavailable("The system has stopped. Its work resumes when it is started again."))
            await self._exits.aclose()
            for provider in engine.providers.values():
                await provider.aclose()

    async def _wait_for_work(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.running_threads or self._has_calls_that_would_be_lost():
                    await asyncio.sleep(0.01)

    def _has_calls_that_would_be_lost(self) -> bool:
        """Return whether a recent call is with a server that will stop with us."""
        engine = self._engine
        threads = [log.thread for log in engine.threads.logs.values() if log.thread]
        calls = [call for thread in threads for call in thread.calls.values() if call.state.host == engine.boot_id]
        return any(call.is_running and call.needs_process for call in calls)

    def _check_started(self) -> None:
        if not self._started.is_set() or self._has_stopped:
            raise Unavailable("The system is not running. Use it inside `async with system:`.")

    # Threads and their inputs

    async def launch(self, metadata: Mapping[str, Any] | None = None, *, id: str | None = None) -> ThreadHandle:
        """Open a session. With an `id` that is taken, return that one as it is."""
        self._check_started()
        session_id = new_session_id() if id is None else id
        if not is_thread_id(session_id) or session_id != session_of(session_id):
            raise BadInput("A session's id has 1 to 64 lower-case letters, digits, hyphens and underscores.")
        with as_bad_input("That metadata cannot be stored"):
            start = InputMessage(thread_id=session_id, content=Start(metadata=dict(metadata or {})), id=None)
        await self.send(start)
        return ThreadHandle(self._engine, session_id)

    async def thread(self, thread_id: str) -> ThreadHandle:
        """Return the handle of a thread. Raises NotFound if there is none."""
        self._check_started()
        await self._engine.threads.state(thread_id)
        return ThreadHandle(self._engine, thread_id)

    def job(self, thread_id: str, call_id: str) -> JobHandle:
        """Return the handle of the job that a thread has, or is to have, under that call."""
        return JobHandle(self._engine, thread_id, call_id)

    async def send(self, message: InputMessage, at: float | None = None) -> None:
        """Return once an input is stored, to be taken now or at that Unix time."""
        if not self._started.is_set():  # A callback can be a moment early.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._started.wait(), START_SECONDS)
        self._check_started()
        if at is not None:
            with as_bad_input("That message cannot be sent"):
                later = Later(at=at, message=message.model_copy(update={"id": None}))
            message = InputMessage(thread_id=message.thread_id, content=later, id=message.id)
        self._check_open(session_of(message.thread_id))
        if self.node is not None and isinstance(message.content, UserMessage):
            await self._look_at_folder(session_of(message.thread_id))
        if not isinstance(message.content, Start):
            await self._deliver(message)
        elif await self._open(message):
            await self._announce_session(message.thread_id)

    async def _open(self, start: InputMessage) -> bool:
        """Make a session, and return whether it is new. Its first commit owes nothing, so it needs no step."""
        engine = self._engine
        with engine.threads.using(start.thread_id) as log:
            if log.is_synced:  # It has been in use here, and is likely to be there still.
                with suppress(NotFound):
                    await engine.threads.state(log.id)
                    return False
            try:
                async with log.lock:
                    log.assume_new()
                    await log.commit(engine.boot_id, lambda d: decide.take(d, start))
            except Conflict:  # The id is taken. Its maker may have died before its sync.
                with suppress(Conflict):
                    await self._store.sync(log.id)
                return False
            except NotFound:
                raise Unavailable(f"A session {log.id} is being imported. Try again in a moment.") from None
        return True

    async def _announce_session(self, session_id: str) -> None:
        if self.features:
            await self._look_at_folder(session_id)
            session = await self._engine.session_of(session_id)
            for feature in self.features:
                try:
                    await feature.session_added(session)
                except Exception:  # The session is there by now, so its maker must hear of that.
                    logger.exception("The feature %s failed on the new session %s", feature.name, session_id)

    # Finding sessions

    async def status(self, session_id: str) -> SessionStatus:
        """Return a session's status. One that is damaged is `failed`, with the cause. Raises NotFound."""
        return await status_or_damage(self._engine.threads, session_id)

    async def sessions(
        self,
        limit: int = 50,
        cursor: str | None = None,
        *,
        status: Collection[Status] = (),
        folder: str | None = None,
        text: str | None = None,
        needs_user: bool = False,
        in_children: bool = False,
    ) -> SessionPage:
        """Return a page of sessions, newest first: all, or those with a status, below a folder, or with some words.

        `in_children` looks for the words in the sessions' children instead. That is slow, and gives only one page.
        """
        wanted = SessionFilter(status, folder, text, needs_user)
        if in_children and text:
            return SessionPage(await search_children(self._store, self._engine.threads, wanted, limit), None)
        return await list_sessions(self._store, self._engine.threads, wanted, limit, cursor)

    async def recent_sessions(self, limit: int = 50) -> list[SessionStatus]:
        """Return the sessions that were active last, latest first."""
        return await recent_sessions(self._store, self._engine.threads, limit)

    async def prompts(self) -> list[Prompt]:
        """Return the open prompts of all sessions."""
        return [prompt for session in await self.sessions_with_prompts() for prompt in session.prompts]

    async def sessions_with_prompts(self) -> list[SessionStatus]:
        return await self._open_prompts.sessions()

    async def find(self, prefix: str) -> list[str]:
        """Return the ids of the sessions whose ids start so."""
        return await self._store.find(prefix)

    async def thread_ids(self, session_id: str) -> list[str]:
        """Return the ids of all threads that a session has stored, closed ones too, parents first."""
        return await self._store.threads(session_id)

    async def threads_mentioning(self, session_id: str, words: str) -> AsyncGenerator[str]:
        """Yield the ids of a session's threads that may have all these words in a message, the last made first."""
        newest_first = sorted(await self._store.threads(session_id), key=tree_order, reverse=True)
        for start in range(0, len(newest_first), SCANNED_AT_ONCE):
            batch = newest_first[start : start + SCANNED_AT_ONCE]
            likely = await self._store.mentioning(batch, words)
            for thread_id in batch:
                if thread_id in likely:
                    yield thread_id

    async def usage(self, days: int = 30) -> UsageReport:
        """Return what all sessions, deleted ones too, have spent in the last UTC days."""
        ledger = self._engine.budget.ledger
        if ledger is None:
            raise BadInput("This system counts no usage across sessions. Give its builder a usage_store.")
        return await ledger.report(days)

    # Whole sessions

    async def fork(
        self, session_id: str, seq: int | None = None, metadata: Mapping[str, Any] | None = None
    ) -> ThreadHandle:
        """Return a new session with the root's messages up to that `seq`, and none of its work.

        It has the source's metadata, apart from what holds for one machine, and then `metadata`.
        """
        now = self.clock.now()
        root = await fork_session(self._store, self._engine.threads, session_id, new_session_id(), seq, metadata, now)
        return await self._adopt(root)

    def export(self, session_id: str, **header: object) -> AsyncIterator[bytes]:
        """Return all of a session as JSON Lines, in pieces. `header` is added to the first line."""
        return export_session(self._store, self._engine.threads, session_id, header, self._undelivered, self.clock)

    async def import_session(
        self, lines: AsyncIterator[bytes], metadata: Callable[[SessionInfo], Mapping[str, Any]] | None = None
    ) -> Imported:
        """Add an export, given line by line, whole or not at all. Nothing of it runs until it is resumed.

        `metadata` is shown the session's settings, and returns what to change in them. By default its folder is
        removed, since an export must not choose what its tools may write.
        """
        importing = Import(lines, metadata or (lambda _: session_metadata(folder=None)), self.clock)
        root = await importing.run(self._store)
        await self._adopt(root)
        return Imported(root.id, importing.header)

    async def _adopt(self, root: Thread) -> ThreadHandle:
        """Take on a session that has been put into the store whole."""
        with suppress(Unavailable):
            async with self.suspended(root.id):
                if root.seq >= CHECKPOINT_RECORDS:  # Or its first reader would fold the whole log again.
                    await self._dependencies.states.save(root)
        await self._announce_session(root.id)
        self._engine.bus.status_changed(root.id)
        return ThreadHandle(self._engine, root.id)

    async def prune(self, before: float, session_id: str | None = None, *, only_runs: bool = False) -> int:
        """Delete the event threads that closed before that time, in one session or in all. Returns how many went."""
        states = self._dependencies.states
        pruner = Pruner(self._store, states, self._engine.threads, before, self.clock.now(), only_runs=only_runs)
        return await (pruner.prune_all() if session_id is None else pruner.prune_session(session_id))

    async def delete(self, session_id: str) -> None:
        """Stop a session, and remove all that it has stored."""
        if not is_thread_id(session_id):
            raise no_thread(session_id)
        if session_id != session_of(session_id):
            raise BadInput(f"{session_id} is a child thread. Delete its session, {session_of(session_id)}.")
        for feature in self.features:
            await feature.check_deletion(session_id)
        with suppress(InfinityError, TimeoutError):  # It must work on a full disk, and on a session that is broken.
            await self.send(InputMessage(thread_id=session_id, content=Stop(), id=None))
            async with asyncio.timeout(self.grace_seconds):
                await self._wait_until_quiet(session_id)
        async with self.suspended(session_id):
            await self._store.delete(session_id)
            await self._dependencies.states.delete(session_id)
        self._engine.bus.deleted(session_id)
        await self._deletions.wait()

    # Hearing and telling

    def listening(self, listener: Listener) -> AbstractContextManager[None]:
        """Have a listener hear of every session meanwhile. That does not count as watching any."""
        return self._engine.bus.listening(listener)

    def is_watched(self, session_id: str) -> bool:
        """Return whether anyone reads this session's events or waits for its answer."""
        return self._engine.bus.is_watched(session_id)

    @property
    def has_notice_takers(self) -> bool:
        """True while any feature takes notices, so that the user can be reached."""
        return bool(self._dependencies.notice_takers)

    async def notify(self, about: About, text: str, *, thread_id: str | None = None, id: str | None = None) -> bool:
        """Hand the user's notice to the features that take those, and return whether there are any.

        Two notices with one `id` say the same. Raises Unavailable if it could not be stored.
        """
        takers = self._dependencies.notice_takers
        for feature in takers:
            await feature.on_notice(thread_id, make_notice(about, text, id or new_id()))
        return bool(takers)

    async def _report_failure(self, thread_id: str, error: Exception) -> None:
        """Tell everyone that a step has raised."""
        logger.error("Thread %s cannot go on: %s", thread_id, error, exc_info=not isinstance(error, InfinityError))
        shown = as_infinity_error(error)
        self._engine.bus.end_session(thread_id, shown)
        if not isinstance(error, NotFound):
            await self.notify("failed", str(shown), thread_id=thread_id, id=f"{thread_id} {shown}")

    # What differs between one process and several nodes

    @property
    @abstractmethod
    def running_threads(self) -> int: ...

    @abstractmethod
    def suspended(self, session_id: str) -> AbstractAsyncContextManager[None]:
        """Keep a session still while it is changed in the stores. Nothing that was known of it is used afterwards."""

    def metadata_for(self, folder: str) -> dict[str, Any]:
        """Return the metadata of a session that works in a folder of this machine."""
        if self.node is None:
            return session_metadata(folder=folder)
        return session_metadata(folder=folder, node=self.node)

    def has_folder_of(self, session: SessionInfo) -> bool:
        """Return whether the session's folder is on this machine."""
        return session.folder is not None and self.node in (None, session.node)

    def can_reach_folder_of(self, session: SessionInfo) -> bool:
        """Return whether a tool that `is_local` would get to the session's folder, here or on the node that has it."""
        return session.folder is not None and (self.node is None or session.node is not None)

    async def local_facts(self, feature: Feature, session: SessionInfo) -> LocalFacts:
        """Return what a feature's `read_local` gives on the node that has the session's folder. It may be empty."""
        if session.folder is None:
            return {}
        return await feature.read_local(session.folder)

    async def _look_at_folder(self, session_id: str) -> None:
        """Bring other nodes up to date with a session's folder, if that is here."""
        return

    async def tie_if_needed(self, session_id: str) -> None:
        """Tie a session to this node if a feature needs that."""
        if self.node is None or not self.features:
            return
        session = await self._engine.session_of(session_id)
        if not self.has_folder_of(session):
            return
        for feature in self.features:
            if feature.is_offered and await feature.needs_this_node(session):
                await self.tie(session_id)
                return

    async def tie(self, session_id: str) -> None:
        """Have this system alone run that session from now on, since it needs what only this machine has."""
        return

    @abstractmethod
    def _running(self) -> AbstractAsyncContextManager[None]:
        """Return what is entered just before the system takes its first input, and left once its tasks have ended."""

    @abstractmethod
    async def _deliver(self, message: InputMessage) -> None: ...

    @abstractmethod
    async def _wait_until_quiet(self, session_id: str) -> None:
        """Wait until none of the session's threads has a step."""

    async def _undelivered(self, session_id: str) -> list[InputMessage]:
        """Return the inputs that have been acknowledged, and that no step has taken yet."""
        return []

    def _check_open(self, session_id: str) -> None:
        """Raise Unavailable if that session can take no input just now."""
        return


class _DeletionRelay(Listener):
    """Tells the features of each deletion that the bus hears of, which may have been made on another node."""

    def __init__(self, features: Sequence[Feature], tasks: Tasks) -> None:
        self._features = features
        self._tasks = tasks
        self._latest: list[asyncio.Task[None]] = []

    def deleted(self, session_id: str) -> None:
        self._latest = [self._tasks.start(feature.session_deleted(session_id)) for feature in self._features]

    async def wait(self) -> None:
        """Wait until the features have dealt with the latest deletion."""
        if self._latest:
            await asyncio.wait(self._latest)
