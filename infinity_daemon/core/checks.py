"""Which inputs a thread refuses."""

from infinity_daemon.core import calls
from infinity_daemon.core import inputs as i
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, LimitExceeded, NotFound

MAX_VIEWS = 100
MAX_QUEUED_TEXT = 64_000_000


def check(d: Decision, content: i.Input) -> None:
    """Raises an InfinityError if the input would be refused. It records nothing."""
    thread = d.thread
    if not thread.seq and not isinstance(content, i.Spawn if parent_of(thread.id) else i.Start):
        raise NotFound(f"There is no thread {thread.id}.")
    may_be_kept = d.admitted and isinstance(content, i.UserMessage)
    if thread.is_closed and isinstance(content, i.UserMessage | i.Compact | i.Later) and not may_be_kept:
        raise Conflict(f"Thread {thread.id} is closed. Write to its session instead.")
    if (left := room(d, content)) and min(left) <= 0:
        raise queue_is_full(thread.id, d.limits)
    if isinstance(content, i.Answer):
        calls.check_answer(thread, content)
    if isinstance(content, i.Cancel) and content.call not in (*thread.calls, *map(str, thread.timers)):
        raise NotFound(f"Thread {thread.id} has no open call {content.call}.")
    if isinstance(content, i.ViewUpdate) and len({*thread.views, content.view_type}) > MAX_VIEWS:
        raise LimitExceeded(f"A thread has at most {MAX_VIEWS} views. Clear one first.")


def room(d: Decision, content: i.Input) -> tuple[int, int] | None:
    """How many more inputs and characters the thread can queue, if this input has to fit."""
    if d.admitted or not _is_limited(thread := d.thread, content):
        return None
    queued = sum(map(len, thread.queues.values())) + len(thread.timers) + len(d.arrivals)
    return d.limits.queued_inputs - queued, MAX_QUEUED_TEXT - thread.queued_text - d.arrived_text


def queue_is_full(thread_id: str, limits: Limits) -> LimitExceeded:
    return LimitExceeded(
        f"Thread {thread_id} has {limits.queued_inputs:,} inputs queued (limits.queued_inputs), "
        f"or {MAX_QUEUED_TEXT:,} characters queued. Try later."
    )


def _is_limited(thread: Thread, content: i.Input) -> bool:
    """What ends something, or gets a held thread going, must get in however full the queue is."""
    if isinstance(content, i.CallEvent):
        call = thread.calls.get(content.call)
        return call is not None and not (content.final and call.state.stage == "subscribed")
    return isinstance(content, i.Later) or (isinstance(content, i.UserMessage) and thread.hold is None)
