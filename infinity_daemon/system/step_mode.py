"""`AgentSystem`: the step on a transport of your own, with nothing kept between calls."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import nullcontext

from infinity_daemon.core.checks import check_admission
from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.inputs import InputMessage, Start, UserMessage, wake_up
from infinity_daemon.core.messages import Entry
from infinity_daemon.core.status import SessionStatus
from infinity_daemon.stores.base import MovableStore, WorkIndex
from infinity_daemon.system.callback_address import CallbackAddress
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.delivery import Delivery, More
from infinity_daemon.system.dependencies import Dependencies
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.events.bus import EventBus
from infinity_daemon.system.events.observers import ThreadObserver, observing
from infinity_daemon.system.features import Feature
from infinity_daemon.system.threads import Threads
from infinity_daemon.system.transfer.export import export_session
from infinity_daemon.tools.base import InputSender

OBSERVER_SECONDS = 0.05


class AgentSystem:
    def __init__(self, dependencies: Dependencies, sender: InputSender) -> None:
        self._dependencies = dependencies
        self.sender = sender

    @property
    def callbacks(self) -> CallbackAddress:
        return self._dependencies.callbacks

    @property
    def features(self) -> Sequence[Feature]:
        return self._dependencies.features

    async def step(
        self,
        inputs: Iterable[InputMessage],
        observer: ThreadObserver | None = None,
        *,
        more: More | None = None,
        seconds: float | None = None,
    ) -> None:
        """Store the inputs, run their threads until each must wait, and send all that they owe.

        Acknowledge the inputs once this returns, and deliver them again if it raises: a repeat changes nothing.
        Give one thread to one step at a time. A user's message to an unknown root makes that session.

        `more(thread_id)` waits for a running thread's next inputs, so that an interrupt can reach its round. It is
        called whenever all earlier ones are stored, and cancelled when the thread must wait.

        After `seconds`, no round begins. A thread that needs one sends itself an input, and goes on in that step.
        """
        engine = Engine(self._dependencies, self.sender, boot_id=None)
        clock = self._dependencies.clock
        time_limit = Timer(clock, lambda: setattr(engine, "is_draining", True))
        time_limit.no_later_than(None if seconds is None else clock.now() + seconds)
        batches: dict[str, list[InputMessage]] = {}
        for message in inputs:
            batches.setdefault(message.thread_id, []).append(message)
        async with observing(engine.bus, observer, OBSERVER_SECONDS) if observer else nullcontext():
            runs = [_run_thread(engine, thread_id, batch, more) for thread_id, batch in batches.items()]
            try:
                failures = await asyncio.gather(*runs, return_exceptions=True)
            finally:
                time_limit.cancel()
            for failure in failures:
                if failure is not None:
                    raise failure

    async def history(self, thread_id: str, limit: int | None = None) -> list[Entry]:
        """Return a thread's own messages, oldest first: all, or the newest `limit`."""
        return await self._threads().history(thread_id, limit)

    async def status(self, thread_id: str) -> SessionStatus:
        """Return the status of a thread's whole session, as far as steps have stored it."""
        return await self._threads().status(session_of(thread_id))

    def export(self, store: MovableStore, session_id: str) -> AsyncIterator[bytes]:
        """Return a session of this system's store as JSON Lines. What is still in the transport is not among them."""

        async def undelivered(_: str) -> list[InputMessage]:
            return []

        return export_session(store, self._threads(), session_id, {}, undelivered, self._dependencies.clock)

    def _threads(self) -> Threads:
        return Threads(self._dependencies, EventBus())


async def _run_thread(engine: Engine, thread_id: str, batch: list[InputMessage], more: More | None) -> None:
    with engine.threads.using(thread_id) as log:
        delivery = Delivery(engine, log, check_admission, more)
        await delivery.run(_with_start(thread_id, batch))
        if engine.is_draining and log.thread and log.thread.needs_model:
            await engine.sender.send(wake_up(thread_id))
        # The transport keeps the work and the deadlines. An index is kept too, so that a local system could take over.
        store = engine.dependencies.conversations
        if log.may_be_indexed and log.thread and isinstance(store, WorkIndex):
            await store.mark_idle(thread_id, log.thread.seq, log.thread.alarm.at)
    delivery.raise_if_queue_was_full()


def _with_start(thread_id: str, batch: list[InputMessage]) -> list[InputMessage]:
    """Return the batch with a `Start` in front, if it has a user's message for a root that may not exist yet."""
    if parent_of(thread_id) or not any(isinstance(message.content, UserMessage) for message in batch):
        return batch
    given = next((message for message in batch if isinstance(message.content, Start)), None)
    return [given or InputMessage(thread_id=thread_id, content=Start(), id=None), *batch]
