"""What a thread does of its own accord: keep its deadlines, admit what is queued, and close when it is done."""

from infinity_daemon.core import calls, children, isolation, jobs, schedules, stuck_jobs, subscriptions, wording
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.holds import HOLDS
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import Resume, ThreadMessage
from infinity_daemon.core.messages import Briefing
from infinity_daemon.core.thread import OpenCall, Thread
from infinity_daemon.core.values import moment

PATIENCE_SECONDS: dict[r.Lane, float] = {"user": 1, "event": 300, "thread": 300}
"""How long each lane waits for working calls, counted from when the oldest of those was made."""
OWN_LANES: tuple[r.Lane, ...] = ("user", "event")
"""The lanes whose inputs go into the thread's own history."""
MAX_EVENTS_PER_ROUND = 200
WAITING_CALLS = {
    "approval": "is waiting for the user's approval",
    "deferred": "is waiting for the machine that has your folder",
}


def keep_deadlines(d: Decision) -> None:
    """End the hold and the sleeps whose time has come, and report the calls that are overdue."""
    thread = d.thread
    if thread.hold and thread.hold.until is not None and thread.hold.until <= d.now:
        d.record(r.Released())
    if thread.postponed and thread.postponed.until is not None and thread.postponed.until <= d.now:
        d.record(thread.postponed.model_copy(update={"until": None}))
    for call in list(thread.calls.values()):
        due = call.state.due
        if call.stage == "asleep" and due is not None and due <= d.now:
            d.answer(call, f"The sleep is over. It is {moment(d.now)}.")
        else:
            calls.report_if_overdue(d, call)


def recover_from_clock(d: Decision) -> None:
    """Undo the deadlines that were worked out while the clock was ahead."""
    thread = d.thread
    begun_in_future = [call for call in thread.calls_at("asleep") if call.opened_at > d.now]
    d.record(r.ClockSetBack())
    stuck_jobs.recover_from_clock(d)
    if thread.hold and thread.hold.until is not None:
        d.record(r.Released())
    for call in begun_in_future:
        if call.state.due is not None:
            d.answer(call, f"The clock was wrong when this sleep began. It is {moment(d.now)}. Sleep again if need be.")
    for call in thread.calls_at("subscribed"):
        if call.state.schedule:
            d.move(call, "subscribed", due=schedules.next_run(call.state.schedule, d.now))


def advance(d: Decision) -> None:
    """Do all that the thread's new state allows. This ends every decision."""
    thread = d.thread
    if thread.will_close and not thread.is_closed and not _working_calls(thread):
        silence = None if thread.handles_event else "The thread closed without a report."
        children.close(d, thread.will_close.report or silence)
    if thread.hold and d.has("user"):
        d.lift_hold(by="queued message")
    for call in list(thread.calls.values()):
        if call.state.schedule:
            schedules.run_if_due(d, call)
    if (d.arrivals or thread.queues) and not thread.will_close:
        _admit(d)
    if d.arrivals:
        d.store_arrivals()
    if thread.jobs:
        jobs.settle(d)
    if parent := parent_of(thread.id):
        if not thread.is_closed and (error := isolation.why_no_copy(thread)):
            children.close(d, error, error=error)
        if _is_done(thread):
            children.close(d, _final_report(thread), stopped=thread.is_run and d.is_interrupt)
        children.end_if_closing(d, parent)
    if thread.postponed and thread.postponed.until is None and not (thread.outbox or thread.features_owed_messages):
        d.record(r.Postponed(until=None, tries=0))  # All has been taken at last.
    deadline = _nearest_deadline(d)
    if deadline != thread.alarm.at:
        d.record(r.Alarm(at=deadline))


def _working_calls(thread: Thread) -> list[OpenCall]:
    """Return the calls that the next round waits for, apart from those that only wait themselves."""
    return [call for call in thread.unanswered if not call.state.passive]


def _patience_ends(thread: Thread, lane: r.Lane) -> float:
    """Return the time from which a lane no longer waits for the working calls."""
    working = _working_calls(thread)
    if not working:
        return 0
    return working[0].opened_at + PATIENCE_SECONDS[lane]


# Admitting what is queued


def _admit(d: Decision) -> None:
    thread = d.thread
    if thread.hold is None or HOLDS[thread.hold.why].starts_event_threads:
        is_between_rounds = not d.in_round and _patience_ends(thread, "thread") <= d.now
        subscriptions.start_event_threads(d, can_inherit=is_between_rounds)
    if thread.hold is None and not d.in_round:
        for lane in OWN_LANES:
            if d.has(lane) and _patience_ends(thread, lane) <= d.now:
                _admit_to_history(d)
                break


def _admit_to_history(d: Decision) -> None:
    """Put the waiting events and messages into the history, once each open call has a result or a placeholder."""
    has_message = d.has("user")
    if has_message and d.thread.children:
        children.send_to_children(d, Resume())  # Only now does the turn begin that lifts their limit on rounds.
    _pass_on_last_words(d)
    for call in d.thread.unanswered:
        if call.state.passive:
            cause = "A message from the user" if has_message else "An event"
            d.cancel(call, f"{cause} ended the wait, on {moment(d.now)}.", error=False)
        else:
            doing = WAITING_CALLS.get(call.stage, "is still running")
            d.answer(call, f"This call {doing}. Its result will arrive as an event. Do not repeat it.", goes_on=True)
    if d.thread.unheard:
        d.record(Briefing(text=wording.notices_text(d.thread.unheard), at=d.now))
    for queued in d.take("event", MAX_EVENTS_PER_ROUND) + d.take("user"):
        d.record(queued.message)


def _pass_on_last_words(d: Decision) -> None:
    """Send the parent the answer of a child that stays open only because someone has written to it meanwhile."""
    thread = d.thread
    parent = parent_of(thread.id)
    if parent is None or thread.handles_event or not thread.last_words.strip():
        return
    if _is_done(thread) and (d.has("user") or children.has_word_from_parent(d)):
        d.send(parent, ThreadMessage(sender=thread.id, text=thread.last_words))


# Closing


def _is_done(thread: Thread) -> bool:
    """Return whether a thread has nothing left to do or to wait for."""
    if thread.hold or thread.needs_reply or thread.wants_summary or thread.children or thread.timers:
        return False
    has_open_call = any(call.stage != "unknown" for call in thread.calls.values())
    has_failed_event = any(name.startswith("failed") for name in thread.queues)
    return not has_open_call and not has_failed_event


def _final_report(thread: Thread) -> str | None:
    if thread.handles_event:
        return None  # An event's thread is silent unless it reports.
    return thread.last_words.strip() or "The thread ended without a report."


# Deadlines


def _nearest_deadline(d: Decision) -> float | None:
    thread = d.thread
    if not (thread.calls or thread.timers or thread.hold or thread.postponed):
        return None
    times = [_deadline_of(d, call) for call in thread.calls.values()]
    for timer in thread.timers.values():
        times.append(timer.at)
    if thread.postponed:
        times.append(thread.postponed.until)
    if thread.hold:
        times.append(thread.hold.until)
    if thread.queues:
        times += _ends_of_patience(d)
    return min([time for time in times if time is not None], default=None)


def _ends_of_patience(d: Decision) -> list[float]:
    """Return the times to come at which a lane that has something queued stops waiting for the working calls."""
    lanes = {next(iter(queue.values())).lane for queue in d.thread.queues.values()}
    ends = [_patience_ends(d.thread, lane) for lane in lanes & PATIENCE_SECONDS.keys()]
    return [end for end in ends if end > d.now]


def _deadline_of(d: Decision, call: OpenCall) -> float | None:
    if call.stage == "accepted":
        return calls.overdue_at(d, call)
    job = d.thread.jobs.get(call.id)
    if job and (stuck_at := stuck_jobs.deadline_of(d, job)):
        return stuck_at
    if call.state.schedule:
        return schedules.deadline_of(d, call)
    return call.state.due
