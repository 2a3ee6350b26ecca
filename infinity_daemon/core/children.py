"""A thread and its children: opening one, the words between them, and how each ends."""

from typing import Any

from infinity_daemon.core import isolation, run_records
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import Ended, Input, Spawn, Stop, ThreadMessage, ToolResult, failure_report
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.job_values import OpenRun
from infinity_daemon.core.messages import Briefing, Event, Result, opens_event_thread
from infinity_daemon.core.thread import COPY_CALL
from infinity_daemon.core.values import clip

UNREAD = "The thread closed before it could read your last message."


def next_child(d: Decision) -> str:
    return f"{d.thread.id}.{d.thread.spawned + 1}"


def may_spawn(d: Decision) -> bool:
    return d.thread.id.count(".") < d.limits.thread_depth


def spawn(
    d: Decision,
    opening: Result | Event,
    base: int,
    *,
    is_fresh: bool = False,
    briefings: tuple[Briefing, ...] = (),
    metadata: dict[str, Any] | None = None,
    run: OpenRun | None = None,
    is_isolated: bool = False,
) -> None:
    """Open a child. Its history is this thread's up to the record `base`, unless it is fresh, and then `opening`."""
    thread = d.thread
    child = next_child(d)
    d.record(r.Child(id=child, call=opening.call, for_event=opens_event_thread(opening), run=run))
    first_input = Spawn(
        base=base,
        keep_from=base + 1 if is_fresh else thread.keep_from,
        opening=opening,
        call=opening.call,
        turn=max(thread.turn, thread.spend.turn),
        unattended=thread.is_unattended,
        briefings=briefings,
        metadata=metadata or {},
        isolated=is_isolated,
    )
    d.send(child, first_input)


def begin_child(d: Decision, first_input: Spawn) -> None:
    """Make a child's first records."""
    d.thread.seq = first_input.base
    for record in first_records(first_input):
        d.record(record)


def first_records(first_input: Spawn) -> tuple[r.Record, ...]:
    created = r.Created(
        format=r.FORMAT,
        keep_from=first_input.keep_from,
        call=first_input.call,
        turn=first_input.turn,
        unattended=first_input.unattended,
    )
    records: list[r.Record] = [created]
    if first_input.metadata:
        records.append(r.MetadataChanged(values=first_input.metadata))
    records += [*first_input.briefings, first_input.opening]
    if first_input.isolated:
        records += isolation.opening_records(COPY_CALL)
    return tuple(records)


def send_to_children(d: Decision, content: Input) -> None:
    for child in d.thread.children.values():
        if not child.cancelled:
            d.send(child.id, content)


# Words between a parent and its child


def take_thread_message(d: Decision, message: ThreadMessage) -> None:
    thread = d.thread
    if message.sender != parent_of(thread.id):
        _take_from_child(d, message)
    elif thread.is_closed:
        d.send(message.sender, ThreadMessage(sender=thread.id, text=UNREAD))
    else:
        d.lift_hold(by="event")
        tool = "send_message_to_child"
        d.arrive("event", Event(source="parent", call=thread.origin or "", tool=tool, text=message.text, at=d.now))


def _take_from_child(d: Decision, message: ThreadMessage) -> None:
    thread = d.thread
    child = thread.children.get(message.sender)
    if child and child.cancelled:
        return
    if thread.is_closed or (thread.hold and thread.hold.why == "stopped"):
        return
    if child and child.run:
        run_records.change_run(d, child, report=clip(message.text, run_records.LONGEST_SUMMARY))
    _report(d, message.sender, child.call if child else "", message.text, follows_event=message.follows_event)


def _report(d: Decision, child_id: str, call_id: str, text: str, *, follows_event: bool = False) -> None:
    job = d.thread.jobs.get(call_id)
    if job and job.is_named:
        return  # No conversation waits for it. It is kept as the run's summary.
    report = Event(
        source="child",
        thread=child_id,
        call=call_id,
        tool="spawn_thread",
        text=text,
        at=d.now,
        follows_event=follows_event,
    )
    d.arrive("event", report)


def has_word_from_parent(d: Decision) -> bool:
    """Return whether a message from the parent waits to be read."""
    waiting = [*d.thread.queues.get("event", {}).values(), *d.arrivals]
    return any(isinstance(queued.message, Event) and queued.message.source == "parent" for queued in waiting)


# Endings


def take_ending(d: Decision, ending: Ended) -> None:
    """Close the link to a child, and pass its report on to the model."""
    child = d.thread.children.get(ending.child)
    if child is None:
        return
    event = d.thread.child_events.get(child.id)
    d.record(r.ChildEnded(id=child.id, spend=ending.spend, descendants=ending.descendants, error=ending.error))
    spawning = None if child.for_event else d.thread.calls.get(child.call)
    if spawning:  # It has ended before it had its copy.
        d.answer(spawning, ToolResult.failure(ending.error or ending.report))
    elif not child.cancelled:
        if event and ending.error:
            # The event has been acknowledged, so it is kept. A report would cost a round that is likely to fail too.
            d.record(r.Queued(lane="failed", message=event))
        elif ending.report is not None and not (child.run and ending.stopped):
            _report(d, child.id, child.call, ending.report, follows_event=ending.follows_event)
    if child.run:
        run_records.end_run(d, child, child.run, ending)


def halt(d: Decision, text: str) -> None:
    """Cancel all work here and below. What people and threads have sent still enters the history."""
    thread = d.thread
    d.in_round = False
    # A named job is its program's to remove, so it is only paused, and keeps its events.
    kept = {job.call: job for job in thread.jobs.values() if job.is_named and not thread.is_child}
    for job in kept.values():
        pause_job(d, job)
    for call in thread.calls_at("unknown"):
        d.forget(call)
    for call in list(thread.calls.values()):
        if call.id not in kept:
            d.cancel(call, text)
    for child in list(thread.children.values()):
        if not child.cancelled:
            cancel_child(d, child, text)
    if thread.timers:
        d.record(r.Dequeued(seqs=tuple(thread.timers)))
    for lane in ("thread", "failed"):
        for call_id in d.subscriptions_in(lane):
            if call_id not in kept:
                d.take_events(lane, call_id)
    for queued in d.take("event") + d.take("user"):
        d.record(queued.message)
    d.record(r.ReplyWaived())


def pause_job(d: Decision, job: Job) -> None:
    if job.starts_runs:
        d.record(r.JobChanged(call=job.call, paused=True))


def cancel_child(d: Decision, child: r.Child, text: str) -> None:
    d.record(child.model_copy(update={"cancelled": True}))
    d.send(child.id, Stop())
    if not child.for_event:
        _report(d, child.id, child.call, text)


def close(d: Decision, report: str | None, *, error: str | None = None, stopped: bool = False) -> None:
    """Begin to close this child. It has ended once its own children have."""
    if has_word_from_parent(d):
        report = f"{report or ''}\n\n{UNREAD}".strip()
    halt(d, "Cancelled: the thread closed.")
    d.record(r.Held(why="closing", reason=report, error=error, stopped=stopped))


def fail(d: Decision, error: str) -> None:
    """Fail this thread. A child closes and tells its parent, unless that would end subscriptions or lose events."""
    thread = d.thread
    parent = parent_of(thread.id)
    if parent and (thread.handles_event or not _has_subscriptions_or_events(d)):
        close(d, failure_report(error), error=error)
        return
    d.record(r.Held(why="failed", reason=error))
    if parent:
        text = f"{failure_report(error)}\nIt keeps its subscriptions, and tries again at its next event or message."
        d.send(parent, ThreadMessage(sender=thread.id, text=text))


def _has_subscriptions_or_events(d: Decision) -> bool:
    thread = d.thread
    return bool(
        thread.calls_at("subscribed")
        or thread.child_events
        or d.subscriptions_in("thread")
        or d.subscriptions_in("failed")
    )


def end_if_closing(d: Decision, parent: str) -> None:
    """Tell the parent that this child has ended, once it is closing and has no children left."""
    thread = d.thread
    hold = thread.hold
    if hold is None or hold.why != "closing" or thread.children or isolation.awaits_merge(d, hold):
        return
    spend = thread.spend.as_spend(d.now)
    if thread.handles_event:  # Its rounds are counted apart, and leave the parent its own.
        spend = spend.model_copy(update={"rounds": 0})
    ending = Ended(
        child=thread.id,
        report=isolation.with_merge(thread, hold.reason),
        spend=spend,
        descendants=tuple(thread.ended),
        error=hold.error,
        stopped=hold.stopped,
        last_words=clip(thread.last_words, run_records.LONGEST_SUMMARY) if thread.is_run else "",
    )
    d.send(parent, ending)
    d.record(r.AnnounceClose())
    d.record(r.Held(why="closed", error=hold.error))
