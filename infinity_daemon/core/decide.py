"""What each input does to a thread. A step makes one commit by `begin`, then `take` for each input, then `finish`."""

from collections.abc import Callable
from contextlib import suppress
from typing import assert_never

from infinity_daemon.core import calls, children, grants, incidents, jobs, run_records, subscriptions
from infinity_daemon.core import inputs as i
from infinity_daemon.core import outcomes as o
from infinity_daemon.core import records as r
from infinity_daemon.core.advance import advance, keep_deadlines, recover_from_clock
from infinity_daemon.core.checks import check_input
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.messages import Assistant, Event, User
from infinity_daemon.core.notices import Audience, notices
from infinity_daemon.core.replies import end_round
from infinity_daemon.core.values import Usage
from infinity_daemon.errors import InfinityError

MAX_RESTARTS = 10
FIRST_POSTPONEMENT_SECONDS = 5
LONGEST_POSTPONEMENT_SECONDS = 900

ONCE_IDLE_ALWAYS_IDLE = i.Start | i.Spawn | i.Wake | i.Ended | i.Grant | i.CallResult | i.CallEvent
"""The inputs whose repeat can do nothing if they did nothing the first time."""
CallInput = i.CallResult | i.CallEvent | i.CallLost | i.CallQuestion
Admission = Callable[[Decision, i.Input], None]
"""A check that may refuse a new input which is valid, as when the queue is full."""


def begin(d: Decision) -> None:
    """Deal with all that has fallen due, ahead of any input."""
    thread = d.thread
    if thread.is_from_future(d.now):
        recover_from_clock(d)
    if thread.alarm.at is None or thread.alarm.at > d.now:
        return
    keep_deadlines(d)
    due_timers = sorted((timer.at, seq) for seq, timer in thread.timers.items() if timer.at <= d.now)
    for _, seq in due_timers:
        # An earlier timer may have held a stop, which drops the others.
        if timer := thread.timers.get(seq):
            d.record(r.Dequeued(seqs=(seq,)))
            with suppress(InfinityError):  # Its call or prompt may be over by now, and nobody waits for an answer.
                check_input(d, timer.message.content)
                _take_input(d, timer.message.content, timer.message.id)


def take(d: Decision, incoming: i.InputMessage | o.Outcome, admission: Admission | None = None) -> None:
    """Take one input or outcome. Raises an InfinityError, with nothing recorded, if the input is refused."""
    if not isinstance(incoming, i.InputMessage):
        _take_outcome(d, incoming)
        return
    if incoming.id in d.thread.seen:
        return
    content = incoming.content
    check_input(d, content)
    if admission:
        admission(d, content)
    size_before = d.size
    _take_input(d, content, incoming.id)
    # An input that did nothing costs no write, unless a repeat of it could find something to do.
    if incoming.id and (d.size != size_before or not isinstance(content, ONCE_IDLE_ALWAYS_IDLE)):
        d.remember(incoming.id)


def finish(d: Decision, audience: Audience = "nobody") -> r.Commit | None:
    """Return the commit, or None if nothing has changed."""
    if d.thread.seq:
        advance(d)
    if audience != "nobody":
        for notice in notices(d, audience):
            d.record(notice)
    return d.commit()


def _take_input(d: Decision, content: i.Input, input_id: str | None) -> None:
    thread = d.thread
    match content:
        case i.UserMessage():
            _take_user_message(d, content, input_id)
        case i.CallResult() | i.CallEvent() | i.CallLost() | i.CallQuestion():
            _take_for_call(d, content)
        case i.Wake():
            _take_wake(d, content)
        case i.Start():
            if not thread.seq:
                d.record(r.Created(format=r.FORMAT))
                _set_metadata(d, content.metadata)
        case i.Spawn():
            if not thread.seq:
                children.begin_child(d, content)
        case i.ThreadMessage():
            children.take_thread_message(d, content)
        case i.Ended():
            children.take_ending(d, content)
        case i.Answer():
            calls.take_answer(d, content)
        case i.Cancel():
            _cancel(d, content.call)
        case i.Interrupt():
            _interrupt(d)
        case i.Stop():
            _stop(d)
        case i.Resume():
            d.lift_hold(by="resume")
            children.send_to_children(d, content)
        case i.SettleFailedEvents():
            subscriptions.settle_failed_events(d, content)
        case i.Subscribe():
            subscriptions.subscribe(d, content)
        case i.ConfigureJob():
            jobs.configure(d, content)
        case i.ControlJob():
            jobs.control(d, content)
        case i.JobTrouble():
            if job := thread.jobs.get(content.call):
                incidents.set_trouble(d, job, content.source, content.reason)
        case i.UpdateNotes():
            run_records.take_notes(d, content)
        case i.Notified():
            run_records.take_notified(d, content)
        case i.Forward():
            if content.stop == (content.feature in thread.forwarded):
                d.record(r.Forwarded(feature=content.feature, seq=None if content.stop else thread.seq))
        case i.Compact():
            d.record(r.SummaryWanted(wanted=True))
        case i.SetMetadata():
            _set_metadata(d, content.values)
        case i.ViewUpdate():
            if not thread.is_closed:
                d.record(r.ViewChanged(view_type=content.view_type, content=content.content))
        case i.Grant():
            grants.take_grant(d, content)
        case i.Later():
            d.record(content)
        case _:
            assert_never(content)


def _take_user_message(d: Decision, content: i.UserMessage, input_id: str | None) -> None:
    message = User(
        text=content.text,
        at=d.now,
        id=input_id,
        images=content.images,
        output_schema=content.output_schema,
        files=content.files,
    )
    if d.thread.is_closed:
        # It was acknowledged while the thread was open, so it is kept as if it had come just before the close.
        d.record(message)
        d.record(r.ReplyWaived())
        return
    if content.interrupt:
        _interrupt(d)
    d.lift_hold(by="message")
    d.arrive("user", message)


def _take_for_call(d: Decision, content: CallInput) -> None:
    call = d.thread.calls.get(content.call)
    if call is None:
        return  # This is a repeat, or too late.
    match content:
        case i.CallResult():
            calls.take_result(d, call, content.result)
        case i.CallEvent():
            event = d.event(call, "subscription", content.result, cause=content.cause, mark=content.mark)
            subscriptions.take_event(d, call, event, associative=content.associative, final=content.final)
        case i.CallLost():
            calls.lose(d, call, content.reason)
        case i.CallQuestion():
            calls.ask(d, call, content.question)


def _take_wake(d: Decision, wake: i.Wake) -> None:
    thread = d.thread
    if wake.after_restart and thread.needs_model:
        if thread.restarts < MAX_RESTARTS - 1:
            d.record(r.Restarted())
        else:
            cause = f"It made no progress over {MAX_RESTARTS} restarts, and may be their cause."
            children.fail(d, f"{cause} Send a message to try again.")
    if thread.alarm.armed and wake.at == thread.alarm.at:
        d.record(r.Alarm(at=wake.at))  # The transport's timer is spent. If it came early, another is set.


def _set_metadata(d: Decision, values: dict[str, object]) -> None:
    changed = {key: value for key, value in values.items() if d.thread.metadata.get(key) != value}
    if changed:
        d.record(r.MetadataChanged(values=changed))


def _cancel(d: Decision, wait_id: str) -> None:
    """Cancel the call with this id, or the timer with this record number."""
    job = d.thread.jobs.get(wait_id)
    if job and job.is_named:
        children.pause_job(d, job)
    elif call := d.thread.calls.get(wait_id):
        d.cancel(call, "Cancelled by the user.")
    else:
        d.record(r.Dequeued(seqs=(int(wait_id),)))


def _interrupt(d: Decision) -> None:
    thread = d.thread
    d.is_interrupt = True
    _keep_draft(d)
    d.in_round = False
    by_model = [call for call in thread.calls.values() if not call.by_program]
    working = [call for call in by_model if call.stage not in ("subscribed", "unknown")]
    for call in working:
        text = "Cancelled: the user interrupted."
        if call.is_running:
            text += " It may have taken effect in part."
        d.cancel(call, text)
    if working:
        # The model learns of all this with the next message, and does not reply to it now.
        for queued in d.take("event", where=_is_late_result):
            d.record(queued.message)
    d.lift_hold(by="interrupt")
    if thread.needs_reply or thread.wants_summary:
        d.record(r.ReplyWaived())


def _keep_draft(d: Decision) -> None:
    """Keep what the user has read of a reply that they interrupt, since their next words may be about it."""
    if d.draft is None or not d.in_round or not d.thread.needs_model:
        return
    model, text = d.draft()
    d.draft = None
    if text.strip():
        d.record(Assistant(text=text, model=model, usage=Usage(), turn=d.thread.turn, interrupted=True))
        d.record(r.ReplyWaived())


def _is_late_result(queued: r.Queued) -> bool:
    return isinstance(queued.message, Event) and queued.message.source == "result"


def _stop(d: Decision) -> None:
    thread = d.thread
    if thread.is_closed:
        return
    if thread.is_child:
        children.close(d, "The thread was stopped before it finished.", stopped=True)
    else:
        children.halt(d, "Cancelled: the user stopped the session.")
        d.record(r.Held(why="stopped"))


def _postpone(d: Decision, reason: str) -> None:
    thread = d.thread
    if thread.postponed_until is None:
        tries = thread.postponed.tries if thread.postponed else 0
        seconds = min(FIRST_POSTPONEMENT_SECONDS * 2 ** min(tries, 20), LONGEST_POSTPONEMENT_SECONDS)
        d.record(r.Postponed(until=d.now + seconds, tries=tries + 1, reason=reason))


def _take_outcome(d: Decision, outcome: o.Outcome) -> None:
    thread = d.thread
    match outcome:
        case o.TakenUp():
            if call := thread.calls.get(outcome.call):
                calls.take_up(d, call, outcome.plan)
        case o.Accepted():
            if call := thread.calls.get(outcome.call):
                calls.accept(d, call)
        case o.Unconfirmed():
            if call := thread.calls.get(outcome.call):
                calls.take_unconfirmed(d, call, outcome.reason)
        case o.Fruitless():
            d.record(outcome.wasted)
            _take_outcome(d, outcome.outcome)
        case o.Delivered():
            d.record(r.Sent(seqs=outcome.seqs))
        case o.MessagesTaken():
            if outcome.feature in thread.forwarded:
                d.record(r.Forwarded(feature=outcome.feature, seq=outcome.seq))
        case o.FeatureFailed():
            _postpone(d, outcome.reason)
        case o.Armed():
            if thread.alarm.at == outcome.at:
                d.record(r.Alarm(at=outcome.at, armed=True))
        case _:
            is_current = outcome.request_seq == thread.request_seq and thread.needs_model
            if is_current:
                end_round(d, outcome)
