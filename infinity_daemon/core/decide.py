"""What each input does to a thread. A step makes one commit by `begin`, then `take` for each input, then `finish`."""

import zlib
from contextlib import suppress
from typing import assert_never

from infinity_daemon.core import calls
from infinity_daemon.core import inputs as i
from infinity_daemon.core import outcomes as o
from infinity_daemon.core import records as r
from infinity_daemon.core.advance import advance, wake
from infinity_daemon.core.builtins import Calling, run_builtin
from infinity_daemon.core.checks import check
from infinity_daemon.core.decision import UNREAD, Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.messages import Event, User
from infinity_daemon.core.notices import notices
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, NotFound

MAX_RESTARTS = 10
MAX_BROKEN_REPLIES = 5
LONGEST_RETRY_SECONDS = 20
LONGEST_BACKOFF_SECONDS = 900

ONCE_IDLE_ALWAYS_IDLE = i.Start | i.Spawn | i.Wake | i.Ended | i.Grant | i.CallResult | i.CallEvent
CallInput = i.CallResult | i.CallEvent | i.CallLost | i.CallQuestion | i.Cancel


def begin(d: Decision) -> None:
    """Deal with all that has fallen due, ahead of any input."""
    thread = d.thread
    if thread.alarm.at is None or thread.alarm.at > d.now:
        return
    wake(d)
    for _, seq in sorted((timer.at, seq) for seq, timer in thread.timers.items() if timer.at <= d.now):
        if timer := thread.timers.get(seq):
            d.record(r.Dequeued(seqs=(seq,)))
            with suppress(Conflict, NotFound):
                _take_input(d, timer.message.content, timer.message.id)


def take(d: Decision, incoming: i.InputMessage | o.Outcome) -> None:
    """Raises an InfinityError, with nothing recorded, if the input is refused."""
    if not isinstance(incoming, i.InputMessage):
        _take_outcome(d, incoming)
    elif incoming.id not in d.thread.seen:
        size, content = d.size, incoming.content
        check(d, content)
        _take_input(d, content, incoming.id)
        # An input that did nothing costs no write, unless a repeat of it could find something to do.
        if incoming.id and (d.size != size or not isinstance(content, ONCE_IDLE_ALWAYS_IDLE)):
            d.remember(incoming.id)


def finish(d: Decision, *, unattended: bool = False) -> r.Commit | None:
    if d.thread.seq:
        advance(d)
    if unattended:
        for notice in list(notices(d.thread, d.records)):
            d.record(notice)
    return d.commit()


def _take_input(d: Decision, content: i.Input, id: str | None = None) -> None:
    thread = d.thread
    match content:
        case i.UserMessage():
            _take_message(d, content, id)
        case i.CallResult() | i.CallEvent() | i.CallLost() | i.CallQuestion() | i.Cancel():
            _take_for_call(d, content)
        case i.Wake():
            if content.after_restart and thread.needs_model:
                _count_restart(d)
            if thread.alarm.armed and content.at == thread.alarm.at:
                d.record(r.Alarm(at=content.at))
        case i.Start():
            if not thread.seq:
                d.record(r.Created(format=r.FORMAT))
                _take_input(d, i.SetMetadata(values=content.metadata))
        case i.Spawn():
            if not thread.seq:
                thread.seq = content.base
                d.record(r.Created(format=r.FORMAT, keep_from=content.keep_from, call=content.call, turn=content.turn))
                d.record(content.opening)
        case i.Note():
            _take_note(d, content)
        case i.Ended():
            if child := thread.children.get(content.child):
                d.record(r.ChildEnded(id=child.id, spend=content.spend, descendants=content.descendants))
                if content.report is not None and not child.cancelled:
                    d.report(child.id, child.call, content.report)
        case i.Answer():
            calls.take_answer(d, content)
        case i.Interrupt():
            _interrupt(d)
        case i.Stop():
            _stop(d)
        case i.Resume():
            d.lift(by="resume")
            d.resume_children()
        case i.Compact():
            d.record(r.SummaryWanted(wanted=True))
        case i.SetMetadata():
            if changed := {key: value for key, value in content.values.items() if thread.metadata.get(key) != value}:
                d.record(r.Noted(values=changed))
        case i.ViewUpdate():
            if not thread.is_closed:
                d.record(r.Viewed(view_type=content.view_type, content=content.content))
        case i.Grant():
            if content.grant not in thread.grants:
                d.record(r.Granted(grant=content.grant))
        case i.Later():
            d.record(content)
        case _:
            assert_never(content)


def _take_message(d: Decision, content: i.UserMessage, id: str | None) -> None:
    said = User(text=content.text, at=d.now, id=id, images=content.images, output_schema=content.output_schema)
    if d.thread.is_closed:  # As if it had come just before the close.
        d.record(said)
        d.record(r.Rested())
        return
    if content.interrupt:
        _interrupt(d)
    d.lift(by="message")
    d.arrive("user", said)


def _take_for_call(d: Decision, content: CallInput) -> None:
    call = d.thread.calls.get(content.call)
    match content:
        case i.Cancel() if timers := [seq for seq in d.thread.timers if str(seq) == content.call]:
            d.record(r.Dequeued(seqs=tuple(timers)))
        case _ if call is None:
            pass  # A repeat, or too late.
        case i.CallResult():
            calls.take_result(d, call, content.result)
        case i.CallEvent():
            event = d.event(call, "subscription", content.result)
            calls.take_event(d, call, event, associative=content.associative, final=content.final)
        case i.CallLost():
            calls.lose(d, call, content.reason)
        case i.CallQuestion():
            calls.ask(d, call, content.question)
        case i.Cancel():
            d.cancel(call, "Cancelled by the user.")


def _take_note(d: Decision, note: i.Note) -> None:
    thread = d.thread
    if note.sender != parent_of(thread.id):
        child = thread.children.get(note.sender)
        if not (child and child.cancelled) and not (
            thread.hold and thread.hold.why in ("stopped", "closing", "closed")
        ):
            d.report(note.sender, child.call if child else "", note.text)
    elif thread.is_closed:
        d.send(note.sender, i.Note(sender=thread.id, text=UNREAD))
    else:
        call, tool = thread.origin or "", "send_message_to_child"
        d.arrive("event", Event(source="parent", call=call, tool=tool, text=note.text, at=d.now))


def _interrupt(d: Decision) -> None:
    thread, d.in_round = d.thread, False
    working = [call for call in thread.calls.values() if call.state.stage not in ("subscribed", "unknown")]
    for call in working:
        d.cancel(call, "Cancelled: the user interrupted." + " It may have taken effect in part." * call.is_running)
    if working:  # The model learns of all this with the next message, and does not reply to it now.
        for queued in d.take("event", where=lambda q: isinstance(q.message, Event) and q.message.source == "result"):
            d.record(queued.message)
    d.lift(by="interrupt")
    if thread.needs_reply or thread.wants_summary:
        d.record(r.Rested())


def _stop(d: Decision) -> None:
    thread = d.thread
    if thread.is_closed:
        return
    if thread.is_child:
        d.close("The thread was stopped before it finished.")
    else:
        d.halt("Cancelled: the user stopped the session.")
        d.record(r.Held(why="stopped"))


def _count_restart(d: Decision) -> None:
    if d.thread.restarts < MAX_RESTARTS - 1:
        d.record(r.Restarted())
    else:
        reason = (
            f"It made no progress over {MAX_RESTARTS} restarts, and may be their cause. Send a message to try again."
        )
        d.hold(r.Held(why="failed", reason=reason))


def _take_outcome(d: Decision, outcome: o.Outcome) -> None:
    thread = d.thread
    match outcome:
        case o.Accepted():
            call = thread.calls.get(outcome.call)
            if call and call.state.stage in ("started", "subscribed"):
                stage = "accepted" if call.state.stage == "started" else "subscribed"
                if (stage, d.host) != (call.state.stage, call.state.host):
                    d.move(call, stage=stage, host=d.host)
        case o.Unconfirmed():
            if (call := thread.calls.get(outcome.call)) and call.state.stage == "started":
                if call.state.question and call.state.durable:  # It has asked something, so it has the call.
                    d.move(call, stage="accepted")
                else:
                    calls.lose(d, call, outcome.reason)
        case o.Delivered():
            d.record(r.Sent(seqs=outcome.seqs))
        case o.Armed():
            if thread.alarm.at == outcome.at:
                d.record(r.Alarm(at=outcome.at, armed=True))
        case _ if outcome.cue == thread.cue and thread.needs_model:
            d.in_round = False
            _end_round(d, outcome)


def _end_round(d: Decision, outcome: o.RoundOutcome) -> None:
    thread = d.thread
    match outcome:
        case o.Replied():
            d.record(outcome.message)
            reply, others = thread.seq, outcome.open_threads - len(thread.children)
            for made, plan in zip(outcome.message.calls, outcome.plans, strict=True):
                call = thread.calls[made.id]
                if plan.error:
                    d.answer(call, i.ToolResult.failure(plan.error))
                elif plan.builtin:
                    run_builtin(Calling(d, call, reply, others))
                else:
                    calls.open_call(d, call, plan)
        case o.Summarised():
            d.record(outcome.summary or r.SummaryWanted(wanted=False))
        case o.Halted() if outcome.whatever_is_asked and thread.handles_event:
            d.record(outcome.hold)  # If it closed, a wrong key would use up one event after another.
        case o.Halted():
            d.hold(outcome.hold)
        case o.ModelUnavailable():
            d.hold(_back_off(thread, outcome, d.now))


def _back_off(thread: Thread, trouble: o.ModelUnavailable, now: float) -> r.Held:
    if trouble.broken_reply and thread.broken_replies + 1 >= MAX_BROKEN_REPLIES:
        return r.Held(why="failed", reason=f"{trouble.reason} That happened {MAX_BROKEN_REPLIES} times in a row.")
    spread = 1 + zlib.crc32(thread.id.encode()) % 100 / 400  # Threads that failed together do not retry together.
    backoff = min(2.0 ** min(thread.failures - 1, 20), LONGEST_BACKOFF_SECONDS) * spread
    seconds = max(backoff, min(trouble.retry_after_seconds or 0, 31 * 86_400))
    return r.Held(
        why="retry" if seconds <= LONGEST_RETRY_SECONDS else "parked",
        reason=trouble.reason,
        until=round(now + seconds, 3),
        broken_reply=trouble.broken_reply,
    )
