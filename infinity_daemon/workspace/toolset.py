"""`workspace_tools`: the tools as the model is offered them."""

from functools import partial
from typing import Any

from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.function import Function, tool
from infinity_daemon.workspace.commands import RunCommand
from infinity_daemon.workspace.policy import APPROVED_PATH, Boundary
from infinity_daemon.workspace.reading import read_file
from infinity_daemon.workspace.searching import grep, list_files
from infinity_daemon.workspace.seen_versions import CHILDREN_SPAWNED, SeenVersions
from infinity_daemon.workspace.writing import edit_file, write_file


def workspace_tools(boundary: Boundary, *, sandbox: bool = False, seen: SeenVersions | None = None) -> list[Tool]:
    """Return the six tools for one folder. Without `seen`, what threads have read is remembered in memory."""
    seen = seen or SeenVersions()
    return [
        _make_tool(read_file, boundary, seen, repeatable=True),
        _make_tool(list_files, boundary, repeatable=True),
        _make_tool(grep, boundary, repeatable=True),
        _make_tool(write_file, boundary, seen, repeatable=True),
        _make_tool(edit_file, boundary, seen, repeatable=False),
        RunCommand(boundary, sandbox=sandbox),
    ]


def _make_tool(function: Function, *first_arguments: object, repeatable: bool) -> Tool:
    """Make a tool of a function whose first arguments are fixed."""
    bound: Any = partial(function, *first_arguments)
    bound.__name__ = function.__name__
    bound.__doc__ = function.__doc__
    bound.__annotations__ = function.__annotations__
    made = tool(idempotent=repeatable)(bound)
    for daemons_argument in (APPROVED_PATH, CHILDREN_SPAWNED):
        made.parameters["properties"].pop(daemons_argument, None)
    return made
