"""`FileTools`: the five tools for files, as the model is offered them."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from pydantic import Field

from infinity_daemon.content.documents import FileOnDisk
from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.tools.base import Tool, ToolContext, ToolError
from infinity_daemon.tools.function import Function, FunctionTool, call_without_blocking, tool
from infinity_daemon.workspace import searching
from infinity_daemon.workspace.diffs import diff_display
from infinity_daemon.workspace.policy import APPROVED_PATH, APPROVED_TO
from infinity_daemon.workspace.reading import Page, read_document, read_page
from infinity_daemon.workspace.work_folder import WorkFolder
from infinity_daemon.workspace.writing import Rewrite, plan_edit, plan_write

Glob = Annotated[str, Field(description="File names, such as *.py", max_length=1000)]


def file_tool(*, repeatable: bool) -> Callable[[Function], FunctionTool]:
    """Do as `@tool` does, but leave the approved paths out of the schema, so that no model can give them."""

    def make_tool(method: Function) -> FunctionTool:
        made = tool(idempotent=repeatable)(method)
        for name in (APPROVED_PATH, APPROVED_TO):
            made.parameters["properties"].pop(name, None)
        return made

    return make_tool


class FileTools:
    """The tools for one folder. Each refuses a path that needs consent, unless it comes as the approved path."""

    def __init__(self, folder: WorkFolder) -> None:
        self._folder = folder

    def all(self) -> list[Tool]:
        return [self.read_file, self.list_files, self.grep, self.write_file, self.edit_file]

    @file_tool(repeatable=True)
    async def read_file(
        self,
        call: ToolContext,
        path: str,
        offset: Annotated[int, Field(ge=0, description="First line or page")] = 1,
        limit: Annotated[int, Field(ge=1, description="Most lines or pages")] = 2000,
        column: Annotated[int, Field(ge=0)] = 1,
        approved_path: str = "",
    ) -> ToolResult:
        """Read a file: text, image, PDF, Word, Excel or PowerPoint."""
        first = max(offset, 1)
        async with self._folder.reading(path, approved_path) as (_, target):
            page: Page | FileOnDisk = await call_without_blocking(read_page, target, first, max(column, 1), limit)
        if isinstance(page, FileOnDisk):
            return await read_document(target, page, first, limit)
        if page.version:
            await self._folder.seen.remember(call.thread_id, target.real, page.version)
        return page.result

    @file_tool(repeatable=True)
    async def list_files(
        self,
        path: str = ".",
        glob: Glob = "",
        offset: Annotated[int, Field(ge=0, description="Files to skip")] = 0,
        approved_path: str = "",
    ) -> str:
        """List the files in a folder and below it."""
        async with self._folder.reading(path, approved_path) as (boundary, target):
            return await searching.list_files(boundary, target, glob, offset)

    @file_tool(repeatable=True)
    async def grep(
        self,
        pattern: Annotated[str, Field(description="A regular expression", max_length=1_000)],
        path: str = ".",
        glob: Glob = "",
        ignore_case: bool = False,
        context: Annotated[int, Field(ge=0, le=50, description="Lines around each match")] = 0,
        approved_path: str = "",
    ) -> str:
        """Find lines in files."""
        async with self._folder.reading(path, approved_path) as (boundary, target):
            return await searching.grep(boundary, target, glob, pattern, ignore_case=ignore_case, context=context)

    @file_tool(repeatable=True)
    async def write_file(self, call: ToolContext, path: str, content: str, approved_path: str = "") -> ToolResult:
        """Create a file, or replace all of one that you have read."""
        if path.endswith("/"):
            raise ToolError("That path names a folder. Add the file's name.")
        plan = partial(plan_write, content=content)
        return await _describe(await self._folder.write(call.thread_id, "write_file", path, approved_path, plan))

    @file_tool(repeatable=False)
    async def edit_file(
        self,
        call: ToolContext,
        path: str,
        old_text: Annotated[str, Field(min_length=1)],
        new_text: str,
        replace_all: bool = False,
        approved_path: str = "",
    ) -> ToolResult:
        """Replace exact text in a file."""
        plan = partial(plan_edit, old_part=old_text, new_part=new_text, replace_all=replace_all)
        return await _describe(await self._folder.write(call.thread_id, "edit_file", path, approved_path, plan))


async def _describe(change: Rewrite) -> ToolResult:
    display = await diff_display(change.target.shown, change.old_text, change.new_text)
    return ToolResult(text=change.summary, display=display)
