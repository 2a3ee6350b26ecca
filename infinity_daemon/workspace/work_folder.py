"""`WorkFolder`: the folder in which a thread works. Every read, write and command begins and ends here.

The tools share a process with other sessions. So whatever touches a file runs in a thread of its own, and a mount that
hangs holds up only the calls that use it.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from infinity_daemon.core.ids import session_of
from infinity_daemon.tools.base import ToolError
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.access import CheckedPath, as_tool_errors, check_path
from infinity_daemon.workspace.changes.recorder import Recorder
from infinity_daemon.workspace.changes.records import ChangeRecords
from infinity_daemon.workspace.changes.values import Change
from infinity_daemon.workspace.own_changes import OwnChanges
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.process import ProcessGroup, running
from infinity_daemon.workspace.programs import shell_command
from infinity_daemon.workspace.replacing import replace_file
from infinity_daemon.workspace.sandbox import Sandbox
from infinity_daemon.workspace.sandbox_secrets import without_secret_variables
from infinity_daemon.workspace.seen_versions import SeenVersions
from infinity_daemon.workspace.unattended import unattended
from infinity_daemon.workspace.writing import Rewrite

MAX_READS_AT_ONCE = 8
"""The limit for one session's reads and searches, each of which may hold tens of megabytes."""

PlanRewrite = Callable[[CheckedPath, str | None], Rewrite]
"""Works out a change from the file and the version of it that the thread has seen. It may block, and writes nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkspaceServices:
    """What the folders of all sessions share."""

    hidden: Collection[str]
    """The paths that no tool may see without consent."""
    seen: SeenVersions
    own_changes: OwnChanges
    environment: Callable[[], Mapping[str, str]]
    """Returns the variables that a command inherits."""
    records: ChangeRecords | None = None


async def _no_paths() -> Collection[str]:
    return ()


class WorkFolder:
    """One session's use of one folder.

    `find_protected` returns the files that configured commands run just now, and `find_readable` what may be read
    outside the folder.
    """

    def __init__(
        self,
        path: str,
        services: WorkspaceServices,
        find_protected: Callable[[], Awaitable[Collection[str]]],
        find_readable: Callable[[], Awaitable[Collection[str]]] = _no_paths,
        *,
        is_sandboxed: bool,
    ) -> None:
        self.is_sandboxed = is_sandboxed
        self.is_recording = services.records is not None
        self.seen = services.seen
        self._path = path
        self._services = services
        self._recorder = Recorder(path, services.records)
        self._find_protected = find_protected
        self._find_readable = find_readable
        self._room_for_reads = asyncio.Semaphore(MAX_READS_AT_ONCE)
        self._one_write_at_a_time = asyncio.Lock()  # The calls of one reply run at once, and often change one file.

    async def boundary(self, *, writing: bool) -> Boundary:
        """Return the boundary for one call. Protected files are free to read, so a read need not find them."""
        if writing:
            return Boundary(self._path, await self._find_protected(), self._services.hidden)
        return Boundary(self._path, hidden=self._services.hidden, readable=await self._find_readable())

    @asynccontextmanager
    async def reading(self, path: str, approved_path: str) -> AsyncIterator[tuple[Boundary, CheckedPath]]:
        """Yield a path that may be read or searched. Raises ToolError if it may not, and in place of any OSError."""
        async with self._room_for_reads:
            boundary = await self.boundary(writing=False)
            with as_tool_errors(path):
                yield boundary, await call_without_blocking(check_path, boundary, path, approved_path, writing=False)

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[Boundary]:
        """Yield the boundary for one change, which is the session's only one meanwhile."""
        async with self._one_write_at_a_time:
            yield await self.boundary(writing=True)

    async def make(
        self,
        thread_id: str,
        tool: str,
        boundary: Boundary,
        change: Change,
        act: Callable[[], None],
        contents: Sequence[bytes] = (),
    ) -> None:
        """Record a change that has passed every check, with the contents of its versions, and then `act`."""

        def announce_and_act() -> None:
            self._services.own_changes.will_make(session_of(thread_id), boundary.folder, change)
            act()

        await self._recorder.make(boundary.folder, (thread_id, tool), change, contents, announce_and_act)

    async def write(self, thread_id: str, tool: str, path: str, approved_path: str, plan: PlanRewrite) -> Rewrite:
        """Give one file new content, and return how. Raises ToolError if that is refused, or fails."""
        async with self.changing() as boundary:
            with as_tool_errors(path):
                target = await call_without_blocking(check_path, boundary, path, approved_path, writing=True)
                seen_version = await self.seen.last_seen(thread_id, target.real)
                rewrite: Rewrite = await call_without_blocking(plan, target, seen_version)
                if rewrite.is_needed:
                    act = partial(replace_file, target, rewrite.new_content, rewrite.old)
                    await self.make(thread_id, tool, boundary, rewrite.change, act, rewrite.contents)
            if rewrite.seen_version:
                await self.seen.remember(thread_id, target.real, rewrite.seen_version)
        return rewrite

    @asynccontextmanager
    async def running(
        self, thread_id: str, command: str, *, outside_sandbox: bool = False
    ) -> AsyncIterator[ProcessGroup]:
        """Start a shell command. On leaving, nothing of it runs any longer, and the group's `notes` are complete."""
        async with AsyncExitStack() as stack:
            if not await call_without_blocking(os.path.isdir, self._path):
                raise ToolError(f"The command could not start: the folder {self._path} is gone. Tell the user.")
            program = shell_command(command)
            descriptors: list[int] = []
            notes: list[str] = []
            await stack.enter_async_context(self._recorder.command(thread_id, command, notes))
            try:
                environment = unattended(self._services.environment())
                if self.is_sandboxed and not outside_sandbox:
                    sandbox = Sandbox(await self.boundary(writing=True), notes, await self._find_readable())
                    await stack.enter_async_context(sandbox)
                    program = [*sandbox.command_prefix, *program]
                    descriptors = sandbox.descriptors
                    environment = without_secret_variables(environment)
                group = await stack.enter_async_context(running(program, self._path, environment, descriptors, notes))
            except OSError as error:
                raise ToolError(f"The command could not start: {error}") from None
            self._services.own_changes.ran(session_of(thread_id), command)
            yield group
