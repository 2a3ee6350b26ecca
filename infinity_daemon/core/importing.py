"""What a session's records become in an export, and when they arrive somewhere else."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from infinity_daemon.core import decide, grants
from infinity_daemon.core import inputs as i
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import session_of
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.job_values import Trigger
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.thread import OpenCall, Thread
from infinity_daemon.errors import InfinityError

IMPORTED = "It was imported, and nothing has run. Resume it, or send it a message, to let it go on."
HARMLESS_TIMERS = i.UserMessage | i.CallResult | i.CallEvent
"""What an imported timer may hold. Anything else could answer a prompt or grant a permission."""


def commit_taking(thread: Thread, inputs: Iterable[i.InputMessage], now: float) -> r.Commit | None:
    """Return the commit that a step would make of inputs which have been acknowledged."""
    d = Decision(thread, now, Limits())
    for message in inputs:
        with suppress(InfinityError):
            decide.take(d, message)
    return decide.finish(d)


def without_trust(commit: r.Commit, local_keys: Collection[str]) -> r.Commit:
    """Return an imported commit, less the grants, the forwarding and the metadata that only this machine may write."""

    def stripped(record: r.Record) -> r.Record:
        match record:
            case r.MetadataChanged():
                kept = {key: value for key, value in record.values.items() if key not in local_keys}
                return r.MetadataChanged(values=kept)
            case r.Granted() | r.Forwarded():
                return r.Gap()
        return record

    return commit.model_copy(update={"records": tuple(map(stripped, commit.records))})


def arrival(thread: Thread, metadata: dict[str, Any], now: float) -> r.Commit | None:
    """Return the commit that pauses an imported thread. Its sleeps, schedules and children are kept."""
    d = Decision(thread, now, Limits())
    if metadata:
        d.record(r.MetadataChanged(values=metadata))
    for job in list(thread.jobs.values()):
        _distrust(d, job)
    for call in list(thread.calls.values()):
        _end_unless_kept(d, call)
    d.store_arrivals()
    foreign = tuple(seq for seq, item in thread.outbox.items() if not _stays_within(thread, item))
    if foreign:
        d.record(r.Sent(seqs=foreign))
    risky = tuple(seq for seq, timer in thread.timers.items() if not isinstance(timer.message.content, HARMLESS_TIMERS))
    if risky:
        d.record(r.Dequeued(seqs=risky))
    if _has_work(thread) and not thread.is_closed:
        d.record(r.Held(why="paused", reason=IMPORTED))
    if thread.alarm.at is not None:
        d.record(r.Alarm(at=None))  # Its next step sets it again.
    return d.commit()


def awaits_consent(thread: Thread) -> bool:
    """Return whether a thread was imported and has not been resumed. Nothing may wake it but the user."""
    return thread.hold is not None and thread.hold.reason == IMPORTED


def _distrust(d: Decision, job: Job) -> None:
    """Take from an imported job all that its user has agreed to: its rules and its check. Its file has not come."""
    settings = job.settings.model_copy(update={"name": None, "allow": ()})
    d.record(r.JobChanged(call=job.call, settings=settings))
    grants.revoke_from(d, job)
    if job.trigger and job.trigger.check:
        d.record(r.JobChanged(call=job.call, trigger=Trigger(words=job.trigger.words)))
        if call := d.thread.calls.get(job.call):
            d.answer(call, i.ToolResult.failure("This job ended when the session was moved. Its check needs consent."))


def _end_unless_kept(d: Decision, call: OpenCall) -> None:
    """End a call that a tool has, since no tool of the old place can reach the thread here."""
    if call.stage == "unknown":
        d.forget(call)
    elif call.stage != "asleep" and not (call.stage == "subscribed" and call.state.schedule):
        advice = "Check what it did before you repeat it."
        if call.stage in ("deferred", "approval") and not call.state.repeats:
            advice = "It was not run."
        d.answer(call, i.ToolResult.failure(f"This ended when the session was moved. {advice}"))


def _stays_within(thread: Thread, item: r.OutboxItem) -> bool:
    if not isinstance(item, r.Deliver) or session_of(item.message.thread_id) != session_of(thread.id):
        return False
    return isinstance(item.message.content, i.Spawn | i.ThreadMessage | i.Ended | i.Stop | i.Notified)


def _has_work(thread: Thread) -> bool:
    waits = (thread.calls, thread.children, thread.timers, thread.queues, thread.outbox)
    return thread.needs_reply or thread.wants_summary or any(waits)
