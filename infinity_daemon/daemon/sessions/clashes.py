"""`choose_tools`: which of the servers' tools are offered when names clash, and what the user is told of the rest."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.schema import alias

BUNDLED_TOOLS = (
    *("read_file", "list_files", "grep", "write_file", "edit_file", "move_file", "delete_file", "run_command"),
    *("watch_files", "schedule", "create_webhook", "list_jobs", "change_job", "update_notes"),
    "fetch_url",
)
"""The tools that `tools.bundled` switches on and off."""


class ServedTool(NamedTuple):
    tool: Tool
    server_name: str


def choose_tools(candidates: Sequence[ServedTool], own_names: Collection[str]) -> tuple[list[Tool], list[str]]:
    """Return the tools to offer, and a warning for each name that is left out.

    A server's tool gives way to one of the daemon's own. A name that several servers define is offered from none.
    """
    counts = Counter(alias(candidate.tool.name) for candidate in candidates)
    tools = []
    servers_by_clashing_name: dict[str, list[str]] = defaultdict(list)
    for tool, server_name in candidates:
        name = alias(tool.name)
        if counts[name] > 1 or name in own_names:
            servers_by_clashing_name[name].append(server_name)
        else:
            tools.append(tool)
    warnings = [_describe_clash(name, servers, own_names) for name, servers in servers_by_clashing_name.items()]
    return tools, warnings


def _describe_clash(name: str, server_names: list[str], own_names: Collection[str]) -> str:
    servers = " and ".join(server_names)
    exclude = f'"excludeTools": ["{name}"]'
    if name not in own_names:
        return f"The tool {name} is left out: {servers} each define it. Remove one, or give its entry {exclude}."
    if name in BUNDLED_TOOLS:
        return (
            f"The tool {name} of {servers} is left out: a bundled tool has that name. "
            f"To use yours, set tools.bundled = false. To keep the bundled one, give the server's entry {exclude}."
        )
    return (
        f"The tool {name} of {servers} is left out: a built-in tool has that name. "
        f"Rename it, or give the server's entry {exclude}."
    )
