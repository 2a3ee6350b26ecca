"""`JobEditor`: changes a job where it is defined, which is its file if it has one, and otherwise its thread."""

from typing import Any

from infinity_daemon.core.job_status import JobView
from infinity_daemon.core.job_values import Trigger
from infinity_daemon.errors import BadInput, Conflict
from infinity_daemon.features.jobs.definition import definition_of
from infinity_daemon.features.jobs.directory import Entry, JobDirectory
from infinity_daemon.features.jobs.files import JobFiles
from infinity_daemon.features.jobs.keeper import check_name
from infinity_daemon.features.jobs.schemas import JobChanges
from infinity_daemon.system.base import System
from infinity_daemon.tools.jobs import schedule_of, timed_trigger


class JobEditor:
    def __init__(self, system: System, directory: JobDirectory, files: JobFiles | None) -> None:
        self._system = system
        self._directory = directory
        self._files = files

    def files_of(self, entry: Entry | None = None) -> JobFiles:
        """Return the folder of job files, if this system has one, and has that job's file in it."""
        if self._files is None:
            raise Conflict("This system has no folder for job files.")
        if entry and entry.node != self._system.node:
            raise Conflict(f"The file of the job {entry.id} is on the node {entry.node}. Change it there.")
        return self._files

    async def change(self, entry: Entry, job: JobView, changes: JobChanges) -> None:
        await self._directory.question_about(changes.model)
        trigger = self._new_trigger(job, changes)
        if entry.has_file:
            if keys := _as_keys(changes):
                await self.files_of(entry).change(entry.id, keys)
            if changes.notes is not None:
                handle = self._directory.handle(entry)
                await handle.configure((await handle.view()).settings, notes=changes.notes)
            return
        given = {key: value for key, value in _as_keys(changes).items() if key in ("task", "model")}
        await self._directory.handle(entry).configure(job.settings.model_copy(update=given), trigger, changes.notes)
        await self._directory.store(entry)  # Its check may have other times now.

    def _new_trigger(self, job: JobView, changes: JobChanges) -> Trigger | None:
        if changes.schedule is None and changes.every is None and changes.timezone is None:
            return None
        if job.trigger is None or job.trigger.schedule is None:
            raise BadInput(f"The job {job.id} does not go by the clock, so it has no times to change.")
        before = job.trigger.schedule
        if changes.schedule and changes.every:
            raise BadInput("Give either schedule or every, not both.")
        if not (changes.schedule or changes.every or before.cron):
            raise BadInput(f"The job {job.id} runs at an interval, which has no time zone. Give it a schedule too.")
        timezone = changes.timezone or self._system.clock.timezone
        if changes.timezone is None and before.cron:
            timezone = before.timezone
        cron = changes.schedule if changes.schedule or changes.every else before.cron
        return timed_trigger(schedule_of(cron, changes.every, timezone), job.trigger.check)

    async def create(self, name: str, keys: dict[str, Any]) -> None:
        await self._check_is_free(name)
        await self.files_of().create(name, keys)

    async def save(self, entry: Entry, job: JobView, name: str, task: str | None) -> None:
        """Give a conversation's job a file. It stays where it is, with its notes, runs and address."""
        if job.settings.name is not None:
            raise Conflict(f"The job {job.id} is not a conversation's, so there is nothing to save.")
        await self._check_is_free(name)
        session = await (await self._system.thread(job.thread_id)).session()
        if not self._system.has_folder_of(session):
            raise Conflict(f"The folder of the job {job.id} is on another node. Save it there.")
        keys = definition_of(job, session.folder or "")
        if task:
            keys = {"task": task} | {key: value for key, value in keys.items() if key not in ("task", "inherit")}
        if "task" not in keys:
            raise BadInput("This job has no task, since its runs see the conversation. Give it one, with --task.")
        files = self.files_of()
        await self._directory.store(entry.model_copy(update={"id": name, "has_file": True, "node": self._system.node}))
        await files.create(name, keys)

    async def _check_is_free(self, name: str) -> None:
        check_name(name)
        taken = await self._directory.get(name)
        if taken and not taken.is_removed and await self._directory.view(taken):
            raise Conflict(f"There is a job {name} already. Choose another name.")


def _as_keys(changes: JobChanges) -> dict[str, str | None]:
    """Return the changes as the keys of a file, with None for those to remove."""
    keys = {key: value or None for key, value in changes.model_dump(exclude={"notes"}, exclude_none=True).items()}
    if changes.every:
        keys |= {"schedule": None, "timezone": None}
    elif changes.schedule:
        keys["every"] = None
    return keys
