"""What a thread does of its own accord: wake at deadlines, admit what is queued, and close when it is done."""

from infinity_daemon.core import records as r
from infinity_daemon.core.builtins import next_run
from infinity_daemon.core.calls import take_event
from infinity_daemon.core.decision import Decision, is_from
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import Ended, Note, ToolResult
from infinity_daemon.core.messages import Event
from infinity_daemon.core.thread import OpenCall, Thread
from infinity_daemon.core.values import moment

PATIENCE_SECONDS: dict[r.Lane, float] = {"user": 1, "event": 300, "thread": 300}
"""How long after working calls were made each lane stops waiting for them."""
MAX_EVENTS_PER_ROUND = 200
LATE_SECONDS = 90


def wake(d: Decision) -> None:
    thread = d.thread
    if thread.hold and thread.hold.until is not None and thread.hold.until <= d.now:
        d.record(r.Released())
    for call in list(thread.calls.values()):
        if (due := call.state.due) is not None and due <= d.now:
            if call.state.schedule:
                _run_schedule(d, call, call.state.schedule, due)
            else:
                d.answer(call, f"The sleep is over. It is {moment(d.now)}.")


def _run_schedule(d: Decision, call: OpenCall, schedule: r.Schedule, due: float) -> None:
    text = f"The schedule is due ({moment(due)})."
    if d.now - due > LATE_SECONDS:
        text += " This run is late, and stands for all that were missed."
    if task := call.arguments.get("task"):
        text += f"\n{task}"
    following = next_run(schedule, d.now)
    d.move(call, due=following)
    if not any(is_from(queued, call.id) for queue in d.thread.queues.values() for queued in queue.values()):
        event = d.event(call, "subscription", ToolResult(text=text))
        take_event(d, call, event, associative=False, final=following is None)


def advance(d: Decision) -> None:
    thread = d.thread
    if thread.will_close and not thread.is_closed and not _working(d):
        silence = None if thread.handles_event else "The thread closed without a report."
        d.close(thread.will_close.report or silence)
    if thread.hold and d.has("user"):
        d.lift(by="queued message")
    if not d.in_round and thread.hold is None and not thread.will_close and (d.arrivals or thread.queues):
        _admit(d)
    for queued in d.arrivals:
        d.record(queued)
    d.arrivals = []
    if parent := parent_of(thread.id):
        _close_if_done(d, parent)
    if (deadline := _deadline(d)) != thread.alarm.at:
        d.record(r.Alarm(at=deadline))


def _working(d: Decision) -> list[OpenCall]:
    return [call for call in d.thread.unanswered if not call.state.passive]


def _admit(d: Decision) -> None:
    thread, working = d.thread, _working(d)
    ready = {
        lane
        for lane, seconds in PATIENCE_SECONDS.items()
        if d.has(lane) and (not working or d.now >= working[0].opened_at + seconds)
    }
    if "thread" in ready:
        room = d.limits.event_threads - sum(child.for_event for child in thread.children.values())
        for queued in d.take("thread", max(room, 0)):
            if isinstance(queued.message, Event):
                d.spawn(queued.message.model_copy(update={"thread": d.next_child}), base=thread.seq)
    if ready - {"thread"}:
        cause = "A message from the user" if d.has("user") else "An event"
        if d.has("user"):
            d.resume_children()  # Only now does the turn begin that lifts their limit.
        _pass_on_last_words(d)
        for call in thread.unanswered:
            if call.state.passive:
                d.cancel(call, f"{cause} ended the wait, on {moment(d.now)}.", error=False)
            else:
                doing = "is waiting for the user's approval" if call.state.stage == "approval" else "is still running"
                d.answer(
                    call, f"This call {doing}. Its result will arrive as an event. Do not repeat it.", goes_on=True
                )
        for queued in d.take("event", MAX_EVENTS_PER_ROUND) + d.take("user"):
            d.record(queued.message)


def _pass_on_last_words(d: Decision) -> None:
    """A child had given its answer, and stays open only because someone wrote to it meanwhile."""
    thread, parent = d.thread, parent_of(d.thread.id)
    has_answered = _is_done(thread) and not thread.handles_event and thread.last_words.strip()
    if parent and has_answered and (d.has("user") or d.has_word_from_parent):
        d.send(parent, Note(sender=thread.id, text=thread.last_words))


def _is_done(thread: Thread) -> bool:
    waits = thread.children or thread.timers or any(call.state.stage != "unknown" for call in thread.calls.values())
    return not (thread.hold or thread.needs_reply or thread.wants_summary or waits)


def _close_if_done(d: Decision, parent: str) -> None:
    thread = d.thread
    if _is_done(thread):
        d.close(None if thread.handles_event else thread.last_words.strip() or "The thread ended without a report.")
    if thread.hold and thread.hold.why == "closing" and not thread.children:
        report, below = thread.hold.reason, tuple(thread.ended)
        d.send(parent, Ended(child=thread.id, report=report, spend=thread.spend, descendants=below))
        d.record(r.AnnounceClose())
        d.record(r.Held(why="closed"))


def _deadline(d: Decision) -> float | None:
    thread = d.thread
    if not (thread.calls or thread.timers or thread.hold):
        return None
    times = [call.state.due for call in thread.calls.values() if call.state.due is not None]
    times += [timer.at for timer in thread.timers.values()]
    if thread.hold and thread.hold.until is not None:
        times.append(thread.hold.until)
    if thread.queues and (working := _working(d)):
        limits = (working[0].opened_at + seconds for lane, seconds in PATIENCE_SECONDS.items() if lane in thread.queues)
        times += [limit for limit in limits if limit > d.now]
    return min(times, default=None)
