"""`SearchTools`: finds tools among definitions that are in memory, so that no server boots."""

import json
from collections.abc import Sequence

from infinity_daemon.core.values import clip
from infinity_daemon.features.tool_search.ranking import rank
from infinity_daemon.features.tool_search.wording import describe_groups, quote_instructions
from infinity_daemon.system.toolbox import prepare
from infinity_daemon.tools.base import Arguments, Tool, ToolContext
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.groups import ToolGroup

MOST_RESULTS = 5
MOST_FURTHER_NAMES = 10
MOST_RESULT_CHARACTERS = 8_000
LONGEST_DEFINITION = 20_000
"""For the best match, which is shown even if it takes more than all results may."""


class SearchTools(Tool):
    name = "search_tools"
    description = "Find tools that are not listed, by keywords or an exact name. Gives their schemas, for call_tool."
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    repeatable = True

    def __init__(self, groups: Sequence[ToolGroup]) -> None:
        self._groups = groups

    async def execute_synchronous(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> str:
        found: list[Tool] = await call_without_blocking(rank, self._groups, args["query"])
        if not found:
            return f"No tool matches. Try other words.\n{describe_groups(self._groups)}"
        shown = [found[0]]
        lines = [clip(_definition_of(found[0]), LONGEST_DEFINITION)]
        for tool in found[1:MOST_RESULTS]:
            definition = _definition_of(tool)
            if sum(map(len, lines)) + len(definition) <= MOST_RESULT_CHARACTERS:
                shown.append(tool)
                lines.append(definition)
        further = [prepare(tool).spec.name for tool in found if tool not in shown][:MOST_FURTHER_NAMES]
        if further:
            lines.append(f"Search for one of these names to get its schema: {', '.join(further)}")
        their_groups = [group for group in self._groups if any(tool in group.tools for tool in shown)]
        lines.append(quote_instructions(their_groups))
        return "\n".join(lines).strip()


def _definition_of(tool: Tool) -> str:
    spec = prepare(tool).spec
    definition = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return json.dumps(definition, ensure_ascii=False)
