"""The tools with which a model changes and reads the memory."""

import os
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from infinity_daemon.core.values import clean
from infinity_daemon.features.memory.entries import draft_of, one_line
from infinity_daemon.features.memory.folder import MemoryFolder
from infinity_daemon.system.base import System
from infinity_daemon.tools.base import Approval, Arguments, Tool, ToolContext, ToolError
from infinity_daemon.tools.fencing import holds_outside_data
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.jobs import BY_EVENT
from infinity_daemon.user_files.reading import read_text
from infinity_daemon.workspace.policy import Boundary

MESSAGES_AT_ONCE = 50


def today(system: System) -> str:
    """Return the date in the user's time zone."""
    return datetime.fromtimestamp(system.clock.now(), ZoneInfo(system.clock.timezone)).date().isoformat()


class _ChangingTool(Tool):
    """A tool that changes the memory. Outside text must not steer every later session, so it asks after any."""

    is_local = True

    def __init__(self, system: System, folder: MemoryFolder) -> None:
        self.parameters = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        self._system = system
        self._folder = folder

    async def _outside_source(self, thread_id: str) -> Literal["an event", "a fetched page"] | None:
        """Return what outside text has come since the user's last message, if any."""
        thread = await self._system.thread(thread_id)
        if await thread.follows_event():
            return "an event"
        before = None
        while entries := await thread.history(MESSAGES_AT_ONCE, before=before):
            for entry in reversed(entries):
                if entry.role == "user":
                    return None
                if holds_outside_data(entry.text):
                    return "a fetched page"
            before = entries[0].seq
        return None

    async def approval_in(self, thread_id: str, args: Arguments) -> Approval | None:
        source = await self._outside_source(thread_id)
        if source is None:
            return None
        cause = BY_EVENT if source == "an event" else "This follows a fetched page, whose text may have led to it."
        # With the text as its subject, an answer for the session does not cover what later events may bring.
        return Approval(subject=one_line(args["text"]), reason=f"{cause} Every session sees the memory.")


class Remember(_ChangingTool):
    name = "remember"
    description = "Save a lasting fact or preference for later sessions. No secrets."
    repeatable = True

    async def approval_in(self, thread_id: str, args: Arguments) -> Approval | None:
        draft_of(args["text"])  # Nobody is asked about a text that would then be refused.
        return await super().approval_in(thread_id, args)

    async def execute_synchronous(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> str:
        source = f"session {context.thread_id}"
        if outside_source := await self._outside_source(context.thread_id):
            source += f", after {outside_source}"
        await call_without_blocking(self._folder.add, clean(args["text"]), today(self._system), source)
        return "Remembered."


class RememberInRun(Remember):
    description = "Save a fact for all sessions. This waits for the user, so prefer update_notes."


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
