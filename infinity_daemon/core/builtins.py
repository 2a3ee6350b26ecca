"""The tools that act on threads themselves. Each is a pure decision, stored in the same commit as its call."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

from infinity_daemon.core import children, isolation, schedules
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import Stop, ThreadMessage, ToolResult, UpdateNotes
from infinity_daemon.core.job_values import LONGEST_NOTES
from infinity_daemon.core.messages import Event, Result
from infinity_daemon.core.run_records import NOT_A_RUN
from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.core.thread import OpenCall
from infinity_daemon.core.values import moment
from infinity_daemon.errors import BadInput

LONGEST_SLEEP_SECONDS = 100 * 365 * DAY_SECONDS
WAIT_FOR_PARENT_SECONDS = 300
TASK_HEADING = "\n\nYour task:\n"


@dataclass(frozen=True, slots=True)
class BuiltinCall:
    """One call of a built-in tool. Indexing it gives an argument, or None for one that was left out."""

    d: Decision
    call: OpenCall
    reply_seq: int
    """The number of the reply that made the call."""
    other_threads: int
    """The number of the session's open threads, apart from this thread's own children."""

    def __getitem__(self, argument: str) -> Any:
        return self.call.arguments.get(argument)


Decide = Callable[[BuiltinCall], str | None]
"""Returns the result, or None if it has dealt with the call itself. Raises BadInput before it records anything."""


@dataclass(frozen=True, slots=True)
class Builtin:
    name: str
    description: str
    parameters: dict[str, Any]
    decide: Decide


BUILTINS: dict[str, Builtin] = {}


def _builtin(description: str, optional: tuple[str, ...] = (), **parameters: Any) -> Callable[[Decide], Builtin]:
    """Register a function as a built-in tool. Each parameter is a schema, or the description of a string."""
    properties = {
        name: {"type": "string", "description": given} if isinstance(given, str) else given
        for name, given in parameters.items()
    }
    required = [name for name in properties if name not in optional]
    schema = {"type": "object", "properties": properties, "required": required}

    def register(decide: Decide) -> Builtin:
        builtin = Builtin(decide.__name__, description, schema, decide)
        BUILTINS[builtin.name] = builtin
        return builtin

    return register


def run_builtin(c: BuiltinCall) -> None:
    builtin = BUILTINS[c.call.name]
    try:
        for name in builtin.parameters["required"]:
            if not str(c[name]).strip():
                raise BadInput(f"{name} is blank. Fill it in: {builtin.parameters['properties'][name]['description']}")
        text = builtin.decide(c)
    except BadInput as error:
        c.d.answer(c.call, ToolResult.failure(error))
        return
    if text is not None:
        c.d.answer(c.call, text)


# Threads


@_builtin(
    "Start a child thread, with this conversation so far and the same tools. "
    "Its reports reach you as events, so you can end your turn while it works.",
    optional=("model", "fresh", "isolated"),
    instructions="Its one task, and what to report.",
    model={"type": "string"},
    fresh={"type": "boolean", "description": "Without this conversation"},
    isolated={"type": "boolean", "description": "In a copy of the files, merged at its end"},
)
def spawn_thread(c: BuiltinCall) -> str | None:
    d = c.d
    if not children.may_spawn(d):
        raise BadInput(f"Threads nest at most {d.limits.thread_depth} deep. Do this work yourself.")
    if c.other_threads + len(d.thread.children) >= d.limits.open_threads:
        raise BadInput(
            f"This session has {d.limits.open_threads} open threads (limits.open_threads). "
            "Wait for some to end, or do this work yourself."
        )
    child = children.next_child(d)
    task = (
        "Do only the task below. Your final answer closes this thread and is your report to the parent."
        f"{TASK_HEADING}{c['instructions']}"
    )
    opening: Result | Event
    if c["fresh"]:
        text = f"You are the child thread {child}. {task}"
        opening = Event(source="parent", call=c.call.id, tool=c.call.name, text=text, at=d.now)
    else:
        text = (
            f"You are now the child thread {child}. The conversation above is your parent's, which carries on with its "
            f"own plan: do not continue or repeat it. {task}"
        )
        opening = Result(call=c.call.id, text=text)
    children.spawn(
        d,
        opening,
        base=c.reply_seq,
        is_fresh=bool(c["fresh"]),
        metadata=session_metadata(model=c["model"]) if c["model"] else {},
        is_isolated=bool(c["isolated"]),
    )
    if not c["isolated"]:
        return isolation.started_text(child)
    _await_other_thread(c)
    return None


def _await_other_thread(c: BuiltinCall) -> None:
    """Leave a call open, for another thread to send its result."""
    c.d.move(c.call, "started", durable=True)
    c.d.move(c.call, "accepted")


def _parent(c: BuiltinCall) -> str:
    parent = parent_of(c.d.thread.id)
    if parent is None:
        raise BadInput("This is the root thread: it has no parent and stays open. Just answer the user.")
    return parent


@_builtin("In a child thread: tell the parent something now, and keep working.", report="What the parent should know.")
def report_to_parent(c: BuiltinCall) -> str:
    c.d.send(_parent(c), ThreadMessage(sender=c.d.thread.id, text=c["report"]))
    return "Sent to the parent."


@_builtin(
    "In a child thread: end it, with its subscriptions and children.",
    optional=("report_to_parent",),
    report_to_parent="What the parent should know.",
)
def close_thread(c: BuiltinCall) -> str:
    _parent(c)
    c.d.record(r.WillClose(report=c["report_to_parent"] or None))
    return "Closing."


@_builtin("Send a message to one of your open child threads.", thread_id="The child's id.", message="What to tell it.")
def send_message_to_child(c: BuiltinCall) -> str:
    open_children = [child.id for child in c.d.thread.children.values() if not child.cancelled]
    if c["thread_id"] not in open_children:
        raise BadInput(
            f"That is not an open child of this thread. Open children: {', '.join(open_children) or 'none'}. "
            "Use spawn_thread for new work."
        )
    c.d.send(c["thread_id"], ThreadMessage(sender=c.d.thread.id, text=c["message"]))
    return "Sent to the child."


@_builtin("End a subscription, background call or child of this thread.", tool_call_id="Its call's id, or the child's.")
def cancel_subscription(c: BuiltinCall) -> str:
    thread = c.d.thread
    for child in thread.children.values():
        if child.id == c["tool_call_id"] or (child.call == c["tool_call_id"] and not child.for_event):
            c.d.send(child.id, Stop())
            return f"Stopping the child thread {child.id}."
    live = {call.id: call for call in thread.calls.values() if call.answered and call.stage != "unknown"}
    for job in thread.jobs.values():
        if job.is_named:  # It is its program's to remove.
            live.pop(job.call, None)
    if c["tool_call_id"] not in live:
        listed = ", ".join(f"{call.id} ({call.name})" for call in live.values()) or "none"
        problem = f"This thread has no such subscription. It has: {listed}."
        if thread.is_child:
            problem += " To end one of your parent's, report to the parent."
        raise BadInput(problem)
    c.d.cancel(live[c["tool_call_id"]], None)
    return "Cancelled."


# Waiting

_TIMEZONE = "An IANA name, such as Europe/Paris. The user's by default."


def _fall_asleep(c: BuiltinCall, until: float | None) -> None:
    c.d.move(c.call, "asleep", passive=True, due=until)


@_builtin("Wait, at no cost, until a message, an event or a child's report arrives.")
def sleep_until_event_or_input(c: BuiltinCall) -> None:
    thread = c.d.thread
    has_other_calls = len(thread.calls) > 1
    if not thread.handles_event or thread.children or thread.timers or has_other_calls:
        _fall_asleep(c, None)
    elif thread.expects_reply:
        # The parent need not answer, and this thread holds a place that later events wait for.
        _fall_asleep(c, c.d.now + WAIT_FOR_PARENT_SECONDS)
    else:
        raise BadInput("Nothing could wake this thread: later events get threads of their own. End your turn instead.")


@_builtin(
    "Wait this long, at no cost, even for months. A message or an event ends the wait early.",
    seconds={"type": "number"},
)
def sleep(c: BuiltinCall) -> None:
    if not 0 <= c["seconds"] <= LONGEST_SLEEP_SECONDS:
        raise BadInput("seconds must be from zero to a hundred years. Give the time from now until you want to wake.")
    _fall_asleep(c, c.d.now + c["seconds"])


@_builtin(
    "Wait until a date and time, at no cost. A message or an event ends the wait early.",
    optional=("timezone",),
    date="YYYY-MM-DD",
    time="HH:MM or HH:MM:SS, on the 24-hour clock",
    timezone=_TIMEZONE,
)
def sleep_until(c: BuiltinCall) -> None:
    try:
        hour, rest = c["time"].split(":", 1)
        time_of_day = time.fromisoformat(f"{hour:0>2}:{rest}")
        zone = time_of_day.tzinfo or schedules.find_zone(c["timezone"] or c.d.timezone())
        until = datetime.combine(date.fromisoformat(c["date"]), time_of_day, zone).timestamp()
    except (ValueError, OverflowError):
        raise BadInput("Give the date as YYYY-MM-DD and the time as HH:MM, on the 24-hour clock.") from None
    if not 0 <= until - c.d.now <= LONGEST_SLEEP_SECONDS:
        raise BadInput(f"That is in the past, or over a century away. It is now {moment(c.d.now)}. Give a later time.")
    _fall_asleep(c, until)


# Jobs


@_builtin("In a run of a job: replace the job's notes, which every later run is shown.", text="All of the new notes.")
def update_notes(c: BuiltinCall) -> None:
    parent = parent_of(c.d.thread.id)
    if parent is None:
        raise BadInput(NOT_A_RUN)
    if len(c["text"]) > LONGEST_NOTES:
        raise BadInput(
            f"Nothing was saved: that is {len(c['text']):,} characters, and notes have at most {LONGEST_NOTES:,}. "
            "Drop what is no longer needed, or keep the details in a file."
        )
    c.d.send(parent, UpdateNotes(sender=c.d.thread.id, call=c.call.id, text=c["text"]))
    _await_other_thread(c)


THREAD_TOOLS = (spawn_thread, report_to_parent, close_thread, send_message_to_child)
DEFAULT_TOOLS = (*THREAD_TOOLS, cancel_subscription, sleep_until_event_or_input)
SLEEP_TOOLS = (sleep, sleep_until)
