"""A thread and its children: opening one, the words between them, and how each ends."""

from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import Ended, Input, Spawn, Stop, ThreadMessage, failure_report
from infinity_daemon.core.messages import Event, Result

UNREAD = "The thread closed before it could read your last message."


def next_child(d: Decision) -> str:
    return f"{d.thread.id}.{d.thread.spawned + 1}"


def may_spawn(d: Decision) -> bool:
    return d.thread.id.count(".") < d.limits.thread_depth


def spawn(d: Decision, opening: Result | Event, base: int) -> None:
    """Open a child whose history is this thread's up to the record `base`, and then `opening`."""
    thread = d.thread
    child = next_child(d)
    d.record(r.Child(id=child, call=opening.call, for_event=isinstance(opening, Event)))
    first_input = Spawn(
        base=base,
        keep_from=thread.keep_from,
        opening=opening,
        call=opening.call,
        turn=max(thread.turn, thread.spend.turn),
        unattended=thread.is_unattended,
    )
    d.send(child, first_input)


def begin_child(d: Decision, first_input: Spawn) -> None:
    """Make a child's first records."""
    d.thread.seq = first_input.base
    d.record(created_by(first_input))
    d.record(first_input.opening)


def created_by(first_input: Spawn) -> r.Created:
    return r.Created(
        format=r.FORMAT,
        keep_from=first_input.keep_from,
        call=first_input.call,
        turn=first_input.turn,
        unattended=first_input.unattended,
    )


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
        tool = "send_message_to_child"
        d.arrive("event", Event(source="parent", call=thread.origin or "", tool=tool, text=message.text, at=d.now))


def _take_from_child(d: Decision, message: ThreadMessage) -> None:
    thread = d.thread
    child = thread.children.get(message.sender)
    if child and child.cancelled:
        return
    if thread.is_closed or (thread.hold and thread.hold.why == "stopped"):
        return
    _report(d, message.sender, child.call if child else "", message.text)


def _report(d: Decision, child_id: str, call_id: str, text: str) -> None:
    d.arrive("event", Event(source="child", thread=child_id, call=call_id, tool="spawn_thread", text=text, at=d.now))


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
    if child.cancelled:
        return
    if event and ending.error:
        # The event has been acknowledged, so it is kept. A report would cost a round that is likely to fail too.
        d.record(r.Queued(lane="failed", message=event))
    elif ending.report is not None:
        _report(d, child.id, child.call, ending.report)


def halt(d: Decision, text: str) -> None:
    """Cancel all work here and below. What people and threads have sent still enters the history."""
    thread = d.thread
    d.in_round = False
    for call in thread.calls_at("unknown"):
        d.forget(call)
    for call in list(thread.calls.values()):
        d.cancel(call, text)
    for child in list(thread.children.values()):
        if not child.cancelled:
            _cancel_child(d, child, text)
    if thread.timers:
        d.record(r.Dequeued(seqs=tuple(thread.timers)))
    for lane in ("thread", "failed"):
        for call_id in d.subscriptions_in(lane):
            d.take_events(lane, call_id)
    for queued in d.take("event") + d.take("user"):
        d.record(queued.message)
    d.record(r.ReplyWaived())


def _cancel_child(d: Decision, child: r.Child, text: str) -> None:
    d.record(child.model_copy(update={"cancelled": True}))
    d.send(child.id, Stop())
    if not child.for_event:
        _report(d, child.id, child.call, text)


def close(d: Decision, report: str | None, *, error: str | None = None) -> None:
    """Begin to close this child. It has ended once its own children have."""
    if has_word_from_parent(d):
        report = f"{report or ''}\n\n{UNREAD}".strip()
    halt(d, "Cancelled: the thread closed.")
    d.record(r.Held(why="closing", reason=report, error=error))


def fail(d: Decision, error: str) -> None:
    """Fail this thread. A root waits for a message, and a child closes and tells its parent."""
    if d.thread.is_child:
        close(d, failure_report(error), error=error)
    else:
        d.record(r.Held(why="failed", reason=error))


def end_if_closing(d: Decision, parent: str) -> None:
    """Tell the parent that this child has ended, once it is closing and has no children left."""
    thread = d.thread
    hold = thread.hold
    if hold is None or hold.why != "closing" or thread.children:
        return
    spend = thread.spend.as_spend(d.now)
    ending = Ended(child=thread.id, report=hold.reason, spend=spend, descendants=tuple(thread.ended), error=hold.error)
    d.send(parent, ending)
    d.record(r.AnnounceClose())
    d.record(r.Held(why="closed", error=hold.error))
