"""`Jobs`: puts the parts of this feature together."""

import logging
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Commit, JobChanged
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import BadInput, Conflict, Damaged, InfinityError, NotFound, Unavailable
from infinity_daemon.features.jobs.adoption import adopt, adopt_all_once
from infinity_daemon.features.jobs.checker import Checker
from infinity_daemon.features.jobs.checks.observing import Observer
from infinity_daemon.features.jobs.directory import JobDirectory, ModelCheck
from infinity_daemon.features.jobs.files import JobFiles
from infinity_daemon.features.jobs.keeper import JobKeeper, missing_folder
from infinity_daemon.features.jobs.routes import JobRoutes
from infinity_daemon.features.jobs.settings import JobsSettings
from infinity_daemon.features.jobs.steering import JobSteering
from infinity_daemon.features.jobs.tools import ChangeJob, ListJobs, ScheduleWithCheck
from infinity_daemon.net.routes import Route, routes_of
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.system.base import System
from infinity_daemon.system.builder import BUILTIN_TOOLS
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.events.bus import Listener
from infinity_daemon.system.features import Check, Feature, LocalFacts
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.jobs import ScheduleTool

logger = logging.getLogger(__name__)
FIRST_PRUNING_SECONDS = 600
RETRY_SECONDS = 5


class Jobs(Feature, Listener):
    """Gives a system standing jobs. `steering` lists and steers them, and `desk` is for other tools that make some."""

    name = "jobs"

    def __init__(
        self,
        system: System,
        folder: str | os.PathLike[str] | None = None,
        *,
        settings: Callable[[], JobsSettings] = JobsSettings,
        check_model: ModelCheck | None = None,
        observer: Observer | None = None,
        offers_tools: Callable[[], bool] = lambda: True,
    ) -> None:
        """`folder` holds job files. While `offers_tools` is false, conversations get no tools to make jobs."""
        self._system = system
        self._settings = settings
        self._offers_tools = offers_tools
        self._observer = observer or Observer(lambda: system.without_secrets(Supervisor().child_environment()))
        self.desk = JobDirectory(system, check_model)
        keeper = JobKeeper(system, self.desk)
        self._checker = Checker(system, self.desk, self._observer)
        self._files = JobFiles(system, os.path.abspath(folder), self.desk, keeper) if folder else None
        self.steering = JobSteering(system, self.desk, keeper, self._checker, self._files)
        self._pruning = Timer(system.clock, lambda: system.start_task(self._prune()))

        clock = system.clock
        common = [ListJobs(system), ChangeJob(system, self.desk, self.steering), BUILTIN_TOOLS["update_notes"]]
        self._tools = [ScheduleWithCheck(self.desk, clock.now, lambda: clock.timezone), *common]
        self._tools_without_folder = [ScheduleTool(self.desk, clock.now, lambda: clock.timezone), *common]

    # What threads get

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        is_out_of_reach = self._system.node is not None and not self._system.can_reach_folder_of(session)
        return self._tools_without_folder if is_out_of_reach else self._tools

    async def read_local(self, folder: str) -> LocalFacts:
        exists = await call_without_blocking(os.path.isdir, folder)
        return {} if exists else {"folder_is_missing": True}

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        if config.jobs and session.folder and "folder_is_missing" in await self._system.local_facts(self, session):
            # The run then waits for its folder. It would otherwise use its event up, with every tool failing.
            raise BadInput(missing_folder(session.folder))
        if self._offers_tools():
            return config.extended(self.tools(session))
        return config.extended([BUILTIN_TOOLS["update_notes"]] if config.jobs else [])

    async def protected_paths(self, session_id: str) -> Collection[str]:
        return [*await self.desk.protected_paths(), *(self._files.protected_paths if self._files else ())]

    # Life cycle

    async def run(self) -> None:
        self._pruning.no_later_than(self._system.clock.now() + FIRST_PRUNING_SECONDS)
        self._system.start_task(self._start())
        if self._files:
            with self._system.listening(self):
                await self._files.follow()

    async def _start(self) -> None:
        while True:
            try:
                await self._checker.start()
                await adopt_all_once(self._system, self.desk)
                return
            except Unavailable as error:
                logger.warning("The jobs cannot be read yet: %s", error)
                await self._system.clock.sleep(RETRY_SECONDS)

    async def aclose(self) -> None:
        self._checker.stop()
        self._pruning.cancel()

    async def session_added(self, session: SessionInfo) -> None:
        await adopt(self._system, self.desk, await self._system.status(session.id))

    async def check_deletion(self, session_id: str) -> None:
        with suppress(NotFound, Damaged):  # A session that is broken can always go.
            for job in await (await self._system.thread(session_id)).jobs():
                entry = await self.desk.get(job.id)
                if entry and entry.has_file and not entry.is_removed:
                    raise Conflict(
                        f"This session holds the notes, runs and address of the job {job.id}. Remove that job first."
                    )

    async def session_deleted(self, session_id: str) -> None:
        async for entry in self.desk.entries():
            if session_of(entry.thread) != session_id:
                continue
            if entry.is_removed or not entry.has_file:
                await self.desk.drop(entry)
            elif self._files:
                self._files.put_again(entry.id)
                text = (
                    f"The job {entry.id} has lost its session, so it starts with no notes, and any webhook has moved."
                )
                await self._system.notify("failed", text)

    def committed(self, thread: Thread, commit: Commit) -> None:
        """Notice that the subscription of a file's job has ended, so that it is made again."""
        if thread.jobs and self._files:
            for record in commit.records:
                if isinstance(record, JobChanged) and "setup" in (record.troubles or ()) and record.call in thread.jobs:
                    self._files.put_again(thread.jobs[record.call].id)

    async def _prune(self) -> None:
        now = self._system.clock.now()
        self._pruning.no_later_than(now + DAY_SECONDS)
        before = now - self._settings().keep_runs_days * DAY_SECONDS
        with suppress(InfinityError):  # Tomorrow will do.
            own = [entry async for entry in self.desk.entries() if entry.node == self._system.node]
            for session_id in {session_of(entry.thread) for entry in own}:
                await self._system.prune(before, session_id, only_runs=True)
            for entry in own:
                if entry.removed_at is not None and entry.removed_at < before:
                    await self.desk.drop(entry)

    # What people see

    def routes(self) -> Sequence[Route]:
        return routes_of(JobRoutes(self.steering))

    async def checks(self, folder: str | None) -> Sequence[Check]:
        faults = []
        count = 0
        page = await self.steering.page(1_000)
        while True:
            count += len(page.jobs)
            for job in page.jobs:
                if job.error:
                    faults.append(f"The job {job.id} is failing. {job.error}")
                elif job.failed:
                    faults.append(
                        f"The job {job.id} has {job.failed:,} failed events. `infinity jobs retry` runs them."
                    )
            if page.next is None:
                break
            page = await self.steering.page(1_000, page.next)
        if count and not self._system.has_notice_takers:
            faults.append("No job can reach you, since notifications are not set up. Add [notify] to config.toml.")
        if faults or page.problems:
            return [Check(name=self.name, ok=False, detail=detail) for detail in [*page.problems, *faults]]
        return [Check(name=self.name, ok=True, detail=f"All work ({count:,} in all).")] if count else []
