"""`Workspace`: gives each thread the tools for its folder, and keeps the record of what they change."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from infinity_daemon.core.ids import lineage, parent_of, session_of
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.errors import NotFound
from infinity_daemon.features.workspace.asking import AskingTool
from infinity_daemon.features.workspace.changes import Changes
from infinity_daemon.features.workspace.copies import Copies
from infinity_daemon.net.routes import Route, routes_of
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Check, Feature, LocalFacts
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.blocking import run_in_thread
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.changes.records import ChangeRecords
from infinity_daemon.workspace.commands import CallKey, RunCommand, RunningCommands
from infinity_daemon.workspace.file_tools import FileTools
from infinity_daemon.workspace.moving import MovingTools
from infinity_daemon.workspace.own_changes import OwnChanges
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.programs import find_program, sandbox_works
from infinity_daemon.workspace.seen_versions import SeenVersions
from infinity_daemon.workspace.work_folder import WorkFolder, WorkspaceServices

KEPT_TOOLSETS = 256


class Workspace(Feature):
    """The file tools and `run_command`. Override `folder_of` or `protected_paths` to choose where they may work."""

    name = "workspace"
    keeps_house = True
    """False in all but one of the processes that share a folder of `records`."""

    def __init__(
        self,
        system: System,
        *,
        sandbox: bool = False,
        hidden: Collection[str] = (),
        supervisor: Supervisor | None = None,
        own_changes: OwnChanges | None = None,
        records: str | os.PathLike[str] | None = None,
    ) -> None:
        """`hidden` are paths that need consent wherever they are. Commands lack the supervisor's `secret_variables`.

        `records` is the folder for the record of changes and for children's copies. With none, there is no undo.
        """
        self.records = None
        if records is not None:
            self.records = ChangeRecords(os.fspath(records), hidden, system.clock)
            hidden = (*hidden, self.records.path)
        self.wants_sandbox = sandbox
        """True if commands are to run in bubblewrap, without asking. A change counts from each thread's next round."""
        self._system = system
        self._sandbox_works: bool | None = None
        """Whether bubblewrap works here, once that has been tried."""
        self._commands = RunningCommands()
        child_environment = (supervisor or Supervisor()).child_environment
        self._services = WorkspaceServices(
            hidden=hidden,
            seen=SeenVersions(partial(system.values, "seen", private=True), self._count_children),
            own_changes=own_changes or OwnChanges(),
            environment=lambda: system.without_secrets(child_environment()),
            records=self.records,
        )
        self.changes = Changes(system, self.records, self._services.own_changes, self._recorded_folder_of)
        self._copies = Copies(self.records, self._services.own_changes, self._boundary_of)
        self._tools_for = lru_cache(KEPT_TOOLSETS)(self._make_tools)

    def folder_of(self, session: SessionInfo, thread_id: str) -> str | None:
        """Return the folder in which a thread works, or None if it gets no tools. An isolated child gets a copy."""
        if not self._system.can_reach_folder_of(session):
            return None
        return session.folder

    async def _all_protected_paths(self, session_id: str) -> Collection[str]:
        return {path for feature in self._system.features for path in await feature.protected_paths(session_id)}

    async def _all_readable_paths(self, session_id: str) -> Collection[str]:
        return {path for feature in self._system.features for path in await feature.readable_paths(session_id)}

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        if parent_of(thread_id):
            config = config.with_holder(self._copies.holder)
        if session.undone:
            config = config.with_topic("undone", session.undone)
        folder = await self._working_folder(session, thread_id)
        if folder is None:
            # A command that was started while the thread had a folder can still be cancelled.
            return config.with_holder(lambda call_id, _: self._commands.tool_of(CallKey(thread_id, call_id)))
        facts = await self._system.local_facts(self, session)
        original = None if folder == session.folder else session.folder
        return config.extended(self._tools_for(session.id, folder, original, "is_sandboxed" in facts))

    async def read_local(self, folder: str) -> LocalFacts:
        return {"is_sandboxed": True} if await self._uses_sandbox() else {}

    def _make_tools(self, session_id: str, path: str, original: str | None, is_sandboxed: bool) -> list[Tool]:
        protected_paths = partial(self._all_protected_paths, session_id)
        readable_paths = partial(self._all_readable_paths, session_id)
        folder = WorkFolder(path, self._services, protected_paths, readable_paths, is_sandboxed=is_sandboxed)
        tools = [
            *FileTools(folder).all(),
            *MovingTools(folder).all(),
            RunCommand(folder, self._commands, may_leave_sandbox=True),
        ]
        return [AskingTool(tool, folder, original) for tool in tools]

    async def _count_children(self, thread_id: str) -> int:
        thread = await self._system.thread(thread_id)
        return await thread.children_spawned()

    async def session_deleted(self, session_id: str) -> None:
        await self._commands.end_session(session_id)
        if self.records and self.keeps_house:
            await self.records.forget_session(session_id)

    async def aclose(self) -> None:
        await self._commands.aclose()
        if self.records:
            await self.records.aclose()

    # The record of changes, and private copies

    async def run(self) -> None:
        if self.records and self.keeps_house:
            await self.changes.finish_cut_off_work()
            await self.records.keep_house()

    def routes(self) -> Sequence[Route]:
        return [*super().routes(), *routes_of(self.changes)]

    async def _working_folder(self, session: SessionInfo, thread_id: str, *, while_open: bool = False) -> str | None:
        """Return the copy of the nearest thread from here upwards that is isolated, or else the chosen folder."""
        folder = self.folder_of(session, thread_id)
        for ancestor_id in reversed(lineage(thread_id)[1:]):
            with suppress(NotFound):  # The log of a run may have been pruned.
                ancestor = await self._system.thread(ancestor_id)
                if folder and await ancestor.is_isolated() and not (while_open and await ancestor.is_closed()):
                    return self.records.copy_path(ancestor_id, folder) if self.records else None
        return folder

    async def _boundary_of(self, thread_id: str) -> Boundary | None:
        session = await (await self._system.thread(thread_id)).session()
        folder = await self._working_folder(session, thread_id)
        if folder is None:
            return None
        return Boundary(folder, await self._all_protected_paths(session.id), self._services.hidden)

    async def _recorded_folder_of(self, thread_id: str) -> str | None:
        """Return the real folder whose record has a thread's changes. Those of a closed copy have been merged."""
        session = await (await self._system.thread(session_of(thread_id))).session()
        folder = await self._working_folder(session, thread_id, while_open=True) or session.folder
        return folder and await run_in_thread(partial(os.path.realpath, folder))

    # The sandbox

    async def _uses_sandbox(self) -> bool:
        if not self.wants_sandbox:
            return False
        if self._sandbox_works is None:
            self._sandbox_works = await call_without_blocking(sandbox_works)
        return bool(self._sandbox_works)

    def warnings(self) -> Sequence[str]:
        if self.wants_sandbox and self._sandbox_works is False:
            return ["Commands still need approval: bubblewrap is missing or cannot make a sandbox here."]
        return []

    async def checks(self, folder: str | None) -> Sequence[Check]:
        if not self.wants_sandbox:
            return [Check(name="sandbox", ok=True, detail="It is off, so commands need approval.")]
        if await self._uses_sandbox():
            return [Check(name="sandbox", ok=True, detail=f"Commands run in {find_program('bwrap')}.")]
        cause = "bwrap is not on the daemon's PATH. Install bubblewrap (Linux only)"
        if find_program("bwrap"):
            cause = "bubblewrap cannot make a sandbox here. It needs --bind-fd and user namespaces. Update or allow it"
        detail = f"{cause} and restart the daemon, or set permissions.sandbox = false."
        return [Check(name="sandbox", ok=False, detail=detail)]
