"""`AskingTool`: a workspace tool that has the user asked first, whenever its folder's boundary says so."""

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.tools.base import Approval, Arguments, Tool, ToolContext
from infinity_daemon.tools.command_spellings import spellings_of_command
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.approvals import READING_TOOLS, approval, spellings_of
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
        needed: Approval | None = await call_without_blocking(
            approval, boundary, self.name, args, sandboxed=folder.is_sandboxed
        )
        return needed

    async def subjects(self, args: Arguments) -> list[str]:
        if "command" in args:
            return spellings_of_command(args["command"])
        boundary = await self._folder.boundary(writing=False)
        paths: list[str] = await call_without_blocking(spellings_of, boundary, str(args.get("path", ".")))
        return paths

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult | str | None:
        return await self._tool.execute_synchronous(args, id, call_id, context)

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        await self._tool.execute(args, id, call_id, context)

    async def cancel(self, id: str, context: ToolContext) -> None:
        await self._tool.cancel(id, context)
