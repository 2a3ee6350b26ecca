"""Which inputs a thread refuses. `check_input` is about an input itself, and `check_admission` about room for it."""

from contextlib import suppress
from typing import NamedTuple

from infinity_daemon.core import calls, jobs
from infinity_daemon.core import inputs as i
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import BadInput, Conflict, LimitExceeded, NotFound

MAX_VIEWS = 100
MAX_QUEUED_CHARACTERS = 64_000_000


class Room(NamedTuple):
    """How much more a thread can queue."""

    inputs: int
    characters: int


def check_input(d: Decision, content: i.Input) -> None:
    """Raise an InfinityError if the thread can make no use of this input."""
    thread = d.thread
    if not thread.seq:
        first_kind = i.Spawn if parent_of(thread.id) else i.Start
        if not isinstance(content, first_kind):
            raise NotFound(f"There is no thread {thread.id}.")
    match content:
        case i.UserMessage():
            if not isinstance(content.output_schema, dict | None):
                raise BadInput("output_schema must be a JSON Schema object.")
        case i.CallResult():
            pass  # The commonest input is ruled out early.
        case i.Answer():
            calls.check_answer(thread, content)
        case i.Cancel():
            if content.call not in thread.calls and content.call not in map(str, thread.timers):
                raise NotFound(f"Thread {thread.id} has no open call {content.call}.")
        case i.ViewUpdate():
            if len({*thread.views, content.view_type}) > MAX_VIEWS:
                raise LimitExceeded(f"A thread has at most {MAX_VIEWS} views. Clear one first.")
        case i.Compact() | i.Subscribe():
            _check_open(thread)
        case i.ConfigureJob():
            _check_open(thread)
            call = thread.calls.get(content.call)
            if content.settings.name is None and (call is None or call.stage != "subscribed"):
                raise NotFound(f"Thread {thread.id} has no subscription {content.call}.")
        case i.ControlJob():
            job = thread.jobs.get(content.call)
            if job is None or job.is_removed:
                raise NotFound(f"Thread {thread.id} has no job with the call {content.call[:100]}.")
            _check_open(thread)
            jobs.check_control(d, job, content)
        case i.Later():
            _check_open(thread)
            # Its sender hears now of what can never work. A prompt or a call that it names may be yet to come.
            with suppress(NotFound):
                check_input(d, content.message.content)


def check_admission(d: Decision, content: i.Input) -> None:
    """Raise an InfinityError if a new input has no place. One that has been acknowledged must not be put to this."""
    if isinstance(content, i.UserMessage):
        _check_open(d.thread)
    if not (d.thread.queues or d.thread.timers or d.arrivals):
        return  # Nothing waits, so there is room.
    left = room_for(d, content)
    if left and min(left) <= 0:
        raise queue_is_full(d.thread.id, d.limits)


def _check_open(thread: Thread) -> None:
    if thread.is_closed:
        raise Conflict(f"Thread {thread.id} is closed. Write to its session instead.")


def room_for(d: Decision, content: i.Input) -> Room | None:
    """Return the room that is left, or None if this input gets in however full the queue is."""
    thread = d.thread
    if not _must_fit(thread, content):
        return None
    queued = sum(map(len, thread.queues.values())) + len(thread.timers) + len(d.arrivals)
    characters = thread.queued_characters + d.arrived_characters
    return Room(d.limits.queued_inputs - queued, MAX_QUEUED_CHARACTERS - characters)


def _must_fit(thread: Thread, content: i.Input) -> bool:
    """Return whether an input counts against the queue. What ends something, or lifts a hold, does not."""
    match content:
        case i.UserMessage():
            return thread.hold is None
        case i.CallEvent():
            call = thread.calls.get(content.call)
            return call is not None and not (content.final and call.stage == "subscribed")
    return isinstance(content, i.Later)


def queue_is_full(thread_id: str, limits: Limits) -> LimitExceeded:
    return LimitExceeded(
        f"Thread {thread_id} has {limits.queued_inputs:,} inputs queued (limits.queued_inputs), "
        f"or {MAX_QUEUED_CHARACTERS:,} characters queued. Try later."
    )
