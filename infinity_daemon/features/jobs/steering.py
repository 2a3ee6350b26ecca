"""`JobSteering`: all that can be asked of jobs, by their ids. The API and the model's tools both go through it."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.job_status import JobView
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import BadInput, Damaged, Locked, NotFound
from infinity_daemon.features.jobs.checker import Checker
from infinity_daemon.features.jobs.definition import JobDefinition, definition_of
from infinity_daemon.features.jobs.directory import Entry, JobDirectory
from infinity_daemon.features.jobs.editing import JobEditor
from infinity_daemon.features.jobs.files import JobFiles
from infinity_daemon.features.jobs.keeper import JobKeeper
from infinity_daemon.features.jobs.schemas import JobChanges, JobList, JobStatus, RunList
from infinity_daemon.system.base import System


class JobSteering:
    """A method that takes an id raises NotFound if there is no such job."""

    def __init__(
        self, system: System, directory: JobDirectory, keeper: JobKeeper, checker: Checker, files: JobFiles | None
    ) -> None:
        self._system = system
        self._directory = directory
        self._keeper = keeper
        self._checker = checker
        self._files = files
        self._editor = JobEditor(system, directory, files)

    # Reading

    async def page(self, limit: int = 50, cursor: str | None = None) -> JobList:
        """Return a page of jobs, in the order of their ids, and the problems with all job files."""
        if self._files and cursor is None:
            await self._files.catch_up_first(limit)
        found: list[JobStatus] = []
        batch: list[Entry] = []
        has_more = False
        async with aclosing(self._directory.entries(cursor or "", limit + 1)) as entries:
            async for entry in entries:
                if entry.is_removed:
                    continue
                if len(found) == limit:
                    has_more = True
                    break
                batch.append(entry)
                if len(found) + len(batch) == limit:
                    found += await self._statuses(batch)
                    batch = []
        found += await self._statuses(batch)
        problems = self._files.problems if self._files else []
        return JobList(jobs=found, problems=problems, next=found[-1].id if has_more else None)

    async def get(self, id: str) -> JobStatus:
        statuses = await self._statuses([await self._entry(id)])
        if not statuses:
            raise self._no_job(id)
        return statuses[0]

    async def runs(self, id: str, limit: int = 50, cursor: str | None = None) -> RunList:
        """Return a page of runs, newest first. A named job that has been removed still has its own."""
        entry = await self._directory.get(id)
        if entry is None:
            raise self._no_job(id)
        if cursor is not None and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 18):
            raise BadInput("That cursor is not of this job's runs.")
        page = await self._directory.handle(entry).runs(limit, None if cursor is None else int(cursor))
        return RunList(runs=page.runs, next=None if page.next is None else str(page.next))

    async def _statuses(self, entries: list[Entry]) -> list[JobStatus]:
        return [status for status in await asyncio.gather(*map(self._status, entries)) if status]

    async def _status(self, entry: Entry) -> JobStatus | None:
        try:
            job = await self._directory.view(entry)
        except (Damaged, Locked) as error:
            return JobStatus(id=entry.id, session_id=session_of(entry.thread), status="failing", error=str(error))
        if job is None or job.is_removed:
            return None
        session = await (await self._system.thread(job.thread_id)).session()
        has_check = bool(job.trigger and job.trigger.check)
        address = job.trigger.address if job.trigger and job.tool else ()
        last_check = await self._checker.last_check(job) if has_check else None
        # Until its trigger is in place, and its check has a baseline, it would miss what happens.
        is_getting_ready = job.status == "waiting" and (job.tool is None or (has_check and last_check is None))
        return JobStatus(
            status="running" if is_getting_ready else job.status,
            **job.model_dump(include={"id", "error", "queued", "failed", "notes", "granted", "since", "runs"}),
            session_id=job.session_id,
            task=job.settings.task,
            trigger=job.trigger.words if job.trigger else "",
            next_run=await self._checker.next_check(job) if has_check and not job.is_paused else job.next_run,
            last_check=last_check,
            last_run=job.open_runs[0] if job.open_runs else job.last_ended,
            url=await self._system.callbacks.url_for(*address) if address else None,
            details="\n".join(str(part.get("content")) for part in job.display) or None,
            file=self._files.path_of(entry.id) if self._has_file_here(entry) and self._files else None,
            definition=definition_of(job, session.folder or ""),
            usage=job.usage,
            cost_per_month=job.cost_per_month(self._system.clock.now()),
        )

    def _has_file_here(self, entry: Entry) -> bool:
        return entry.has_file and entry.node == self._system.node

    async def _entry(self, id: str) -> Entry:
        if self._files:
            await self._files.catch_up(id)
        entry = await self._directory.get(id)
        if entry is None or entry.is_removed:
            raise self._no_job(id)
        return entry

    async def _find(self, id: str) -> tuple[Entry, JobView]:
        entry = await self._entry(id)
        job = await self._directory.view(entry)
        if job is None:
            raise self._no_job(id)
        return entry, job

    # Making and changing

    async def put(self, name: str, **keys: Any) -> JobStatus:
        """Make or change a job that has no file, from the keys that a file would have."""
        with as_bad_input(f"The job {name[:100]} cannot be made"):
            definition = JobDefinition.model_validate(keys)
        await self._keeper.put(name, definition, has_file=False)
        return await self.get(name)

    async def create_file(self, name: str, keys: Mapping[str, Any]) -> JobStatus:
        await self._editor.create(name, dict(keys))
        return await self.get(name)

    async def change(self, id: str, changes: JobChanges) -> JobStatus:
        await self._editor.change(*await self._find(id), changes)
        return await self.get(id)

    async def save(self, id: str, name: str, task: str | None = None) -> JobStatus:
        """Write a conversation's job as a file. Its id is then that name."""
        await self._editor.save(*await self._find(id), name, task)
        return await self.get(name)

    # Steering

    async def run(self, id: str) -> None:
        """Start a run now, even if the job is paused. Its check is run first, for the run to see."""
        entry, job = await self._find(id)
        text = ""
        mark = None
        if job.trigger and job.trigger.check and entry.node == self._system.node and not job.open_runs:
            text, mark = await self._checker.event_by_hand(job, job.trigger.check)
        await self._directory.handle(entry).run(text, mark)

    async def retry(self, id: str) -> None:
        """Run again the events whose runs have failed."""
        entry, _ = await self._find(id)
        await self._directory.handle(entry).retry()

    async def pause(self, id: str) -> None:
        """Start no more runs. Events are kept, and the times that pass meanwhile are skipped."""
        entry, _ = await self._find(id)
        await self._directory.handle(entry).control("pause")

    async def resume(self, id: str) -> None:
        entry, _ = await self._find(id)
        await self._directory.handle(entry).control("resume")

    async def revoke(self, id: str) -> None:
        """Take back all that the user has allowed for the job when its runs asked."""
        entry, _ = await self._find(id)
        await self._directory.handle(entry).control("revoke")

    async def remove(self, id: str) -> None:
        """Stop a job and its runs. A file gets `.removed` after its name."""
        entry, job = await self._find(id)
        if self._has_file_here(entry):
            await self._editor.files_of(entry).set_aside(entry.id)
        if job.settings.name is None:
            await self._directory.handle(entry).control("remove")
            await self._directory.mark_ended(entry)
        else:
            await self._keeper.remove(entry)

    def _no_job(self, id: str) -> NotFound:
        problem = self._files.problem_of(id) if self._files else None
        return NotFound(f"There is no job {id[:100]}. {problem or ''}".strip())
