"""`run_in_thread`: blocking work on a thread that nothing else has to wait for.

A pool with a fixed size could be used up by a mount that hangs, or by slow tools, and would then stop every session.
So a new thread starts whenever none is idle. To start one costs more than most such work, so each stays a little.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
IDLE_SECONDS = 10
Work = tuple[Callable[[], Any], asyncio.Future[Any]]
_idle_inboxes: list[SimpleQueue[Work]] = []
"""The inbox of each idle thread. Whoever removes one from this list owns that thread."""
os.register_at_fork(after_in_child=_idle_inboxes.clear)


def run_in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Call a function with the caller's context variables. If it never returns, the process can still exit."""
    outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()
    try:
        inbox = _idle_inboxes.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="infinity-blocking", daemon=True).start()
    inbox.put((lambda: context.run(function), outcome))
    return outcome


def _serve(inbox: SimpleQueue[Work]) -> None:
    while True:
        try:
            _perform(*inbox.get(timeout=IDLE_SECONDS), inbox)
        except Empty:
            with suppress(ValueError):  # Someone has just taken this thread, and its work is on the way.
                _idle_inboxes.remove(inbox)
                return


def _perform(function: Callable[[], Any], outcome: asyncio.Future[Any], inbox: SimpleQueue[Work]) -> None:
    result = None
    failure: BaseException | None = None
    try:
        if not outcome.cancelled():
            result = function()
    except (StopIteration, SystemExit) as error:
        # A future cannot carry the first, and the second would end the event loop.
        failure = RuntimeError(repr(error))
    except BaseException as error:
        failure = error
    _idle_inboxes.append(inbox)  # Before the caller hears, since it often has more work at once.
    with suppress(RuntimeError):  # The loop has been closed.
        outcome.get_loop().call_soon_threadsafe(_settle, outcome, result, failure)


def _settle(outcome: asyncio.Future[Any], result: Any, failure: BaseException | None) -> None:
    if outcome.cancelled():
        return
    if failure is not None:
        outcome.set_exception(failure)
    else:
        outcome.set_result(result)
