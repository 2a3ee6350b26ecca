"""What a job's thread notes of its runs: what each has reported and told the user, its notes, and how it ended."""

from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import lineage, parent_of
from infinity_daemon.core.incidents import set_trouble
from infinity_daemon.core.inputs import CallResult, Ended, Input, Notified, Resume, ToolResult, UpdateNotes
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.job_values import OpenRun, RunOutcome
from infinity_daemon.core.messages import Event
from infinity_daemon.core.values import clip

LONGEST_SUMMARY = 2_000
RELAPSE_SECONDS = 12 * 3_600
NOT_A_RUN = "Only a run of a job has notes, and this thread is none."


def change_run(d: Decision, child: r.Child, **changes: object) -> None:
    assert child.run
    d.record(child.model_copy(update={"run": child.run.model_copy(update=changes)}))


def send_to_runs(d: Decision, call_id: str, content: Input) -> None:
    for child in d.thread.children.values():
        if child.call == call_id and child.run and not child.cancelled:
            d.send(child.id, content)


def _child_above(d: Decision, thread_id: str) -> r.Child | None:
    """Return the open child that is that thread, or that has it below itself."""
    return next((d.thread.children[id] for id in lineage(thread_id) if id in d.thread.children), None)


def take_notes(d: Decision, update: UpdateNotes) -> None:
    """Replace a job's notes, or pass the request up toward the thread that has the job."""
    child = _child_above(d, update.sender)
    job = d.thread.jobs.get(child.call) if child else None
    parent = parent_of(d.thread.id)
    if child and child.run and job:
        if child.run.notes_version == job.notes_version:
            d.record(r.JobChanged(call=job.call, notes=update.text))
            result = ToolResult(text="The notes are saved.")
        else:  # Runs can overlap, and the later one must not erase what the other has written.
            result = ToolResult.failure(
                f"Nothing was saved: the notes have changed since you saw them. Merge yours into these:\n{job.notes}"
            )
        change_run(d, child, notes_version=job.notes_version)
    elif parent:
        d.send(parent, update)
        return
    else:
        result = ToolResult.failure(NOT_A_RUN)
    d.send(update.sender, CallResult(call=update.call, result=result))


def take_notified(d: Decision, notified: Notified) -> None:
    """Note what a thread below has told the user: with its run, and in the session's conversation."""
    child = _child_above(d, notified.sender)
    if child and child.run:
        change_run(d, child, told=clip(f"{child.run.told}\n{notified.text}".strip(), LONGEST_SUMMARY))
    if parent := parent_of(d.thread.id):
        d.send(parent, notified)
    else:
        call_id = child.call if child else ""
        d.record(
            Event(
                source="notice", call=call_id, tool="notify_user", thread=notified.sender, text=notified.text, at=d.now
            )
        )


def end_run(d: Decision, child: r.Child, run: OpenRun, ending: Ended) -> None:
    job = d.thread.jobs.get(child.call)
    if job is None:
        return
    outcome = _outcome_of(child, ending)
    summary = ending.error or ending.report or run.report or ending.last_words
    ended = r.RunEnded(
        call=job.call,
        thread=child.id,
        started=run.started,
        ended=d.now,
        cause=run.cause,
        mark=run.mark,
        outcome=outcome,
        summary=clip(summary.strip(), LONGEST_SUMMARY),
        told=run.told,
        spend=ending.spend,
        previous=job.last_run_seq,
    )
    d.record(ended)
    if outcome == "failed":
        set_trouble(d, job, "run", f"A run has failed, and its event is kept. {ending.error}")
    elif "run" in job.troubles and (_has_recovered(d, job) if outcome == "done" else _goes_on_with_no_failure(d, job)):
        set_trouble(d, job, "run", None)
        send_to_runs(d, job.call, Resume())  # Those that wait try again, and say so anew if they still must.


def _has_recovered(d: Decision, job: Job) -> bool:
    """Return whether a run that has worked ends the job's trouble.

    A job that fails now and then must not tell the user of each time. So after a relapse it takes several.
    """
    is_relapse = job.recovered_at is not None and d.now - job.recovered_at < RELAPSE_SECONDS
    has_made_up = not job.is_timed and not d.has(r.queue_name("failed", job.call))
    return not is_relapse or has_made_up or all(run.outcome == "done" for run in job.last_runs)


def _goes_on_with_no_failure(d: Decision, job: Job) -> bool:
    """Return whether stopping a run has ended a job's trouble. A quiet job may have no other run for weeks."""
    return job.starts_runs and job.call in d.thread.calls and not d.has(r.queue_name("failed", job.call))


def _outcome_of(child: r.Child, ending: Ended) -> RunOutcome:
    if child.cancelled or ending.stopped:
        return "stopped"
    return "failed" if ending.error else "done"
