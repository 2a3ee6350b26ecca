"""`ToolGroup`: tools that belong together, such as those of one server."""

from collections.abc import Sequence
from dataclasses import dataclass

from infinity_daemon.tools.base import Tool


@dataclass(frozen=True, slots=True, eq=False)
class ToolGroup:
    """Tools that a model may have to search for. Use the same object for as long as nothing changes."""

    name: str
    tools: Sequence[Tool]
    instructions: str = ""
    """What their author tells a model about them."""
