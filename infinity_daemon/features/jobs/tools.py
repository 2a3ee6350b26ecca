"""The tools with which a conversation makes, lists and changes its jobs."""

import json

from infinity_daemon.core import schedules
from infinity_daemon.core.job_status import JobView
from infinity_daemon.core.job_values import JobCheck
from infinity_daemon.core.values import as_bad_input, clip, moment
from infinity_daemon.features.jobs.definition import CheckTable
from infinity_daemon.features.jobs.schemas import JobChanges
from infinity_daemon.features.jobs.steering import JobSteering
from infinity_daemon.system.base import System
from infinity_daemon.tools.base import Approval, Arguments, Tool, ToolContext, ToolError
from infinity_daemon.tools.command_spellings import spellings_of_command
from infinity_daemon.tools.jobs import BY_EVENT, JOB_PARAMETERS, TIMING_PARAMETERS, JobDesk, ScheduleTool

CHECK_PARAMETER = {
    "type": "object",
    "properties": {"command": {"type": "string"}, "url": {"type": "string"}},
    "description": "One shell command or URL to look at first, at no cost. A run starts only when its output has "
    "changed, and gets the difference. Use it whenever the job is to watch for news.",
}


class ScheduleWithCheck(ScheduleTool):
    parameters = {"type": "object", "properties": TIMING_PARAMETERS | JOB_PARAMETERS | {"check": CHECK_PARAMETER}}

    def check_of(self, args: Arguments) -> JobCheck | None:
        given = {key: value for key, value in (args.get("check") or {}).items() if value}
        if not given:
            return None
        with as_bad_input("That check cannot be used"):
            return JobCheck(**CheckTable.model_validate(given).model_dump())

    async def subjects(self, args: Arguments) -> list[str]:
        check = self.check_of(args)
        return await super().subjects(args) + (spellings_of_command(check.command) if check and check.command else [])

    async def approval(self, args: Arguments) -> Approval | None:
        trigger = self.trigger_of(args, "", "")
        if trigger.check is None:
            return await self.with_model_question(args, None)
        assert trigger.schedule
        doing = "run that command" if trigger.check.command else "fetch that address"
        approval = Approval(
            subject=trigger.check.command or trigger.check.url,
            is_command=trigger.check.command is not None,
            reason=f"{schedules.in_words(trigger.schedule)}, it will {doing} without asking again.",
            accepts_stars=lambda stars: not stars,  # What is to run for months is approved exactly.
        )
        return await self.with_model_question(args, approval)


async def _jobs_in_reach(system: System, thread_id: str) -> list[JobView]:
    """Return the jobs of the calling thread and of those below it. So no run, whatever it has read, reaches its own."""
    thread = await system.thread(thread_id)
    jobs = []
    for status in (await thread.status()).threads:
        if status.status != "closed" and f"{status.id}.".startswith(f"{thread.id}."):
            jobs += await (await system.thread(status.id)).jobs()
    return [job for job in jobs if not job.is_removed]


def _describe(job: JobView) -> str:
    lines = [f"Job {job.id}, {job.status}: {job.trigger.words if job.trigger else 'no trigger yet'}."]
    if job.error:
        lines.append(f"Error: {job.error}")
    if job.settings.task:
        lines.append(f"Task: {clip(job.settings.task, 1_000)}")
    if job.next_run:
        lines.append(f"Next run: {moment(job.next_run)}")
    if run := job.last_ended:
        lines.append(f"Last run, {moment(run.started)}, {run.outcome}: {clip(run.summary, 300)}")
    if job.notes:
        lines.append(f"Notes: {clip(job.notes, 1_000)}")
    return "\n".join(lines)


class ListJobs(Tool):
    name = "list_jobs"
    description = "List this session's jobs, with their triggers, notes and last runs."
    parameters = {"type": "object", "properties": {}}
    repeatable = True
    needs_conversation = True

    def __init__(self, system: System) -> None:
        self._system = system

    async def execute_synchronous(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> str:
        return "\n\n".join(map(_describe, await _jobs_in_reach(self._system, context.thread_id))) or "There are none."


class ChangeJob(Tool):
    name = "change_job"
    description = "Change one of this session's jobs, or run, pause, resume or remove it. What you leave out stays."
    parameters = {
        "type": "object",
        "properties": {
            "job": {"type": "string", "description": "Its id."},
            "action": {"enum": ["run", "pause", "resume", "remove"]},
            **{name: {"type": "string"} for name in ("task", "every", "cron", "timezone", "model", "notes")},
        },
        "required": ["job"],
    }
    is_local = True
    needs_conversation = True

    def __init__(self, system: System, desk: JobDesk, steering: JobSteering) -> None:
        self._system = system
        self._desk = desk
        self._steering = steering

    async def approval_in(self, thread_id: str, args: Arguments) -> Approval | None:
        job = await self._find(thread_id, args["job"])
        changes = _changes_in(args)
        action = args.get("action")
        reasons = [await self._desk.question_about(changes.model)]
        if job.trigger and job.trigger.check and (changes.every or changes.schedule):
            reasons.append("You have agreed to its check for other times.")
        if action == "resume" and job.is_paused:
            reasons.append("The job is paused.")
        is_lasting = action == "remove" or changes != JobChanges(notes=changes.notes)
        if is_lasting and await self._desk.follows_event(thread_id):
            reasons.append(BY_EVENT)
        if not any(reasons):
            return None
        return Approval(subject=json.dumps(args, sort_keys=True), reason=" ".join(filter(None, reasons)))

    async def _find(self, thread_id: str, job_id: str) -> JobView:
        jobs = await _jobs_in_reach(self._system, thread_id)
        job = next((job for job in jobs if job_id in (job.id, job.call)), None)
        if job is None:
            raise ToolError(f"There is no such job here. There are: {', '.join(job.id for job in jobs) or 'none'}.")
        return job

    async def execute_synchronous(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> str:
        job = await self._find(context.thread_id, args["job"])
        changes = _changes_in(args)
        action = args.get("action")
        if job.settings.name and (action == "remove" or changes != JobChanges(notes=changes.notes)):
            raise ToolError(f"The job {job.id} is kept in a file of the user's, so only they can change or remove it.")
        if changes != JobChanges():
            await self._steering.change(job.id, changes)
        if action:
            await getattr(self._steering, action)(job.id)
        if action == "remove":
            return "Removed."
        return _describe(await self._system.job(job.thread_id, job.call).view())


def _changes_in(args: Arguments) -> JobChanges:
    given = {key: value for key, value in args.items() if value and key in JobChanges.model_fields}
    with as_bad_input("Those changes cannot be made"):
        return JobChanges(**given | {"schedule": args.get("cron") or None})
