"""What the user should be told of a commit. Each notice is stored with the change that causes it."""

from dataclasses import replace
from typing import Literal

from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import prompt_id, session_of
from infinity_daemon.core.incidents import incident_text
from infinity_daemon.core.messages import Assistant, Event
from infinity_daemon.core.spend import day_of
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clip

LONGEST_NOTICE = 1_500

Audience = Literal["nobody", "watching", "away"]
"""Who there is to tell: nobody, since notifications are off; a user who watches the session; or one who is away."""


def notices(d: Decision, audience: Audience) -> list[r.Notice]:
    """Return the notices for the records that the decision has made so far."""
    found = []
    for seq, record in d.numbered_records():
        notice = _of_background_trouble(d, seq, record)
        if notice is None and audience == "away":
            notice = _of_conversation(d.thread, seq, record)
        if notice:
            found.append(notice)
    return found


def make_notice(about: r.About, text: str, notice_id: str) -> r.Notice:
    return r.Notice(about=about, text=clip(text, LONGEST_NOTICE), id=notice_id)


def _of_background_trouble(d: Decision, seq: int, record: r.Record) -> r.Notice | None:
    """Return a notice of what even a user who watches the conversation would not see there."""
    thread = d.thread
    match record:
        case r.JobChanged(is_news=True) if record.call in thread.jobs:
            job = replace(thread.jobs[record.call], troubles=record.troubles or {})
            about: r.About = "failed" if job.error else "message"
            return make_notice(about, incident_text(thread, job), prompt_id(thread.id, seq))
        case r.Queued(lane="failed", message=Event(job=None) as event):
            error = thread.ended.get(event.thread or "")
            text = f"An event of {event.tool} could not be handled, and is kept for a retry. {error}"
            # Events tend to fail together, so a subscription gives one notice a day.
            return make_notice("failed", text, f"{event.call} failed {day_of(d.now)}")
        case r.CallState(overdue=True, stage="accepted") if record.call in thread.calls:
            name = thread.calls[record.call].name
            text = f"A call of {name} has had no answer for {d.limits.unanswered_call_hours:g} hours."
            return make_notice("paused", text, f"{record.call} overdue")
    return None


def _of_conversation(thread: Thread, seq: int, record: r.Record) -> r.Notice | None:
    here = prompt_id(thread.id, seq)
    match record:
        case r.CallState(question=question) if question and record.prompt == here:
            return make_notice("needs_input", question.text, here)
        case r.Held() if record is thread.hold and not thread.is_run:
            return _of_hold(thread, record, here)
        case Assistant(calls=(), interrupted=False) if not thread.is_child and _has_finished(thread):
            return make_notice("finished", record.text, here)
    return None


def _of_hold(thread: Thread, hold: r.Held, here: str) -> r.Notice | None:
    """Return a notice of a hold. The threads of a session meet a limit or an outage together, and share its id."""
    session = session_of(thread.id)
    match hold.why:
        case "paused":
            occasion = hold.until or max(thread.turn, thread.spend.turn)
            return make_notice("paused", hold.reason or "", f"{session} paused {occasion}")
        case "parked":
            outage = str(day_of(thread.updated))
            if not thread.is_unattended:
                outage = f"{thread.spend.usage.input_tokens} {thread.turn}"
            return make_notice("paused", f"It is waiting for its provider. {hold.reason}", f"{session} parked {outage}")
        case "failed":
            return make_notice("failed", hold.reason or "", here)
    return None


def _has_finished(thread: Thread) -> bool:
    has_helpers = any(not child.for_event for child in thread.children.values())
    has_running_calls = any(call.is_under_way for call in thread.calls.values())
    return not (thread.needs_reply or has_helpers or has_running_calls)
