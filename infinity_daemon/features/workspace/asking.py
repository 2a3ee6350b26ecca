"""`AskingTool`: a workspace tool that has the user asked first, whenever its folder's boundary says so."""

import os
from functools import partial

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.tools.base import Approval, Arguments, Tool, ToolContext
from infinity_daemon.tools.blocking import run_in_thread
from infinity_daemon.tools.command_spellings import spellings_of_command
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.approvals import READING_TOOLS, approval, spellings_of
from infinity_daemon.workspace.moving import MOVING_TOOLS, moving_approval
from infinity_daemon.workspace.work_folder import WorkFolder

DENIED_WITH = {"move_file": ("read_file", "write_file", "edit_file"), "delete_file": ("write_file", "edit_file")}


class AskingTool(Tool):
    """A tool with its questions. They are no part of the tool, since over RAP it would have to ask for every call."""

    is_local = True

    def __init__(self, tool: Tool, folder: WorkFolder, original: str | None = None) -> None:
        """`original` is the folder that this one is a private copy of."""
        self.denied_with = DENIED_WITH.get(tool.name, ())
        self._original = original
        self.name = tool.name
        self.description = tool.description
        self.parameters = tool.parameters
        self.repeatable = tool.repeatable
        self._tool = tool
        self._folder = folder

    async def approval(self, args: Arguments) -> Approval | None:
        folder = self._folder
        boundary = await folder.boundary(writing=self.name not in READING_TOOLS)
        if self.name in MOVING_TOOLS:
            return await run_in_thread(partial(moving_approval, boundary, args, is_recording=folder.is_recording))
        needed: Approval | None = await call_without_blocking(
            approval, boundary, self.name, args, sandboxed=folder.is_sandboxed
        )
        return needed

    async def subjects(self, args: Arguments) -> list[str]:
        if "command" in args:
            return spellings_of_command(args["command"])
        boundary = await self._folder.boundary(writing=False)
        paths = [str(args.get("path", "."))]
        if "to" in args:
            paths += [args["to"], os.path.join(args["to"], os.path.basename(paths[0]))]
        spellings = await run_in_thread(lambda: [it for path in paths for it in spellings_of(boundary, path)])
        if self._original:  # A rule that names a file of the original by its whole path is meant for its copy too.
            spellings += [os.path.join(self._original, spelling) for spelling in spellings]
        return spellings

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult | str | None:
        return await self._tool.execute_synchronous(args, id, call_id, context)

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        await self._tool.execute(args, id, call_id, context)

    async def cancel(self, id: str, context: ToolContext) -> None:
        await self._tool.cancel(id, context)
