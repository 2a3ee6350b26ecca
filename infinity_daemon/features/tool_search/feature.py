"""`ToolSearch`: lists the tools of a thread's groups while they are few, and offers a search once they are many."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.features.tool_search.search import SearchTools
from infinity_daemon.features.tool_search.wording import describe_groups, quote_instructions
from infinity_daemon.system.builder import BUILTIN_TOOLS
from infinity_daemon.system.features import Feature
from infinity_daemon.system.toolbox import prepare
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.calling import CallTool
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.groups import ToolGroup

MOST_LISTED_CHARACTERS = 8_000
MOST_LISTED_TOOLS = 128
"""What OpenAI's Chat Completions takes in a request."""
KEPT_PRESENTATIONS = 64
FRONT_TOOL_NAMES = (SearchTools.name, CallTool.name)


class _Presentation(NamedTuple):
    """How a thread's tools are put before its model."""

    tools: tuple[Tool, ...]
    topic: str
    unlisted: frozenset[str] = frozenset()
    warnings: tuple[str, ...] = ()


class ToolSearch(Feature):
    """Presents these groups, and those that the features before it have added, such as the daemon's servers."""

    name = "tool search"

    def __init__(self, *groups: ToolGroup) -> None:
        self._groups = groups
        self._tools = [tool for group in groups for tool in group.tools]
        for tool in self._tools:
            prepare(tool)  # One that cannot be offered is refused now, and not in each round.
        self._present = lru_cache(KEPT_PRESENTATIONS)(_present)

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        groups = (*config.groups, *self._groups)
        if not groups:
            return config
        config = config.extended(self._tools)
        presentation = self._present(groups, tuple(config.tools))
        # This bypasses `extended`, so that a job's list limits what the two front tools reach, and not them.
        config = replace(
            config,
            tools=presentation.tools,
            unlisted=config.unlisted | presentation.unlisted,
            warnings=(*config.warnings, *presentation.warnings),
        )
        return config.with_topic("tool_servers", presentation.topic)


def _present(all_groups: tuple[ToolGroup, ...], tools: tuple[Tool, ...]) -> _Presentation:
    """Decide between a list and a search. `tools` is all that the thread may call."""
    groups = _limited_to(all_groups, set(tools))
    characters = sum(len(prepare(tool).text) for group in groups for tool in group.tools)
    if characters <= MOST_LISTED_CHARACTERS and len(tools) + len(BUILTIN_TOOLS) <= MOST_LISTED_TOOLS:
        return _Presentation(tools, quote_instructions(groups))

    kept = [tool for tool in tools if tool.name not in FRONT_TOOL_NAMES]
    groups = _limited_to(all_groups, set(kept))
    if not groups:
        return _Presentation(tools, "")
    return _Presentation(
        tools=(*kept, SearchTools(groups), CallTool()),
        topic=describe_groups(groups),
        unlisted=frozenset(tool.name for group in groups for tool in group.tools),
        warnings=tuple(
            f"The tool {tool.name} is left out: the search among many tools needs that name. Rename it."
            for tool in tools
            if tool.name in FRONT_TOOL_NAMES
        ),
    )


def _limited_to(groups: tuple[ToolGroup, ...], allowed: set[Tool]) -> list[ToolGroup]:
    limited = [replace(group, tools=[tool for tool in group.tools if tool in allowed]) for group in groups]
    return [group for group in limited if group.tools]
