"""Starting a run: the thread that handles one event of a job."""

from infinity_daemon.core import children, wording
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision, is_event_of
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.job_values import OpenRun
from infinity_daemon.core.messages import Briefing, Event
from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.core.values import clip

LONGEST_CAUSE = 120


def is_run_open(d: Decision, call_id: str) -> bool:
    """Return whether a run of this subscription is under way or waits to begin."""
    if d.thread.event_threads_of(call_id) or d.has(r.queue_name("thread", call_id)):
        return True
    # At the deepest level of threads, an event goes to the thread itself.
    waiting = [*d.thread.queues.get("event", {}).values(), *d.arrivals]
    return any(queued.lane == "event" and is_event_of(call_id, queued) for queued in waiting)


def open_run(event: Event, started: float, notes_version: int) -> OpenRun:
    cause = event.cause or clip(" ".join(event.text[: 4 * LONGEST_CAUSE].split()), LONGEST_CAUSE)
    return OpenRun(started=started, cause=cause, mark=event.mark, notes_version=notes_version)


def start_run(d: Decision, job: Job, event: Event) -> None:
    """Open a run with the job's settings and notes as they are now, and not as they were when the event came."""
    settings = job.settings
    briefings = [Briefing(text=wording.run_instructions(job), at=d.now, from_user=True)]
    if memory := wording.run_memory(job):
        briefings.append(Briefing(text=memory, at=d.now))
    # The call's arguments would only repeat the task, perhaps as it was before an edit.
    opening = event.model_copy(update={"thread": children.next_child(d), "job": job.id, "arguments": {}})
    children.spawn(
        d,
        opening,
        base=d.thread.seq,
        is_fresh=settings.is_fresh,
        briefings=tuple(briefings),
        metadata=session_metadata(model=settings.model) if settings.model else {},
        run=open_run(event, d.now, job.notes_version),
    )
