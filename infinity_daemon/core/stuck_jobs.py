"""A job is stuck when its open runs have kept it from going on for `limits.unanswered_call_hours`. That is told."""

from typing import NamedTuple

from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.incidents import set_trouble
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.run_records import change_run
from infinity_daemon.core.values import moment


class _HoldUp(NamedTuple):
    since: float
    reason: str
    """What the user is told, with a place for that time."""


def report_if_stuck(d: Decision, job: Job) -> None:
    hold_up = _hold_up_of(d, job)
    if hold_up and _stuck_at(d, hold_up) <= d.now:
        set_trouble(d, job, "run", f"{hold_up.reason.format(moment(hold_up.since))} Look into that.")


def deadline_of(d: Decision, job: Job) -> float | None:
    """Return when a job will be stuck, unless a run ends first."""
    hold_up = _hold_up_of(d, job)
    return _stuck_at(d, hold_up) if hold_up else None


def recover_from_clock(d: Decision) -> None:
    """Count from now the runs that began while the clock was ahead."""
    for child in list(d.thread.children.values()):
        if child.run and child.run.started > d.now:
            change_run(d, child, started=d.now)


def _stuck_at(d: Decision, hold_up: _HoldUp) -> float:
    return hold_up.since + d.limits.unanswered_call_hours * 3_600


def _hold_up_of(d: Decision, job: Job) -> _HoldUp | None:
    """Return how a job's runs keep it from going on, unless they do not, or it has an incident already."""
    thread = d.thread
    if job.error or not job.starts_runs:
        return None
    call = thread.calls.get(job.call)
    if call and call.state.schedule and call.state.due is not None and call.state.due <= d.now:
        return _HoldUp(call.state.due, "The run that was due on {} still waits for the one before it to end.")
    starts = [child.run.started for child in thread.children.values() if child.run and child.call == job.call]
    if not starts:
        return None
    if job.trigger and job.trigger.check:
        return _HoldUp(max(starts), "Its check still waits for the run that began on {} to end.")
    if len(starts) >= d.limits.event_threads and d.has(r.queue_name("thread", job.call)):
        return _HoldUp(max(starts), "Its events wait, since no run has ended since {} (limits.event_threads).")
    return None
