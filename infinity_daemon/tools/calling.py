"""`CallTool`: the way to call a tool that the model is not shown."""

from infinity_daemon.tools.base import Tool


class CallTool(Tool):
    """It never runs. The planner puts the real call in its place, so that checks, consent and display go by that."""

    name = "call_tool"
    description = "Call a tool that search_tools has found."
    parameters = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
        "required": ["name"],
    }
