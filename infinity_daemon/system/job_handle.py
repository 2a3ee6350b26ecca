"""`JobHandle`: how a program reads and steers one job. It holds nothing but where the job is."""

from contextlib import suppress
from typing import Literal, NamedTuple

from infinity_daemon.core import inputs
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.job_status import JobView, Run, job_view
from infinity_daemon.core.job_values import JobSettings, Trigger, TroubleSource
from infinity_daemon.core.records import RunEnded
from infinity_daemon.core.status import prompts
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage, as_bad_input
from infinity_daemon.errors import BadInput, Damaged, NotFound
from infinity_daemon.system.engine import Engine
from infinity_daemon.tools.base import addressed


class RunPage(NamedTuple):
    runs: list[Run]
    next: int | None
    """The cursor of the next page, if there is one."""


class JobHandle:
    def __init__(self, engine: Engine, thread_id: str, call_id: str) -> None:
        self._engine = engine
        self.thread_id = thread_id
        self.call = call_id

    # Reading. Each raises NotFound if there is no such job.

    async def view(self) -> JobView:
        thread, _ = await self._state()
        links = [child for child in thread.children.values() if child.call == self.call]
        open_runs = []
        has_prompt = False
        for link in reversed(links):
            usage = Usage()
            with suppress(NotFound, Damaged):  # It has yet to begin, or its own status says what is wrong.
                async for below in self._engine.threads.tree(link.id):
                    if isinstance(below, Thread):
                        usage += below.spend.usage
                        has_prompt |= any(prompts(below))
            if link.run:
                open_runs.append(Run.of_open(link.id, link.run, usage))
        thread, job = await self._state()
        still_open = [run for run in open_runs if run.thread_id in thread.children]
        return job_view(thread, job, still_open, has_prompt=has_prompt)

    async def runs(self, limit: int = 50, cursor: int | None = None) -> RunPage:
        """Return the runs, newest first. The first page begins with all that are under way."""
        view = await self.view()
        runs = list(view.open_runs) if cursor is None else []
        seq = view.last_run_seq if cursor is None else cursor
        while seq is not None and len(runs) < limit:
            ended = await self._run_ended_at(seq)
            if ended is None:
                if seq == cursor:
                    raise BadInput("That cursor is not of this job's runs.")
                return RunPage(runs, None)  # Damage has taken the record, and with it the way to the earlier ones.
            runs.append(Run.of_ended(ended))
            seq = ended.previous
        return RunPage(runs, seq)

    async def _run_ended_at(self, seq: int) -> RunEnded | None:
        for commit in await self._engine.threads.conversations.read(self.thread_id, seq, seq):
            record = commit.records[seq - commit.seq]
            if isinstance(record, RunEnded) and record.call == self.call:
                return record
        return None

    async def _state(self) -> tuple[Thread, Job]:
        thread = await self._engine.threads.state(self.thread_id)
        job = thread.jobs.get(self.call)
        if job is None:
            raise NotFound(f"Thread {self.thread_id} has no job with the call {self.call}.")
        return thread, job

    # Steering

    async def configure(self, settings: JobSettings, trigger: Trigger | None = None, notes: str | None = None) -> None:
        """Store the settings. A trigger or notes that are None stay as they are."""
        with as_bad_input("That job cannot be stored"):
            request = inputs.ConfigureJob(call=self.call, settings=settings, trigger=trigger, notes=notes)
        with suppress(NotFound):
            thread, job = await self._state()
            has_trigger = trigger is None or (job.trigger == trigger and self.call in thread.calls)
            if job.settings == settings and has_trigger and notes in (None, job.notes) and not job.is_removed:
                return  # Each start of the system asks this of every file's job, which must cost no commit.
        await self._post(request)

    async def run(self, text: str = "", mark: str | None = None) -> None:
        """Start a run now, even if the job is paused. Raises Conflict if it has as many as it may."""
        await self._post(inputs.ControlJob(call=self.call, action="run", text=text, mark=mark))

    async def control(self, action: Literal["pause", "resume", "remove", "revoke"]) -> None:
        await self._post(inputs.ControlJob(call=self.call, action=action))

    async def retry(self) -> None:
        """Run again the events whose runs have failed."""
        await self._post(inputs.SettleFailedEvents(action="retry", call=self.call))

    async def report(self, source: TroubleSource, reason: str | None) -> None:
        """Say why a part of the job does not work, or with None that it does. With no news, this stores nothing."""
        _, job = await self._state()
        if job.troubles.get(source) != reason:
            await self._post(inputs.JobTrouble(call=self.call, source=source, reason=reason))

    async def tell(self, text: str) -> None:
        """Put a notice into the session's conversation, which costs it no round."""
        await self._post(inputs.Notified(sender=self.thread_id, text=text))

    async def _post(self, content: inputs.Input) -> None:
        await self._engine.sender.send(addressed(self.thread_id, content))
