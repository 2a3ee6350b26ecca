"""`Workspace`: gives each thread the six tools for its folder."""

from collections.abc import Collection, Sequence
from functools import lru_cache, partial

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.features.workspace.asking import AskingTool
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Check, Feature, LocalFacts
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.commands import CallKey, RunCommand, RunningCommands
from infinity_daemon.workspace.file_tools import FileTools
from infinity_daemon.workspace.own_changes import OwnChanges
from infinity_daemon.workspace.programs import find_program, sandbox_works
from infinity_daemon.workspace.seen_versions import SeenVersions
from infinity_daemon.workspace.work_folder import WorkFolder, WorkspaceServices

KEPT_TOOLSETS = 256


class Workspace(Feature):
    """The file tools and `run_command`. Override `folder_of` or `protected_paths` to choose where they may work."""

    name = "workspace"

    def __init__(
        self,
        system: System,
        *,
        sandbox: bool = False,
        hidden: Collection[str] = (),
        supervisor: Supervisor | None = None,
        own_changes: OwnChanges | None = None,
    ) -> None:
        """`hidden` are paths that need consent wherever they are. Commands lack the supervisor's `secret_variables`."""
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
        )
        self._tools_for = lru_cache(KEPT_TOOLSETS)(self._make_tools)

    def folder_of(self, session: SessionInfo, thread_id: str) -> str | None:
        """Return the folder in which a thread works, or None if it gets no tools. This is the only place to choose."""
        if not self._system.can_reach_folder_of(session):
            return None
        return session.folder

    async def _all_protected_paths(self, session_id: str) -> Collection[str]:
        return {path for feature in self._system.features for path in await feature.protected_paths(session_id)}

    async def _all_readable_paths(self, session_id: str) -> Collection[str]:
        return {path for feature in self._system.features for path in await feature.readable_paths(session_id)}

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        folder = self.folder_of(session, thread_id)
        if folder is None:
            # A command that was started while the thread had a folder can still be cancelled.
            return config.with_holder(lambda call_id, _: self._commands.tool_of(CallKey(thread_id, call_id)))
        facts = await self._system.local_facts(self, session)
        return config.extended(self._tools_for(session.id, folder, "is_sandboxed" in facts))

    async def read_local(self, folder: str) -> LocalFacts:
        return {"is_sandboxed": True} if await self._uses_sandbox() else {}

    def _make_tools(self, session_id: str, path: str, is_sandboxed: bool) -> list[Tool]:
        protected_paths = partial(self._all_protected_paths, session_id)
        readable_paths = partial(self._all_readable_paths, session_id)
        folder = WorkFolder(path, self._services, protected_paths, readable_paths, is_sandboxed=is_sandboxed)
        tools = [*FileTools(folder).all(), RunCommand(folder, self._commands, may_leave_sandbox=True)]
        return [AskingTool(tool, folder) for tool in tools]

    async def _count_children(self, thread_id: str) -> int:
        thread = await self._system.thread(thread_id)
        return await thread.children_spawned()

    async def session_deleted(self, session_id: str) -> None:
        await self._commands.end_session(session_id)

    async def aclose(self) -> None:
        await self._commands.aclose()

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
