"""`workspace_tools`: the tools as the model is offered them."""

from functools import partial
from typing import Any

from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.function import Function, tool
from infinity_daemon.workspace.commands import RunCommand
from infinity_daemon.workspace.policy import APPROVED_PATH, Boundary
from infinity_daemon.workspace.reading import read_file
from infinity_daemon.workspace.searching import grep, list_files
from infinity_daemon.workspace.writing import edit_file, write_file


def workspace_tools(boundary: Boundary, *, sandbox: bool = False) -> list[Tool]:
    return [
        *(_bound(function, boundary, repeatable=True) for function in (read_file, list_files, grep, write_file)),
        _bound(edit_file, boundary, repeatable=False),
        RunCommand(boundary, sandbox=sandbox),
    ]


def _bound(function: Function, boundary: Boundary, *, repeatable: bool) -> Tool:
    bound: Any = partial(function, boundary)
    bound.__name__, bound.__doc__, bound.__annotations__ = function.__name__, function.__doc__, function.__annotations__
    made = tool(idempotent=repeatable)(bound)
    del made.parameters["properties"][APPROVED_PATH]
    return made
