"""What a job and its runs look like from outside. All of it is derived from the threads' states."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from infinity_daemon.core import schedules
from infinity_daemon.core.ids import session_of
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.job_values import JobSettings, OpenRun, RunOutcome, Schedule, Trigger, TroubleSource
from infinity_daemon.core.records import RunEnded, queue_name
from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Frozen, Usage

MONTH_SECONDS = 30 * DAY_SECONDS
JobState = Literal["waiting", "running", "needs_input", "paused", "failing"]


class Run(Frozen):
    thread_id: str
    started: float
    ended: float | None
    cause: str
    outcome: Literal[RunOutcome, "running"]
    summary: str
    """Its report, or else its last words, or why it failed."""
    told: str
    """What it has told the user."""
    usage: Usage

    @classmethod
    def of_ended(cls, run: RunEnded) -> Self:
        fields = run.model_dump(include={"started", "ended", "cause", "outcome"})
        return cls(**fields, thread_id=run.thread, summary=run.summary, told=run.told, usage=run.spend.usage)

    @classmethod
    def of_open(cls, thread_id: str, run: OpenRun, usage: Usage) -> Self:
        return cls(
            thread_id=thread_id,
            started=run.started,
            ended=None,
            cause=run.cause,
            outcome="running",
            summary=run.report or "",
            told=run.told,
            usage=usage,
        )


class JobView(Frozen):
    """A copy of all that a thread knows of one of its jobs."""

    id: str
    thread_id: str
    call: str
    tool: str | None
    """The tool that has its subscription, or None while it has none."""
    arguments: dict[str, Any]
    settings: JobSettings
    granted: tuple[str, ...]
    """What the user has allowed for the job when a run asked."""
    trigger: Trigger | None
    display: tuple[Any, ...]
    """What its tool had to show the user, and not the model."""
    status: JobState
    error: str | None
    troubles: dict[TroubleSource, str]
    is_paused: bool
    is_removed: bool
    since: float
    next_run: float | None
    queued: int
    failed: int
    notes: str
    open_runs: tuple[Run, ...]
    """The runs under way, newest first."""
    last_ended: Run | None
    last_run_seq: int | None
    runs: int
    failures: int
    dealt_with: str | None
    usage: Usage

    @property
    def session_id(self) -> str:
        return session_of(self.thread_id)

    def cost_per_month(self, now: float) -> float | None:
        """Return what 30 days would cost at the rate so far, if that is known."""
        cost = self.usage.cost
        if cost is None or not self.runs:
            return None
        if self.trigger and self.trigger.schedule and not self.trigger.check:
            return cost / self.runs * _runs_per_month(self.trigger.schedule)
        return cost * MONTH_SECONDS / max(now - self.since, DAY_SECONDS)


def _runs_per_month(schedule: Schedule) -> float:
    if schedule.every_seconds:
        return MONTH_SECONDS / schedule.every_seconds
    return schedules.times_per_day(schedule.cron) * MONTH_SECONDS / DAY_SECONDS


def job_view(thread: Thread, job: Job, open_runs: Sequence[Run], *, has_prompt: bool) -> JobView:
    call = thread.calls.get(job.call)
    result = thread.program_results.get(job.call)
    error = job.error
    if thread.hold and thread.hold.why == "paused":
        error = f"Its session is paused. {thread.hold.reason}"
    return JobView(
        id=job.id,
        thread_id=thread.id,
        call=job.call,
        tool=call.name if call and call.stage == "subscribed" else None,
        arguments=call.given_arguments if call else {},
        settings=job.settings,
        granted=(*job.granted_rules, *job.grants),
        trigger=job.trigger,
        display=result.display if result else (),
        status=_state(job, error, is_running=bool(open_runs), has_prompt=has_prompt),
        error=error,
        troubles=job.troubles,
        is_paused=job.is_paused,
        is_removed=job.is_removed,
        since=job.since,
        next_run=call.state.due if call and job.starts_runs else None,
        queued=len(thread.queues.get(queue_name("thread", job.call), ())),
        failed=len(thread.queues.get(queue_name("failed", job.call), ())),
        notes=job.notes,
        open_runs=tuple(open_runs),
        last_ended=Run.of_ended(job.last_runs[-1]) if job.last_runs else None,
        last_run_seq=job.last_run_seq,
        runs=job.runs,
        failures=job.failures,
        dealt_with=job.dealt_with,
        usage=sum((run.usage for run in open_runs), job.spend.usage),
    )


def _state(job: Job, error: str | None, *, is_running: bool, has_prompt: bool) -> JobState:
    if has_prompt:
        return "needs_input"
    if job.is_paused:
        return "paused"
    if error:
        return "failing"
    return "running" if is_running else "waiting"
