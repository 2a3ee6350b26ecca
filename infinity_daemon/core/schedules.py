"""Schedules: subscriptions whose events come from the clock."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from infinity_daemon.core import runs, subscriptions
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.job_values import Schedule
from infinity_daemon.core.thread import OpenCall
from infinity_daemon.core.values import moment
from infinity_daemon.errors import BadInput

LATE_SECONDS = 90
DAYS_IN_A_YEAR = 365
UNITS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
LONGEST_INTERVAL_SECONDS = 3_660 * UNITS["day"]
_UNIT = "d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_AMOUNT = re.compile(rf"\s*(\d{{1,9}}(?:\.\d{{1,9}})?)\s*({_UNIT})(?![a-z])\s*")


# Making one


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadInput("Unknown time zone. Use an IANA name, such as Europe/Paris or UTC.") from None


def cron_schedule(cron: str, timezone: str) -> Schedule:
    """Return the schedule of a cron expression. Raises BadInput if that is invalid or never runs."""
    schedule = Schedule(cron=" ".join(cron.split()), timezone=timezone)
    try:
        is_valid = len(cron.split()) == 5 and next_run(schedule, after=0) is not None
    except (CronSimError, ValueError):
        is_valid = False
    if not is_valid:
        raise BadInput("That schedule is invalid or never runs. Give five fields: minute hour day month weekday.")
    return schedule


def interval_schedule(every: str) -> Schedule:
    """Return the schedule of an interval such as "5m" or "1h 30m". Raises BadInput."""
    if re.search(r"\d\s*M\b", every):
        raise BadInput('M could mean minutes or months. Write "m" for minutes, or give months in days, such as "30d".')
    text = every.lower()
    unit_seconds = {name[0]: seconds for name, seconds in UNITS.items()}
    seconds = sum(float(number) * unit_seconds[unit[0]] for number, unit in _AMOUNT.findall(text))
    if _AMOUNT.sub("", text) or not 1 <= seconds <= LONGEST_INTERVAL_SECONDS:
        raise BadInput('Give every as a number and a unit (s, m, h or d), such as "5m", from a second to ten years.')
    return Schedule(every_seconds=seconds)


def in_words(schedule: Schedule) -> str:
    """Return a valid schedule as a phrase, such as "Every 5 minutes"."""
    seconds = schedule.every_seconds
    if seconds is None:
        return f"{CronSim(schedule.cron, datetime.fromtimestamp(0, UTC)).explain()} ({schedule.timezone})"
    count, unit = _in_largest_unit(seconds)
    return f"Every {unit}" if count == 1 else f"Every {count:.12g} {unit}s"


def interval_text(seconds: float) -> str:
    """Return an interval as `interval_schedule` takes it."""
    count, unit = _in_largest_unit(seconds)
    return f"{count:.12g}{unit[0]}"


def _in_largest_unit(seconds: float) -> tuple[float, str]:
    unit = next((name for name, size in UNITS.items() if seconds % size == 0), "second")
    return seconds / UNITS[unit], unit


# Its times


def next_run(schedule: Schedule, after: float, earlier_run: float | None = None) -> float | None:
    """Return a valid schedule's first time after `after`, if any. An interval keeps in step with `earlier_run`."""
    if seconds := schedule.every_seconds:
        start = after if earlier_run is None else earlier_run
        return start + (math.floor((after - start) / seconds + 1e-6) + 1) * seconds
    for run in CronSim(schedule.cron, datetime.fromtimestamp(after, find_zone(schedule.timezone))):
        if run.timestamp() > after:
            return run.timestamp()
    return None


@lru_cache(1_024)
def times_per_day(cron: str) -> float:
    """Return how often a valid expression comes round on an average day."""
    minute, hour, day, month, weekday = cron.split()
    times_on_such_a_day = _count_times(f"{minute} {hour} * * *", days=1)
    such_days = _count_times(f"0 0 {day} {month} {weekday}", days=DAYS_IN_A_YEAR)
    return times_on_such_a_day * such_days / DAYS_IN_A_YEAR


def _count_times(cron: str, days: int) -> int:
    start = datetime.fromtimestamp(-1, UTC)
    return len(list(takewhile(lambda time: (time - start).days < days, CronSim(cron, start))))


def is_held_back(d: Decision, call: OpenCall) -> bool:
    """Return whether a schedule may start no run just now.

    It then keeps its due time. So all the times that pass during a run become one late run, which
    begins when the open one has ended.
    """
    job = d.thread.jobs.get(call.id)
    return (job is not None and job.is_paused) or runs.is_run_open(d, call.id)


def deadline_of(d: Decision, call: OpenCall) -> float | None:
    """Return when the thread must next look at a schedule."""
    job = d.thread.jobs.get(call.id)
    due = call.state.due
    if due is None or (job and job.is_paused):
        return None
    if due <= d.now:
        return None  # A run is open, and its end is what starts the next.
    return due


def run_if_due(d: Decision, call: OpenCall) -> None:
    schedule = call.state.schedule
    due = call.state.due
    if schedule is None or due is None or due > d.now or is_held_back(d, call):
        return
    text = f"The schedule is due ({moment(due)})."
    cause = "On schedule"
    if d.now - due > LATE_SECONDS:
        text += " This run is late, and stands for all that were missed."
        cause = "On schedule, late"
    if call.id not in d.thread.jobs and (task := call.arguments.get("task")):  # Format 1 had no jobs.
        text += f"\n{task}"
    following = next_run(schedule, d.now, due)
    d.move(call, "subscribed", due=following)
    d.take_events("failed", call.id)  # This run also stands for one that has failed.
    event = d.event(call, "subscription", ToolResult(text=text), cause=cause)
    subscriptions.take_event(d, call, event, associative=False, final=following is None)
