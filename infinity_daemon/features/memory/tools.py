"""The tools with which a model changes and reads the memory."""

import os
from datetime import datetime
from zoneinfo import ZoneInfo

from infinity_daemon.core.values import clean
from infinity_daemon.features.memory.entries import draft_of, one_line
from infinity_daemon.features.memory.folder import MemoryFolder
from infinity_daemon.system.base import System
from infinity_daemon.tools.base import Approval, Arguments, Tool, ToolContext, ToolError
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.jobs import BY_EVENT
from infinity_daemon.user_files.reading import read_text
from infinity_daemon.workspace.policy import Boundary


def today(system: System) -> str:
    """Return the date in the user's time zone."""
    return datetime.fromtimestamp(system.clock.now(), ZoneInfo(system.clock.timezone)).date().isoformat()


class _ChangingTool(Tool):
    """A tool that changes the memory. Outside text must not steer every later session, so it asks after an event."""

    is_local = True

    def __init__(self, system: System, folder: MemoryFolder) -> None:
        self.parameters = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        self._system = system
        self._folder = folder

    async def _follows_event(self, thread_id: str) -> bool:
        thread = await self._system.thread(thread_id)
        return await thread.follows_event()

    async def approval_in(self, thread_id: str, args: Arguments) -> Approval | None:
        if not await self._follows_event(thread_id):
            return None
        # With the text as its subject, an answer for the session does not cover what later events may bring.
        return Approval(subject=one_line(args["text"]), reason=f"{BY_EVENT} Every session sees the memory.")


class Remember(_ChangingTool):
    name = "remember"
    description = "Save a lasting fact or preference for later sessions. No secrets."
    repeatable = True

    async def approval_in(self, thread_id: str, args: Arguments) -> Approval | None:
        draft_of(args["text"])  # Nobody is asked about a text that would then be refused.
        return await super().approval_in(thread_id, args)

    async def execute_synchronous(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> str:
        source = f"session {context.thread_id}"
        if await self._follows_event(context.thread_id):
            source += ", after an event"
        await call_without_blocking(self._folder.add, clean(args["text"]), today(self._system), source)
        return "Remembered."


class Forget(_ChangingTool):
    name = "forget"
    description = "Remove the memory that holds this text."
    repeatable = False  # Once its entry has gone, the text may fit another.

    async def execute_synchronous(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> str:
        entry = await call_without_blocking(self._folder.remove, args["text"])
        return f"Forgot: {entry.text}"


class ReadMemory(Tool):
    """Reads the memory's files for a thread that has no `read_file`."""

    name = "read_memory"
    description = "Read a file of your memory."
    repeatable = True
    is_local = True

    def __init__(self, folder: MemoryFolder) -> None:
        self.parameters = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
        self._folder = folder

    async def execute_synchronous(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> str:
        text: str = await call_without_blocking(self._read, one_line(args["path"]))
        return text

    def _read(self, path: str) -> str:
        boundary = Boundary(self._folder.path, readable=self._folder.real_paths())
        real_path, objection = boundary.check(path, writing=False)
        if objection or not os.path.exists(real_path):
            raise ToolError("The memory has no such file.")
        if os.path.isdir(real_path):
            return "\n".join(sorted(os.listdir(real_path))) or "No files."
        return read_text(real_path) or "The file is empty."
