"""`WorkspaceServer`: the server of the workspace tools, as the daemon boots it for a session."""

import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from infinity_daemon.paths import Paths
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.rap.client import RapTool, ToolsetLoader
from infinity_daemon.rap.command import CommandServer
from infinity_daemon.rap.protocol import Invocation
from infinity_daemon.tools.base import Approval, Arguments, ToolContext
from infinity_daemon.workspace import approvals
from infinity_daemon.workspace.own_changes import OwnChanges
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.seen_versions import CHILDREN_SPAWNED, SeenVersions

TOOLS_THAT_TRACK_VERSIONS = ("read_file", *approvals.WRITING_TOOLS)


@dataclass(frozen=True, slots=True)
class WorkspaceSpec:
    """The settings of one workspace server. It stands beside the entries of rap.json, and acts as one."""

    folder: str
    protected: tuple[str, ...]
    """The files that configured commands run."""
    paths: Paths
    sandboxed: bool
    name: ClassVar[str] = "workspace"
    keep_alive: ClassVar[bool] = False

    def launch_key(self) -> str:
        """Return a key that changes when the server must be started anew."""
        return repr(self)

    def offers(self, tool_name: str) -> bool:
        return True

    def command(self) -> list[str]:
        """Return the command that boots the server."""
        command = [sys.executable, "-P", "-m", "infinity_daemon.workspace", self.folder]
        command.append(f"--seen={_seen_versions_folder(self.paths)}")
        command += [f"--protect={path}" for path in self.protected]
        command += [f"--hide={path}" for path in self.paths.private]
        if self.sandboxed:
            command.append("--sandbox")
        return command


def forget_seen_versions(paths: Paths, session_id: str) -> None:
    """Remove the record of what a deleted session has read. Its server must have stopped."""
    SeenVersions(_seen_versions_folder(paths)).forget_session(session_id)


def _seen_versions_folder(paths: Paths) -> str:
    return f"{paths.data}/seen"


class WorkspaceServer(CommandServer):
    """`count_children` returns the number of children that a thread has spawned so far."""

    _definitions: ClassVar[dict[bool, Any]] = {}
    """The tools' definitions, with and without the sandbox. Only the first session boots a server to ask for them."""

    def __init__(
        self,
        loader: ToolsetLoader,
        supervisor: Supervisor,
        spec: WorkspaceSpec,
        own_changes: OwnChanges,
        count_children: Callable[[str], Awaitable[int]],
    ) -> None:
        super().__init__(loader, supervisor, spec.name, spec.command(), cwd="/")
        self._spec = spec
        self._own_changes = own_changes
        self._count_children = count_children

    async def invoke(self, invocation: Invocation, context: ToolContext) -> None:
        if invocation.operation in TOOLS_THAT_TRACK_VERSIONS:
            arguments = invocation.arguments | {CHILDREN_SPAWNED: await self._count_children(context.thread_id)}
            invocation = invocation.model_copy(update={"arguments": arguments})
        await super().invoke(invocation, context)
        self._note_own_change(context.thread_stack[0], invocation)

    def _note_own_change(self, session_id: str, invocation: Invocation) -> None:
        """Tell the session's watches of the call, so that they do not wake it for what it did itself."""
        args = invocation.arguments
        if invocation.operation in approvals.WRITING_TOOLS and "\0" not in args["path"]:
            self._own_changes.wrote(session_id, os.path.join(self._spec.folder, os.path.expanduser(args["path"])))
        elif invocation.operation == "run_command":
            self._own_changes.ran(session_id, args["command"])

    async def fetch(self) -> Any:
        sandboxed = self._spec.sandboxed
        if sandboxed not in self._definitions:
            self._definitions[sandboxed] = await super().fetch()
        return self._definitions[sandboxed]

    async def approval(self, tool: RapTool, args: Arguments) -> Approval | None:
        spec = self._spec
        boundary = Boundary(spec.folder, spec.protected, spec.paths.private)
        return approvals.approval(boundary, tool.name, args, sandboxed=spec.sandboxed)

    async def resume(self, call_id: str, context: ToolContext) -> bool:
        """End the subscription: this server's are running commands, which died with it."""
        return False
