"""`ThreadObserver`: hooks for what threads do. Each observer has a queue of its own, so it can hold up nothing."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from infinity_daemon.core.messages import Assistant, Call, Entry, Message, Result
from infinity_daemon.core.records import Charged, Commit, Held, Record
from infinity_daemon.core.status import ThreadStatus, thread_status
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage
from infinity_daemon.models.base import Delta
from infinity_daemon.system.events.bus import Discarded, EventBus, Listener
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.function import call_without_blocking

logger = logging.getLogger(__name__)
MAX_BEHIND = 10_000
_relays = Tasks()
"""The tasks that call observers. One may outlive its system, to make its last calls."""


class ThreadObserver:
    """Override the hooks that you need, as plain or async methods. They are called one at a time, in order.

    An exception is logged. An observer that falls 10,000 calls behind misses some, and a crash loses those that
    are queued. What must see every message is a `Feature` with `on_messages`.
    """

    def on_thread_started(self, thread_id: str) -> Any: ...

    def on_text(self, thread_id: str, text: str) -> Any:
        """Called with the next piece of a reply."""

    def on_reasoning(self, thread_id: str, text: str) -> Any: ...

    def on_discard(self, thread_id: str) -> Any:
        """Called when the pieces so far will not become a message."""

    def on_message(self, thread_id: str, entry: Entry) -> Any:
        """Called with any message, once it is stored."""

    def on_call(self, thread_id: str, call: Call) -> Any: ...

    def on_result(self, thread_id: str, result: Result) -> Any: ...

    def on_usage(self, thread_id: str, model: str, usage: Usage) -> Any: ...

    def on_status(self, thread_id: str, status: ThreadStatus) -> Any:
        """Called when a thread's status, or what it waits for, has changed."""

    def on_thread_closed(self, thread_id: str) -> Any: ...


def _overridden_hooks(observer: ThreadObserver) -> dict[str, Callable[..., Any]]:
    hooks = {}
    for name, default in vars(ThreadObserver).items():
        hook = getattr(observer, name, None) if name.startswith("on_") else None
        if hook and getattr(hook, "__func__", None) is not default:
            hooks[name] = hook
    return hooks


class _Relay(Listener):
    """Turns the bus's events into queued calls of one observer."""

    def __init__(self, observer: ThreadObserver) -> None:
        self._hooks = _overridden_hooks(observer)
        self._calls: asyncio.Queue[Callable[[], Any] | None] = asyncio.Queue()
        self._running_threads: set[str] = set()

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None:
        if isinstance(piece, Discarded):
            self._queue("on_discard", thread_id)
        else:
            self._queue("on_reasoning" if piece.thinking else "on_text", thread_id, piece.text)

    def committed(self, thread: Thread, commit: Commit) -> None:
        if commit.is_first:
            self._queue("on_thread_started", thread.id)
        for seq, record in commit.numbered():
            if isinstance(record, Message):
                self._queue("on_message", thread.id, Entry(seq, commit.at, record))
            self._queue_parts_of(thread.id, record)
        if "on_status" in self._hooks:
            self._queue_status(thread)
        if any(isinstance(record, Held) and record.why == "closed" for record in commit.records):
            self._queue("on_thread_closed", thread.id)

    def _queue_parts_of(self, thread_id: str, record: Record) -> None:
        if isinstance(record, Charged):
            self._queue("on_usage", thread_id, record.model, record.usage)
        if isinstance(record, Assistant):
            for call in record.calls:
                self._queue("on_call", thread_id, call)
        elif isinstance(record, Result):
            self._queue("on_result", thread_id, record)

    def _queue_status(self, thread: Thread) -> None:
        status = thread_status(thread)
        if status.status != "running":
            self._running_threads.discard(thread.id)
        elif thread.id in self._running_threads:
            return  # A thread that works commits often, and is running all the while.
        else:
            self._running_threads.add(thread.id)
        self._queue("on_status", thread.id, status)

    def _queue(self, hook: str, *args: Any) -> None:
        if hook in self._hooks and self._calls.qsize() < MAX_BEHIND:
            self._calls.put_nowait(partial(call_without_blocking, self._hooks[hook], *args))

    def finish(self) -> None:
        """Have `run` return once the calls that are queued have been made."""
        self._calls.put_nowait(None)

    async def run(self) -> None:
        while call := await self._calls.get():
            try:
                await call()
            except Exception:
                logger.exception("An observer failed")


@asynccontextmanager
async def observing(bus: EventBus, observer: ThreadObserver, wait_seconds: float = 1) -> AsyncIterator[None]:
    """Have an observer hear the bus. On leaving, its last calls are awaited for that long, and then go on alone."""
    relay = _Relay(observer)
    task = _relays.start(relay.run())
    try:
        with bus.listening(relay):
            yield
    finally:
        relay.finish()
        await asyncio.wait([task], timeout=wait_seconds)
