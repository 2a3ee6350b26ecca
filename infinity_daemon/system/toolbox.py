"""The tools and the prompt of a round, in the form that providers accept."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from infinity_daemon.core.builtins import Builtin
from infinity_daemon.core.context import estimate
from infinity_daemon.core.messages import EVENT_TOOL
from infinity_daemon.core.values import clean, clip
from infinity_daemon.errors import BadInput
from infinity_daemon.models.base import ToolSpec
from infinity_daemon.tools.arguments import ArgumentChecker
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.schema import alias, portable

log = logging.getLogger(__name__)

LONGEST_DESCRIPTION = 10_000
SYSTEM_PROMPT = "You are a helpful agent. Each message starts with the time at which it arrived."


class BuiltinTool(Tool):
    """How a decision of the core is offered to the model."""

    def __init__(self, builtin: Builtin) -> None:
        self.name, self.description, self.parameters = builtin.name, builtin.description, builtin.parameters


@dataclass(frozen=True, slots=True)
class Prepared:
    spec: ToolSpec
    checker: ArgumentChecker
    text: str


def prepare(tool: Tool) -> Prepared:
    """Worked out once for each tool. Raises BadInput if it cannot be offered."""
    if isinstance(known := getattr(tool, "__dict__", {}).get("_prepared"), Prepared):
        return known
    if not isinstance(tool, Tool):
        raise BadInput(f"{tool!r} is not a tool. Put @tool above a function, or give an instance of a Tool.")
    if missing := [name for name in ("name", "description", "parameters") if not hasattr(tool, name)]:
        raise BadInput(f"{type(tool).__name__} is not a whole tool. Give it {' and '.join(missing)}.")
    try:
        if tool.name == EVENT_TOOL:
            raise ValueError("that name is reserved")
        schema = clean(tool.parameters)
        checker = ArgumentChecker(schema)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The tool {tool.name} cannot be used: {error}") from None
    offered = alias(tool.name), clip(clean(tool.description), LONGEST_DESCRIPTION), portable(schema)
    prepared = vars(tool)["_prepared"] = Prepared(ToolSpec(*offered), checker, json.dumps(offered))
    return prepared


class Toolbox:
    """Tools by the names that the model sees, in a stable order. Of two with one name, the first is kept."""

    def __init__(self, tools: Sequence[Tool], extra_prompt: str | None, only: frozenset[str] | None) -> None:
        self.given = tools
        self.system_prompt = clean(f"{SYSTEM_PROMPT}\n\n{extra_prompt or ''}".strip())
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            try:
                name = prepare(tool).spec.name
            except BadInput as error:
                log.warning("%s", error)
            else:
                if only is None or name in only or tool.name in only:
                    self.tools.setdefault(name, tool)
        self.specs = tuple(prepare(tool).spec for tool in self.tools.values())
        text = "".join([self.system_prompt, *(prepare(tool).text for tool in self.tools.values())])
        self.digest = hashlib.sha256(text.encode()).hexdigest()[:12]
        self.tokens = estimate(text)
