"""A job's trouble. An incident lasts while any part of the job has some, and its start and end are each told once."""

from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.job_values import TroubleSource
from infinity_daemon.core.messages import Event
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clip

LONGEST_TROUBLE = 1_000


def set_trouble(d: Decision, job: Job, source: TroubleSource, reason: str | None) -> None:
    """Note why one part of a job does not work, or with None that it does."""
    troubles = {other: text for other, text in job.troubles.items() if other != source}
    if reason is not None:
        troubles[source] = clip(reason, LONGEST_TROUBLE)
    if troubles == job.troubles or job.is_removed:
        return
    has_turned = bool(troubles) != bool(job.troubles)
    d.record(r.JobChanged(call=job.call, troubles=troubles, is_news=has_turned))
    if has_turned:
        d.record(Event(source="notice", call=job.call, tool="job", text=incident_text(d.thread, job), at=d.now))


def incident_text(thread: Thread, job: Job) -> str:
    """Return what the user is told when a job has begun to fail, or has recovered."""
    which = f"The job {job.id}"
    if not job.is_named and job.settings.task:
        which += f' ("{clip(job.settings.task, 60)}")'
    if job.error:
        return f"{which} is failing. {job.error}"
    text = f"{which} works again."
    if failed := len(thread.queues.get(r.queue_name("failed", job.call), ())):
        text += f" Events that failed meanwhile are kept for a retry: {failed:,}."
    return text
