"""Cron schedules: subscriptions whose events come from the clock."""

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from infinity_daemon.core import records as r
from infinity_daemon.core import subscriptions
from infinity_daemon.core.decision import Decision, is_event_of
from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.thread import OpenCall
from infinity_daemon.core.values import moment
from infinity_daemon.errors import BadInput

LATE_SECONDS = 90


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadInput("Unknown time zone. Use an IANA name, such as Europe/Paris or UTC.") from None


def next_run(schedule: r.Schedule, after: float) -> float | None:
    """Return the first time after `after` at which a valid schedule runs, if there is one."""
    for run in CronSim(schedule.cron, datetime.fromtimestamp(after, find_zone(schedule.timezone))):
        if run.timestamp() > after:
            return run.timestamp()
    return None


def first_run(schedule: r.Schedule, now: float) -> float:
    """Return when a new schedule first runs. Raises BadInput if it is invalid or never runs."""
    try:
        due = next_run(schedule, now) if len(schedule.cron.split()) == 5 else None
    except (CronSimError, ValueError):
        due = None
    if due is None:
        raise BadInput("That schedule is invalid or never runs. Give five fields: minute hour day month weekday.")
    return due


def is_run_open(d: Decision, call: OpenCall) -> bool:
    """Return whether a run of this schedule is under way or waits to begin.

    While one is, the schedule keeps its due time and sets no deadline. So all the times that pass meanwhile become one
    late run, which begins when the open one has ended.
    """
    if d.thread.event_threads_of(call.id) or d.has(r.queue_name("thread", call.id)):
        return True
    # At the deepest level of threads, a run is an event for the thread itself.
    waiting = [*d.thread.queues.get("event", {}).values(), *d.arrivals]
    return any(queued.lane == "event" and is_event_of(call, queued) for queued in waiting)


def run_if_due(d: Decision, call: OpenCall) -> None:
    schedule = call.state.schedule
    due = call.state.due
    if schedule is None or due is None or due > d.now or is_run_open(d, call):
        return
    text = f"The schedule is due ({moment(due)})."
    if d.now - due > LATE_SECONDS:
        text += " This run is late, and stands for all that were missed."
    if task := call.arguments.get("task"):
        text += f"\n{task}"
    following = next_run(schedule, d.now)
    d.move(call, "subscribed", due=following)
    d.take_events("failed", call.id)  # This run also stands for one that has failed.
    event = d.event(call, "subscription", ToolResult(text=text))
    subscriptions.take_event(d, call, event, associative=False, final=following is None)
