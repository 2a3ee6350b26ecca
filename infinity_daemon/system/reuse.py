"""`expected_reuse`: when a thread's request will next be sent again, for the sake of its provider's cache."""

from bisect import bisect_right
from operator import attrgetter

from infinity_daemon.core.builtins import SLEEP_TOOLS
from infinity_daemon.core.context import Context
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.messages import ModelMessage
from infinity_daemon.core.thread import Thread
from infinity_daemon.models.base import UNKNOWN_REUSE, Reuse
from infinity_daemon.system.threads import Threads

SEARCHED_MESSAGES = 200
_SLEEPS = frozenset(tool.name for tool in SLEEP_TOOLS)


async def next_run_of(threads: Threads, thread_id: str) -> float | None:
    """Return when the next run of this run's job is due, if the clock alone decides that."""
    parent = await threads.state(parent_of(thread_id) or thread_id)
    link = parent.children.get(thread_id)
    job = parent.jobs.get(link.call) if link else None
    call = parent.calls.get(job.call) if job and job.starts_runs else None
    return call.state.due if call else None


def expected_reuse(thread: Thread, context: Context, next_run: float | None) -> Reuse:
    if not thread.is_unattended:
        return UNKNOWN_REUSE
    if after_sleep := _reuse_by_sleeper(thread, context):
        return after_sleep
    if not thread.is_run:
        return UNKNOWN_REUSE
    inherited = bisect_right(context.marks, thread.base, key=attrgetter("seq"))
    return Reuse(
        key=f"{parent_of(thread.id)} {thread.origin}",
        after_seconds=None if next_run is None else next_run - thread.created,
        messages=inherited or 1,  # A fresh run's first message is its task.
    )


def _reuse_by_sleeper(thread: Thread, context: Context) -> Reuse | None:
    """Expect a thread that has slept to do as it did. Only its reply will say, and by then the cache is written."""
    messages = context.messages
    marks = context.marks
    for index in range(len(messages) - 1, max(len(messages) - SEARCHED_MESSAGES, 0), -1):
        message = messages[index]
        if message.role == "user" or marks[index].seq <= thread.base:
            return None
        if _is_sleep(message):
            last_result = min(index + len(message.calls), len(marks) - 1)
            has_just_woken = last_result == len(marks) - 1
            reply_before = next((messages[n] for n in reversed(range(index)) if messages[n].role != "tool"), None)
            slept_at_once = reply_before is not None and _is_sleep(reply_before)
            seconds = marks[last_result].at - marks[index].at
            return Reuse(after_seconds=seconds, is_only_round=has_just_woken and slept_at_once)
    return None


def _is_sleep(message: ModelMessage) -> bool:
    return any(call.name in _SLEEPS for call in message.calls)
