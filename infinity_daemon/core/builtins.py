"""The tools that act on threads themselves. Each is a pure decision, stored in the same commit as its call."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from infinity_daemon.core import records as r
from infinity_daemon.core.calls import no_more_subscriptions
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import Note, ToolResult
from infinity_daemon.core.messages import Result
from infinity_daemon.core.thread import OpenCall
from infinity_daemon.core.values import moment
from infinity_daemon.errors import BadInput

LONGEST_SLEEP_SECONDS = 100 * 365 * 86_400


@dataclass(frozen=True, slots=True)
class Calling:
    d: Decision
    call: OpenCall
    reply: int
    """The number of the reply's record."""
    other_threads: int
    """The session's open threads, apart from this thread's own children."""

    def __getitem__(self, argument: str) -> Any:
        return self.call.arguments.get(argument)


Decide = Callable[[Calling], str | None]


@dataclass(frozen=True, slots=True)
class Builtin:
    name: str
    description: str
    parameters: dict[str, Any]
    decide: Decide
    """Returns the result, or None if it has dealt with the call itself. Raises BadInput before it records anything."""


BUILTINS: dict[str, Builtin] = {}


def _builtin(description: str, optional: tuple[str, ...] = (), **properties: Any) -> Callable[[Decide], Builtin]:
    typed = {k: {"type": "string", "description": v} if isinstance(v, str) else v for k, v in properties.items()}
    schema = {"type": "object", "properties": typed, "required": [name for name in typed if name not in optional]}

    def register(decide: Decide) -> Builtin:
        BUILTINS[decide.__name__] = Builtin(decide.__name__, description, schema, decide)
        return BUILTINS[decide.__name__]

    return register


def run_builtin(calling: Calling) -> None:
    builtin = BUILTINS[calling.call.name]
    try:
        for name in builtin.parameters["required"]:
            if not str(calling[name]).strip():
                raise BadInput(f"{name} is blank. Fill it in: {builtin.parameters['properties'][name]['description']}")
        if (text := builtin.decide(calling)) is not None:
            calling.d.answer(calling.call, text)
    except BadInput as error:
        calling.d.answer(calling.call, ToolResult.failure(error))


@_builtin(
    "Start a child thread that works alongside you, with this conversation so far and the same tools. "
    "Its reports reach you as events, so you can end your turn while it works.",
    instructions="The one task for the child, and what to report.",
)
def spawn_thread(c: Calling) -> str:
    d, child = c.d, c.d.next_child
    if not d.may_spawn:
        raise BadInput(f"Threads nest at most {d.limits.thread_depth} deep. Do this work yourself.")
    if c.other_threads + len(d.thread.children) >= d.limits.open_threads:
        raise BadInput(
            f"This session has {d.limits.open_threads} open threads (limits.open_threads). "
            "Wait for some to end, or do this work yourself."
        )
    brief = (
        f"You are now the child thread {child}. The conversation above is your parent's, which carries on with its own "
        "plan: do not continue or repeat it. Do only the task below. Your final answer closes this thread and is your "
        f"report to the parent.\n\nYour task:\n{c['instructions']}"
    )
    d.spawn(Result(call=c.call.id, text=brief), base=c.reply)
    return f"Started the child thread {child}. Its report will arrive as an event."


def _parent(c: Calling) -> str:
    if (parent := parent_of(c.d.thread.id)) is None:
        raise BadInput("This is the root thread: it has no parent and stays open. Just answer the user.")
    return parent


@_builtin("In a child thread: tell the parent something now, and keep working.", report="What the parent should know.")
def report_to_parent(c: Calling) -> str:
    c.d.send(_parent(c), Note(sender=c.d.thread.id, text=c["report"]))
    return "Sent to the parent."


@_builtin(
    "In a child thread: end it, with its subscriptions and children.",
    optional=("report_to_parent",),
    report_to_parent="What the parent should know.",
)
def close_thread(c: Calling) -> str:
    _parent(c)
    c.d.record(r.WillClose(report=c["report_to_parent"] or None))
    return "Closing."


@_builtin("Send a message to one of your open child threads.", thread_id="The child's id.", message="What to tell it.")
def send_message_to_child(c: Calling) -> str:
    children = [child.id for child in c.d.thread.children.values() if not child.cancelled]
    if c["thread_id"] not in children:
        raise BadInput(
            f"That is not an open child of this thread. Open children: {', '.join(children) or 'none'}. "
            "Use spawn_thread for new work."
        )
    c.d.send(c["thread_id"], Note(sender=c.d.thread.id, text=c["message"]))
    return "Sent to the child."


@_builtin("End a subscription or a background call of this thread.", tool_call_id="The id of the call that started it.")
def cancel_subscription(c: Calling) -> str:
    live = {call.id: call for call in c.d.thread.calls.values() if call.answered and call.state.stage != "unknown"}
    if c["tool_call_id"] not in live:
        listed = ", ".join(f"{call.id} ({call.name})" for call in live.values()) or "none"
        cure = " To end one of your parent's, report to the parent." if c.d.thread.is_child else ""
        raise BadInput(f"This thread has no such subscription. It has: {listed}.{cure}")
    c.d.cancel(live[c["tool_call_id"]], None)
    return "Cancelled."


def _sleep(c: Calling, until: float | None) -> None:
    c.d.move(c.call, stage="asleep", passive=True, due=until)


@_builtin("Wait, at no cost, until a message, an event or a child's report arrives.")
def sleep_until_event_or_input(c: Calling) -> None:
    thread = c.d.thread
    if thread.handles_event and not (thread.has_written or thread.children or thread.timers or len(thread.calls) > 1):
        raise BadInput("Nothing could wake this thread: later events get threads of their own. End your turn instead.")
    _sleep(c, None)


@_builtin(
    "Wait this long, at no cost, even for months. A message or an event ends the wait early.",
    seconds={"type": "number"},
)
def sleep(c: Calling) -> None:
    if not 0 <= c["seconds"] <= LONGEST_SLEEP_SECONDS:
        raise BadInput("seconds must be from zero to a hundred years. Give the time from now until you want to wake.")
    _sleep(c, c.d.now + c["seconds"])


def _zone(name: str | None) -> ZoneInfo:
    try:
        return ZoneInfo(name or "UTC")
    except (KeyError, ValueError, OSError):
        raise BadInput("Unknown time zone. Use an IANA name, such as Europe/Paris or UTC.") from None


_ZONE = "An IANA name, such as Europe/Paris. UTC by default."


@_builtin(
    "Wait until a date and time, at no cost. A message or an event ends the wait early.",
    optional=("timezone",),
    date="YYYY-MM-DD",
    time="HH:MM or HH:MM:SS, on the 24-hour clock",
    timezone=_ZONE,
)
def sleep_until(c: Calling) -> None:
    try:
        hour, minute = c["time"].split(":", 1)
        clock = time.fromisoformat(f"{hour:0>2}:{minute}")
        until = datetime.combine(date.fromisoformat(c["date"]), clock, clock.tzinfo or _zone(c["timezone"])).timestamp()
    except (ValueError, OverflowError):
        raise BadInput("Give the date as YYYY-MM-DD and the time as HH:MM, on the 24-hour clock.") from None
    if not 0 <= until - c.d.now <= LONGEST_SLEEP_SECONDS:
        raise BadInput(f"That is in the past, or over a century away. It is now {moment(c.d.now)}. Give a later time.")
    _sleep(c, until)


def next_run(schedule: r.Schedule, after: float) -> float | None:
    times = CronSim(schedule.cron, datetime.fromtimestamp(after, _zone(schedule.timezone)))
    return next((at for run in times if (at := run.timestamp()) > after), None)


@_builtin(
    "Be woken again and again on a cron schedule. Each run is an event that a new child thread handles.",
    optional=("timezone", "task"),
    cron="Five fields: minute hour day month weekday. '30 7 * * 1-5' is 07:30 on weekdays.",
    timezone=_ZONE,
    task="What to do at each run.",
)
def schedule(c: Calling) -> None:
    plan = r.Schedule(cron=c["cron"], timezone=c["timezone"] or "UTC")
    try:
        due = next_run(plan, c.d.now) if len(plan.cron.split()) == 5 else None
    except CronSimError:
        due = None
    if due is None:
        raise BadInput("That schedule is invalid or never runs. Give five fields: minute hour day month weekday.")
    if refusal := no_more_subscriptions(c.d):
        raise BadInput(refusal)
    c.d.answer(c.call, f"Scheduled. The first run is on {moment(due)}.", goes_on=True)
    c.d.move(c.call, stage="subscribed", durable=True, schedule=plan, due=due)


THREAD_TOOLS = (spawn_thread, report_to_parent, close_thread, send_message_to_child)
DEFAULT_TOOLS = (*THREAD_TOOLS, cancel_subscription, sleep_until_event_or_input)
SLEEP_TOOLS = (sleep, sleep_until)
