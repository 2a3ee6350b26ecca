"""`AskingTool`: a workspace tool that has the user asked first, whenever its folder's boundary says so."""

import os
from functools import partial

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.tools.base import Approval, Arguments, Tool, ToolContext
from infinity_daemon.tools.blocking import run_in_thread
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.approvals import READING_TOOLS, approval, spellings_of
from infinity_daemon.workspace.command_files import simple_commands_in
from infinity_daemon.workspace.moving import MOVING_TOOLS, moving_approval
from infinity_daemon.workspace.work_folder import WorkFolder


class AskingTool(Tool):
    """A tool with its questions. They are no part of the tool, since over RAP it would have to ask for every call."""

    is_local = True

    def __init__(self, tool: Tool, folder: WorkFolder) -> None:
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
            return [args["command"], *simple_commands_in(args["command"])]
        boundary = await self._folder.boundary(writing=False)
        paths = [str(args.get("path", "."))]
        if "to" in args:
            paths += [args["to"], os.path.join(args["to"], os.path.basename(paths[0]))]
        return await run_in_thread(lambda: [spelling for path in paths for spelling in spellings_of(boundary, path)])

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult | str | None:
        return await self._tool.execute_synchronous(args, id, call_id, context)

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        await self._tool.execute(args, id, call_id, context)

    async def cancel(self, id: str, context: ToolContext) -> None:
        await self._tool.cancel(id, context)
