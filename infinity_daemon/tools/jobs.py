"""What the tools that make jobs share, and `ScheduleTool`, the one whose trigger is the clock."""

from collections.abc import Callable
from typing import Any

from infinity_daemon.core import schedules
from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.job_values import JobCheck, JobSettings, JobSpec, Schedule, Trigger, job_id
from infinity_daemon.core.jobs import SCHEDULE_TOOL
from infinity_daemon.core.values import clip, moment
from infinity_daemon.errors import BadInput
from infinity_daemon.tools.base import Approval, Arguments, Tool, ToolContext

JOB_PARAMETERS: dict[str, Any] = {
    "task": {"type": "string", "description": "What each run must do. A run starts fresh, so say all that it needs."},
    "model": {"type": "string", "description": "provider/model, if the user names one."},
    "inherit": {"type": "boolean", "description": "Show each run this whole conversation, which costs much more."},
}
TIMING_PARAMETERS: dict[str, Any] = {
    "every": {"type": "string", "description": "An interval, such as 10m, 2h or 1d."},
    "cron": {"type": "string", "description": "Or times: minute hour day month weekday, such as '30 7 * * 1-5'."},
    "timezone": {"type": "string", "description": "An IANA name, such as Europe/Paris. The user's by default."},
}
BY_EVENT = "An event has led to this call, and not a message of yours."
JOB_HEADING = "This is the job "
"""The start of the line in which a job's trigger is said back."""


class JobDesk:
    """Where the tools that make jobs report. This one lists nothing and takes any model; `Jobs` has one that does."""

    async def question_about(self, model: str | None) -> str | None:
        """Return why the user must agree to a job with this model, if so. Raises BadInput if it cannot be used."""
        return None

    async def follows_event(self, thread_id: str) -> bool:
        """Return whether an event may be behind this thread's calls. Its text must not become lasting work unasked."""
        return False

    async def register(self, thread_id: str, call_id: str, spec: JobSpec) -> None:
        """Take note of a job, just before it is made. So a crash can leave a note too many, but none too few."""


class JobTool(Tool):
    """A tool whose subscription is a job. A subclass has `JOB_PARAMETERS` among its own, and writes `trigger_of`."""

    repeatable = True
    is_local = True  # A job goes by its node's time zone, and that node runs its check.
    needs_conversation = True

    def __init__(self, desk: JobDesk) -> None:
        self._desk = desk

    def trigger_of(self, args: Arguments, thread_id: str, call_id: str) -> Trigger:
        """Return the trigger that these arguments mean. Raises BadInput."""
        raise NotImplementedError

    def job_of(self, args: Arguments, thread_id: str, call_id: str) -> JobSpec:
        task = (args.get("task") or "").strip() or None
        settings = JobSettings(task=task, model=args.get("model") or None, inherit=args.get("inherit", False))
        return JobSpec(trigger=self.trigger_of(args, thread_id, call_id), settings=settings)

    async def approval(self, args: Arguments) -> Approval | None:
        return await self.with_model_question(args, None)

    async def approval_in(self, thread_id: str, args: Arguments) -> Approval | None:
        approval = await self.approval(args)
        if approval is None and await self._desk.follows_event(thread_id):
            return Approval(reason=BY_EVENT)
        return approval

    async def with_model_question(self, args: Arguments, approval: Approval | None) -> Approval | None:
        """Return a call's own need of consent, with any need of the job's model added."""
        question = await self._desk.question_about(args.get("model") or None)
        if question is None:
            return approval
        if approval is None:
            return Approval(subject=args["model"], reason=question)
        # The model is part of the subject, so that neither a rule nor an earlier answer for the rest covers it.
        subject = f"{args['model']}: {approval.subject}"
        return Approval(subject=subject, reason=f"{approval.reason} {question}", arguments=approval.arguments)

    async def make_job(self, args: Arguments, call_id: str, context: ToolContext, text: str) -> ToolResult:
        """Return the result that makes the job. It says the trigger back in words, so that a slip is noticed."""
        spec = self.job_of(args, context.thread_id, call_id)
        await self._desk.register(context.thread_id, call_id, spec)
        text = f"{JOB_HEADING}{job_id(call_id, spec.settings)}. Its trigger: {spec.trigger.words}.\n{text}"
        return ToolResult(text=text, subscription=True, job=spec)


def schedule_of(cron: str | None, every: str | None, timezone: str) -> Schedule:
    """Return the schedule for one of `cron` and `every`. Raises BadInput."""
    if cron and not every:
        return schedules.cron_schedule(cron, timezone)
    if every and not cron:
        return schedules.interval_schedule(every)
    raise BadInput("Give either cron or every.")


def timed_trigger(schedule: Schedule, check: JobCheck | None) -> Trigger:
    words = schedules.in_words(schedule)
    if check and check.url:
        words += f", if {clip(check.shown_url, 200)} has changed"
    elif check and check.command:
        words += f", if the output of `{clip(check.command, 200)}` has changed"
    return Trigger(words=words, schedule=schedule, check=check)


class ScheduleTool(JobTool):
    name = SCHEDULE_TOOL
    description = "Make a job that runs again and again by the clock. A new child thread does each run."
    parameters = {"type": "object", "properties": TIMING_PARAMETERS | JOB_PARAMETERS}
    durable = True

    def __init__(self, desk: JobDesk, now: Callable[[], float], timezone: Callable[[], str]) -> None:
        super().__init__(desk)
        self._now = now
        self._timezone = timezone

    def trigger_of(self, args: Arguments, thread_id: str, call_id: str) -> Trigger:
        schedule = schedule_of(args.get("cron"), args.get("every"), args.get("timezone") or self._timezone())
        return timed_trigger(schedule, self.check_of(args))

    def check_of(self, args: Arguments) -> JobCheck | None:
        if args.get("check"):
            raise BadInput("This system runs no checks.")
        return None

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult:
        trigger = self.trigger_of(args, context.thread_id, id)
        assert trigger.schedule
        if trigger.check:
            text = "Scheduled. The check's first output is the baseline, and starts no run."
        else:
            text = f"Scheduled. The first run is on {moment(schedules.next_run(trigger.schedule, self._now()) or 0)}."
        return await self.make_job(args, id, context, f"{text} See that the trigger is what the user asked for.")
