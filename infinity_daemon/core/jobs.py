"""Jobs: subscriptions that have a task, notes and a record of their runs. These decisions make, change and end them.

A conversation's job lives as long as its subscription. A named one belongs to the program that keeps it, so only that
can remove it, and whatever else would end it merely pauses it.
"""

from infinity_daemon.core import children, grants, run_records, runs, schedules, stuck_jobs
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.incidents import set_trouble
from infinity_daemon.core.inputs import ConfigureJob, ControlJob, Resume, SetMetadata
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.job_values import JobSpec, Schedule, Trigger
from infinity_daemon.core.messages import Event
from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.core.thread import OpenCall
from infinity_daemon.errors import Conflict

SCHEDULE_TOOL = "schedule"
BY_HAND = "The user has started this run by hand."


def begin_job(d: Decision, call: OpenCall, spec: JobSpec) -> None:
    """Make a job of a call that has just become a subscription. One that a program has set up keeps its settings."""
    settings = None if call.id in d.thread.jobs else spec.settings
    d.record(r.JobChanged(call=call.id, settings=settings, trigger=spec.trigger))
    _keep_schedule(d, call, spec.trigger)


def configure(d: Decision, request: ConfigureJob) -> None:
    job = d.thread.jobs.get(request.call)
    change = r.JobChanged(
        call=request.call,
        settings=None if job and job.settings == request.settings else request.settings,
        trigger=None if job and job.trigger == request.trigger else request.trigger,
        removed=False if job and job.is_removed else None,
        notes=None if job and job.notes == request.notes else request.notes,
    )
    has_other_model = job is not None and job.settings.model != request.settings.model
    if change != r.JobChanged(call=request.call):
        d.record(change)
    if has_other_model:
        run_records.send_to_runs(d, request.call, SetMetadata(values=session_metadata(model=request.settings.model)))
    if change.settings:
        run_records.send_to_runs(d, request.call, Resume())  # The edit may be the cure for what they wait for.
    if request.trigger and request.trigger.schedule:
        _keep_schedule(d, _schedule_call(d, request.call), request.trigger)


def _schedule_call(d: Decision, call_id: str) -> OpenCall:
    """Return the job's call as a schedule, which needs no tool. It takes the place of any other trigger."""
    call = d.thread.calls.get(call_id)
    if call and call.name == SCHEDULE_TOOL:
        return call
    if call:
        d.record(r.CancelCall(call=call.id, tool=call.name))
    d.record(r.ProgramCall(call=call_id, tool=SCHEDULE_TOOL, arguments={}))
    d.record(r.CallState(call=call_id, stage="subscribed", durable=True))
    return d.thread.calls[call_id]


def _keep_schedule(d: Decision, call: OpenCall, trigger: Trigger) -> None:
    """Have the thread keep the trigger's times, unless they are a check's: a quiet check must cost it no commit."""
    schedule: Schedule | None = None if trigger.check else trigger.schedule
    if schedule != call.state.schedule:
        due = schedules.next_run(schedule, d.now) if schedule else None
        d.move(call, "subscribed", schedule=schedule, due=due)


# Steering


def check_control(d: Decision, job: Job, request: ControlJob) -> None:
    """Raise Conflict if a job cannot be run just now."""
    hold = d.thread.hold
    if request.action != "run":
        return
    if hold and hold.why == "paused":
        raise Conflict(f"The session of the job {job.id} is paused. {hold.reason}")
    if job.is_timed and runs.is_run_open(d, job.call):
        raise Conflict(f"The job {job.id} has a run under way, and has one at a time.")
    if d.thread.event_threads_of(job.call) >= d.limits.event_threads:
        raise Conflict(f"The job {job.id} has {d.limits.event_threads} runs under way (limits.event_threads).")


def control(d: Decision, request: ControlJob) -> None:
    job = d.thread.jobs[request.call]
    match request.action:
        case "run":
            _run_now(d, job, request)
        case "pause":
            children.pause_job(d, job)
        case "resume":
            _resume(d, job)
        case "remove":
            _remove(d, job)
        case "revoke":
            grants.revoke_from(d, job)


def _run_now(d: Decision, job: Job, request: ControlJob) -> None:
    call = d.thread.calls.get(job.call)
    if job.is_timed:
        d.take_events("failed", job.call)
    event = Event(
        source="subscription",
        call=job.call,
        tool=call.name if call else SCHEDULE_TOOL,
        text=f"{BY_HAND}\n{request.text}".strip(),
        cause="By hand",
        mark=request.mark,
        at=d.now,
    )
    runs.start_run(d, job, event)


def _resume(d: Decision, job: Job) -> None:
    hold = d.thread.hold
    if hold and hold.why == "stopped":
        d.record(r.Released())
    if not job.is_paused:
        return
    d.record(r.JobChanged(call=job.call, paused=False))
    call = d.thread.calls.get(job.call)
    if call and call.state.schedule and call.state.due is not None and call.state.due <= d.now:
        d.move(call, "subscribed", due=schedules.next_run(call.state.schedule, d.now, call.state.due))


def _remove(d: Decision, job: Job) -> None:
    for child in list(d.thread.children.values()):
        if child.call == job.call and not child.cancelled:
            children.cancel_child(d, child, "Cancelled: the job was removed.")
    call = d.thread.calls.get(job.call)
    if not job.is_named:
        d.take_events("failed", job.call)
        if call:
            d.cancel(call, None)
        d.record(Event(source="notice", call=job.call, tool="job", text=f"The job {job.id} was removed.", at=d.now))
        return
    # A file can be gone by mistake, as while another branch is checked out. So its events stay.
    d.record(r.JobChanged(call=job.call, removed=True, troubles={}))
    if call:
        d.record(r.CancelCall(call=call.id, tool=call.name))
        d.forget(call)


# At the end of each decision


def settle(d: Decision) -> None:
    """Deal with the jobs whose subscriptions have ended, and with those that are stuck."""
    thread = d.thread
    for job in [job for job in thread.jobs.values() if job.call not in thread.calls and not job.is_removed]:
        result = thread.program_results.get(job.call)
        if job.is_named:
            if result and result.error and "setup" not in job.troubles:
                set_trouble(d, job, "setup", result.text.removeprefix("Error: "))
        elif not runs.is_run_open(d, job.call) and not d.has(r.queue_name("failed", job.call)):
            d.record(r.JobEnded(call=job.call))
    for job in thread.jobs.values():
        stuck_jobs.report_if_stuck(d, job)
