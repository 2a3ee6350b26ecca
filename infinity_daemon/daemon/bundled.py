"""The workspace server, as the daemon boots it for a session."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from infinity_daemon.daemon.rap_json import Entry
from infinity_daemon.hosts.supervisor import Supervisor
from infinity_daemon.rap.client import RapTool, ToolsetLoader
from infinity_daemon.rap.command import CommandServer
from infinity_daemon.rap.protocol import Invocation
from infinity_daemon.tools.base import Approval, Arguments, ToolContext
from infinity_daemon.triggers.own_changes import OwnChanges
from infinity_daemon.workspace import approvals, policy


@dataclass(frozen=True, slots=True)
class Workspace:
    folder: str
    protected: tuple[str, ...]
    hidden: tuple[str, ...]
    sandboxed: bool
    name: ClassVar[str] = "workspace"
    keep_alive: ClassVar[bool] = False


class WorkspaceServer(CommandServer):
    _definitions: ClassVar[dict[bool, Any]] = {}
    """The same for every folder, so that only the first session boots a server just to ask for them."""

    def __init__(
        self, loader: ToolsetLoader, supervisor: Supervisor, workspace: Workspace, own_changes: OwnChanges
    ) -> None:
        command = [sys.executable, "-P", "-m", "infinity_daemon.workspace", workspace.folder]
        command += [f"--protect={path}" for path in workspace.protected] + [
            f"--hide={path}" for path in workspace.hidden
        ]
        super().__init__(loader, supervisor, workspace.name, command + ["--sandbox"] * workspace.sandboxed, cwd="/")
        self._workspace, self._own_changes = workspace, own_changes

    async def invoke(self, invocation: Invocation, context: ToolContext) -> None:
        await super().invoke(invocation, context)
        session, args = context.thread_stack[0], invocation.arguments
        if invocation.operation in approvals.WRITING_TOOLS and "\0" not in args["path"]:
            self._own_changes.wrote(session, os.path.join(self._workspace.folder, os.path.expanduser(args["path"])))
        elif "command" in args:
            self._own_changes.ran(session, args["command"])

    async def fetch(self) -> Any:
        if (sandboxed := self._workspace.sandboxed) not in self._definitions:
            self._definitions[sandboxed] = await super().fetch()
        return self._definitions[sandboxed]

    async def approval(self, tool: RapTool, args: Arguments) -> Approval | None:
        w = self._workspace
        boundary = policy.Boundary(w.folder, w.protected, w.hidden)
        return approvals.approval(boundary, tool.name, args, sandboxed=w.sandboxed)

    async def resume(self, call_id: str, context: ToolContext) -> bool:
        """Its only subscriptions are running commands, which died with it."""
        return False


def files_named_by(entries: Iterable[Entry], folder: str) -> Iterator[str]:
    """The files in the folder that these servers' commands may run, whether or not they exist yet."""
    for entry in entries:
        cwd, words = entry.working_folder(folder), [*entry.command]
        if entry.kind == "rap_command":
            with suppress(ValueError):
                line = entry.command[0]
                for name, value in entry.env.items():
                    line = line.replace(f'"${name}"', value.replace(" ", "\0"))
                lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
                lexer.whitespace_split = True
                words = [word.replace("\0", " ") for word in lexer]
        for word in (word.rpartition("=")[2] for word in [*words, *entry.env.values()]):
            module = word.replace(".", "/")
            for start in dict.fromkeys([cwd, folder]):
                path = os.path.normpath(os.path.join(start, word))
                guesses = [f"{start}/{module}.py", f"{start}/{module}/__main__.py", f"{path}/package.json"]
                found = [path] if os.path.splitext(path)[1] and not os.path.isdir(path) else []
                found += filter(os.path.isfile, [path, *guesses])
                yield from (os.path.normpath(path) for path in found if policy.within(os.path.normpath(path), folder))
