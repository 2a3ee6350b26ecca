"""`Toolbox`: the tools and the prompt of a round, in the form that providers accept."""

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

logger = logging.getLogger(__name__)
LONGEST_DESCRIPTION = 10_000


class BuiltinTool(Tool):
    """A decision of the core, as it is offered to the model."""

    def __init__(self, builtin: Builtin) -> None:
        self.name = builtin.name
        self.description = builtin.description
        self.parameters = builtin.parameters


@dataclass(frozen=True, slots=True)
class PreparedTool:
    spec: ToolSpec
    checker: ArgumentChecker
    text: str
    """All that the model is shown of the tool."""


def prepare(tool: Tool) -> PreparedTool:
    """Return how a tool is offered and checked, which is worked out once. Raises BadInput if it cannot be offered."""
    if not isinstance(tool, Tool):
        raise BadInput(f"{tool!r} is not a tool. Put @tool above a function, or give an instance of a Tool.")
    prepared: PreparedTool | None = vars(tool).get("_prepared")
    if prepared is None:
        prepared = vars(tool)["_prepared"] = _prepare(tool)
    return prepared


def _prepare(tool: Tool) -> PreparedTool:
    missing = [name for name in ("name", "description", "parameters") if not hasattr(tool, name)]
    if missing:
        raise BadInput(f"{type(tool).__name__} is not a whole tool. Give it {' and '.join(missing)}.")
    if tool.name == EVENT_TOOL:
        raise BadInput(f"The tool {tool.name} cannot be used: that name is reserved")
    try:
        schema = clean(tool.parameters)
        checker = ArgumentChecker(schema)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The tool {tool.name} cannot be used: {error}") from None
    spec = ToolSpec(alias(tool.name), clip(clean(tool.description), LONGEST_DESCRIPTION), portable(schema))
    return PreparedTool(spec, checker, json.dumps([spec.name, spec.description, spec.parameters]))


class Toolbox:
    """Tools by the names that the model sees, in a stable order. Of two with one name, the first is kept."""

    def __init__(
        self, tools: Sequence[Tool], system_prompt: str, only: frozenset[str] | None, unlisted: frozenset[str]
    ) -> None:
        """`only` has the names of all tools that the model may be offered, if it is not offered all."""
        self._given = tools  # A toolbox is found by the ids of these, which must not be reused while it lives.
        self.system_prompt = clean(system_prompt)
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            try:
                name = prepare(tool).spec.name
            except BadInput as error:
                logger.warning("%s", error)
                continue
            is_offered = only is None or name in only or tool.name in only
            if is_offered and self.tools.setdefault(name, tool) is not tool:
                logger.warning("Two tools are named %s, so the later one is left out", name)
        # A model that has a list of its own is shown all that is on it.
        prepared = [prepare(tool) for tool in self.tools.values() if only is not None or tool.name not in unlisted]
        self.specs = tuple(tool.spec for tool in prepared)
        text = self.system_prompt + "".join(tool.text for tool in prepared)
        self.digest = hashlib.sha256(text.encode()).hexdigest()[:12]
        """A name for all that comes before the messages in a request."""
        self.tokens = estimate(text)
