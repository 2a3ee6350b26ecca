"""`ThreadObserver`: hooks for what threads do. Each observer has a queue of its own, so it can hold up nothing."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from infinity_daemon.core.messages import Assistant, Call, Entry, Result
from infinity_daemon.core.records import Charged, Commit, Created, SetAside
from infinity_daemon.core.status import ThreadStatus, thread_status
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage
from infinity_daemon.models.base import Delta
from infinity_daemon.system.hub import Discarded, Hub, Listener
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.threads import entries_of
from infinity_daemon.tools.function import call_without_blocking

log = logging.getLogger(__name__)
MAX_BEHIND = 10_000
_relays = Tasks()


class ThreadObserver:
    """Override the hooks that you need, as plain or async methods. They are called one at a time, in order.

    An exception is logged. An observer that falls 10,000 calls behind misses some, and a crash loses those that
    are queued: what must see every message reads `ThreadHandle.events`.
    """

    def on_thread_started(self, thread_id: str) -> Any: ...

    def on_text(self, thread_id: str, text: str) -> Any:
        """The next piece of a reply."""

    def on_reasoning(self, thread_id: str, text: str) -> Any: ...

    def on_discard(self, thread_id: str) -> Any:
        """The pieces so far will not become a message."""

    def on_message(self, thread_id: str, entry: Entry) -> Any:
        """Any message, once it is stored."""

    def on_call(self, thread_id: str, call: Call) -> Any: ...

    def on_result(self, thread_id: str, result: Result) -> Any: ...

    def on_usage(self, thread_id: str, model: str, usage: Usage) -> Any: ...

    def on_status(self, thread_id: str, status: ThreadStatus) -> Any:
        """Its status, or what it waits for, has changed."""

    def on_thread_closed(self, thread_id: str) -> Any: ...


class _Relay(Listener):
    def __init__(self, observer: ThreadObserver) -> None:
        self.queue: asyncio.Queue[tuple[Any, ...] | None] = asyncio.Queue()
        names = [name for name in vars(ThreadObserver) if name.startswith("on_")]
        hooks = {name: getattr(observer, name) for name in names if hasattr(observer, name)}
        self._hooks = {n: h for n, h in hooks.items() if getattr(h, "__func__", None) is not getattr(ThreadObserver, n)}
        self._running: set[str] = set()

    def _tell(self, hook: str, *args: Any) -> None:
        if hook in self._hooks and self.queue.qsize() < MAX_BEHIND:
            self.queue.put_nowait((self._hooks[hook], *args))

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None:
        if isinstance(piece, Discarded):
            self._tell("on_discard", thread_id)
        else:
            self._tell("on_reasoning" if piece.thinking else "on_text", thread_id, piece.text)

    def committed(self, thread: Thread, commit: Commit) -> None:
        if isinstance(commit.records[0], Created):
            self._tell("on_thread_started", thread.id)
        for record in commit.records:
            if isinstance(record, SetAside):
                self._tell("on_usage", thread.id, record.model, record.usage)
        for entry in entries_of(commit):
            self._tell("on_message", thread.id, entry)
            if isinstance(message := entry.message, Charged):
                self._tell("on_usage", thread.id, message.model, message.usage)
            for call in message.calls if isinstance(message, Assistant) else ():
                self._tell("on_call", thread.id, call)
            if isinstance(message, Result):
                self._tell("on_result", thread.id, message)
        if "on_status" in self._hooks:
            status = thread_status(thread)
            if status.status != "running" or thread.id not in self._running:
                self._tell("on_status", thread.id, status)
            (self._running.add if status.status == "running" else self._running.discard)(thread.id)
        if thread.hold and thread.hold.why == "closed" and any(record is thread.hold for record in commit.records):
            self._tell("on_thread_closed", thread.id)

    async def run(self) -> None:
        while call := await self.queue.get():
            try:
                await call_without_blocking(*call)
            except Exception:
                log.exception("An observer failed")


@asynccontextmanager
async def observing(hub: Hub, observer: ThreadObserver, wait_seconds: float = 1) -> AsyncIterator[None]:
    """On leaving, its last calls are awaited for that long, and then go on in the background."""
    relay = _Relay(observer)
    task = _relays.start(relay.run())
    try:
        with hub.listening(relay):
            yield
    finally:
        relay.queue.put_nowait(None)
        await asyncio.wait([task], timeout=wait_seconds)
